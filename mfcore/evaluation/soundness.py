"""The check on what a model holds beyond the published tables."""

import numpy as np

from mfcore.ranking.recommender import Recommender


def audit_model(recommender: Recommender) -> list[str]:
    """The interest model is in no table, and a NaN in it would only leave items out."""
    if not (interest := recommender.interest):
        return []
    arrays = [interest.user_factors, interest.item_factors, *([interest.links.panels] if interest.links else [])]
    return [] if all(np.isfinite(array).all() for array in arrays) else ["The interest model is not finite."]
