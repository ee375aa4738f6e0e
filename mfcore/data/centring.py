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
    if centring not in rated.centred:
        offset = 0.0 if centring == "none" else rated.mean
        rows = rated.by_user.transform(lambda block: block.with_values(block.values - np.float32(offset)))
        # Taken before the shifts, so that a penalty means the same under each kind of centring.
        spread = mean_square(rows) ** 0.5 or 1.0
        user_shift, item_shift = np.zeros(len(rows)), np.zeros(rows.columns)
        if centring == "user":
            user_shift = rows.stacked(lambda block: block.row_sums(block.values)) / rows.counts
        elif centring == "baseline":
            user_shift, item_shift = shrunken_biases(rows, BIAS_SHRINKAGE)
        if centring in ("user", "baseline"):
            rows = without_biases(rows, user_shift, item_shift)
        rows = rows.transform(lambda block: block.with_values(block.values / np.float32(spread)))
        rated.centred[centring] = Centred(rows, offset, user_shift, item_shift, spread)
    return rated.centred[centring]


def mean_square(rows: Rows) -> float:
    return float(rows.total(lambda block: np.square(block.values).sum(dtype=np.float64))) / rows.size


def without_biases(rows: Rows, row_bias: np.ndarray, column_bias: np.ndarray) -> Rows:
    def subtract(block: Rows, own: np.ndarray) -> Rows:
        biases = np.repeat(own, block.counts) + column_bias.astype(np.float32)[block.indices]
        return block.with_values(block.values - biases)

    return rows.transform(subtract, row_bias.astype(np.float32))


def shrunken_biases(rows: Rows, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
    """The user and item biases that minimise the squared error plus shrinkage x their squares."""
    pattern = rows.transform(lambda block: block.with_values(np.ones_like(block.values)))
    user_sums = rows.stacked(lambda block: block.row_sums(block.values))
    item_sums = rows.total(lambda block: np.bincount(block.indices, block.values, block.columns))
    user_bias = np.zeros(len(rows), np.float32)
    for _ in range(BASELINE_SWEEPS):
        explained = pattern.total(lambda block, bias: bias @ block.to_scipy(), user_bias)
        item_bias = ((item_sums - explained) / (rows.column_counts + shrinkage)).astype(np.float32)
        explained = pattern.stacked(lambda block, bias=item_bias: block.to_scipy() @ bias)
        user_bias = ((user_sums - explained) / (rows.counts + shrinkage)).astype(np.float32)
    return user_bias, item_bias
