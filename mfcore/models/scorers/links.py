"""What the scorers that link items to items share. A score is the user's history, weighted, times the links."""

from dataclasses import dataclass

import numpy as np

from mfcore.data.histories import Histories, latest_entries
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels import links as kernels
from mfcore.kernels.simd import lanes_of
from mfcore.models.interest import Scorer, Signals, relative
from mfcore.threads import map_rows

# Each item keeps so many links, and fewer where a table would otherwise pass this size.
NEIGHBOURS, MOST_LINKS = 200, 10_000_000
# Dense EASE links at most this many items. Other scorers run or rest by what it leaves out.
MOST_DENSE_ITEMS = 4000
# An item's links are estimated from its latest users, at most so many.
MOST_USERS = 3000


@dataclass(frozen=True, eq=False)
class LinkScorer(Scorer):
    links: dict[str, Rows]  # Each table has a row for each item, with the items that it leads to.
    proposes_by: str = "lately"  # The weighting of the history under which the first table proposes.

    def fold_in(self, users: Histories) -> Histories:
        return users.capped

    def propose(self, users: Histories, eligible: Eligible, n: int) -> list[Lists]:
        first, *_ = self.links.values()
        return [best_of_product(users.weighted(self.proposes_by), first, eligible.allowed, n, eligible.barred)]

    def score(self, users: Histories, candidates: np.ndarray) -> Signals:
        signals: Signals = {}
        for table, links in self.links.items():
            scores = follow_links(users.picks, users.weighting_table, len(users.weightings), links, candidates)
            signals[f"{table}, absolute"] = scores[0]
            signals |= {
                f"{table}, {name}": score for name, score in zip(users.weightings, relative(scores), strict=True)
            }
        own = f"{next(iter(self.links))}, {self.proposes_by if self.proposes_by in users.weightings else 'all'}"
        return {own: signals[own]} | signals


def neighbour_count(items: int) -> int:
    return int(np.clip(MOST_LINKS // items, 20, NEIGHBOURS))


def follow_links(history: Rows, weightings: np.ndarray, count: int, links: Rows, candidates: np.ndarray) -> np.ndarray:
    """Scores (count, users, candidates), under each of the first `count` columns of weights for the history."""
    out = np.empty((count, *candidates.shape), np.float32)
    kernels.follow_links(lanes_of(weightings), history.arrays, weightings, links.arrays, links.columns, candidates, out)
    return out


def best_of_product(left: Rows, right: Rows, scale: np.ndarray, n: int, barred: Rows | None = None) -> Lists:
    """Each row's n largest positive entries of left @ right, after each column is multiplied by its scale."""
    best, barred = Lists.blank(len(left), n), barred or Rows.empty(len(left), right.columns)
    arguments = left.arrays, right.arrays, scale.astype(np.float32), barred.arrays, best.scores, best.items
    visits_per_entry = right.size // max(len(right), 1) // 8 + 1
    map_rows(lambda start, stop: kernels.best_of_product(start, stop, *arguments), left.indptr * visits_per_entry, 200)
    return best


def cooccurrences(picks: Rows, user_weights: np.ndarray, scale: np.ndarray, n: int) -> Rows:
    """The n largest entries in each row of X' diag(user_weights) X diag(scale), off the diagonal and best first."""
    by_item = picks.scaled(user_weights).transposed()
    sample = latest_entries(by_item, MOST_USERS)
    sample = sample.scaled(by_item.counts / np.maximum(sample.counts, 1))
    return best_of_product(sample, picks, scale, n, Rows.identity(picks.columns)).to_rows(picks.columns)
