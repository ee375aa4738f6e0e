"""SVD++ with tastes that drift."""

from typing import ClassVar

import numpy as np

from mfcore.models.svdpp import Clock, SVDpp
from mfcore.models.trainer import Problem


class TimeSVDpp(SVDpp):
    """SVD++ in which b_u and p_u each gain a drift times s, and b_i a drift times t.

    t is a rating's time, from -1 at the first to 1 at the last. s is the signed root of t less the user's mean t.
    The model is frozen at t = 1, with each user's s stopped at their last rating.
    """

    name: ClassVar[str] = "time_svdpp"
    needs_times: ClassVar[bool] = True

    def clock(self, problem: Problem) -> Clock:
        rows, times = problem.centred.by_user, problem.ratings.times
        assert times is not None
        first, last = np.nanquantile(times, (0.001, 0.999), method="nearest")  # A mistyped year must not set the scale.
        t = np.nan_to_num((2 * times - first - last) / ((last - first) or 1)).clip(-1, 1)
        away = t - np.repeat(rows.row_sums(t) / rows.counts, rows.counts)
        s = (np.sign(away) * np.sqrt(np.abs(away))).astype(np.float32)
        users_last = np.maximum.reduceat(s, rows.indptr[:-1])
        return Clock(of_user=s, of_item=t.astype(np.float32), users_last=users_last, latest=float(t.max()))
