"""Stop and ask when some values are plainly not ratings."""

import numpy as np
import polars as pl

from mfcore.errors import InputError


def check_scale(name: str, tally: pl.DataFrame, earlier: pl.Series, earlier_markers: list[float]) -> None:
    """Judge new values, each with its count, along with the distinct earlier ones, which have been accepted already."""
    accepted = (
        pl.DataFrame({"value": earlier, "count": 0}, tally.schema).drop_nulls() if len(earlier) else tally.clear()
    )
    tally = pl.concat([tally, accepted]).group_by("value").sum().sort("value")
    values, counts = tally["value"].to_numpy().astype(float), tally["count"].to_numpy().astype(int)
    if not counts.sum():
        return
    is_odd = _strays(values, counts) | _is_marker(values, counts) | np.isin(values, earlier_markers)
    is_odd &= ~np.isin(values, earlier.to_numpy())
    low, high = values[0], values[-1]
    median = values[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
    if is_odd.any() and not is_odd.all():
        rest = values[~is_odd]
        odd = _shown(values[is_odd][counts[is_odd].argmax()])
        lowest, highest = _shown(rest[0], "LOW"), _shown(rest[-1], "HIGH")
        raise InputError(
            f"{name}: {counts[is_odd].sum():,} of {counts.sum():,} values stand apart from the ratings of {lowest} to "
            f'{highest}. If they mean "not rated", pass --unrated={odd}. If they are ratings, pass '
            f"--scale={_shown(low, 'LOW')},{_shown(high, 'HIGH')}. To reject such rows, pass "
            f"--scale={lowest},{highest}. For counts, pass --implicit."
        )
    if not len(earlier) and len(values) > 20 and median - low < (high - low) / 30:
        raise InputError(
            f"{name}: most values are small, and a few are far larger. If they are counts, pass "
            "--implicit. If they are ratings, state the lowest and the highest with --scale."
        )


def _shown(value: float, placeholder: str = "VALUE") -> str:
    """Only the numbers that scales and markers use are quoted. Any other may be a user's id in the wrong column."""
    is_usual = abs(value) <= 10 or abs(value) in (20, 99, 100, 255, 999, 1000, 9999) or value % 1
    return f"{value:g}" if is_usual else placeholder


def _strays(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Values that lie further from the main run of values than that run is long."""
    strays = _far_above(values, counts) | _far_above(-values[::-1], counts[::-1])[::-1]
    if len(values) > 6 and min(np.diff(values)[[0, -1]]) > values[-2] - values[1]:  # One at each end.
        strays[[0, -1]] = True
    return strays


def _far_above(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    below = np.arange(1, len(values))  # How many distinct values lie below each gap.
    is_main_run = (below >= 2) & ((below >= len(values) / 2) | (counts.cumsum()[:-1] > 0.95 * counts.sum()))
    # Few values or few rows say little about the scale, so the gap must be wider.
    lengths = np.where(below < 4, 10, 1 if counts.sum() >= 100 else 3)
    is_wide = np.diff(values) >= lengths * (values[:-1] - values[0])
    return np.append(False, np.logical_or.accumulate(is_main_run & is_wide))


def _is_marker(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A lowest value of 0 that dwarfs the low ratings, or a -1 below a scale that has no 0."""
    is_lowest = values == values[0]
    if len(values) < 4:
        return is_lowest & False
    low_ratings = counts[1:][values[1:] <= max(values[1], values[-1] / 5)].sum()
    is_heap = counts[0] >= max(10, 0.15 * counts.sum(), 2 * low_ratings)
    return is_lowest & ((values[0] in (0, -1) and values[1] >= 0 and is_heap) or (values[0] == -1 and values[1] > 0))
