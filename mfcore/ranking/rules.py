"""What may be recommended, and to whom."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import UNKNOWN, Ids
from mfcore.data.lists import Eligible
from mfcore.data.rows import Rows
from mfcore.errors import InputError


@dataclass(frozen=True, eq=False)
class Rules:
    """What one list may hold.

    `block`, `allow`, `exclude` and `keep_seen` narrow the items before ranking, in `eligible`.
    The policy applies the rest.
    """

    block: Any = ()  # Item ids that are never listed.
    allow: Any = None  # If given, the only item ids that are listed.
    exclude: pl.DataFrame | None = None  # Pairs of user_id and item_id that are not listed.
    keep_seen: bool = False  # Whether a list may hold what its user has already rated or picked.
    only_seen: bool = False  # Whether it holds nothing else.
    max_per: Mapping[str, int] = field(default_factory=dict)  # How many items may share a value of each column.
    variety: float = 0.0  # From 0 to 1: how far near-duplicates of earlier items are pushed down.
    new_slots: int = 0  # The places that are kept for items that few or no users know.
    catalogue: pl.DataFrame | None = None  # For `max_per` and `variety`, where the data has none, as a visitor's.

    def __post_init__(self) -> None:
        if not 0 <= self.variety <= 1 or self.new_slots < 0 or min(self.max_per.values(), default=1) < 1:
            raise InputError("variety runs from 0 to 1, new_slots is 0 or more, and each cap of max_per is 1 or more.")
        if self.only_seen:
            object.__setattr__(self, "keep_seen", True)

    @property
    def is_plain(self) -> bool:
        """Whether a list is just the best of its eligible items, so that the policy has nothing to do."""
        return not (self.only_seen or self.max_per or self.variety or self.new_slots)

    def allowed(self, items: Ids) -> np.ndarray:
        """A mask of the items that `allow` and `block` let through."""
        mask = np.full(len(items) + 1, self.allow is None)  # UNKNOWN lands on the spare last place.
        if self.allow is not None:
            mask[items.find(self.allow)] = True
        mask[items.find(self.block)] = False
        return mask[:-1]

    def eligible(self, dataset: Dataset) -> Eligible:
        return Eligible(self.allowed(dataset.items), self._barred(dataset))

    def catalogue_for(self, dataset: Dataset) -> pl.DataFrame | None:
        return self.catalogue if dataset.catalogue is None else dataset.catalogue

    def _barred(self, dataset: Dataset) -> Rows:
        """For each user, the items that their list must not hold."""
        if self.keep_seen:
            barred = returned(dataset)
        elif dataset.seen_types is None:
            barred = dataset.seen()  # What was sent back is among these.
        else:
            barred = dataset.seen().transform(union, returned(dataset))
        if self.exclude is None:
            return barred
        users, items = dataset.users.find(self.exclude["user_id"]), dataset.items.find(self.exclude["item_id"])
        is_known = (users != UNKNOWN) & (items != UNKNOWN)
        users, items = users[is_known].astype(np.uint32), items[is_known].astype(np.uint32)
        return barred.transform(union, Rows.group(users, items, items, (len(barred), barred.columns)))


@dataclass(frozen=True)
class ListPlan:
    """All that decides one list, but for the model."""

    rules: Rules
    n: int
    apart_from: tuple[str, ...] = ()  # The lists whose items stay out of this one. They are made first.


def returned(dataset: Dataset) -> Rows:
    """For each user, what they sent back: a pair whose negative events cancel the others, or come last."""
    if not dataset.ratings.implicit:
        return dataset.events.transform(lambda block: Rows.empty(len(block), block.columns))
    return dataset.events.transform(_returned)


def _returned(events: Rows) -> Rows:
    if not (events.has_times or events.has_types):  # Only each pair's sum is known.
        return events.select(events.values <= 0)
    is_negative = events.values < 0
    if not is_negative.any():
        return Rows.empty(len(events), events.columns)
    # A pair's events lie together, so each pair is reduced from its first event on.
    is_first = np.diff(events.indices, prepend=events.columns) != 0
    is_first[events.indptr[:-1][events.counts > 0]] = True
    starts = np.flatnonzero(is_first)
    is_undone = np.add.reduceat(events.values, starts, dtype=np.float64) <= 0
    if events.times is not None:
        last_return = np.fmax.reduceat(np.where(is_negative, events.times, np.nan), starts)
        last_purchase = np.fmax.reduceat(np.where(events.values > 0, events.times, np.nan), starts)
        is_undone |= last_return >= last_purchase
    is_returned = np.zeros_like(is_first)
    is_returned[starts] = is_undone & np.logical_or.reduceat(is_negative, starts)
    return events.select(is_returned)


def union(one: Rows, other: Rows) -> Rows:
    """A matrix with the entries of both. Its values mean nothing, and an entry may come twice."""
    if not other.size:
        return one
    rows = np.append(one.row_of_entries(), other.row_of_entries())
    columns = np.append(one.indices, other.indices)
    return Rows.sorted(rows, columns, np.ones(len(rows), np.float32), None, (len(one), one.columns))
