"""Mean-centring, and scaling to unit spread so that one set of defaults fits every rating scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows

Centring = Literal["global", "user", "baseline", "none"]

# As many imagined average ratings as pull each user's and item's bias towards 0.
BIAS_SHRINKAGE = 3.0
BASELINE_SWEEPS = 10


@dataclass(frozen=True, eq=False)
class Centred:
    """rating = offset + user_shift + item_shift + spread x the value in `by_user`."""

    by_user: Rows
    offset: float
    user_shift: np.ndarray
    item_shift: np.ndarray
    spread: float

    @cached_property
    def by_item(self) -> Rows:
        return self.by_user.transposed()


def centre(ratings: Ratings, centring: Centring) -> Centred:
    """Centre `ratings.rated()`, once for all the trainers that ask."""
    rated = ratings.rated()
    if centring not in rated.derived:
        rows = rated.by_user
        offset = 0.0 if centring == "none" else rated.mean
        values = rows.values - np.float32(offset)
        # Taken before the shifts, so that a penalty means the same under each kind of centring.
        spread = float(np.sqrt(np.square(values).mean(dtype=np.float64))) or 1.0
        user_shift, item_shift = np.zeros(len(rows)), np.zeros(rows.columns)
        if centring == "user":
            user_shift = rows.row_sums(values) / rows.counts
        elif centring == "baseline":
            user_shift, item_shift = shrunken_biases(rows.with_values(values), BIAS_SHRINKAGE)
        if centring in ("user", "baseline"):
            values -= (
                np.repeat(user_shift.astype(np.float32), rows.counts) + item_shift.astype(np.float32)[rows.indices]
            )
        values /= np.float32(spread)
        rated.derived[centring] = Centred(rows.with_values(values), offset, user_shift, item_shift, spread)
    return rated.derived[centring]


def shrunken_biases(rows: Rows, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
    """The user and item biases that minimise the squared error plus shrinkage x their squares."""
    pattern = rows.with_values(np.ones_like(rows.values)).to_scipy()
    user_sums, item_sums = rows.row_sums(rows.values), np.bincount(rows.indices, rows.values, rows.columns)
    user_bias = np.zeros(len(rows), np.float32)
    for _ in range(BASELINE_SWEEPS):
        item_bias = ((item_sums - user_bias @ pattern) / (rows.column_counts + shrinkage)).astype(np.float32)
        user_bias = ((user_sums - pattern @ item_bias) / (rows.counts + shrinkage)).astype(np.float32)
    return user_bias, item_bias
