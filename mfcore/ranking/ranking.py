"""Ranking all users' candidates, for one list or for several in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.lists import Eligible, Lists
from mfcore.ranking.blend import FOR_STRANGERS, POPULAR, Blend
from mfcore.ranking.candidates import Panel, UserBlock, candidate_count, find_candidates, map_blocks
from mfcore.ranking.ranker import Ranker

Order = Ranker | Blend


@dataclass(frozen=True, eq=False)
class Ranking:
    """How one list is ranked, and how long it is."""

    panel: Panel
    order: Order
    n: int

    def best(self, users: UserBlock, eligible: Eligible) -> Lists:
        """Make these users' lists. Someone who has picked nothing gets what is popular and liked."""
        is_stranger = users.histories.picks.counts == 0
        lists = self._by(FOR_STRANGERS if is_stranger.all() else self.order, users, eligible)
        if is_stranger.any() and not is_stranger.all():
            popular = self._by(FOR_STRANGERS, users, eligible)
            lists.items[is_stranger] = popular.items[is_stranger]
            lists.scores[is_stranger] = popular.scores[is_stranger]
        return lists

    def _by(self, order: Order, users: UserBlock, eligible: Eligible) -> Lists:
        needed = {name: scorer for name, scorer in self.panel.items() if order.needs(name)}
        candidates = find_candidates(needed, users, eligible, candidate_count(self.n))
        return candidates.best(order.scores(candidates), self.n)


def rank_together(rankings: Sequence[Ranking], eligibles: Sequence[Eligible], dataset: Dataset) -> list[Lists]:
    """Make each ranking's lists from its eligible items. Each user is folded in once, for all of them."""

    def of_block(users: UserBlock, *theirs: Eligible) -> tuple[np.ndarray, ...]:
        made = (ranking.best(users, eligible) for ranking, eligible in zip(rankings, theirs, strict=True))
        return tuple(array for lists in made for array in (lists.items, lists.scores))

    _, norms = rankings[0].panel[POPULAR]
    arrays = map_blocks(of_block, dataset, norms, eligibles, max(candidate_count(each.n) for each in rankings))
    return [Lists(items, scores) for items, scores in zip(arrays[::2], arrays[1::2], strict=True)]
