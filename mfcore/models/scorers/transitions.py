"""Items that users picked soon after one another."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories, latest_entries
from mfcore.data.lists import Lists
from mfcore.data.rows import Rows
from mfcore.kernels.links import best_transitions
from mfcore.kernels.simd import padded
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.links import MOST_USERS, LinkScorer, neighbour_count
from mfcore.threads import map_rows

WINDOW = 20
SOURCE_POWER, TARGET_POWER = 0.8, 0.2
_GAPS = np.arange(-WINDOW, WINDOW + 1)
_DISTANCES = np.maximum(np.abs(_GAPS), 1.0)
# The weight of each gap, in places, from one item to another.
GAP_WEIGHTS = {
    "later": (_GAPS > 0) * _DISTANCES**-0.7,
    "next": ((_GAPS > 0) & (_GAPS <= 3)) * _DISTANCES**-1.5,
    "near": _DISTANCES**-0.7,
}


@dataclass(frozen=True, eq=False)
class Timelines:
    """All users' items end to end, each user's oldest first."""

    items: np.ndarray
    places: np.ndarray  # A moment's entries share the middle of its places, and two users' places are far apart.

    @classmethod
    def of(cls, users: Histories) -> "Timelines":
        rows, timeline = users.picks.row_of_entries().astype(np.int64), users.timeline
        moments_back = timeline.moments_back[timeline.order]
        starts = np.flatnonzero((np.diff(rows, prepend=-1) != 0) | (np.diff(moments_back, prepend=-1) != 0))
        sizes = np.diff(starts, append=len(rows))
        places = np.repeat(starts + sizes // 2, sizes) + rows * WINDOW
        return cls(users.picks.indices[timeline.order], places.astype(np.int32))

    def occurrences(self, item_count: int) -> Rows:
        """Each item's positions."""
        positions = np.arange(len(self.items), dtype=np.uint32)
        return Rows.group(self.items, positions, np.ones(len(positions), np.float32), (item_count, len(positions)))


class Transitions(InterestTrainer):
    """Counts how often one item came within a few places of another, as a Markov chain with a longer memory does."""

    name: ClassVar[str] = "transitions"

    def missing(self, dataset: Dataset) -> str:
        return dataset.norms.missing_order

    def learn(self, dataset: Dataset) -> LinkScorer:
        timelines, size = Timelines.of(dataset.histories), len(dataset.items)
        items, places, occurrences = timelines.items, timelines.places, timelines.occurrences(size)
        sample = latest_entries(occurrences, MOST_USERS)
        popularity = occurrences.counts + 2.0
        target_scale = (popularity**-TARGET_POWER).astype(np.float32)
        source_scale = popularity**-SOURCE_POWER * occurrences.counts / np.maximum(sample.counts, 1)

        weights = padded(np.column_stack(list(GAP_WEIGHTS.values())))
        shape = len(GAP_WEIGHTS), size, neighbour_count(size)
        scores, columns = np.empty(shape, np.float32), np.empty(shape, np.int32)
        arguments = sample.arrays, items, places, weights, target_scale, scores, columns
        map_rows(lambda start, stop: best_transitions(start, stop, *arguments), sample.indptr * 8, 200)
        tables = (Lists(*best).to_rows(size).scaled(source_scale) for best in zip(columns, scores, strict=True))
        return LinkScorer(dict(zip(GAP_WEIGHTS, tables, strict=True)), "recent")
