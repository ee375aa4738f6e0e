"""What every rating trainer returns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.ids import UNKNOWN, Ids, take_rows
from mfcore.data.lists import Eligible, Lists
from mfcore.data.ratings import Ratings
from mfcore.data.rows import products
from mfcore.models.ridge import Penalty, Prior
from mfcore.models.top_products import best_products
from mfcore.threads import thread_budget


@dataclass(frozen=True)
class Round:
    """One epoch or sweep of training."""

    number: int
    loss: float  # The mean squared error on the training ratings, in their own units.
    validation_rmse: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class FactorModel:
    """rating = offset + user bias + item bias + user factors . item factors. An unknown id has zeros for both."""

    users: Ids
    items: Ids
    offset: float
    user_bias: np.ndarray
    item_bias: np.ndarray
    user_factors: np.ndarray
    item_factors: np.ndarray
    mean: float  # Of the training ratings.
    scale: tuple[float, float]  # The lowest and the highest of them.
    user_prior: Penalty | Prior  # What fold-in assumes of a new row.
    item_prior: Penalty | Prior
    history: tuple[Round, ...] = ()
    rounds: int = 0  # The round of the history that this model is from.
    # What the rows were fitted to, so that fold-in can tell what is new.
    user_fingerprints: np.ndarray = field(kw_only=True)
    item_counts: np.ndarray = field(kw_only=True)

    def __repr__(self) -> str:
        return (
            f"<FactorModel: {len(self.users):,} users, {len(self.items):,} items, {self.user_factors.shape[1]} factors>"
        )

    def predict(self, user_ids: Any, item_ids: Any) -> np.ndarray:
        """The rating of each pair, clipped to the scale. One id on either side pairs with all of the other."""
        return self.predict_rows(*np.broadcast_arrays(self.users.find(user_ids), self.items.find(item_ids)))

    def predict_rows(self, user_index: np.ndarray, item_index: np.ndarray) -> np.ndarray:
        """As `predict`, from row numbers."""
        has_user, has_item = user_index != UNKNOWN, item_index != UNKNOWN
        user_index, item_index = user_index * has_user, item_index * has_item
        ratings = products(user_index, item_index, self.user_factors, self.item_factors) * (has_user & has_item)
        ratings = ratings.astype(np.float64) + self.user_bias[user_index] * has_user
        return np.clip(ratings + self.item_bias[item_index] * has_item + self.offset, *self.scale)

    def top_n(self, ratings: Ratings, n: int = 10) -> pl.DataFrame:
        """For each user of `ratings`, the n items with the highest predicted rating that they have not rated."""
        with thread_budget():
            seen = ratings.reindexed(ratings.users, self.items).by_user
            model = self.reindexed(ratings.users, self.items)
            lists = model.best_rated(Eligible(np.ones(len(self.items), bool), seen), n)
            return lists.to_frame(model.users, model.items, model.predict_rows)

    def best_rated(self, eligible: Eligible, n: int) -> Lists:
        """Each of the model's users' best items. The scores are not clipped, so that they still have an order."""
        lists = best_products(self.user_factors, self.item_factors, self.item_bias, eligible, n)
        return replace(lists, scores=lists.scores + (self.user_bias[:, None] + np.float64(self.offset)))

    def reindexed(self, users: Ids, items: Ids) -> "FactorModel":
        """The same predictions, with rows for exactly these ids."""
        if users is self.users and items is self.items:
            return self
        user_rows, item_rows = self.users.find(users.values), self.items.find(items.values)
        return replace(
            self,
            users=users,
            items=items,
            user_bias=take_rows(self.user_bias, user_rows),
            item_bias=take_rows(self.item_bias, item_rows),
            user_factors=take_rows(self.user_factors, user_rows),
            item_factors=take_rows(self.item_factors, item_rows),
            user_fingerprints=take_rows(self.user_fingerprints, user_rows),
            item_counts=take_rows(self.item_counts, item_rows),
        )
