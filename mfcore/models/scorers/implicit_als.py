"""ALS over all pairs, with the picked ones weighted up."""

from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.rows import Rows
from mfcore.kernels.dense import gram
from mfcore.kernels.simd import padded
from mfcore.models.ridge import Effort, Prior, Regression, Side, solve
from mfcore.models.scorers.factors import FactorTrainer, Solver
from mfcore.models.trainer import Auto, Count, Factors, Positive

USUAL_PENALTY = 30.0
FOLD_IN_STEPS = 5


class ImplicitALS(FactorTrainer):
    """Minimises sum over all pairs of (1 + confidence x strength) (picked - p_u . q_i)^2 + penalty (|P|^2 + |Q|^2).

    The pairs that were not picked enter through the other side's Gram matrix, so only the picked ones are visited.
    """

    name: ClassVar[str] = "implicit_als"
    takes_shards: ClassVar[bool] = True

    factors: Factors = 64
    """The length of each user's and item's vector."""
    iterations: Count = 6
    """The number of sweeps over both sides."""
    confidence: Positive = 3.0
    """How much more a picked pair weighs than the others."""
    penalty: Positive | Auto = "auto"
    """The L2 penalty on each row. "auto" is 30."""

    def item_factors(self, dataset: Dataset) -> np.ndarray:
        users = Side.zeros(len(dataset.users), self.factors)
        items = Side.random(len(dataset.items), self.factors, 0.5, np.random.default_rng(self.seed))
        for _ in range(self.iterations):
            solve(dataset.picks, users, items, self._prior(items), 2, 1e-8, self.confidence)
            solve(dataset.picks_by_item, items, users, self._prior(users), 2, 1e-8, self.confidence)
        return items.factors[:, : self.factors] * (dataset.picks_by_item.counts > 0)[:, None]

    def solve(self, rows: Rows, other_factors: np.ndarray, *, for_users: bool) -> np.ndarray:
        side, other = Side.zeros(len(rows), self.factors), _held(other_factors)
        solve(rows, side, other, self._prior(other), self.factors, 1e-6, self.confidence)
        return side.factors[:, : self.factors]

    def user_solver(self, item_factors: np.ndarray, counts: np.ndarray) -> tuple[Solver, np.ndarray]:
        items = _held(item_factors)
        regression = Regression.on(items, self._prior(items), counts)
        effort = Effort(FOLD_IN_STEPS, 1e-6, self.confidence)
        return lambda picks: regression.solved(picks, effort).factors, regression.other.factors

    def _prior(self, other: Side) -> Prior:
        penalty = USUAL_PENALTY if self.penalty == "auto" else self.penalty
        return Prior(gram(other.factors[:, : self.factors]) + penalty * np.eye(self.factors), has_bias=False)


def _held(factors: np.ndarray) -> Side:
    return Side(padded(factors), np.zeros(len(factors), np.float32))
