"""What implicit ALS and the topic models share: item factors, against which each user is solved from their picks."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels.simd import padded
from mfcore.models.fold_in import columns_as_rows, grown
from mfcore.models.interest import InterestTrainer, Scorer, Signals, relative
from mfcore.models.scorers.vectors import products, unit
from mfcore.models.top_products import ItemIndex

# Factors propose among at most this many of the most picked items. They know little of the others.
MOST_PROPOSABLE = 45_000
Solver = Callable[[Rows], np.ndarray]


class FactorTrainer(InterestTrainer):
    @abstractmethod
    def item_factors(self, dataset: Dataset) -> np.ndarray: ...

    @abstractmethod
    def solve(self, rows: Rows, other_factors: np.ndarray, *, for_users: bool) -> np.ndarray:
        """Factors for these rows of picks, with the other side held."""

    def user_solver(self, item_factors: np.ndarray, counts: np.ndarray) -> tuple[Solver, np.ndarray]:
        """A function from picks to user vectors, and the item vectors that those multiply. Any basis will do."""
        return lambda picks: self.solve(picks, item_factors, for_users=True), item_factors

    def learn(self, dataset: Dataset) -> "FactorScorer":
        return FactorScorer(self, self.item_factors(dataset), dataset.picks.column_counts)

    def update(self, scorer: "FactorScorer", dataset: Dataset) -> "FactorScorer":
        """Items that are new, or have doubled their users, are solved against the users as they are today."""
        items = grown(scorer.counts, dataset.picks.column_counts)
        if not len(items):
            return scorer
        factors = scorer.factors.copy()
        factors[items] = scorer.trainer.solve(
            columns_as_rows(dataset.picks, items), scorer.user_factors(dataset), for_users=False
        )
        return replace(scorer, factors=factors)


@dataclass(frozen=True, eq=False)
class FactorScorer(Scorer):
    trainer: FactorTrainer
    factors: np.ndarray
    counts: np.ndarray  # The users that each item's factors were fitted to.

    def user_factors(self, dataset: Dataset) -> np.ndarray:
        return self.trainer.solve(dataset.picks, self.factors, for_users=True)

    def fold_in(self, users: Histories) -> tuple[np.ndarray, Histories]:
        solve, _ = self._solver
        return solve(users.picks), users.capped

    def propose(self, users: tuple[np.ndarray, Histories], eligible: Eligible, n: int) -> list[Lists]:
        return [self._index.best(users[0], self._index.among_first(eligible, MOST_PROPOSABLE), n)]

    def score(self, users: tuple[np.ndarray, Histories], candidates: np.ndarray) -> Signals:
        vectors, histories = users
        [product] = products(vectors[None], self._solver[1], candidates)
        centres = np.stack([histories.weighted(name) @ self._directions for name in histories.weightings])
        cosines = products(unit(centres), self._directions, candidates)
        named = {f"cosine, {name}": cosine for name, cosine in zip(histories.weightings, cosines, strict=True)}
        return {"product": relative(product), "absolute": product} | named

    @cached_property
    def _solver(self) -> tuple[Solver, np.ndarray]:
        return self.trainer.user_solver(self.factors, self.counts)

    @cached_property
    def _index(self) -> ItemIndex:
        return ItemIndex.of(self._solver[1], self.counts)

    @cached_property
    def _directions(self) -> np.ndarray:
        directions = padded(self.factors)
        return unit(directions, out=directions)
