"""Lists of items for rows of users, and the limits on what they may hold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from mfcore.data.ids import Ids
from mfcore.data.rows import Rows
from mfcore.errors import InputError
from mfcore.kernels.shortlist import EMPTY

LONGEST_LIST = 10_000


@dataclass(frozen=True, eq=False)
class Eligible:
    """What some users' lists may hold."""

    allowed: np.ndarray  # A mask of the items, for everyone.
    barred: Rows  # For each user, the items that are kept from them.

    def longest(self, n: int) -> int:
        """The length to make room for when lists of n are asked for. Raises InputError if that is too much."""
        if n not in range(1, LONGEST_LIST + 1):
            raise InputError(f"A list holds from 1 to {LONGEST_LIST:,} items, not {n}.")
        return max(1, min(int(n), int(self.allowed.sum())))


@dataclass(frozen=True, eq=False)
class Lists:
    """Item row numbers (users, n), best first and EMPTY where they ran out, with their scores."""

    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def blank(cls, users: int, n: int) -> "Lists":
        """Room for a kernel to fill."""
        return cls(np.empty((users, n), np.int32), np.empty((users, n), np.float32))

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the slot of each filled entry, in order."""
        rows, slots = np.nonzero(self.items != EMPTY)
        return rows, slots

    def reordered(self, slots: np.ndarray) -> "Lists":
        """Each row's entries in these slots."""
        return Lists(np.take_along_axis(self.items, slots, axis=1), np.take_along_axis(self.scores, slots, axis=1))

    def to_rows(self, item_count: int) -> Rows:
        return Rows.from_table(self.items, self.scores, item_count)

    def to_frame(self, users: Ids, items: Ids, predict: Callable[..., np.ndarray] | None = None) -> pl.DataFrame:
        """user_id, rank, item_id, score, and the predicted_rating that `predict` gives for row numbers."""
        rows, slots = self.entries()
        listed = self.items[rows, slots]
        columns = {
            "user_id": users.values.gather(rows),
            "rank": slots.astype(np.int32) + 1,
            "item_id": items.values.gather(listed),
            "score": self.scores[rows, slots].astype(np.float64),
        }
        predicted = predict(rows, listed) if predict else pl.lit(None, pl.Float64)
        return pl.DataFrame(columns).with_columns(predicted_rating=predicted)
