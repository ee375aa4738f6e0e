"""Items that the same users picked."""

from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.links import LinkScorer, cooccurrences


class Cooccurrence(InterestTrainer):
    """The cosine between items' users, in which a user counts less the more they picked."""

    name: ClassVar[str] = "cooccurrence"

    def learn(self, dataset: Dataset) -> LinkScorer:
        picks = dataset.histories.picks
        # Two imagined users keep a pair of rare items from looking alike by chance.
        scale = (picks.column_counts + 2.0) ** -0.5
        links = cooccurrences(picks, np.maximum(picks.counts, 1.0) ** -0.5, scale)
        return LinkScorer({"cosine": links.scaled(scale)})
