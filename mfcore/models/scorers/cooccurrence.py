"""Items that the same users picked."""

from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.links import LinkScorer, cooccurrences

# A link is divided by these powers of the user's activity, and of the source's and the target's number of users.
ACTIVITY_POWER, SOURCE_POWER, TARGET_POWER = 1.0, 0.8, 0.2


class Cooccurrence(InterestTrainer):
    """A random walk from item to user to item, with a discount for popular targets, as in RP3beta."""

    name: ClassVar[str] = "cooccurrence"

    def learn(self, dataset: Dataset) -> LinkScorer:
        picks = dataset.histories.picks
        activity, popularity = np.maximum(picks.counts, 1.0), picks.column_counts + 2.0
        links = cooccurrences(picks, activity**-ACTIVITY_POWER, popularity**-TARGET_POWER)
        cos = cooccurrences(picks, activity**-0.5, popularity**-0.5)
        return LinkScorer({"walk": links.scaled(popularity**-SOURCE_POWER), "cosine": cos.scaled(popularity**-0.5)})
