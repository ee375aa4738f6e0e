"""All that lists are made from: who did what and when, and the catalogue."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.histories import LONGEST_HISTORY, Histories
from mfcore.data.ids import Ids
from mfcore.data.item_features import item_features
from mfcore.data.norms import Norms
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows

LONG_HISTORY = 128


@dataclass(frozen=True, eq=False)
class Dataset:
    """What is derived from the events is made once, for all the scorers that ask."""

    ratings: Ratings
    catalogue: pl.DataFrame | None = None  # item_id, title and the user's own columns.
    event_types: tuple[str, ...] = ()  # The names that `Rows.types` counts through.
    seen_types: tuple[str, ...] | None = None  # Only these keep an item out of its user's list. None means all.
    event_weights: tuple[float, ...] = ()  # Of each type. The values in `ratings` have been multiplied by them.
    given_norms: Norms | None = None

    @classmethod
    def of(cls, data: "Ratings | Dataset") -> "Dataset":
        return data if isinstance(data, Dataset) else cls(data)

    def __getstate__(self) -> dict[str, Any]:
        # What is derived is quicker to make again than to send.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def users(self) -> Ids:
        return self.ratings.users

    @property
    def items(self) -> Ids:
        return self.ratings.items

    @property
    def events(self) -> Rows:
        """One entry for each event, where `ratings` has one for each pair."""
        return (self.ratings.events or self.ratings).by_user

    @cached_property
    def norms(self) -> Norms:
        return self.given_norms or replace(Norms.of(self.ratings, self.event_types), event_weights=self.event_weights)

    def under(self, norms: Norms) -> "Dataset":
        """Read by the norms of an earlier training, and not by its own."""
        if norms == self.norms:
            return self
        return self._readings.setdefault(norms, replace(self, given_norms=norms))

    @cached_property
    def _readings(self) -> dict[Norms, "Dataset"]:
        return {}

    @cached_property
    def picks(self) -> Rows:
        """The strength with which each user picked each item."""
        norms = self.norms
        return self.ratings.by_user.transform(lambda block: Histories(block, block, norms).picks)

    @cached_property
    def picks_by_item(self) -> Rows:
        return self.picks.transposed()

    @cached_property
    def histories(self) -> Histories:
        """Every user's latest items. They must be in this process's memory, so not in shards."""
        return Histories(self.ratings.by_user, self.events, self.norms).latest()

    @cached_property
    def has_long_histories(self) -> bool:
        """Whether most picks are of users with many. Then nearly all items co-occur, and mere neighbours say little."""
        lengths = np.minimum(self.picks.counts, LONGEST_HISTORY)
        return bool(lengths[lengths > LONG_HISTORY].sum() > lengths.sum() / 2)

    def share_of_most_picked(self, items: int) -> float:
        """The share of all picks that so many of the most picked items have."""
        return float(np.sort(self.picks.column_counts)[-items:].sum() / max(self.picks.size, 1))

    def item_features(self, columns: Sequence[str] = ()) -> Rows:
        """Each item's TF-IDF vector over these columns of the catalogue, or over all that describe it."""
        if (key := tuple(columns)) not in self._item_features:
            self._item_features[key] = item_features(self.catalogue, self.items, key)
        return self._item_features[key]

    @cached_property
    def _item_features(self) -> dict[tuple[str, ...], Rows]:
        return {}

    def with_ratings(self, ratings: Ratings) -> "Dataset":
        return self if ratings is self.ratings else replace(self, ratings=ratings)

    def reindexed(self, users: Ids, items: Ids) -> "Dataset":
        """The same events in rows and columns for exactly these ids. Those of other ids go."""
        return self.with_ratings(self.ratings.reindexed(users, items))

    def with_whole_catalogue(self) -> "Dataset":
        """With an empty column for each catalogue item that nobody has touched."""
        if self.catalogue is None:
            return self
        return self.reindexed(self.users, self.items.including(self.catalogue["item_id"]))

    def as_of(self, time: float) -> "Dataset":
        """What was known at this time, in seconds since 1970. Events with no time count as old."""
        return self.with_ratings(self.ratings.with_events(lambda block: ~(np.asarray(block.times) > time)))

    def after(self, time: float, until: float = np.inf) -> "Dataset":
        """What happened next."""

        def is_between(block: Rows) -> np.ndarray:
            return (np.asarray(block.times) > time) & (np.asarray(block.times) <= until)

        return self.with_ratings(self.ratings.with_events(is_between))

    def seen(self) -> Rows:
        """For each user, the items that they already have. An item may come more than once."""
        if self.seen_types is None or not self.events.has_types:
            return self.ratings.by_user
        counts_as_seen = np.ones(256, bool)  # An event of no known type counts too.
        counts_as_seen[: len(self.event_types)] = [name in self.seen_types for name in self.event_types]
        return self.events.transform(lambda block: block.select(counts_as_seen[block.types]))
