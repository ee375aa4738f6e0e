"""What may be recommended, and to whom."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import UNKNOWN, Ids
from mfcore.data.lists import Eligible
from mfcore.data.rows import Rows


@dataclass(frozen=True, eq=False)
class Rules:
    block: Any = ()  # Item ids that are never listed.
    allow: Any = None  # If given, the only item ids that are listed.
    exclude: pl.DataFrame | None = None  # Pairs of user_id and item_id that are not listed.
    keep_seen: bool = False  # Whether a list may hold what its user has already rated or picked.

    def allowed(self, items: Ids) -> np.ndarray:
        """A mask of the items."""
        mask = np.full(len(items) + 1, self.allow is None)  # UNKNOWN lands on the spare last place.
        if self.allow is not None:
            mask[items.find(self.allow)] = True
        mask[items.find(self.block)] = False
        return mask[:-1]

    def eligible(self, dataset: Dataset) -> Eligible:
        return Eligible(self.allowed(dataset.items), self._barred(dataset))

    def _barred(self, dataset: Dataset) -> Rows:
        """For each user, the items that their list must not hold."""
        seen = dataset.seen()
        if self.keep_seen:
            seen = seen.transform(lambda block: Rows.empty(len(block), block.columns))
        if self.exclude is None:
            return seen
        users, items = dataset.users.find(self.exclude["user_id"]), dataset.items.find(self.exclude["item_id"])
        is_known = (users != UNKNOWN) & (items != UNKNOWN)
        users, items = users[is_known].astype(np.uint32), items[is_known].astype(np.uint32)
        return seen.transform(union, Rows.group(users, items, items, (len(seen), seen.columns)))


def union(one: Rows, other: Rows) -> Rows:
    """The places of both. The values mean nothing, and a place may come twice."""
    rows, columns = np.append(one.row_of_entries(), other.row_of_entries()), np.append(one.indices, other.indices)
    return Rows.sorted(rows, columns, np.ones(len(rows), np.float32), None, (len(one), one.columns))
