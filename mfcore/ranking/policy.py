"""The last step of a list: what its rules ask of the ranked candidates."""

from typing import Protocol

from mfcore.data.dataset import Dataset
from mfcore.data.lists import Lists


class Ranks(Protocol):
    def lists(self, dataset: Dataset, n: int) -> Lists: ...


def apply(recommender: Ranks, dataset: Dataset, n: int) -> Lists:
    """A list for each user of the data. The rules have narrowed the candidates before they are ranked."""
    return recommender.lists(dataset, n)
