"""What came next for others who were at a similar point."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories, latest_entries
from mfcore.data.ids import UNKNOWN
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels.links import vote_by_context
from mfcore.kernels.simd import padded
from mfcore.models.interest import InterestTrainer, Scorer, Signals, relative
from mfcore.models.scorers.links import best_of_product, follow_links
from mfcore.models.scorers.transitions import Timelines

# Other timelines are looked at where they hold one of the user's very latest items, and compared by a few more.
ANCHORS, CONTEXT_ITEMS, CONTEXT_DECAY = 2, 20, 0.85
WINDOW, MOST_OCCURRENCES, KEPT_VOTES = 10, 1000, 150
POWER = 5
_GAPS = np.arange(-WINDOW, WINDOW + 1)
# How much an item counts at each gap from the anchor: in the comparison, and in the vote.
MATCH_WEIGHTS = np.where(_GAPS <= 0, 0.9, 0.8) ** np.abs(_GAPS)
VOTE_WEIGHTS = np.where(_GAPS >= 0, 1.0, 0.3) / np.maximum(np.abs(_GAPS), 1)


@dataclass(frozen=True, eq=False)
class ContextScorer(Scorer):
    timelines: Timelines
    occurrences: Rows  # Each item's positions in the timelines.

    def fold_in(self, users: Histories) -> Rows:
        """The votes for each user's next item."""
        context, anchors = users.latest(CONTEXT_ITEMS), users.latest(CONTEXT_ITEMS).latest(ANCHORS)
        marks, starts = (
            each.picks.with_values(CONTEXT_DECAY**each.timeline.moments_back) for each in (context, anchors)
        )
        votes = Lists.blank(len(users), KEPT_VOTES)
        timelines = self.timelines.items, self.timelines.places
        weights = np.array([MATCH_WEIGHTS, VOTE_WEIGHTS], np.float32)
        vote_by_context(
            starts.arrays, marks.arrays, self.occurrences.arrays, *timelines, weights, POWER, votes.scores, votes.items
        )
        return votes.to_rows(len(self.occurrences))

    def propose(self, users: Rows, eligible: Eligible, n: int) -> list[Lists]:
        return [best_of_product(users, Rows.identity(users.columns), eligible.allowed, n, eligible.barred)]

    def score(self, users: Rows, candidates: np.ndarray) -> Signals:
        [votes] = follow_links(users, padded(users.values[:, None]), 1, Rows.identity(users.columns), candidates)
        return {"votes": relative(votes), "log votes": np.log1p(votes)}

    def reindexed(self, old_rows: np.ndarray, old_count: int) -> Self:
        new_row_of = np.full(old_count + 1, UNKNOWN)
        new_row_of[old_rows] = np.arange(len(old_rows))
        items = new_row_of[self.timelines.items]
        kept = Timelines(items[items != UNKNOWN].astype(np.uint32), self.timelines.places[items != UNKNOWN])
        return replace(self, timelines=kept, occurrences=_occurrences(kept, len(old_rows)))


class SequenceKNN(InterestTrainer):
    """Nearest neighbours among stretches of timelines. Unlike links, it notices several items coming together."""

    name: ClassVar[str] = "sequence_knn"
    is_relearnt: ClassVar[bool] = True

    def missing(self, dataset: Dataset) -> str:
        return dataset.norms.missing_order

    def learn(self, dataset: Dataset) -> ContextScorer:
        timelines = Timelines.of(dataset.histories)
        return ContextScorer(timelines, _occurrences(timelines, len(dataset.items)))


def _occurrences(timelines: Timelines, item_count: int) -> Rows:
    """Those in large baskets are left out: nothing is near them in order."""
    occurrences = timelines.occurrences(item_count)
    _, moment, sizes = np.unique(timelines.places, return_inverse=True, return_counts=True)
    return latest_entries(occurrences.select((sizes <= 2 * WINDOW)[moment][occurrences.indices]), MOST_OCCURRENCES)
