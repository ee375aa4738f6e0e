"""Stop and ask when some values are plainly not ratings."""

import numpy as np
import polars as pl

from mfcore.errors import InputError


def check_scale(name: str, new: pl.Series, earlier: pl.Series, earlier_markers: list[float]) -> None:
    """Judge new values along with the distinct earlier ones, which have been accepted already."""
    tally = new.drop_nulls().alias("value").value_counts()
    accepted = (
        pl.DataFrame({"value": earlier, "count": 0}, tally.schema).drop_nulls() if len(earlier) else tally.clear()
    )
    tally = pl.concat([tally, accepted]).group_by("value").sum().sort("value")
    values, counts = tally["value"].to_numpy().astype(float), tally["count"].to_numpy().astype(int)
    if not counts.sum():
        return
    is_odd = _strays(values) | _is_marker(values, counts) | np.isin(values, earlier_markers)
    is_odd &= ~np.isin(values, earlier.to_numpy())
    low, high = values[0], values[-1]
    median = values[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
    if is_odd.any() and not is_odd.all():
        odd, rest = values[is_odd], values[~is_odd]
        raise InputError(
            f"{name}: {counts[is_odd].sum():,} of {counts.sum():,} values are {' or '.join(f'{value:g}' for value in odd)}, "
            f'beside ratings of {rest[0]:g} to {rest[-1]:g}. If that means "not rated", pass --unrated={odd[0]:g}. '
            f"If it is a rating, pass --scale={low:g},{high:g}. To reject such rows, pass --scale={rest[0]:g},{rest[-1]:g}. "
            "If the values are counts, pass --implicit."
        )
    if not len(earlier) and len(values) > 20 and median - low < (high - low) / 30:
        raise InputError(
            f"{name}: half of the values are at most {median:g}, yet they reach {high:g}. If they are counts, pass "
            "--implicit. If they are ratings, state the lowest and the highest with --scale."
        )


def _strays(values: np.ndarray) -> np.ndarray:
    """Values that lie further from the main run of values than that run is long."""
    if len(values) < 3:
        return np.zeros(len(values), bool)
    first, last = (len(values) - 1) // 2, (len(values) - 1) // 2 + 1
    if values[first] - values[first - 1] < values[last] - values[first]:
        first, last = first - 1, first
    gaps = np.diff(values)
    while True:  # Grow the run from the middle.
        # A run of few values says little about the scale, so it reaches further.
        reach = (values[last] - values[first]) * (1 if last - first >= 4 else 8)
        if last - first < len(values) / 2 - 1 and len(values) > 12:
            first, last = min(first, len(values) // 4), max(last, 3 * len(values) // 4)
            continue
        wider_first = min(np.flatnonzero(gaps[:first] > reach).max(initial=-1) + 1, first)
        wider_last = last + np.flatnonzero(gaps[last:] > reach).min(initial=len(gaps) - last)
        if (wider_first, wider_last) == (first, last):
            return (values < values[first]) | (values > values[last])
        first, last = wider_first, wider_last


def _is_marker(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A lowest value of 0 that dwarfs the low ratings, or a -1 below a scale that has no 0."""
    is_lowest = values == values[0]
    if len(values) < 4:
        return is_lowest & False
    low_ratings = counts[1:][values[1:] <= max(values[1], values[-1] / 5)].sum()
    is_heap = counts[0] >= max(10, 0.15 * counts.sum(), 2 * low_ratings)
    return is_lowest & ((values[0] in (0, -1) and values[1] >= 0 and is_heap) or (values[0] == -1 and values[1] > 0))
