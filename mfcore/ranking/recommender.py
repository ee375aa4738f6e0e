"""A rating model, an interest model and rules, as one thing that makes lists."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import UNKNOWN, Ids, take_rows
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.data.signal import Signal
from mfcore.errors import InputError
from mfcore.kernels import top
from mfcore.kernels.simd import padded
from mfcore.models.factor_model import FactorModel
from mfcore.models.interest import InterestModel
from mfcore.ranking.fold_in import fold_interest, fold_ratings
from mfcore.ranking.rules import Rules
from mfcore.ranking.scan import Exact, Lists, Scan, best_products
from mfcore.threads import thread_budget

LONGEST_LIST = 10_000
# The interest that the most popular item falls back on. Real interest is orders of magnitude larger.
TRACE = 1e-5


@dataclass(frozen=True, eq=False)
class Recommender:
    """With both models, score = P(the user rates the item above the mean) x interest. With one, its own score."""

    rating: FactorModel | None = None
    interest: InterestModel | None = None
    rules: Rules = field(default_factory=Rules)
    rmse: float | None = None  # How far real ratings lie from predicted ones. By default, as far as in training.
    # What the rows were last fitted to, so that fold-in can tell what is new. Set by `aligned`.
    user_fingerprints: np.ndarray | None = None
    item_counts: np.ndarray | None = None

    @property
    def users(self) -> Ids:
        return self._model.users

    @property
    def items(self) -> Ids:
        return self._model.items

    @property
    def _model(self) -> FactorModel | InterestModel:
        if (model := self.interest or self.rating) is None:
            raise InputError("A Recommender needs a rating model, an interest model or both.")
        return model

    def reindexed(self, users: Ids, items: Ids) -> "Recommender":
        """With rows for exactly these ids."""
        fingerprints, counts = self.user_fingerprints, self.item_counts
        return replace(
            self,
            rating=self.rating and self.rating.reindexed(users, items),
            interest=self.interest and self.interest.reindexed(users, items),
            user_fingerprints=None if fingerprints is None else take_rows(fingerprints, self.users.find(users.values)),
            item_counts=None if counts is None else take_rows(counts, self.items.find(items.values)),
        )

    def without_users(self, user_ids: list[str]) -> "Recommender":
        """With no trace of these users. Itself, if it has none."""
        is_kept = ~np.isin(np.arange(len(self.users)), self.users.find(user_ids))
        return self if is_kept.all() else self.reindexed(self.users[is_kept], self.items)

    def aligned(self, ratings: Ratings) -> "Recommender":
        """With the rows of the ratings that it was trained on, and a note of them for fold-in."""
        return replace(
            self.reindexed(ratings.users, ratings.items),
            user_fingerprints=ratings.fingerprints,
            item_counts=ratings.by_user.column_counts,
        )

    def fold_in(self, data: Ratings | Dataset) -> "Recommender":
        """Brought up to date with all of today's ratings, with no training.

        Users whose ratings changed are solved anew, as are new items and those whose count has doubled. The rest stay.
        """
        ratings = data.ratings if isinstance(data, Dataset) else data
        with thread_budget():
            known = self.reindexed(ratings.users, ratings.items)
            changed = self.users.find(ratings.users.values) == UNKNOWN
            grown = self.items.find(ratings.items.values) == UNKNOWN
            if known.user_fingerprints is not None and known.item_counts is not None:
                changed |= known.user_fingerprints != ratings.fingerprints
                grown |= ratings.by_user.column_counts >= np.maximum(2 * known.item_counts, 1)
            folded = known._folded(ratings, np.flatnonzero(changed), np.flatnonzero(grown))
            interest = folded.interest and folded.interest.mixed(Signal.of(ratings), folded.interest.mix)
            return replace(folded, interest=interest)

    def _folded(self, ratings: Ratings, users: np.ndarray, items: np.ndarray) -> "Recommender":
        return replace(
            self,
            rating=self.rating and fold_ratings(self.rating, ratings, users, items),
            interest=self.interest and fold_interest(self.interest, ratings, users, items),
        )

    def for_visitor(self, item_ids: Any, values: Any = None, n: int = 10) -> pl.DataFrame:
        """A list for someone whom the model does not know, from their ratings or from the items that they picked."""
        visitor = Ids(pl.Series(["visitor"]))
        given = Ratings(visitor, self.items, Rows.empty(1, len(self.items)))
        if len(item_ids):
            given = Ratings.from_arrays(["visitor"] * len(item_ids), item_ids, values, implicit=self.rating is None)
            if values is None and self.rating:
                given = replace(given, by_user=given.by_user.with_values(given.values * np.nan), implicit=False)
            given = given.reindexed(visitor, self.items)
        with thread_budget():
            alone = replace(self, rules=replace(self.rules, exclude=None)).reindexed(visitor, self.items)
            return alone._folded(given, np.arange(1), np.arange(0)).top_n(given, n).drop("user_id")

    def top_n(self, ratings: Ratings, n: int = 10) -> pl.DataFrame:
        """user_id, rank, item_id, score and predicted_rating for each user of `ratings`, from the model's items."""
        with thread_budget():
            is_same = ratings.items is self.items or ratings.items.values.equals(self.items.values)
            ratings = ratings if is_same else ratings.reindexed(ratings.users, self.items)
            known = self.reindexed(ratings.users, self.items)
            return known.frame(known.lists(ratings, n))

    def frame(self, lists: Lists) -> pl.DataFrame:
        """Lists for all its users as a table."""
        rows, slots = lists.entries()
        items = lists.items[rows, slots]
        return pl.DataFrame(
            {
                "user_id": self.users.values.gather(rows),
                "rank": slots.astype(np.int32) + 1,
                "item_id": self.items.values.gather(items),
                "score": lists.scores[rows, slots].astype(np.float64),
            }
        ).with_columns(
            predicted_rating=self.rating.predict_rows(rows, items) if self.rating else pl.lit(None, pl.Float64)
        )

    def lists(self, ratings: Ratings, n: int, users: np.ndarray | None = None) -> Lists:
        """Lists for these rows, or for all. The models have the ids of `ratings`."""
        if not 1 <= n <= LONGEST_LIST:
            raise InputError(f"A list holds from 1 to {LONGEST_LIST:,} items, not {n}.")
        wanted = slice(None) if users is None else users

        def of_users(rows: Rows) -> Rows:
            return rows if users is None else rows.take(users)

        allowed, barred = self.rules.allowed(self.items), of_users(self.rules.barred(ratings))
        rating, interest = self.rating, self.interest
        if interest is None:
            assert rating
            lists = best_products(
                rating.user_factors[wanted], rating.item_factors, rating.item_bias, n, allowed, barred
            )
            return replace(lists, scores=lists.scores + (rating.user_bias[wanted, None] + np.float64(rating.offset)))

        scan = _interest_scan(interest, wanted, of_users(Signal.of(ratings, interest.mix.history_days).by_user))
        if rating:
            rmse, (low, high) = self.rmse or rating.history[rating.rounds - 1].loss ** 0.5, rating.scale
            spread = max(rmse, 0.01 * (high - low)) if high > low else 1.0 + abs(high)
            margin = rating.user_bias[wanted] + (rating.offset - rating.mean)
            factors = rating.user_factors[wanted], rating.item_factors
            scan = replace(scan, exact=Exact(top.DISCOUNTED, *factors, rating.item_bias, margin, spread))
        return scan.best(n, allowed, barred)


