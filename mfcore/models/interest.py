"""What every interest trainer returns: a model of what a user would pick."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from mfcore.data.ids import UNKNOWN, Ids, take_rows
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.data.signal import Signal
from mfcore.kernels.top import as_panels
from mfcore.models.trainer import Seed
from mfcore.options import Options
from mfcore.threads import thread_budget


@dataclass(frozen=True)
class Mix:
    """How the parts of an interest model add up. Validation chooses it."""

    factors: float = 1.0  # The weight of the factors' product.
    links: float = (
        0.0  # The weight of the links. Items that have links leave this share of the factors' weight to them.
    )
    repeats: float = 0.0  # Added for a linked item that the user already has.
    trend: float = 0.0  # The power of the item's recent popularity over its all-time popularity.
    trend_days: float = 0.0  # The half-life of "recent".
    history_days: float = 0.0  # The half-life of an event in training and in a user's history.


@dataclass(frozen=True, eq=False)
class Links:
    """Item-to-item weights among the most picked items."""

    items: np.ndarray  # Row numbers, or UNKNOWN for an item that has gone.
    panels: np.ndarray  # weights.T as the list kernel reads it, where weights[j, i] is what having j adds to i.

    @classmethod
    def of(cls, items: np.ndarray, weights: np.ndarray) -> "Links":
        return cls(items, as_panels(weights.T))

    def history(self, rows: Rows) -> Rows:
        """Only the linked items, numbered by their place among them."""
        place = np.full(rows.columns + 1, UNKNOWN)
        place[self.items] = np.arange(len(self.items))
        return rows.renumbered(place[:-1], len(self.items))


@dataclass(frozen=True, eq=False)
class InterestModel:
    """interest = trend x (user factors . item factors + history @ links), and never less than a trace of popularity."""

    users: Ids
    items: Ids
    user_factors: np.ndarray
    item_factors: np.ndarray
    popularity: np.ndarray
    recent_popularity: np.ndarray
    trainer: "InterestTrainer"  # Of the factors, with its settings fixed: it folds new rows in.
    links: Links | None = None
    mix: Mix = field(default_factory=Mix)

    def reindexed(self, users: Ids, items: Ids) -> "InterestModel":
        """With rows for exactly these ids."""
        if users is self.users and items is self.items:
            return self
        item_rows, links = self.items.find(items.values), self.links
        if links:
            links = replace(links, items=np.append(items.find(self.items.values), UNKNOWN)[links.items])
        return replace(
            self,
            users=users,
            items=items,
            user_factors=take_rows(self.user_factors, self.users.find(users.values)),
            item_factors=take_rows(self.item_factors, item_rows),
            popularity=take_rows(self.popularity, item_rows),
            recent_popularity=take_rows(self.recent_popularity, item_rows),
            links=links,
        )

    def mixed(self, signal: Signal, mix: Mix) -> "InterestModel":
        """With this mix, and with popularity counted on a signal that has the same ids."""
        return replace(
            self, mix=mix, popularity=signal.popularity(), recent_popularity=signal.popularity(mix.trend_days)
        )


class InterestTrainer(Options):
    """Settings that can `fit` an interest model."""

    name: ClassVar[str]
    takes_shards: ClassVar[bool] = False

    seed: Seed = 0

    @abstractmethod
    def learn(self, signal: Signal) -> tuple[np.ndarray, np.ndarray] | Links:
        """User and item factors, or links."""

    def fold(self, rows: Rows, other_factors: np.ndarray, *, for_users: bool) -> np.ndarray:
        """Factors for these rows of a signal, with the other side held."""
        return np.zeros((len(rows), other_factors.shape[1]), np.float32)

    def at_strength(self, strength: float) -> "InterestTrainer":
        """With an automatic penalty fixed at this multiple of its usual size. Itself, if it has none."""
        return self

    def fit(self, data: Ratings | Signal) -> InterestModel:
        signal = data if isinstance(data, Signal) else Signal.of(data)
        users, items, trainer = signal.ratings.users, signal.ratings.items, self.at_strength(1.0)
        with thread_budget():
            learnt = trainer.learn(signal)
        links = learnt if isinstance(learnt, Links) else None
        factors = no_factors(signal) if isinstance(learnt, Links) else learnt
        mix = Mix(links=float(links is not None), history_days=signal.half_life_days)
        return InterestModel(users, items, *factors, signal.popularity(), signal.popularity(), trainer, links, mix)


def no_factors(signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((len(signal.by_user), 0), np.float32), np.zeros((signal.by_user.columns, 0), np.float32)


class Popular(InterestTrainer):
    """Learns nothing, which leaves the popularity that every interest model falls back on."""

    name: ClassVar[str] = "popular"
    takes_shards: ClassVar[bool] = True

    def learn(self, signal: Signal) -> tuple[np.ndarray, np.ndarray]:
        return no_factors(signal)
