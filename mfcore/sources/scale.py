"""Refusing values that are plainly not ratings, with the options that would explain them."""

import numpy as np
import polars as pl

from mfcore.errors import InputError


def check_scale(name: str, value_counts: pl.DataFrame, earlier: pl.Series, earlier_markers: list[float]) -> None:
    """Raise InputError if some of the new values look like outliers, markers for "not rated", or counts.

    `value_counts` counts the new values. `earlier` has the distinct stored values, which were accepted already.
    """
    accepted = (
        pl.DataFrame({"value": earlier, "count": 0}, value_counts.schema).drop_nulls()
        if len(earlier)
        else value_counts.clear()
    )
    value_counts = pl.concat([value_counts, accepted]).group_by("value").sum().sort("value")
    values = value_counts["value"].to_numpy().astype(float)
    counts = value_counts["count"].to_numpy().astype(int)
    if not counts.sum():
        return
    is_odd = _is_outlier(values, counts) | _is_marker(values, counts) | np.isin(values, earlier_markers)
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
    """Quote only the numbers that scales and markers use. Any other may be a user's id in the wrong column."""
    is_usual = abs(value) <= 10 or abs(value) in (20, 99, 100, 255, 999, 1000, 9999) or value % 1
    return f"{value:g}" if is_usual else placeholder


def _is_outlier(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the values that lie further from the main run of values than that run is long."""
    is_outlier = _far_above(values, counts) | _far_above(-values[::-1], counts[::-1])[::-1]
    if len(values) > 6 and min(np.diff(values)[[0, -1]]) > values[-2] - values[1]:  # One at each end.
        is_outlier[[0, -1]] = True
    return is_outlier


def _far_above(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    below = np.arange(1, len(values))  # How many distinct values lie below each gap.
    is_main_run = (below >= 2) & ((below >= len(values) / 2) | (counts.cumsum()[:-1] > 0.95 * counts.sum()))
    # Few values or few rows say little about the scale, so the gap must be wider.
    needed_ratio = np.where(below < 4, 10, 1 if counts.sum() >= 100 else 3)
    is_wide = np.diff(values) >= needed_ratio * (values[:-1] - values[0])
    return np.append(False, np.logical_or.accumulate(is_main_run & is_wide))


def _is_marker(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the value that means "not rated": a 0 or -1 that dwarfs the low ratings, or a -1 below a scale with no 0."""
    is_lowest = values == values[0]
    if len(values) < 4:
        return np.zeros(len(values), bool)
    low_ratings = counts[1:][values[1:] <= max(values[1], values[-1] / 5)].sum()
    is_heap = counts[0] >= max(10, 0.15 * counts.sum(), 2 * low_ratings)
    is_heap_below_scale = values[0] in (0, -1) and values[1] >= 0 and is_heap
    is_lone_minus_one = values[0] == -1 and values[1] > 0
    return is_lowest & (is_heap_below_scale or is_lone_minus_one)
