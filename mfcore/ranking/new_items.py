"""Which items are new, and how the places that are kept for them are shared out."""

from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.lists import Lists
from mfcore.kernels.shortlist import EMPTY
from mfcore.models.scorers.popular import Popular, PopularityScorer
from mfcore.ranking.blend import POPULAR
from mfcore.ranking.chooser import Chooser, short_rows

if TYPE_CHECKING:
    from mfcore.ranking.recommender import Recommender

# An item is new while it has fewer users than this, and the first of them came within so many seconds.
KNOWN_USERS, NEW_SECONDS = 5, 30 * 86_400
# Each user chooses among this many new items, beside those that they need.
SPARE_CHOICES = 40
# An item's usual score is shrunk towards 0 as if this many more users had given it that.
PRIOR_USERS = 3


def new_items(recommender: "Recommender", dataset: Dataset) -> np.ndarray:
    """A mask of the allowed items that are new. Where none arrived lately, all that few users know count."""
    model = recommender.models[POPULAR] if recommender.models else Popular().fit(dataset)
    is_little_known = recommender.rules.allowed(dataset.items) & (model.counts < KNOWN_USERS)
    if isinstance(model.scorer, PopularityScorer) and model.scorer.ages.size:
        is_recent = model.scorer.ages[:, 0] * model.norms.half_lives[0] <= NEW_SECONDS
        if (is_little_known & is_recent).any():
            return is_little_known & is_recent
    return is_little_known


def place_new_items(chooser: Chooser, lists: Lists, slots: int, is_new: np.ndarray) -> None:
    """Fill the first places of empty lists. Each new item gets an equal audience, of the users whom it suits best."""
    share = max(1, len(lists.items) * slots // int(is_new.sum()))
    room = np.where(is_new, share, 0)  # How many more lists each item may join.
    _offer(chooser, lists, slots, short_rows(lists, slots), room > 0, room)

    # Some items were among nobody's candidates. They are split into batches so small that a user ranks a whole one.
    rows, left = short_rows(lists, slots), np.flatnonzero(room)
    batches = min(len(rows), ceil(len(left) / (slots + SPARE_CHOICES)))
    for batch in range(batches):
        is_in_batch = np.zeros_like(is_new)
        is_in_batch[left[batch::batches]] = True
        _offer(chooser, lists, slots, rows[batch::batches], is_in_batch, room)

    # The shares seldom come out even, and a user's own rules may bar what was left.
    room[is_new] += share
    _offer(chooser, lists, slots, short_rows(lists, slots), room > 0, room)
    chooser.fill(lists, slots, is_new)


def _offer(chooser: Chooser, lists: Lists, slots: int, rows: np.ndarray, allowed: np.ndarray, room: np.ndarray) -> None:
    """Let these users take allowed items while there is room. Those with the strongest preference choose first."""
    if not allowed.any():
        return
    for block, pool in chooser.pools(rows, allowed, slots + SPARE_CHOICES):
        preferences = _preferences(pool, len(allowed))
        pool = pool.reordered(np.argsort(-preferences, axis=1, kind="stable"))
        turns = np.argsort(-preferences.max(axis=1), kind="stable")
        chooser.choose(lists, block[turns], Lists(pool.items[turns], pool.scores[turns]), slots, room)


def _preferences(pool: Lists, item_count: int) -> np.ndarray:
    """Scores less each user's mean and each item's, so that an item which all would like goes to its keenest users."""
    is_filled = pool.items != EMPTY
    scores = np.where(is_filled, pool.scores, 0).astype(np.float64)
    scores -= scores.sum(axis=1, keepdims=True) / is_filled.sum(axis=1, keepdims=True).clip(1)
    items = pool.items[is_filled]
    totals = np.bincount(items, weights=scores[is_filled], minlength=item_count)
    item_means = totals / (np.bincount(items, minlength=item_count) + PRIOR_USERS)
    return np.where(is_filled, scores - item_means[pool.items], -np.inf)
