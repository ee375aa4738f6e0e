"""The winner of the RMSE contest, as a scorer."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import ndtr

from mfcore.data.histories import Histories
from mfcore.kernels.simd import padded
from mfcore.models.factor_model import FactorModel
from mfcore.models.fold_in import centred
from mfcore.models.interest import Scorer, Signals
from mfcore.models.ridge import Effort, Regression, Side
from mfcore.models.scorers.vectors import products

# A chance never rounds to 0, where it would wipe out all that it multiplies.
LEAST_CHANCE = np.float32(1e-6)
FOLD_IN = Effort(steps=10, tolerance=1e-5)

_scorers_of_models: "WeakKeyDictionary[FactorModel, dict[float | None, RatingScorer]]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class RatingScorer(Scorer):
    """Each user is solved anew against the model's items, so a visitor is treated exactly as a known user is."""

    regression: Regression
    offset: float
    mean: float
    spread: float  # How far real ratings lie from predicted ones.

    @classmethod
    def of(cls, model: FactorModel, rmse: float | None = None) -> "RatingScorer":
        """Building one takes a pass over all the items, so it is cached for as long as the model lives."""
        made = _scorers_of_models.setdefault(model, {})
        if rmse not in made:
            made[rmse] = cls._made_from(model, rmse)
        return made[rmse]

    @classmethod
    def _made_from(cls, model: FactorModel, rmse: float | None) -> "RatingScorer":
        items = Side(padded(model.item_factors), model.item_bias)
        rmse, (low, high) = rmse or model.history[model.rounds - 1].loss ** 0.5, model.scale
        spread = max(rmse, 0.01 * (high - low)) if high > low else 1.0 + abs(high)
        return cls(Regression.on(items, model.user_prior, model.item_counts), model.offset, model.mean, spread)

    def fold_in(self, users: Histories) -> tuple[Side, np.ndarray]:
        """Their vectors, and how far off their predictions are. That is farther for one of whom little is known."""
        rated = centred(users.pairs, self.offset)
        spreads = np.hypot(self.spread, users.norms.spread / (1 + rated.counts)).astype(np.float32)
        return self.regression.solved(rated, FOLD_IN), spreads[:, None]

    def score(self, users: tuple[Side, np.ndarray], candidates: np.ndarray) -> Signals:
        (side, spreads), items = users, self.regression.other
        [taste] = products(side.factors[None], items.factors, candidates)
        item_bias = items.bias[candidates]
        margin = (taste + item_bias + side.bias[:, None] + np.float32(self.offset - self.mean)) / spreads
        return {
            "chance of liking": np.maximum(ndtr(margin), LEAST_CHANCE),
            "margin": margin,
            "margin over user's usual": margin - margin.mean(axis=1, keepdims=True),
            "item bias": item_bias / self.spread,
        }