def _interest_scan(model: InterestModel, users: np.ndarray | slice, history: Rows) -> Scan:
    mix, recent = model.mix, model.recent_popularity
    expected = model.popularity * (recent.sum() / max(model.popularity.sum(), 1))
    trend = ((recent + 0.1 * recent.mean() + 1e-9) / (expected + 0.1 * recent.mean() + 1e-9)) ** mix.trend
    floor = TRACE * (recent + 1e-3) / (recent.max() + 1e-3)
    width = model.item_factors.shape[1] if mix.factors else 0
    order = np.argsort(-recent, kind="stable")
    scan = Scan(
        model.user_factors[users, :width], model.item_factors[:, :width] * np.float32(mix.factors), order, trend, floor
    )
    if not (model.links and mix.links):
        return scan
    linked = model.links.items
    scan.item_vectors[linked[linked != UNKNOWN]] *= 1 - mix.links
    panels, history = model.links.panels, model.links.history(history)
    if mix.repeats:
        panels, places = padded(panels), np.arange(len(linked))
        panels[places // top.PANEL * len(linked) + places, places % top.PANEL] = mix.repeats / mix.links
    order = np.append(linked, order[~np.isin(order, linked)])
    history = history.transform(lambda block: block.with_values(block.values * mix.links))
    return replace(scan, order=order, history=history, links=panels)
