"""Holding events back for validation."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mfcore.data.ids import scramble
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.data.timeline import Timeline, fair_time_quantiles
from mfcore.errors import InputError
from mfcore.threads import map_slices

SplitMethod = Literal["auto", "random", "time", "user_latest"]

# A split by time must leave this many users, or this share of all of them, with events on both sides.
ENOUGH_USERS, ENOUGH_SHARE = 500, 0.25


@dataclass(frozen=True, eq=False)
class Split:
    """Two sides with the same ids and row numbers. The validation side is in memory, even of shards."""

    train: Ratings
    validation: Ratings
    method: SplitMethod


def split(ratings: Ratings, method: SplitMethod = "auto", share: float = 0.1, seed: int = 0) -> Split:
    """Hold back about this share: at random, after one moment, or each user's latest.

    "auto" is random for ratings, and `method_for_lists` for implicit data.
    """
    if method == "auto":
        method = method_for_lists(ratings, share) if ratings.implicit else "random"
    events = (ratings.events or ratings).by_user
    if method != "random" and not events.has_times:
        raise InputError(f'The split "{method}" needs timestamps, and the ratings have none. Use --split random.')
    user_hashes, item_hashes = scramble(ratings.users.hashes + np.uint64((seed + 1) << 32)), ratings.items.hashes
    cut = last_old_moment(events, share) if method == "time" else 0.0

    def is_held(block: Rows, its_users: np.ndarray) -> np.ndarray:
        if method == "random":
            return _draws(block, its_users, item_hashes) < share
        return np.asarray(block.times) > cut if method == "time" else _latest_of_users(block, share)

    held = events.transform(lambda block, its_users: replace(block, values=is_held(block, its_users)), user_hashes)
    train = ratings.with_events(lambda block, mask: ~mask.values, held)
    validation = ratings.with_events(lambda block, mask: mask.values, held)
    if method == "random" and not validation.rated_count and train.rated_count > 1:  # Tiny data must not fail by luck.
        draws = events.stacked(lambda block, own: _draws(block, own, item_hashes)[~np.isnan(block.values)], user_hashes)
        return split(ratings, method, float(draws.min()) + 2**-24, seed)
    if not (train.rated_count and validation.rated_count):
        raise InputError(f'The split "{method}" leaves no ratings on one side. Add ratings, or use --split random.')
    return Split(train, validation.collected(), method)


def method_for_lists(ratings: Ratings, share: float) -> SplitMethod:
    """The split that is most like real use, of those that leave enough users to judge."""
    events = (ratings.events or ratings).by_user
    if not events.has_times:
        return "random"
    first, last = events.stacked(lambda block: block.row_extremes(block.times))
    enough = min(ENOUGH_USERS, ENOUGH_SHARE * int(np.count_nonzero(events.counts)))
    if int(np.count_nonzero(first < last)) < enough:
        return "random"
    cut = last_old_moment(events, share)
    return "time" if np.count_nonzero((first <= cut) & (last > cut)) >= enough else "user_latest"


def last_old_moment(rows: Rows, share: float) -> float:
    """The time after which about this share of the events came. Entries of one moment stay together."""
    sample = rows.sampled()
    [cut] = fair_time_quantiles(sample, [1 - share])
    # Where the share falls within the last moment, that moment is held back. One later user does not change this.
    later_users = int(np.count_nonzero(sample.row_sums(np.asarray(sample.times) > cut)))
    return float(cut if later_users >= min(2, int(np.count_nonzero(sample.counts))) else np.nextafter(cut, -np.inf))


def _draws(rows: Rows, user_hashes: np.ndarray, item_hashes: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each pair, from its ids alone: a pair keeps its side as the data grows."""
    users = np.repeat(user_hashes, rows.counts)
    if rows.types is not None:  # A pair's purchase can then be held back from its views.
        users += rows.types.astype(np.uint64) << 32

    def draw(part: slice) -> np.ndarray:
        return (scramble(users[part] + item_hashes[rows.indices[part]]) >> 40).astype(np.float32) / 2**24

    return np.concatenate(map_slices(draw, rows.size, 100_000))


def _latest_of_users(rows: Rows, share: float) -> np.ndarray:
    """Whole moments are held back. Each user with two or more gives at least one, and keeps at least one."""
    timeline, has_any = Timeline.of(rows), rows.counts > 0
    counts, stops = rows.counts[has_any], rows.indptr[1:][has_any]
    moments_back = timeline.moments_back[timeline.order]
    oldest_wanted = moments_back[stops - np.maximum(np.rint(share * counts).astype(int), 1)]
    oldest_spare = moments_back[stops - counts] - 1
    return timeline.moments_back <= np.repeat(np.minimum(oldest_wanted, oldest_spare), counts)
