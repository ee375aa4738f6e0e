"""The check on what a model holds beyond the published tables."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from mfcore.ranking.recommender import Recommender


def audit_model(recommender: Recommender) -> list[str]:
    """The scorers are in no table, and a NaN in one would only leave items out."""
    broken = (name for name, model in recommender.models.items() if _holds_nan(model.scorer))
    return [f"The scorer {name} is not finite." for name in broken]


def _holds_nan(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not np.isfinite(value).all()
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.name != "times"}
    return isinstance(value, dict) and any(map(_holds_nan, value.values()))
