"""What interest models learn from: how strongly each user picked each item, whatever they thought of it."""

from dataclasses import dataclass, replace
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
        rows, half_life_days = self._picked, self.half_life_days
        period = self._period if half_life_days else None
        median = np.median(rows.sampled().values) if self.ratings.implicit and rows.size else None

        def strengths(block: Rows) -> Rows:
            values = np.ones(block.size, np.float32)
            if median is not None:
                values = np.sqrt(np.log2(1 + block.values / median)).clip(0.1, 4)
            if period:
                values = values * np.maximum(_freshness(block, period, half_life_days), FAINTEST)
            return replace(block.with_values(values), times=None)

        rows = rows.transform(strengths)
        if half_life_days and rows.size:  # Back to a mean of 1, so that penalties keep their meaning.
            mean = float(rows.total(lambda block: block.values.sum(dtype=np.float64))) / rows.size
            rows = rows.transform(lambda block: block.with_values(block.values / mean))
        return rows

    @cached_property
    def by_item(self) -> Rows:
        return self.by_user.transposed()

    def popularity(self, half_life_days: float = 0.0) -> np.ndarray:
        """Each item's number of distinct users, who may count for less the longer ago they came."""
        if not half_life_days:
            return self._picked.column_counts.astype(np.float32)
        period = self._period
        return self._picked.total(
            lambda block: np.bincount(block.indices, _freshness(block, period, half_life_days), block.columns)
        ).astype(np.float32)

    @property
    def span_days(self) -> float:
        return (self._period[1] - self._period[0]) / DAY

    @cached_property
    def _picked(self) -> Rows:
        rows = self.ratings.by_user
        return rows.transform(_positive) if self.ratings.implicit else rows

    @cached_property
    def _period(self) -> tuple[float, float]:
        """Not the very first and last time: one event with a mistyped year must not make all the others old."""
        times = self._picked.sampled().times if self._picked.has_times else None
        if times is None or np.isnan(times).all():
            return 0.0, 0.0
        return tuple(np.nanquantile(times, (0.001, 0.999), method="nearest").tolist())


def _positive(rows: Rows) -> Rows:
    return rows if (rows.values > 0).all() else rows.select(rows.values > 0)


def _freshness(rows: Rows, period: tuple[float, float], half_life_days: float) -> np.ndarray:
    """An entry with no time is as old as the oldest."""
    times = np.zeros(rows.size) if rows.times is None else rows.times
    ages = (period[1] - np.nan_to_num(times, nan=period[0]).clip(*period)) / DAY
    return np.exp2(-ages.astype(np.float32) / np.float32(half_life_days))
