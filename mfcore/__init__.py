"""The engine of mfrec. Names load on first use, so that reading published tables never waits for Numba."""

from importlib import import_module
from typing import Any

_MODULES = {
    "data.dataset": ["Dataset"],
    "data.ratings": ["Ratings"],
    "data.split": ["split"],
    "errors": ["InputError", "MfrecError", "TrainingError"],
    "models.catalogue": [
        *("ALS", "Baseline", "BayesianALS", "FunkSVD", "IterativeSVD", "Orthogonal", "SVD", "SVDpp", "TimeSVDpp"),
        *("EASE", "ImplicitALS", "LDA", "PLSA", "Popular"),
        *("Content", "Cooccurrence", "LocalEASE", "NextItem", "Repeats", "SequenceKNN", "Transitions", "UserKNN"),
    ],
    "models.factor_model": ["FactorModel"],
    "ranking.recommender": ["Recommender"],
    "ranking.rules": ["Rules"],
    "training": ["train"],
    "training_plan": ["Plan"],
    "threads": ["thread_budget"],
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'mfcore' has no attribute {name!r}")
    return getattr(import_module(f"mfcore.{_MODULE_OF[name]}"), name)
