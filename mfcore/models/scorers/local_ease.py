"""EASE for catalogues of any size: each item regressed on its nearest neighbours."""

from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.rows import Rows
from mfcore.kernels.links import local_regressions
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.links import NEIGHBOURS, LinkScorer, best_of_product, cooccurrences
from mfcore.threads import map_slices

MOST_ITEMS = 4000
REGRESSORS, GRAM_ENTRIES, STEPS = 128, 256, 8
ACTIVITY_POWER = 0.5
PENALTY, PENALTY_PER_PICK = 30.0, 1.0


class LocalEASE(InterestTrainer):
    """The ridge regressions of `ease`, each over an item's neighbours alone, from the largest co-occurrences."""

    name: ClassVar[str] = "local_ease"

    def missing(self, dataset: Dataset) -> str:
        counts, lengths = np.sort(dataset.picks.column_counts), dataset.picks.counts
        if counts[:-MOST_ITEMS].sum() < 0.1 * counts.sum():
            return "needs more items than ease links"
        # With long histories, the entries that are left out of the Gram matrix are too large to do without.
        return "needs shorter histories" if np.median(np.repeat(lengths, lengths)[::97]) > REGRESSORS else ""

    def learn(self, dataset: Dataset) -> LinkScorer:
        picks = dataset.histories.picks
        weights, size = activity_weights(picks, ACTIVITY_POWER), picks.columns
        diagonal = np.bincount(picks.indices, picks.scaled(weights).values * picks.values, size)
        gram = cooccurrences(picks, weights, (diagonal + 2) ** -0.5, GRAM_ENTRIES).scaled(
            by_column=(diagonal + 2) ** 0.5
        )
        penalised = ((1 + PENALTY_PER_PICK) * diagonal + PENALTY).astype(np.float32)
        coefficients = np.empty((size, REGRESSORS), np.float32)
        map_slices(
            lambda part: local_regressions(part.start, part.stop, gram.arrays, penalised, STEPS, coefficients),
            size,
            1000,
        )

        regressors = gram.select(np.arange(gram.size) - np.repeat(gram.indptr[:-1], gram.counts) < REGRESSORS)
        links = regressors.with_values(coefficients[np.arange(REGRESSORS) < regressors.counts[:, None]]).transposed()
        strongest = best_of_product(Rows.identity(size), links, np.ones(size), 64).to_rows(size)
        two_steps = best_of_product(strongest, strongest, np.ones(size), NEIGHBOURS, Rows.identity(size)).to_rows(size)
        return LinkScorer({"one step": links, "two steps": two_steps})


def activity_weights(picks: Rows, power: float) -> np.ndarray:
    """A user counts less the more they picked. The mean over all picks is 1, so that penalties keep their meaning."""
    weights = np.maximum(picks.counts, 1) ** -power
    return weights * (picks.size / max(weights @ picks.counts, 1e-9))
