"""What is usual in a data set. A model keeps these, so that a user's list does not depend on who else is scored."""

from dataclasses import dataclass, replace

import numpy as np

from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.data.timeline import fair_time_quantiles

# The half-lives of trends are the ages of these newest shares of the events.
TREND_SHARES = (0.01, 0.04, 0.15)
# The present is the latest time that this many users have reached, so that one of them cannot move it.
WITNESSES = 3


@dataclass(frozen=True)
class Norms:
    implicit: bool
    typical_value: float  # The median weight, or the mean rating.
    spread: float = 1.0  # The standard deviation of the ratings.
    liking_slope: float = 0.6  # How often a rating's strength doubles with each standard deviation.
    now: float = 0.0  # In seconds since 1970.
    half_lives: tuple[float, ...] = ()  # In seconds, from short to long. There are none unless times differ.
    has_order: bool = False  # Whether any user has events at different times.
    event_types: tuple[str, ...] = ()
    event_weights: tuple[float, ...] = ()

    @classmethod
    def of(cls, ratings: Ratings, event_types: tuple[str, ...] = ()) -> "Norms":
        values = ratings.by_user.sampled().values
        if ratings.implicit:
            weights = values[values > 0]
            norms = cls(True, float(np.median(weights)) if len(weights) else 1.0, event_types=event_types)
        elif ratings.rated_count:
            norms = cls(False, ratings.mean, float(np.nanstd(values, dtype=np.float64)))
        else:
            norms = cls(False, 0.0)
        events = (ratings.events or ratings).by_user
        return norms._with_times(events.sampled()) if events.has_times else norms

    def _with_times(self, sample: Rows) -> "Norms":
        assert sample.times is not None
        first, last = sample.row_extremes(sample.times)
        if not len(lasts := np.sort(last[~np.isnan(last)])):
            return self
        now = float(lasts[-min(WITNESSES, len(lasts))])
        earlier = sample.times[sample.times < now]
        if not len(earlier):
            return replace(self, now=now)
        # Where many events share the last moment, as with whole days, a half-life is at least one step of the clock.
        ages = np.maximum(now - fair_time_quantiles(sample, [1 - share for share in TREND_SHARES]), now - earlier.max())
        return replace(self, now=now, half_lives=tuple(ages.tolist()), has_order=bool((first < last).any()))

    @property
    def missing_order(self) -> str:
        """Why a scorer of sequences cannot run, or nothing."""
        return "" if self.has_order else "needs times that put events in order"

    def before(self, earlier: Ratings) -> "Norms":
        """The norms of an earlier part of this data. They give the same signals, so that a ranker can move between."""
        theirs = Norms.of(earlier, self.event_types)
        return replace(theirs, half_lives=theirs.half_lives or self.half_lives, has_order=self.has_order)

    def picked(self, rows: Rows) -> Rows:
        """The entries that show interest. A pair whose weights net to 0 or less was sent back, and shows none."""
        return rows.select(rows.values > 0) if self.implicit and not (rows.values > 0).all() else rows

    def strengths(self, values: np.ndarray) -> np.ndarray:
        """How strongly each item was picked: 1 for the mean rating or the median weight, and damped around that."""
        if not self.implicit:
            return np.exp2(np.float32(self.liking_slope) * self.standardised(values))
        return np.sqrt(np.log2(1 + values / np.float32(self.typical_value))).clip(0.1, 4)

    def standardised(self, ratings: np.ndarray) -> np.ndarray:
        """Standard deviations above the mean, within 3. An unrated item counts as an average one."""
        return np.nan_to_num((ratings - np.float32(self.typical_value)) / np.float32(self.spread or 1)).clip(-3, 3)

    def ages(self, times: np.ndarray) -> np.ndarray:
        """The seconds before the present. An unknown time is long ago."""
        return np.nan_to_num(self.now - times, nan=100 * self.half_lives[-1]).clip(0).astype(np.float32)
