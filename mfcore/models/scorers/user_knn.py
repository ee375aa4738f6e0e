"""What the most similar users picked."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories, latest_entries
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels.simd import padded
from mfcore.models.interest import InterestTrainer, Scorer, Signals, relative
from mfcore.models.scorers.links import best_of_product, follow_links

# The nearest users are as many as have about this many picks between them, within these bounds.
NEIGHBOURS_PICKS, FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 8000, 50, 300
# Similar users are sought among so many of each item's users, and by so many of the user's own latest items.
USERS_PER_ITEM, ITEMS_PER_USER = 200, 200
# A neighbour's say is this power of their similarity. The higher ones listen only to the nearest few.
POWERS = (1.5, 0.7, 3)


@dataclass(frozen=True, eq=False)
class NeighbourScorer(Scorer):
    picks: Rows  # Users by items.
    users_of_items: Rows

    def fold_in(self, users: Histories) -> Rows:
        """Each user's nearest users, with their similarities."""
        history = users.latest(ITEMS_PER_USER).weighted("lately")
        scale = np.maximum(self.picks.counts, 1) ** -0.5
        count = np.clip(
            NEIGHBOURS_PICKS * len(self.picks) // max(self.picks.size, 1), FEWEST_NEIGHBOURS, MOST_NEIGHBOURS
        )
        return best_of_product(history, self.users_of_items, scale, int(count)).to_rows(len(self.picks))

    def propose(self, users: Rows, eligible: Eligible, n: int) -> list[Lists]:
        say = users.with_values(users.values ** POWERS[0])
        return [best_of_product(say, self.picks, eligible.allowed, n, eligible.barred)]

    def score(self, users: Rows, candidates: np.ndarray) -> Signals:
        says = padded(np.column_stack([users.values**power for power in POWERS]))
        scores = relative(follow_links(users, says, len(POWERS), self.picks, candidates))
        return {f"power {power}": score for power, score in zip(POWERS, scores, strict=True)}

    def reindexed(self, old_rows: np.ndarray, old_count: int) -> Self:
        return type(self)(self.picks.transposed().take(old_rows).transposed(), self.users_of_items.take(old_rows))


class UserKNN(InterestTrainer):
    """User-based nearest neighbours, by a cosine in which rare items count for more."""

    name: ClassVar[str] = "user_knn"
    is_relearnt: ClassVar[bool] = True

    def missing(self, dataset: Dataset) -> str:
        return "needs shorter histories" if dataset.has_long_histories else ""

    def learn(self, dataset: Dataset) -> NeighbourScorer:
        picks = dataset.histories.latest(ITEMS_PER_USER).weighted("all")
        by_item = picks.transposed()
        rarity = np.maximum(by_item.counts, 1) ** -0.5
        return NeighbourScorer(picks, latest_entries(by_item, USERS_PER_ITEM).scaled(rarity))
