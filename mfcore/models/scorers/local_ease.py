"""EASE for catalogues of any size: each item regressed on its nearest neighbours."""

from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.ids import UNKNOWN
from mfcore.data.rows import Rows
from mfcore.kernels.links import local_regressions
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.links import MOST_DENSE_ITEMS, LinkScorer, best_of_product, cooccurrences, neighbour_count
from mfcore.threads import map_slices

# Only the most picked items are regressed. Those past this many have too few users for it.
MOST_ITEMS = 60_000
REGRESSORS, GRAM_ENTRIES, STEPS, LINKS_FOLLOWED_TWICE = 128, 256, 8, 64
ACTIVITY_POWER = 0.5
PENALTY, PENALTY_PER_PICK = 30.0, 1.0


class LocalEASE(InterestTrainer):
    """The ridge regressions of `ease`, each over an item's neighbours alone, from the largest co-occurrences."""

    name: ClassVar[str] = "local_ease"

    def missing(self, dataset: Dataset) -> str:
        if dataset.share_of_most_picked(MOST_DENSE_ITEMS) > 0.9:
            return "needs a longer tail of items"
        # With long histories, the entries that are left out of the Gram matrix are too large to do without.
        return "needs shorter histories" if dataset.has_long_histories else ""

    def learn(self, dataset: Dataset) -> LinkScorer:
        picks, size = dataset.histories.picks, len(dataset.items)
        weights = activity_weights(picks, ACTIVITY_POWER)
        linked = np.sort(np.argsort(-picks.column_counts, kind="stable")[:MOST_ITEMS])
        place_of = np.full(size, UNKNOWN)
        place_of[linked] = np.arange(len(linked))
        one_step = _regressions(picks.renumbered(place_of, len(linked)), weights)
        tables = {"one step": one_step, "two steps": _followed_twice(one_step, neighbour_count(size))}
        return LinkScorer({name: links.take(place_of).renumbered(linked, size) for name, links in tables.items()})


def _regressions(picks: Rows, user_weights: np.ndarray) -> Rows:
    diagonal = np.bincount(picks.indices, picks.scaled(user_weights).values * picks.values, picks.columns)
    lengths = np.sqrt(diagonal + 2)
    # Neighbours are chosen by their cosine, and the Gram matrix holds their plain products.
    gram = cooccurrences(picks, user_weights, 1 / lengths, GRAM_ENTRIES).scaled(by_column=lengths)
    penalised = ((1 + PENALTY_PER_PICK) * diagonal + PENALTY).astype(np.float32)
    coefficients = np.empty((picks.columns, REGRESSORS), np.float32)

    def regress(items: slice) -> None:
        local_regressions(items.start, items.stop, gram.arrays, penalised, STEPS, coefficients)

    map_slices(regress, picks.columns, 1000)
    places_in_rows = np.arange(gram.size) - np.repeat(gram.indptr[:-1], gram.counts)
    regressors = gram.select(places_in_rows < REGRESSORS)
    return regressors.with_values(coefficients[np.arange(REGRESSORS) < regressors.counts[:, None]]).transposed()


def _followed_twice(links: Rows, n: int) -> Rows:
    itself, unscaled = Rows.identity(len(links)), np.ones(len(links))
    strongest = best_of_product(itself, links, unscaled, LINKS_FOLLOWED_TWICE).to_rows(len(links))
    return best_of_product(strongest, strongest, unscaled, n, itself).to_rows(len(links))


def activity_weights(picks: Rows, power: float) -> np.ndarray:
    """A user counts less the more they picked. The mean over all picks is 1, so that penalties keep their meaning."""
    weights = np.maximum(picks.counts, 1) ** -power
    return weights * (picks.size / max(weights @ picks.counts, 1e-9))
