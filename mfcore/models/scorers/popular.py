"""How many users picked each item, in all and lately."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories
from mfcore.data.lists import Eligible, Lists
from mfcore.data.norms import Norms
from mfcore.data.rows import Rows
from mfcore.models.interest import InterestModel, InterestTrainer, Scorer, Signals
from mfcore.models.top_products import ItemIndex

SPANS = ("short", "medium", "long")
# An item is shunned when the share of its raters who liked it is below this part of the usual share.
SHUNNED = 0.2


@dataclass(frozen=True, eq=False)
class PopularityScorer(Scorer):
    counts: np.ndarray  # Each item's distinct users.
    recent_counts: np.ndarray  # (items, half-lives): the same, where a user counts less the longer ago they came.
    ages: np.ndarray  # (items, 2): the time since the item's first and last event. Without times it has no columns.
    approval: np.ndarray | None = None  # With ratings: the share of its raters who liked it, over the usual share.

    @property
    def bestsellers(self) -> np.ndarray:
        """The recent counts where there are times. All-time counts break their ties."""
        return self.recent_counts[:, 1] + np.float32(1e-4) * self.counts if self.recent_counts.size else self.counts

    def propose(self, users: Histories, eligible: Eligible, n: int) -> list[Lists]:
        enough = n + int(eligible.barred.counts.max(initial=0))  # No user's list reaches further down the order.
        ones = np.ones((len(users), 1))
        return [index.best(ones, index.among_first(eligible, enough), n) for index in self._indexes]

    def score(self, users: Histories, candidates: np.ndarray) -> Signals:
        """These are logarithms, so that the ranker can take ratios by subtracting."""
        signals = {name: values[candidates] for name, values in self._item_signals.items()}
        picks = users.picks
        taste = picks.row_sums(np.log1p(self.counts[picks.indices])) / np.maximum(picks.counts, 1)
        signals["user's activity"] = np.log1p(picks.counts)[:, None]
        signals["user's usual popularity"] = taste[:, None]
        signals["popularity over user's usual"] = np.log1p(self.counts[candidates]) - taste[:, None]
        if users.norms.half_lives:
            last = picks.row_extremes(picks.times)[1] if picks.times is not None else np.full(len(picks), np.nan)
            signals["user's time away"] = np.log1p(users.norms.ages(last) / users.norms.half_lives[0])[:, None]
        return signals

    @cached_property
    def _item_signals(self) -> Signals:
        # Shares, not counts: the ranker learns on a part of the data, and is kept as the data grows.
        signals = {"bestsellers": self.bestsellers / max(self.bestsellers.max(), 1e-9), "users": np.log1p(self.counts)}
        if self.approval is not None:
            signals["approval"] = self.approval
            signals["acceptance"] = np.minimum(self.approval / SHUNNED, 1) ** 3
        for span, recent in zip(SPANS, self.recent_counts.T, strict=False):
            signals[f"recent users, {span}"] = np.log(recent + 0.1)
            signals[f"recent share, {span}"] = recent / (self.counts + 2)
        return signals | dict(zip(("age", "time since last pick"), np.log1p(self.ages.T), strict=False))

    @cached_property
    def _indexes(self) -> list[ItemIndex]:
        orders = [self.bestsellers, self.counts] if self.recent_counts.size else [self.counts]
        return [ItemIndex.of(counts[:, None], counts) for counts in orders]


class Popular(InterestTrainer):
    """Counts distinct users, so that nobody makes a trend alone. It proposes every item, and so keeps lists full."""

    name: ClassVar[str] = "popular"
    takes_shards: ClassVar[bool] = True
    is_relearnt: ClassVar[bool] = True

    def learn(self, dataset: Dataset) -> PopularityScorer:
        picks, norms = dataset.picks, dataset.norms
        counts = picks.column_counts.astype(np.float32)
        approval = None if norms.implicit else _approval(dataset.ratings.by_user, norms.typical_value)
        if not (norms.half_lives and picks.has_times):
            no_times = np.empty((picks.columns, 0), np.float32)
            return PopularityScorer(counts, no_times, no_times, approval)
        recent, oldest, newest = zip(*picks.gather(lambda block: _recency(block, norms)), strict=True)
        ages = np.column_stack([np.max(oldest, axis=0), np.min(newest, axis=0)]) / np.float32(norms.half_lives[0])
        ages[counts == 0] = 0  # An item that nobody has picked yet is as new as can be.
        return PopularityScorer(counts, np.sum(recent, axis=0).astype(np.float32), ages, approval)


def popularity_of(model: InterestModel) -> InterestModel:
    """All-time popularity, from the counts that any interest model keeps."""
    scorer = PopularityScorer(model.counts.astype(np.float32), *np.empty((2, len(model.items), 0), np.float32))
    return replace(model, trainer=Popular(), scorer=scorer)


def _approval(ratings: Rows, mean: float) -> np.ndarray:
    """A rating model's spread is one for all items, so it gives fair odds even to one that every rater disliked."""

    def tallies(block: Rows) -> list[np.ndarray]:
        return [block.select(flags).column_counts for flags in (block.values >= mean, block.values < mean)]

    likes, dislikes = ratings.total(tallies)
    usual, prior_raters = (likes.sum() + 1) / (likes.sum() + dislikes.sum() + 1), 2
    share = (likes + prior_raters * usual) / (likes + dislikes + prior_raters)
    return (share / usual).astype(np.float32)


def _recency(picks: Rows, norms: Norms) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's decayed counts, and the ages of its oldest and its newest pick."""
    ages = norms.ages(np.asarray(picks.times))
    weights = (np.exp2(np.maximum(-ages / np.float32(half_life), -60)) for half_life in norms.half_lives)
    recent = np.column_stack([np.bincount(picks.indices, weight, picks.columns) for weight in weights])
    oldest, newest = np.zeros(picks.columns, np.float32), np.full(picks.columns, np.inf, np.float32)
    np.maximum.at(oldest, picks.indices, ages)
    np.minimum.at(newest, picks.indices, ages)
    return recent, oldest, newest
