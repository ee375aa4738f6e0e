"""Probabilistic latent semantic analysis."""

from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.rows import Rows
from mfcore.kernels.simd import lanes_of, padded
from mfcore.kernels.topics import topic_counts
from mfcore.models.scorers.factors import FactorTrainer
from mfcore.models.trainer import Count, Factors
from mfcore.threads import map_rows

# Counts stay above this: numbers too small for float32's normal range are a hundred times slower.
SMALLEST_COUNT = np.float32(1e-7)


class PLSA(FactorTrainer):
    """P(item | user) = sum over topics of P(topic | user) P(item | topic), fitted by expectation-maximisation.

    A user's factors are their expected picks from each topic, and an item's are P(item | topic).
    """

    name: ClassVar[str] = "plsa"

    topics: Factors = 32
    """The number of topics."""
    iterations: Count = 50
    """The number of rounds."""

    def smoothed(self, counts: np.ndarray, *, for_users: bool) -> np.ndarray:
        """Topic counts with any prior added."""
        return counts + SMALLEST_COUNT

    def weights(self, smoothed: np.ndarray) -> np.ndarray:
        """What the expectation step makes of smoothed counts."""
        return smoothed

    def item_factors(self, dataset: Dataset) -> np.ndarray:
        random = np.random.default_rng(self.seed)
        users, items = (
            1 + random.random((len(rows), self.topics), np.float32) for rows in (dataset.picks, dataset.picks_by_item)
        )
        for _ in range(self.iterations):
            of_items = self.weights(items) / self.weights(items.sum(axis=0))
            users = self._expected(dataset.picks, self.weights(users), of_items, for_users=True)
            items = self._expected(dataset.picks_by_item, of_items, self.weights(users), for_users=False)
        return items / items.sum(axis=0)

    def solve(self, rows: Rows, other_factors: np.ndarray, *, for_users: bool) -> np.ndarray:
        # A user's counts stand alone, but an item's are shares of the topics' totals.
        totals = np.float32(1) if for_users else other_factors.sum(axis=0) + SMALLEST_COUNT
        counts = np.ones((len(rows), self.topics), np.float32)
        for _ in range(self.iterations):
            counts = self._expected(rows, self.weights(counts) / totals, other_factors, for_users=for_users)
        return counts / totals

    def _expected(self, rows: Rows, own: np.ndarray, other: np.ndarray, *, for_users: bool) -> np.ndarray:
        own, other = padded(own), padded(other)
        arrays = (rows.indptr, rows.indices, rows.values, own, other, own)
        map_rows(lambda start, stop: topic_counts(lanes_of(own), start, stop, *arrays), rows.indptr)
        return self.smoothed(own[:, : self.topics], for_users=for_users)
