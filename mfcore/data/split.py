"""Holding ratings back for validation."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mfcore.data.ids import mix
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.errors import InputError
from mfcore.threads import map_slices

SplitMethod = Literal["auto", "random", "time", "user_latest"]


@dataclass(frozen=True, eq=False)
class Split:
    """Two sides with the same ids and row numbers. The validation side is in memory, even of shards."""

    train: Ratings
    validation: Ratings
    method: SplitMethod


def split(ratings: Ratings, method: SplitMethod = "auto", share: float = 0.1, seed: int = 0) -> Split:
    """Hold back about this share: at random, after one moment, or each user's latest.

    "auto" is by time for implicit data that has times, and random otherwise.
    """
    events = ratings.events or ratings
    if method == "auto":
        method = "time" if ratings.implicit and _can_cut(events.by_user, share) else "random"
    if method != "random":
        ratings = events
        if not ratings.by_user.has_times:
            raise InputError(f'The split "{method}" needs timestamps, and the ratings have none. Use --split random.')
    rows, users, items = ratings.by_user, mix(ratings.users.hashes + np.uint64((seed + 1) << 32)), ratings.items.hashes
    cut = _last_old_moment(rows, share) if method == "time" else 0.0

    def is_held(block: Rows, its_users: np.ndarray) -> np.ndarray:
        if method == "time":
            return np.asarray(block.times) > cut
        draws = _draws(block, its_users, items)
        return draws < share if method == "random" else _latest_of_users(block, draws, share)

    held = rows.transform(lambda block, its_users: replace(block, values=is_held(block, its_users)), users)
    train, validation = (
        replace(ratings, by_user=rows.transform(choose, held), events=None).merged()
        for choose in (lambda block, mask: block.select(~mask.values), lambda block, mask: block.select(mask.values))
    )
    if method == "random" and not validation.rated_count and train.rated_count > 1:  # Tiny data must not fail by luck.
        draws = rows.stacked(lambda block, own: _draws(block, own, items)[~np.isnan(block.values)], users)
        return split(ratings, method, float(draws.min()) + 2**-24, seed)
    if not (train.rated_count and validation.rated_count):
        raise InputError(f'The split "{method}" leaves no ratings on one side. Add ratings, or use --split random.')
    return Split(train, validation.collected(), method)


def _draws(rows: Rows, user_hashes: np.ndarray, item_hashes: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each pair, from its ids alone: a pair keeps its side as the data grows."""
    users = np.repeat(user_hashes, rows.counts)

    def draw(part: slice) -> np.ndarray:
        return (mix(users[part] + item_hashes[rows.indices[part]]) >> 40).astype(np.float32) / 2**24

    return np.concatenate(map_slices(draw, rows.size, 100_000))


def _last_old_moment(rows: Rows, share: float) -> float:
    """Entries of one moment stay together, and those with no time count as old."""
    times = np.asarray(rows.sampled().times)
    cut = np.nanquantile(times, 1 - share, method="lower")
    return cut if (times > cut).any() else np.nextafter(cut, -np.inf)


def _can_cut(rows: Rows, share: float) -> bool:
    """Whether a time cut leaves a fair validation set: neither most of the data, nor only new users."""
    if not rows.has_times:
        return False
    cut = _last_old_moment(rows, share)
    held = rows.stacked(lambda block: block.row_sums(block.times > cut))
    return bool(held.sum() <= rows.size / 2 and held[held < rows.counts].sum() > rows.size * share / 10)


def _latest_of_users(rows: Rows, draws: np.ndarray, share: float) -> np.ndarray:
    """Each user with two ratings or more gives at least one, and keeps at least one."""
    assert rows.times is not None
    order = np.lexsort((draws, np.nan_to_num(rows.times, nan=-np.inf), rows.row_of_entries()))
    given = np.minimum(np.maximum(np.rint(share * rows.counts), 1), rows.counts - 1)
    held = np.empty(rows.size, bool)
    held[order] = np.arange(rows.size) >= np.repeat(rows.indptr[1:] - given, rows.counts)
    return held
