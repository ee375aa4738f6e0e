"""How well lists find the held-back items that users liked, ranked against all the items that they might be shown."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfcore.data.split import Split
from mfcore.evaluation.contest import standard_error
from mfcore.kernels.top import EMPTY
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.rules import Rules

# Enough users to tell models apart; fewer where each has a huge catalogue to be ranked.
MOST_USERS, FEWEST_USERS, MOST_SCORES = 6000, 2000, 500_000_000


@dataclass(frozen=True, eq=False)
class Quality:
    ndcg_by_user: np.ndarray
    figures: dict[str, Any]
    typical_score: float = 1.0

    @property
    def ndcg(self) -> float:
        return self.figures["ndcg"] or 0.0

    def beside(self, popular: "Quality") -> dict[str, Any]:
        lift = self.ndcg_by_user - popular.ndcg_by_user
        errors = {"ndcg_se": standard_error(self.ndcg_by_user), "ndcg_lift_se": standard_error(lift)}
        return self.figures | errors | {"ndcg_lift": self.ndcg - popular.ndcg}


class ListJudge:
    """Judges recommenders trained on a split's training side, all on the same users.

    Of the rules it honours only `keep_seen`: stock and exclusions change by the hour, and say nothing about a model.
    """

    def __init__(self, split: Split, n: int, keep_seen: bool = False) -> None:
        self.train, self.n, self.rules = split.train, n, Rules(keep_seen=keep_seen)
        train, held = split.train.by_user, split.validation.by_user
        if not keep_seen and split.train.implicit:
            held = held.select(
                ~train.stacked(lambda own, later: own.holds(later.row_of_entries(), later.indices), held)
            )
        threshold = 0 if split.train.implicit else split.train.mean
        is_liked = held.values > threshold if (held.values > threshold).any() else held.values >= threshold
        users = np.flatnonzero((held.row_sums(is_liked) > 0) & (train.counts > 0))
        most = int(np.clip(MOST_SCORES // train.columns, FEWEST_USERS, MOST_USERS))
        self.users = np.sort(users[np.argsort(split.train.users.hashes[users], kind="stable")[:most]])
        self.liked = held.select(is_liked).take(self.users)
        self.disliked = held.select(~is_liked & ~np.isnan(held.values)).take(self.users)
        self.seen = train.take(self.users).collected()

    def __call__(self, recommender: Recommender) -> Quality:
        if not len(self.users):
            return Quality(np.zeros(0), {"ndcg": None, "users": 0})
        recommender = replace(recommender, rules=self.rules).reindexed(self.train.users, self.train.items)
        lists = recommender.lists(self.train, self.n, self.users)
        items = lists.items
        hits, misses, repeats = (
            rows.holds(np.arange(len(items))[:, None], items) & (items != EMPTY)
            for rows in (self.liked, self.disliked, self.seen)
        )
        discounts = 1 / np.log2(np.arange(self.n) + 2)
        ndcg = hits @ discounts[: items.shape[1]] / discounts.cumsum()[np.minimum(self.liked.counts, self.n) - 1]
        figures = {
            "ndcg": ndcg.mean(),
            "recall": (hits.sum(axis=1) / self.liked.counts).mean(),
            "precision": hits.sum(axis=1).mean() / self.n,
            "coverage": len(np.unique(items[items != EMPTY])) / len(self.train.items),
            "disliked_share": misses.sum() / max(misses.sum() + hits.sum(), 1),
            "repeat_share": repeats.sum() / max((items != EMPTY).sum(), 1),
        }
        typical_score = float(lists.scores[items != EMPTY].sum() / items.size)
        return Quality(
            ndcg, {name: float(value) for name, value in figures.items()} | {"users": len(items)}, typical_score
        )
