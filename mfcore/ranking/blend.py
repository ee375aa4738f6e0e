"""Orders that are not learnt: the fixed product, and the floors that a few lines of SQL would give."""

from dataclasses import dataclass, field

import numpy as np

from mfcore.ranking.candidates import Candidates

RATING, POPULAR = "rating", "popular"  # Every panel has popular, and one for ratings has the winning rating model.
BESTSELLERS, LIKING = f"{POPULAR}: bestsellers", f"{RATING}: chance of liking"
ACCEPTANCE = f"{POPULAR}: acceptance"
# The interest that the bestselling item falls back on. Real interest is orders of magnitude larger.
TRACE = 1e-4


@dataclass(frozen=True)
class Blend:
    """score = P(the user likes the item) x interest, where interest is a weighted sum of signals."""

    weights: dict[str, float] = field(default_factory=dict)  # With none, each scorer's own signal counts alike.
    uses_liking: bool = True

    def needs(self, scorer: str) -> bool:
        if scorer == RATING:
            return self.uses_liking
        return scorer == POPULAR or not self.weights or any(name.startswith(f"{scorer}:") for name in self.weights)

    def scores(self, candidates: Candidates) -> np.ndarray:
        signals = candidates.signals
        personal = (name for scorer, name in candidates.own_signals.items() if scorer not in (RATING, POPULAR))
        weights = self.weights or dict.fromkeys(personal, 1.0)
        interest = sum(weight * signals[name] for name, weight in weights.items() if name in signals)
        interest = np.maximum(interest, 0) + TRACE * (signals[BESTSELLERS] + TRACE)
        return interest * signals.get(LIKING, 1) * signals.get(ACCEPTANCE, 1)


FOR_STRANGERS = Blend({BESTSELLERS: 1.0})
NEW_ITEMS = "new_items"
FOR_NEW_ITEMS = Blend({f"{NEW_ITEMS}: resemblance, all": 1.0, f"{NEW_ITEMS}: borrowed, all": 0.8})
FLOORS = {
    "most_popular": Blend({f"{POPULAR}: users": 1.0}, uses_liking=False),
    "recent_popular": Blend({BESTSELLERS: 1.0}, uses_liking=False),
    "own_history": Blend({"repeats: own order": 1.0}, uses_liking=False),
}
