"""Scorers, an order and rules, as one thing that makes lists."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import Ids
from mfcore.data.lists import Eligible, Lists
from mfcore.data.ratings import Ratings
from mfcore.data.visitor import visitor_ratings
from mfcore.errors import InputError
from mfcore.models.factor_model import FactorModel
from mfcore.models.fold_in import fold_in
from mfcore.models.interest import InterestModel
from mfcore.models.scorers.factors import FactorScorer
from mfcore.models.scorers.links import LinkScorer
from mfcore.models.scorers.new_items import MOST_USERS_WHILE_NEW, new_item_scorer
from mfcore.models.scorers.popular import popularity_of
from mfcore.models.scorers.rating import RatingScorer
from mfcore.ranking import policy
from mfcore.ranking.blend import FOR_NEW_ITEMS, NEW_ITEMS, POPULAR, RATING, Blend
from mfcore.ranking.candidates import Panel
from mfcore.ranking.ranking import Order, Ranking, rank_together
from mfcore.ranking.rules import Rules
from mfcore.threads import thread_budget


@dataclass(frozen=True, eq=False)
class Recommender:
    """Scorers propose candidates, and the order ranks them. With no interest model, lists go by predicted rating."""

    rating: FactorModel | None = None
    interest: InterestModel | Sequence[InterestModel] = ()
    rules: Rules = field(default_factory=Rules)
    rmse: float | None = None  # How far real ratings lie from predicted ones. By default, as far as in training.
    order: Order = field(default_factory=Blend)
    repeat_order: Order | None = None  # For lists that may hold what their user has, if that needs another order.
    seen_types: Sequence[str] | None = None  # Of the data that it last saw. Visitors' events are read alike.

    @cached_property
    def models(self) -> dict[str, InterestModel]:
        """The interest models by name, with the same items. One that counts popularity is always among them."""
        given = [self.interest] if isinstance(self.interest, InterestModel) else list(self.interest)
        if given and POPULAR not in (model.trainer.name for model in given):
            given.append(popularity_of(given[0]))
        return {model.trainer.name: model.reindexed(given[0].items) for model in given}

    @property
    def items(self) -> Ids:
        if not (model := next(iter(self.models.values()), self.rating)):
            raise InputError("A Recommender needs a rating model, an interest model or both.")
        return model.items

    @property
    def users(self) -> Ids:
        """Those whose ratings it can predict. Lists need no more of a user than their history."""
        return self.rating.users if self.rating else Ids(pl.Series([], dtype=pl.String))

    @cached_property
    def panel(self) -> Panel:
        panel: Panel = {name: (model.scorer, model.norms) for name, model in self.models.items() if model.scorer}
        if self.rating:
            rating = self.rating.reindexed(self.users, self.items)
            panel[RATING] = RatingScorer.of(rating, self.rmse), self.models[POPULAR].norms
        return panel

    @property
    def factor_scorer(self) -> FactorScorer | None:
        """The first scorer that gives users and items factors."""
        return next((model.scorer for model in self.models.values() if isinstance(model.scorer, FactorScorer)), None)

    def without_users(self, user_ids: list[str]) -> "Recommender":
        """With no trace of these users once it is stored. Itself, if it has none."""
        is_kept = ~np.isin(np.arange(len(self.users)), self.users.find(user_ids))
        if not self.rating or is_kept.all():
            return self
        return replace(self, rating=self.rating.reindexed(self.users[is_kept], self.rating.items))

    def aligned(self, data: Ratings | Dataset) -> "Recommender":
        """With rows for exactly the data's ids."""
        rating = self.rating and self.rating.reindexed(data.users, data.items)
        return replace(self, rating=rating, interest=[model.reindexed(data.items) for model in self.models.values()])

    def fold_in(self, data: Ratings | Dataset) -> "Recommender":
        """Brought up to date with all of today's events and items, with no training."""
        with thread_budget():
            dataset = Dataset.of(data).with_whole_catalogue()
            updated = [model.updated(dataset) for model in self.models.values()]
            rating = self.rating and fold_in(self.rating, dataset.ratings)
            return replace(self, rating=rating, interest=updated, seen_types=dataset.seen_types)

    def for_visitor(
        self, item_ids: Any, values: Any = None, n: int = 10, *, times: Any = None, events: Any = None
    ) -> pl.DataFrame:
        """A list for someone anonymous, from the items that they picked, or their ratings of them.

        `times` and `events` give each item's time and event type. With no times, all were picked just now.
        """
        norms = self.models[POPULAR].norms if self.models else None
        given = Dataset(visitor_ratings(self.items, norms, item_ids, values, times, events))
        if norms and norms.event_types:
            seen_types = None if self.seen_types is None else tuple(self.seen_types)
            given = replace(given, event_types=norms.event_types, seen_types=seen_types)
        rating = self.rating and fold_in(self.rating.reindexed(given.users, self.items), given.ratings, items_too=False)
        with thread_budget():
            lists = policy.apply(self if self.models else replace(self, rating=rating), given, n)
        return lists.to_frame(given.users, self.items, rating.predict_rows if rating else None).drop("user_id")

    def top_n(self, data: Ratings | Dataset, n: int = 10) -> pl.DataFrame:
        """user_id, rank, item_id, score and predicted_rating for each user of the data, from the model's items."""
        with thread_budget():
            dataset = Dataset.of(data).reindexed(data.users, self.items)
            return self.frame(policy.apply(self, dataset, n), dataset.users)

    def frame(self, lists: Lists, users: Ids) -> pl.DataFrame:
        rating = self.rating and self.rating.reindexed(users, self.items)
        return lists.to_frame(users, self.items, rating.predict_rows if rating else None)

    def lists(self, dataset: Dataset, n: int, order: Order | None = None, eligible: Eligible | None = None) -> Lists:
        """A list for each user of the data, which has the model's items."""
        eligible = eligible or self.rules.eligible(dataset)
        if not self.models:
            assert self.rating
            return self.rating.reindexed(dataset.users, dataset.items).best_rated(eligible, n)
        ranking = Ranking(self.panel, order, eligible.longest(n)) if order else self.ranking(eligible, n)
        [lists] = rank_together([ranking], [eligible], dataset)
        return lists

    def ranking(self, eligible: Eligible, n: int) -> Ranking:
        """Choose the scorers and the order for a list of these items, under this recommender's rules."""
        panel, length = self.panel, eligible.longest(n)
        if scorer := self._new_item_scorer(eligible.allowed):
            _, norms = panel[POPULAR]
            return Ranking(panel | {NEW_ITEMS: (scorer, norms)}, FOR_NEW_ITEMS, length)
        return Ranking(panel, self.repeat_order if self.rules.keep_seen and self.repeat_order else self.order, length)

    def _new_item_scorer(self, allowed: np.ndarray) -> LinkScorer | None:
        """For a list of new items alone. The ranker has learnt from known ones, and can hardly tell these apart."""
        content, together = (self.panel.get(name, (None,))[0] for name in ("content", "cooccurrence"))
        if not isinstance(content, LinkScorer) or (self.models[POPULAR].counts[allowed] > MOST_USERS_WHILE_NEW).any():
            return None
        behaviour = together.links["cosine"] if isinstance(together, LinkScorer) else None
        return new_item_scorer(content.links["cosine"], behaviour, allowed)
