"""ALS over all pairs, with the picked ones weighted up."""

from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.rows import Rows
from mfcore.kernels.dense import gram
from mfcore.kernels.simd import padded
from mfcore.models.ridge import Effort, Prior, Regression, Side, solve
from mfcore.models.scorers.factors import FactorScorer, FactorTrainer, Solver
from mfcore.models.trainer import Auto, Count, Factors, Positive

FOLD_IN_STEPS = 5
MOST_WORK = 1e9


class ImplicitALS(FactorTrainer):
    """Minimises sum over all pairs of (1 + confidence x strength) (picked - p_u . q_i)^2 + penalty (|P|^2 + |Q|^2).

    The pairs that were not picked enter through the other side's Gram matrix, so only the picked ones are visited.
    """

    name: ClassVar[str] = "implicit_als"
    takes_shards: ClassVar[bool] = True

    factors: Factors | Auto = "auto"
    """The length of each user's and item's vector. "auto" is 64 to 256: more for more items, fewer for huge data."""
    iterations: Count = 6
    """The number of sweeps over both sides."""
    confidence: Positive | Auto = "auto"
    """How much more a picked pair weighs than the others. "auto" rises from 3 to 40 as the data gets sparser."""
    penalty: Positive | Auto = "auto"
    """The L2 penalty on each row. "auto" grows from 25 with the picks per item."""

    def learn(self, dataset: Dataset) -> FactorScorer:
        return FactorTrainer.learn(self.settled(dataset), dataset)

    def settled(self, dataset: Dataset) -> "ImplicitALS":
        """With numbers in place of "auto". The sparser the picks, the more each must weigh among all the pairs."""
        picks = dataset.picks
        users, items = (max(int(np.count_nonzero(counts)), 1) for counts in (picks.counts, picks.column_counts))
        automatic = {
            "factors": _usual_factors(users, items, picks.size),
            "confidence": float(np.clip(0.6 * np.sqrt(users * items / max(picks.size, 1)), 3, 40)),
            "penalty": min(25 + 0.15 * picks.size / items, 200.0),
        }
        return self.model_copy(
            update={name: value for name, value in automatic.items() if getattr(self, name) == "auto"}
        )

    def item_factors(self, dataset: Dataset) -> np.ndarray:
        users = Side.zeros(len(dataset.users), self._factors)
        items = Side.random(len(dataset.items), self._factors, 0.5, np.random.default_rng(self.seed))
        effort = Effort(steps=2, tolerance=1e-8, confidence=self._confidence)
        for _ in range(self.iterations):
            solve(dataset.picks, users, items, self._prior(items), effort)
            solve(dataset.picks_by_item, items, users, self._prior(users), effort)
        items.factors[dataset.picks_by_item.counts == 0] = 0
        return items.factors[:, : self._factors]

    def solve(self, rows: Rows, other_factors: np.ndarray, *, for_users: bool) -> np.ndarray:
        side, other = Side.zeros(len(rows), self._factors), _held(other_factors)
        effort = Effort(steps=self._factors, tolerance=1e-6, confidence=self._confidence)
        solve(rows, side, other, self._prior(other), effort)
        return side.factors[:, : self._factors]

    def user_solver(self, item_factors: np.ndarray, counts: np.ndarray) -> tuple[Solver, np.ndarray]:
        items = _held(item_factors)
        regression = Regression.on(items, self._prior(items), counts)
        effort = Effort(steps=FOLD_IN_STEPS, tolerance=1e-6, confidence=self._confidence)
        return lambda picks: regression.solved(picks, effort).factors, regression.other.factors

    @property
    def _factors(self) -> int:
        assert self.factors != "auto"
        return self.factors

    @property
    def _confidence(self) -> float:
        assert self.confidence != "auto"
        return self.confidence

    def _prior(self, other: Side) -> Prior:
        assert self.penalty != "auto"
        return Prior(gram(other.factors[:, : self._factors]) + self.penalty * np.eye(self._factors), has_bias=False)


def _usual_factors(users: int, items: int, picks: int) -> int:
    """About one for every 80 items, as far as a sweep's work allows."""

    def is_affordable(factors: int) -> bool:
        return factors * (picks + (users + items) * factors / 8) <= MOST_WORK

    return next((factors for factors in (256, 128) if items >= 80 * factors and is_affordable(factors)), 64)


def _held(factors: np.ndarray) -> Side:
    return Side(padded(factors), np.zeros(len(factors), np.float32))
