"""The order of each user's events. Events with the same time form one moment, within which there is no order."""

from dataclasses import dataclass

import numpy as np

from mfcore.data.rows import Rows
from mfcore.kernels.sparse import order_by_time
from mfcore.threads import map_rows

DAY = 86_400.0
# In quantiles over events, no user weighs more than one who is this far up in activity.
HEAVIEST_USER = 0.99


@dataclass(frozen=True, eq=False)
class Timeline:
    order: np.ndarray  # The positions of each row's entries, oldest first.
    moments_back: np.ndarray  # For each entry, how many of its row's moments are later.

    @classmethod
    def of(cls, rows: Rows) -> "Timeline":
        """Entries with no time share the earliest moment."""
        if rows.times is None:
            return cls(np.arange(rows.size), np.zeros(rows.size, np.int32))
        times = np.nan_to_num(rows.times, nan=-np.inf)
        order, moments_back = np.empty(rows.size, np.int64), np.empty(rows.size, np.int32)
        map_rows(lambda start, stop: order_by_time(start, stop, rows.indptr, times, order, moments_back), rows.indptr)
        return cls(order, moments_back)


def fair_time_quantiles(sample: Rows, shares: list[float]) -> np.ndarray:
    """The times by which these shares of the events had happened. A bot counts like one very active user."""
    assert sample.times is not None
    heaviest = np.quantile(sample.counts[sample.counts > 0], HEAVIEST_USER, method="lower")
    weights = np.repeat(np.minimum(1, heaviest / np.maximum(sample.counts, 1)), sample.counts)
    is_known = ~np.isnan(sample.times)
    return np.quantile(sample.times[is_known], shares, weights=weights[is_known], method="inverted_cdf")
