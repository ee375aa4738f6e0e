"""What interest models learn from: how strongly each user picked each item, whatever they thought of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows

DAY = 86_400.0
# However old, an event keeps this share of its strength: a user who has been away still has a taste.
FAINTEST = 0.02


@dataclass(frozen=True, eq=False)
class Signal:
    ratings: Ratings
    half_life_days: float = 0.0  # 0 for none

    @classmethod
    def of(cls, ratings: Ratings, half_life_days: float = 0.0) -> "Signal":
        """Made once for all who ask."""
        return ratings.derived.setdefault(f"signal {half_life_days:g}", cls(ratings, half_life_days))

    @cached_property
    def by_user(self) -> Rows:
        """1 for a rating. For a weight, a damped value that is 1 at the median; a net weight of 0 or less drops out."""
        picked = self._picked
        strengths = np.ones(len(picked), np.float32)
        if picked.implicit and len(picked):
            strengths = np.sqrt(np.log2(1 + picked.values / np.median(picked.values))).clip(0.1, 4)
        if self.half_life_days:
            strengths = strengths * np.maximum(self._freshness(self.half_life_days), FAINTEST)
            strengths /= strengths.mean()  # So that penalties keep their meaning.
        return picked.by_user.with_values(strengths)

    @cached_property
    def by_item(self) -> Rows:
        return self.by_user.transposed()

    def popularity(self, half_life_days: float = 0.0) -> np.ndarray:
        """Each item's number of distinct users, who may count for less the longer ago they came."""
        rows = self._picked.by_user
        if not half_life_days:
            return rows.column_counts.astype(np.float32)
        return np.bincount(rows.indices, self._freshness(half_life_days), rows.columns).astype(np.float32)

    @cached_property
    def _picked(self) -> Ratings:
        ratings = self.ratings
        return ratings.select(ratings.values > 0) if ratings.implicit and not (ratings.values > 0).all() else ratings

    def _freshness(self, half_life_days: float) -> np.ndarray:
        return np.exp2(-self.ages_in_days / np.float32(half_life_days))

    @cached_property
    def ages_in_days(self) -> np.ndarray:
        """Of the entries of `by_user`. One with no time is as old as the oldest."""
        times = self._picked.times
        if times is None or np.isnan(times).all():
            return np.zeros(len(self._picked), np.float32)
        # Not the very first and last: one event with a mistyped year must not make all the others old.
        first, last = np.nanquantile(times, (0.001, 0.999), method="nearest")
        return ((last - np.nan_to_num(times, nan=first).clip(first, last)) / DAY).astype(np.float32)
