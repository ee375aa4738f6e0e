"""How well any lists found what their users went on to pick. Validation, backtests and live lists are judged alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import UNKNOWN, Ids
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.evaluation.contest import standard_error
from mfcore.kernels.shortlist import EMPTY


@dataclass(frozen=True, eq=False)
class Quality:
    ndcg_by_user: np.ndarray
    figures: dict[str, Any]

    @classmethod
    def unknown(cls) -> "Quality":
        return cls(np.zeros(0), {"ndcg": None, "users": 0})

    @property
    def ndcg(self) -> float:
        return self.figures["ndcg"] or 0.0

    def lift_over(self, other: "Quality") -> tuple[float, float]:
        """The difference in NDCG on the same users, and its paired standard error."""
        return self.ndcg - other.ndcg, standard_error(self.ndcg_by_user - other.ndcg_by_user)

    def beside(self, popular: "Quality") -> dict[str, Any]:
        """A row of `list_quality`."""
        if not self.figures["users"]:
            return self.figures
        lift, error = self.lift_over(popular)
        return self.figures | {"ndcg_se": standard_error(self.ndcg_by_user), "ndcg_lift": lift, "ndcg_lift_se": error}


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What users did after their lists were made. Each of them had a history by then, and liked something later."""

    users: Ids
    items: Ids
    liked: Rows  # With ratings, those above the earlier mean.
    disliked: Rows
    seen: Rows  # What they had before.

    @classmethod
    def of(cls, before: Dataset, later: Ratings, keep_seen: bool = False, most_users: int | None = None) -> "Outcomes":
        """Both have the same ids. Unless lists may hold what a user has, picking it again does not count."""
        events, seen = later.by_user.collected(), before.seen()
        if not keep_seen:
            events = events.select(~seen.stacked(lambda own, new: own.holds(new.row_of_entries(), new.indices), events))
        threshold = 0 if later.implicit else before.norms.typical_value
        is_liked = events.values > threshold
        if not later.implicit and not before.norms.spread:
            is_liked = events.values >= threshold  # Where all ratings are equal, any of them shows liking.
        rows = np.flatnonzero((events.row_sums(is_liked) > 0) & (before.ratings.by_user.counts > 0))
        rows = np.sort(rows[before.users[rows].shuffled()[:most_users]])
        liked, disliked = events.select(is_liked), events.select(~is_liked & ~np.isnan(events.values))
        return cls(before.users[rows], before.items, liked.take(rows), disliked.take(rows), seen.take(rows).collected())

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> "Outcomes":
        """Only these users. The rows must rise."""
        return Outcomes(
            self.users[rows], self.items, *(part.take(rows) for part in (self.liked, self.disliked, self.seen))
        )

    def judge_frame(self, lists: pl.DataFrame, n: int) -> Quality:
        """Judge a table of user_id, rank and item_id, down to rank n. A user who is not in it has an empty list."""
        lists = lists.filter(pl.col("rank") <= n)
        rows, listed = self.users.find(lists["user_id"]), np.full((len(self), n), EMPTY)
        is_judged = rows != UNKNOWN
        listed[rows[is_judged], lists["rank"].to_numpy()[is_judged] - 1] = self.items.find(lists["item_id"])[is_judged]
        return self.judge(listed, n)

    def judge(self, listed: np.ndarray, n: int) -> Quality:
        """Judge the first n of each user's row of item numbers."""
        if not len(self):
            return Quality.unknown()
        listed, users = listed[:, :n], np.arange(len(self))[:, None]
        hits, misses, repeats = (rows.holds(users, listed) for rows in (self.liked, self.disliked, self.seen))
        discounts = 1 / np.log2(np.arange(n) + 2)
        ndcg = hits @ discounts[: listed.shape[1]] / discounts.cumsum()[np.minimum(self.liked.counts, n) - 1]
        figures = {
            "ndcg": ndcg.mean(),
            "hit_rate": hits.any(axis=1).mean(),
            "recall": (hits.sum(axis=1) / self.liked.counts).mean(),
            "precision": hits.sum(axis=1).mean() / n,
            "coverage": len(np.unique(listed[listed != EMPTY])) / len(self.items),
            "disliked_share": misses.sum() / max(misses.sum() + hits.sum(), 1),
            "repeat_share": repeats.sum() / max((listed != EMPTY).sum(), 1),
        }
        return Quality(ndcg, {name: float(value) for name, value in figures.items()} | {"users": len(self)})
