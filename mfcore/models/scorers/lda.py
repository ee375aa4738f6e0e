"""Latent Dirichlet allocation."""

from typing import ClassVar

import numpy as np
from scipy.special import digamma

from mfcore.models.scorers.plsa import PLSA, SMALLEST_COUNT
from mfcore.models.trainer import Positive
from mfcore.threads import map_slices


class LDA(PLSA):
    """pLSA with Dirichlet priors on both sides, by variational Bayes: a count c weighs exp(digamma(c + prior))."""

    name: ClassVar[str] = "lda"

    user_prior: Positive = 0.3
    """The imagined picks that each user has from each topic."""
    item_prior: Positive = 0.2
    """The imagined picks that each item has in each topic."""

    def smoothed(self, counts: np.ndarray, *, for_users: bool) -> np.ndarray:
        return counts + np.float32(self.user_prior if for_users else self.item_prior)

    def weights(self, smoothed: np.ndarray) -> np.ndarray:
        parts = map_slices(lambda rows: np.exp(digamma(smoothed[rows])), len(smoothed), 4096)
        return np.concatenate(parts) + SMALLEST_COUNT
