"""How alike two items are, by who picks them and by what the catalogue says of them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.item_features import item_features
from mfcore.data.rows import Rows
from mfcore.kernels import policy as kernels
from mfcore.models.scorers.content import Content
from mfcore.models.scorers.implicit_als import ImplicitALS
from mfcore.models.scorers.vectors import unit
from mfcore.ranking.blend import POPULAR
from mfcore.threads import map_slices

if TYPE_CHECKING:
    from mfcore.ranking.recommender import Recommender

# Who picks an item says more about its kind than how they rate it.
SHARE_OF_RATINGS = 0.4
# An item with this many users counts half as similar as its factors say. It is less where no item has many.
HALF_TRUST = 10
# Between two well-known items, behaviour decides this share of their similarity, and the catalogue the rest.
SHARE_OF_BEHAVIOUR = 0.8
ROWS_PER_JOB = 2048


@dataclass(frozen=True, eq=False)
class Likeness:
    counts: np.ndarray  # Each item's users.
    trust: np.ndarray  # From 0 to 1: how far each item's behaviour is known.
    vectors: np.ndarray  # Each item's factors in both models, joined and scaled to a length of `trust`.
    features: Rows  # TF-IDF vectors, from the catalogue.

    @classmethod
    def of(cls, recommender: "Recommender", dataset: Dataset) -> "Likeness":
        """The data has the recommender's items."""
        models, items = recommender.models, dataset.items
        counts = models[POPULAR].counts if models else dataset.ratings.by_user.column_counts
        parts = []
        if recommender.rating and recommender.rating.item_factors.any():
            factors = recommender.rating.reindexed(recommender.users, items).item_factors
            weights = (counts + 1e-9) / (counts + 1e-9).sum()
            parts.append((factors - weights.astype(np.float32) @ factors, SHARE_OF_RATINGS))
        if scorer := recommender.factor_scorer:
            parts.append((scorer.factors, 1 - SHARE_OF_RATINGS))
        if not parts and len(dataset.users) > 1:  # A lone visitor shows nothing of which items go together.
            parts.append((ImplicitALS(factors=64, confidence=3, penalty=3).item_factors(dataset), 1.0))
        half = min(HALF_TRUST, max(counts.max(), 1) / 4)
        trust = (counts / (counts + half)).astype(np.float32)
        vectors = _joined(parts or [(np.zeros((len(items), 1), np.float32), 1.0)], trust)
        chosen = [model.trainer.columns for model in models.values() if isinstance(model.trainer, Content)]
        return cls(counts, trust, vectors, item_features(recommender.rules.catalogue_for(dataset), items, *chosen))

    @classmethod
    def none(cls, items: int) -> "Likeness":
        """For work that compares no items."""
        nothing = np.zeros(items, np.float32)
        return cls(np.zeros(items, np.int64), nothing, nothing.reshape(items, 1), Rows.empty(items, 0))

    @property
    def traits(self) -> kernels.Traits:
        return self.features.arrays, self.features.columns, self.vectors

    def similarity(self, items: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Of each item to its row of others. The less is known of either's users, the more the catalogue decides."""
        text, behaviour = self._cosines(items, others)
        trust = self.trust[items, None] * self.trust[others]
        return SHARE_OF_BEHAVIOUR * behaviour + (1 - SHARE_OF_BEHAVIOUR * trust) * text

    def redundancy(self, items: np.ndarray, others: np.ndarray) -> np.ndarray:
        """From 0 to 1: how far each item's row of others are its near-duplicates."""
        text, behaviour = self._cosines(items, others)
        redundancy = np.zeros_like(text)
        kernels.raise_redundancy(text.ravel(), behaviour.ravel(), redundancy.ravel())
        return redundancy

    def _cosines(self, items: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        items, others, traits = items.astype(np.int32), np.ascontiguousarray(others, np.int32), self.traits
        text, behaviour = np.empty((2, *others.shape), np.float32)

        def compare(rows: slice) -> None:
            kernels.cosines(items[rows], others[rows], traits, text[rows], behaviour[rows])

        map_slices(compare, len(items), ROWS_PER_JOB)
        return text, behaviour


def _joined(parts: list[tuple[np.ndarray, float]], lengths: np.ndarray) -> np.ndarray:
    """Concatenate each item's factors and scale them to its length. A part's share is its weight in their cosines."""
    vectors = np.empty((len(lengths), sum(factors.shape[1] for factors, _ in parts)), np.float32)

    def join(rows: slice) -> None:
        together = np.hstack([unit(factors[rows]) * np.float32(share**0.5) for factors, share in parts])
        vectors[rows] = unit(together) * lengths[rows, None]

    map_slices(join, len(lengths), ROWS_PER_JOB)
    return vectors
