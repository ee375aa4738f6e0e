"""Each item's nearest neighbours, and the reason behind a recommendation."""

from functools import partial

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import latest_entries
from mfcore.data.ids import UNKNOWN
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels import top
from mfcore.kernels.policy import Traits, closest_by_text
from mfcore.kernels.shortlist import EMPTY
from mfcore.models.scorers.links import best_of_product
from mfcore.models.scorers.vectors import unit
from mfcore.models.top_products import best_products
from mfcore.ranking.caps import Caps
from mfcore.ranking.chooser import Chooser
from mfcore.ranking.likeness import Likeness
from mfcore.ranking.rules import returned
from mfcore.threads import map_rows

# By behaviour, neighbours come from the most picked items, so many that all pairs stay within this.
MOST_PAIRS = 1_000_000_000
# By text, they come from a sample of the items that share a common token, so that the pairs met stay within this.
MOST_TOKEN_PAIRS = 300_000_000
# Below this trust in an item's behaviour, the catalogue gives its reason.
LITTLE_TRUST = 0.3


def nearest(likeness: Likeness, allowed: np.ndarray, n: int) -> Lists:
    """Each item's n nearest others among the allowed ones."""
    return _nearest(likeness, np.arange(len(allowed)), Eligible(allowed, Rows.identity(len(allowed))), n)


def varied_nearest(likeness: Likeness, allowed: np.ndarray, n: int, caps: Caps, variety: float) -> Lists:
    """The same under caps, and with variety."""
    others = Eligible(allowed, Rows.identity(len(allowed)))
    chooser = Chooser(partial(_nearest, likeness), others, caps, likeness, variety)
    lists = chooser.empty_lists(n)
    chooser.fill(lists, lists.items.shape[1], allowed)
    return lists


def _nearest(likeness: Likeness, items: np.ndarray, eligible: Eligible, n: int) -> Lists:
    n = eligible.longest(n)
    by_behaviour = _by_behaviour(likeness, items, eligible, n)
    if not likeness.features.size:
        return by_behaviour
    pool = np.hstack([by_behaviour.items, _by_text(likeness.features, items, eligible, n).items])
    pool.sort(axis=1)
    pool[:, 1:][pool[:, 1:] == pool[:, :-1]] = EMPTY
    scores = np.where(pool == EMPTY, -np.inf, likeness.similarity(items, pool)).astype(np.float32)
    return Lists(pool, scores).reordered(np.argsort(-scores, axis=1, kind="stable")[:, :n])


def _by_behaviour(likeness: Likeness, items: np.ndarray, eligible: Eligible, n: int) -> Lists:
    most = max(MOST_PAIRS // len(items), n + int(eligible.barred.counts.max()))
    pool = np.sort(np.argsort(-(likeness.counts + 1) * eligible.allowed, kind="stable")[:most])
    place_of = np.full(len(eligible.allowed), UNKNOWN)
    place_of[pool] = np.arange(len(pool))
    within_pool = Eligible(eligible.allowed[pool], eligible.barred.renumbered(place_of, len(pool)))
    # This breaks ties, so that an item of which nothing is known gets well-known neighbours.
    nudge = likeness.trust[pool] * np.float32(1e-9)
    directions = likeness.vectors[items]
    best = best_products(unit(directions, out=directions), likeness.vectors[pool], nudge, within_pool, n)
    return Lists(np.append(pool, EMPTY).astype(np.int32)[best.items], best.scores)


def _by_text(features: Rows, items: np.ndarray, eligible: Eligible, n: int) -> Lists:
    postings = features.select(np.repeat(eligible.allowed, features.counts)).transposed()
    postings = latest_entries(postings, max(MOST_TOKEN_PAIRS // features.size, 50))
    return best_of_product(features.take(items), postings, eligible.allowed, n, eligible.barred)


def liked_items(dataset: Dataset) -> Rows:
    """What may be a reason. A liked item was picked and not sent back, or is rated above the mean.

    For a user with no such rating, it is the best that they gave.
    """
    ratings = dataset.ratings
    if ratings.implicit:
        return dataset.picks.transform(_without, returned(dataset))
    return ratings.by_user.transform(partial(_rated_highly, ratings.mean))


def reasons(likeness: Likeness, liked: Rows, is_shown: np.ndarray, lists: Lists) -> np.ndarray:
    """For each entry of all users' lists, the nearest item that the user liked, or EMPTY.

    Only an item that is shown can be a reason, and no item of the same list.
    """
    if not is_shown.all():
        liked = liked.transform(lambda block: block.select(is_shown[block.indices]))
    return liked.stacked(partial(_closest, likeness.traits, likeness.trust), lists.items)


def _without(rows: Rows, others: Rows) -> Rows:
    return rows.select(~others.holds(rows.row_of_entries(), rows.indices)) if others.size else rows


def _rated_highly(mean: float, rows: Rows) -> Rows:
    values, has_any = np.nan_to_num(rows.values, nan=-np.inf), rows.counts > 0
    best = np.repeat(np.maximum.reduceat(values, rows.indptr[:-1][has_any]), rows.counts[has_any])
    return rows.select((values > mean) | (values == best))


def _closest(traits: Traits, trust: np.ndarray, liked: Rows, listed: np.ndarray) -> np.ndarray:
    _, _, vectors = traits
    out = np.empty_like(listed)

    def of_users(start: int, stop: int) -> None:
        top.closest_in_history(start, stop, listed, liked.indptr, liked.indices, vectors, out)
        theirs = listed[start:stop]
        users, slots = np.nonzero((theirs != EMPTY) & (trust[theirs] < LITTLE_TRUST))
        users, items = users + start, theirs[users, slots]
        # Behaviour says nothing of an item that nobody has touched.
        found = np.where(trust[items] > 0, out[users, slots], EMPTY).astype(np.int32)
        closest_by_text(items, users, listed, liked.arrays, traits, found)
        out[users, slots] = found

    map_rows(of_users, liked.indptr * listed.shape[1])
    return out
