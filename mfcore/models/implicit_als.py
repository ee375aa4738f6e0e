"""ALS over all pairs, with the picked ones weighted up."""

from typing import ClassVar

import numpy as np

from mfcore.data.rows import Rows
from mfcore.data.signal import Signal
from mfcore.kernels.dense import gram
from mfcore.kernels.simd import padded
from mfcore.models.interest import InterestTrainer
from mfcore.models.ridge import Prior, Side, solve
from mfcore.models.trainer import Auto, Count, Factors, Positive

USUAL_PENALTY = 30.0


class ImplicitALS(InterestTrainer):
    """Minimises sum over all pairs of (1 + confidence x signal) (picked - p_u . q_i)^2 + penalty (|P|^2 + |Q|^2).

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
    """The L2 penalty on each row. "auto" is tuned by a run."""

    def at_strength(self, strength: float) -> "ImplicitALS":
        return self.model_copy(update={"penalty": strength * USUAL_PENALTY}) if self.penalty == "auto" else self

    def learn(self, signal: Signal) -> tuple[np.ndarray, np.ndarray]:
        users = Side.zeros(len(signal.by_user), self.factors)
        items = Side.random(len(signal.by_item), self.factors, 0.5, np.random.default_rng(self.seed))
        for _ in range(self.iterations):
            self._solve(signal.by_user, users, items, 2)
            self._solve(signal.by_item, items, users, 2)
        return users.factors[:, : self.factors], items.factors[:, : self.factors]

    def fold(self, rows: Rows, other_factors: np.ndarray, *, for_users: bool) -> np.ndarray:
        side = Side.zeros(len(rows), self.factors)
        self._solve(rows, side, Side(padded(other_factors), np.zeros(len(other_factors), np.float32)), self.factors)
        return side.factors[:, : self.factors]

    def _solve(self, rows: Rows, side: Side, other: Side, steps: int) -> None:
        assert self.penalty != "auto"
        prior = Prior(gram(other.factors[:, : self.factors]) + self.penalty * np.eye(self.factors), has_bias=False)
        solve(rows, side, other, prior, steps, 1e-8, self.confidence)
