"""Vectors that predict each user's next item from the order of their earlier ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories
from mfcore.data.lists import Eligible, Lists
from mfcore.models.interest import InterestTrainer, Scorer, Signals
from mfcore.models.scorers.factors import MOST_PROPOSABLE
from mfcore.models.scorers.vectors import products
from mfcore.models.sequence import Descent, Weights, encode, timelines_of
from mfcore.models.top_products import ItemIndex
from mfcore.models.trainer import Auto, Positive

# With "auto", training visits about this many events, in at most this many epochs.
USUAL_VISITS, MOST_EPOCHS = 4_000_000, 5
# After validation, it goes on for this share of its epochs, over this many of each user's latest items.
RESUMED_SHARE, RESUMED_ITEMS, RESUMED_RATE = 0.5, 60, 0.8


@dataclass(frozen=True, eq=False)
class NextItemScorer(Scorer):
    inputs: np.ndarray
    outputs: np.ndarray
    squares: np.ndarray  # (items, 2): how far each vector's steps have shrunk, for training to go on from.
    counts: np.ndarray

    def fold_in(self, users: Histories) -> np.ndarray:
        return encode(timelines_of(users.capped), self.inputs)

    def propose(self, users: np.ndarray, eligible: Eligible, n: int) -> list[Lists]:
        return [self._index.best(users, self._index.among_first(eligible, MOST_PROPOSABLE), n)]

    def score(self, users: np.ndarray, candidates: np.ndarray) -> Signals:
        [logits] = products(users[None], self.outputs, candidates)
        behind_best = logits - logits.max(axis=1, keepdims=True)
        return {"odds": np.exp(behind_best.clip(-30)), "logit": behind_best, "absolute": logits}

    @cached_property
    def _index(self) -> ItemIndex:
        return ItemIndex.of(self.outputs, self.counts)


class NextItem(InterestTrainer):
    """See `models.sequence`. A new user needs no solve: their vector is a sum over their items."""

    name: ClassVar[str] = "next_item"
    resumes: ClassVar[bool] = True

    epochs: Positive | Auto = "auto"
    """The passes over the events. "auto" is 5, and fewer for more than 800,000 events."""

    def missing(self, dataset: Dataset) -> str:
        return dataset.norms.missing_order

    def learn(self, dataset: Dataset) -> NextItemScorer:
        random = np.random.default_rng(self.seed)
        weights = Weights.start(len(dataset.items), random)
        return self._trained(weights, dataset, dataset.histories, self._epochs(dataset), 1.0, random)

    def resume(self, scorer: NextItemScorer, dataset: Dataset) -> NextItemScorer:
        weights = Weights(scorer.inputs.copy(), scorer.outputs.copy(), scorer.squares.T.copy())
        users, random = dataset.histories.latest(RESUMED_ITEMS), np.random.default_rng(self.seed + 1)
        epochs = max(RESUMED_SHARE * self._epochs(dataset), 1)
        return self._trained(weights, dataset, users, epochs, RESUMED_RATE, random)

    def _epochs(self, dataset: Dataset) -> float:
        if self.epochs != "auto":
            return self.epochs
        return float(np.clip(USUAL_VISITS / max(dataset.histories.picks.size, 1), 0.1, MOST_EPOCHS))

    def _trained(
        self,
        weights: Weights,
        dataset: Dataset,
        users: Histories,
        epochs: float,
        rate: float,
        random: np.random.Generator,
    ) -> NextItemScorer:
        counts = dataset.picks.column_counts
        if counts.any():
            Descent(weights, counts, random).run(timelines_of(users), epochs, rate)
        return NextItemScorer(weights.inputs, weights.outputs, weights.squares.T, counts)
