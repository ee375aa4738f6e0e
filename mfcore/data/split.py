"""Holding ratings back for validation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mfcore.data.ids import mix
from mfcore.data.ratings import Ratings
from mfcore.errors import InputError
from mfcore.threads import map_slices

SplitMethod = Literal["auto", "random", "time", "user_latest"]


@dataclass(frozen=True, eq=False)
class Split:
    """Two sides with the same ids and row numbers."""

    train: Ratings
    validation: Ratings
    method: SplitMethod


def split(ratings: Ratings, method: SplitMethod = "auto", share: float = 0.1, seed: int = 0) -> Split:
    """Hold back about this share: at random, after one moment, or each user's latest.

    "auto" is by time for implicit data that has times, and random otherwise.
    """
    events = ratings.events or ratings
    if method == "auto":
        method = "time" if ratings.implicit and _can_cut(events, share) else "random"
    if method != "random":
        ratings = events
    if method == "random":
        held = _draws(ratings, seed) < share
    elif ratings.times is None:
        raise InputError(f'The split "{method}" needs timestamps, and the ratings have none. Use --split random.')
    else:
        held = _after_cut(ratings.times, share) if method == "time" else _latest_of_users(ratings, share, seed)
    has_value = ~np.isnan(ratings.values)
    if method == "random" and not (held & has_value).any() and has_value.sum() > 1:
        held[np.where(has_value, _draws(ratings, seed), 2).argmin()] = True  # Tiny data must not fail by luck.
    if not (held & has_value).any() or not (~held & has_value).any():
        raise InputError(f'The split "{method}" leaves no ratings on one side. Add ratings, or use --split random.')
    return Split(ratings.select(~held).merged(), ratings.select(held).merged(), method)


def _draws(ratings: Ratings, seed: int) -> np.ndarray:
    """A number in [0, 1) for each pair, from its ids alone: a pair keeps its side as the data grows."""
    users = np.repeat(mix(ratings.users.hashes + np.uint64((seed + 1) << 32)), ratings.by_user.counts)
    items, item_index = ratings.items.hashes, ratings.by_user.indices

    def draw(part: slice) -> np.ndarray:
        return (mix(users[part] + items[item_index[part]]) >> 40).astype(np.float32) / 2**24

    return np.concatenate(map_slices(draw, len(ratings), 100_000))


def _after_cut(times: np.ndarray, share: float) -> np.ndarray:
    """Entries of one moment stay together, and those with no time count as old."""
    cut = np.nanquantile(times, 1 - share, method="lower")
    return times > cut if (times > cut).any() else times == cut


def _can_cut(ratings: Ratings, share: float) -> bool:
    """Whether a time cut leaves a fair validation set: neither most of the data, nor only new users."""
    if ratings.times is None:
        return False
    held = _after_cut(ratings.times, share)
    has_past = np.repeat(ratings.by_user.row_sums(~held) > 0, ratings.by_user.counts)
    return bool(held.mean() <= 0.5 and (held & has_past).mean() > share / 10)


def _latest_of_users(ratings: Ratings, share: float, seed: int) -> np.ndarray:
    """Each user with two ratings or more gives at least one, and keeps at least one."""
    assert ratings.times is not None
    rows = ratings.by_user
    order = np.lexsort((_draws(ratings, seed), np.nan_to_num(ratings.times, nan=-np.inf), rows.row_of_entries()))
    given = np.minimum(np.maximum(np.rint(share * rows.counts), 1), rows.counts - 1)
    held = np.empty(len(ratings), bool)
    held[order] = np.arange(len(ratings)) >= np.repeat(rows.indptr[1:] - given, rows.counts)
    return held
