"""Items that the same users picked."""

from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.links import MOST_DENSE_ITEMS, LinkScorer, cooccurrences, neighbour_count


class Cooccurrence(InterestTrainer):
    """The cosine between items' users, in which a user counts less the more they picked."""

    name: ClassVar[str] = "cooccurrence"

    def missing(self, dataset: Dataset) -> str:
        is_needless = dataset.has_long_histories and dataset.share_of_most_picked(MOST_DENSE_ITEMS) > 0.75
        return "needs shorter histories, or a longer tail of items" if is_needless else ""

    def learn(self, dataset: Dataset) -> LinkScorer:
        picks = dataset.histories.picks
        # Two imagined users keep a pair of rare items from looking alike by chance.
        scale = (picks.column_counts + 2.0) ** -0.5
        links = cooccurrences(picks, np.maximum(picks.counts, 1.0) ** -0.5, scale, neighbour_count(picks.columns))
        return LinkScorer({"cosine": links.scaled(scale)})
