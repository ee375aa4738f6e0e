"""EASE: each of the most picked items regressed on all the others."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels import links as kernels
from mfcore.kernels.dense import inverse
from mfcore.kernels.shortlist import EMPTY
from mfcore.kernels.sparse import add_cooccurrences
from mfcore.kernels.top import PANEL, as_panels
from mfcore.models.fold_in import columns_as_rows
from mfcore.models.interest import InterestTrainer, Scorer, Signals, relative
from mfcore.models.scorers.links import MOST_DENSE_ITEMS
from mfcore.models.scorers.local_ease import activity_weights
from mfcore.models.trainer import Auto, Positive
from mfcore.threads import map_rows

# With "auto", the linked items must have this share of all picks.
LEAST_REACH = 0.5
# Each item's penalty also grows by this share of its own count, and a user's row counts less the longer it is.
PENALTY_PER_PICK, ACTIVITY_POWER = 0.5, 0.25
WEIGHTINGS = ("lately", "all", "liked", "recent")


@dataclass(frozen=True, eq=False)
class Panels:
    """A square matrix, in the layout of `kernels.top.as_panels`."""

    panels: np.ndarray
    size: int


@dataclass(frozen=True, eq=False)
class DenseLinkScorer(Scorer):
    """Every link between the most picked items. The many small and negative ones count, so none can be dropped."""

    place_after: np.ndarray  # For each item, 1 more than its place among the linked ones, or 0.
    weights: Panels

    @classmethod
    def of(cls, linked: np.ndarray, weights: np.ndarray, item_count: int) -> "DenseLinkScorer":
        """weights[j, i] is what having linked[j] adds to linked[i]."""
        place_after = np.zeros(item_count, np.int64)
        place_after[linked] = 1 + np.arange(len(linked))
        return cls(place_after, Panels(as_panels(weights.T), len(linked)))

    def fold_in(self, users: Histories) -> dict[str, np.ndarray]:
        """The scores of all linked items under each weighting. A last column of zeros stands for the others."""
        users, size = users.capped, self.weights.size
        names = [name for name in WEIGHTINGS if name in users.weightings]
        histories = tuple(users.weighted(name).renumbered(self.place_after - 1, size).arrays for name in names)
        scores = np.empty((len(names), len(users), (size // PANEL + 1) * PANEL), np.float32)
        scores[:, :, size:] = 0
        kernels.follow_dense_links(histories, self.weights.panels, size, scores)
        return dict(zip(names, scores, strict=True))

    def propose(self, users: dict[str, np.ndarray], eligible: Eligible, n: int) -> list[Lists]:
        own, *_ = users.values()
        item_at = np.full(own.shape[1], EMPTY, np.int32)
        item_at[self.place_after - 1] = np.arange(len(self.place_after))
        item_at[-1] = EMPTY
        barred = eligible.barred.renumbered(self.place_after - 1, self.weights.size)
        best = Lists.blank(len(own), n)
        kernels.best_of_dense(own, eligible.allowed[item_at].astype(np.float32), barred.arrays, best.scores, best.items)
        return [Lists(item_at[best.items], best.scores)]

    def score(self, users: dict[str, np.ndarray], candidates: np.ndarray) -> Signals:
        places = self.place_after[candidates] - 1
        scores = {name: np.take_along_axis(dense, places, axis=1) for name, dense in users.items()}
        return {name: relative(values) for name, values in scores.items()} | {"absolute": scores["all"]}


class EASE(InterestTrainer):
    """Minimises |X - X B|^2 + penalty |B|^2 with a zero diagonal: B = -P / diag(P), for P = inv(X' X + penalty)."""

    name: ClassVar[str] = "ease"

    penalty: Positive | Auto = "auto"
    """The L2 penalty on the weights. "auto" grows from 80 with the picks per linked item."""
    items: Annotated[int, Field(ge=1, le=20_000)] | Auto = "auto"
    """How many of the most picked items are linked. "auto" grows with the data, up to 4,000."""

    def missing(self, dataset: Dataset) -> str:
        is_reached = self.items != "auto" or dataset.share_of_most_picked(MOST_DENSE_ITEMS) >= LEAST_REACH
        return "" if is_reached else "needs more of the picks among the most popular items"

    def learn(self, dataset: Dataset) -> DenseLinkScorer:
        picks = dataset.histories.picks
        size = int(np.clip(8 * np.sqrt(picks.size), 1000, MOST_DENSE_ITEMS)) if self.items == "auto" else self.items
        head = np.argsort(-picks.column_counts, kind="stable")[
            : min(size, max(np.count_nonzero(picks.column_counts), 1))
        ]
        system = _gram_matrix(picks, head)
        penalty = 80 + 2.2 * picks.column_counts[head].sum() / len(head) if self.penalty == "auto" else self.penalty
        np.fill_diagonal(system, (1 + PENALTY_PER_PICK) * system.diagonal() + penalty)
        weights = inverse(system)
        weights /= -weights.diagonal()
        np.fill_diagonal(weights, 0)
        return DenseLinkScorer.of(head, weights, picks.columns)


def _gram_matrix(picks: Rows, head: np.ndarray) -> np.ndarray:
    by_item = columns_as_rows(picks, head)
    by_user = by_item.transposed()
    by_item = by_item.scaled(by_column=activity_weights(picks, ACTIVITY_POWER))
    lower = np.zeros((len(head), len(head)), np.float32)
    map_rows(lambda *span: add_cooccurrences(*span, *by_item.arrays, *by_user.arrays, lower), by_item.indptr * 16)
    return lower + np.tril(lower, -1).T
