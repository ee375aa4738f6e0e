"""From a ranking to the lists that users get: only what they have, caps, variety, and places for new items."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels.shortlist import EMPTY
from mfcore.ranking.caps import Caps
from mfcore.ranking.chooser import Chooser
from mfcore.ranking.likeness import Likeness
from mfcore.ranking.new_items import new_items, place_new_items
from mfcore.ranking.rules import union

if TYPE_CHECKING:
    from mfcore.ranking.recommender import Recommender

# Reading the catalogue takes far longer than ranking for one visitor, so each recommender does it once.
_likeness_for_visitors: "WeakKeyDictionary[Recommender, Likeness]" = WeakKeyDictionary()


def apply(
    recommender: "Recommender", dataset: Dataset, n: int, likeness: Likeness | None = None, taken: Rows | None = None
) -> Lists:
    """A list for each user of the data, under all the recommender's rules, and without their `taken` items."""
    rules = recommender.rules
    eligible = rules.eligible(dataset)
    if taken is not None:
        eligible = replace(eligible, barred=eligible.barred.transform(union, taken))
    if rules.is_plain:
        return recommender.lists(dataset, n, eligible=eligible)

    chooser = Chooser(
        rank=partial(_rank, recommender, dataset),
        eligible=eligible,
        caps=Caps.of(rules.max_per, rules.catalogue_for(dataset), dataset.items),
        likeness=likeness or _likeness(recommender, dataset),
        variety=rules.variety,
        within=dataset.seen() if rules.only_seen else None,
    )
    lists = chooser.empty_lists(n)
    length = lists.items.shape[1]
    # New items are chosen first, so that no cap can close their places, and are shown last.
    if rules.new_slots and (is_new := new_items(recommender, dataset)).any():
        place_new_items(chooser, lists, min(rules.new_slots, length), is_new)
    new_counts = (lists.items != EMPTY).sum(axis=1, keepdims=True)
    chooser.fill(lists, length, eligible.allowed)
    holds_new_item = np.arange(length) < new_counts
    sections = np.where(lists.items == EMPTY, 2, holds_new_item)  # Known items are 0, new ones 1, and empty places 2.
    lists = lists.reordered(np.argsort(sections, axis=1, kind="stable"))
    # Sorting by score must give this order, so an item that was pushed down gets no more than the one above it.
    return Lists(lists.items, np.minimum.accumulate(lists.scores, axis=1))


def _rank(recommender: "Recommender", dataset: Dataset, rows: np.ndarray, eligible: Eligible, n: int) -> Lists:
    """Rank the eligible items for the users in these rows."""
    if len(rows) < len(dataset.users):
        theirs = dataset.ratings.reindexed(dataset.users[rows], dataset.items)
        dataset = dataset.with_ratings(theirs.collected())
    return recommender.lists(dataset, n, eligible=eligible)


def _likeness(recommender: "Recommender", dataset: Dataset) -> Likeness:
    if not recommender.rules.variety:
        return Likeness.none(len(dataset.items))
    if len(dataset.users) > 1 or dataset.catalogue is not None or not recommender.models:
        return Likeness.of(recommender, dataset)
    if recommender not in _likeness_for_visitors:
        _likeness_for_visitors[recommender] = Likeness.of(recommender, dataset)
    return _likeness_for_visitors[recommender]
