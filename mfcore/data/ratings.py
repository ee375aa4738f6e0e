"""Who rated what: ids, and a sparse matrix with one entry for each pair."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse

from mfcore.data.ids import Ids
from mfcore.data.rows import Rows
from mfcore.errors import InputError
from mfcore.kernels.sparse import fingerprint_rows
from mfcore.threads import map_rows, thread_budget


@dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """Entries are sorted by user, then item. A NaN value means "seen, but not rated"."""

    users: Ids
    items: Ids
    by_user: Rows
    implicit: bool = False  # The values are weights of events (plays, purchases), not ratings.
    events: "Ratings | None" = None  # Implicit data with times or types, before its repeats were merged.
    centred: dict[str, Any] = field(default_factory=dict, init=False)  # By kind of centring, for trainers to share.

    @classmethod
    def from_arrays(
        cls, user_ids: Any, item_ids: Any, values: Any = None, times: Any = None, *, implicit: bool = False
    ) -> "Ratings":
        """One element for each rating. With no values, the data is implicit and each event weighs 1.

        A pair given twice keeps its latest rating, and of equally late ones the highest. Weights add up.
        """
        with thread_budget() as budget:
            (users, user_index), (items, item_index) = budget.map(Ids.factorise, (user_ids, item_ids))
            numbers = np.ones(len(user_index), np.float32) if values is None else finite_numbers(values)
            seconds = None if times is None else seconds_since_1970(times)
            lengths = [len(column) for column in (user_index, item_index, numbers, seconds) if column is not None]
            if len(set(lengths)) > 1:
                raise InputError(f"The ids, values and times must be equally long, but their lengths are {lengths}.")
            if not len(numbers):
                raise InputError("There are no ratings.")
            return cls.from_indices(users, items, user_index, item_index, numbers, seconds, implicit or values is None)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        user: str = "user_id",
        item: str = "item_id",
        rating: str | None = "rating",
        time: str | None = None,
        *,
        implicit: bool = False,
    ) -> "Ratings":
        """Columns of a Polars or pandas frame."""
        names = (user, item, rating, time)
        if missing := [name for name in names if name and name not in frame.columns]:
            raise InputError(f"The frame has no column {missing[0]!r}. Its columns are {list(frame.columns)}.")
        return cls.from_arrays(*(frame[name] if name else None for name in names), implicit=implicit)

    @classmethod
    def from_sparse(cls, matrix: Any, *, implicit: bool = False) -> "Ratings":
        """A SciPy users x items matrix. Row and column numbers are the ids, and a stored 0 is a rating."""
        entries = scipy.sparse.coo_array(matrix)
        return cls.from_arrays(entries.row, entries.col, entries.data, implicit=implicit)

    @classmethod
    def from_indices(
        cls,
        users: Ids,
        items: Ids,
        user_index: np.ndarray,
        item_index: np.ndarray,
        values: np.ndarray,
        times: np.ndarray | None = None,
        implicit: bool = False,
    ) -> "Ratings":
        """Entries in any order, whose ids are row numbers already (uint32). Values are float32."""
        rows = Rows.sorted(user_index, item_index, values, times, (len(users), len(items)))
        return cls(users, items, rows, implicit).merged()

    def merged(self) -> "Ratings":
        """One entry for each pair."""
        rows = self.by_user.transform(partial(without_repeats, add_up=self.implicit))
        if rows.size == len(self):
            return self
        keeps_events = self.implicit and (rows.has_times or rows.has_types)
        return replace(self, by_user=rows, events=self if keeps_events else None)

    def collected(self) -> "Ratings":
        """In this process's memory."""
        return replace(self, by_user=self.by_user.collected(), events=self.events and self.events.collected())

    def __getstate__(self) -> dict[str, Any]:
        # What is derived is quicker to make again than to send.
        return vars(self) | {"centred": {}}

    def __len__(self) -> int:
        return self.by_user.size

    def __repr__(self) -> str:
        return f"<Ratings: {len(self):,} pairs, {len(self.users):,} users, {len(self.items):,} items>"

    @property
    def values(self) -> np.ndarray:
        return self.by_user.values

    @property
    def times(self) -> np.ndarray | None:
        return self.by_user.times

    @cached_property
    def rated_count(self) -> int:
        return len(self) - int(self.by_user.total(lambda block: np.count_nonzero(np.isnan(block.values))))

    @cached_property
    def mean(self) -> float:
        return float(self.rated().by_user.total(lambda block: block.values.sum(dtype=np.float64)) / self.rated_count)

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest rating."""
        ends = self.rated().by_user.stacked(
            lambda block: block.values[[block.values.argmin(), block.values.argmax()] if block.size else []]
        )
        return float(str(ends.min())), float(str(ends.max()))  # By way of text, or float32's 4.9 would exceed 4.9.

    def select(self, keep: np.ndarray) -> "Ratings":
        """Only the entries where the mask is true. Row numbers stay, so some rows may be empty."""
        return replace(self, by_user=self.by_user.select(keep), events=None)

    def with_events(self, keep: Callable[..., np.ndarray], *by_user: Any) -> "Ratings":
        """Only the events that `keep` marks in each block of rows, as for `Rows.transform`. Row numbers stay."""
        events = (self.events or self).by_user
        kept = events.transform(lambda block, *more: block.select(keep(block, *more)), *by_user)
        ratings = Ratings(self.users, self.items, kept, self.implicit)
        return ratings.merged() if self.events else ratings

    def rated(self) -> "Ratings":
        """What a rating model learns from: the entries with a value, and only their users and items."""
        return self if self._rated_part is None else self._rated_part

    @cached_property
    def _rated_part(self) -> "Ratings | None":
        """None where that is everything, because a reference to itself would keep the arrays alive."""
        rows = self.by_user
        if self.rated_count < len(self):
            rows = rows.transform(lambda block: block.select(~np.isnan(block.values)))
        has_user, has_item = rows.counts > 0, rows.column_counts > 0
        if not has_item.all():
            rows = rows.renumbered(has_item.cumsum().clip(1) - 1, int(has_item.sum()))
        if not has_user.all():
            rows = rows.transform(lambda block: replace(block, indptr=np.unique(block.indptr)))
        return (
            None if rows is self.by_user else Ratings(self.users[has_user], self.items[has_item], rows, self.implicit)
        )

    def reindexed(self, users: Ids, items: Ids) -> "Ratings":
        """The same entries in rows and columns for exactly these ids. Those of other ids go."""
        if users is self.users and items is self.items:
            return self
        rows = self.by_user
        if users is not self.users:
            rows = rows.take(self.users.find(users.values))
        if not items.values.equals(self.items.values):
            column_of = items.find(self.items.values)
            rows = rows.renumbered(column_of, len(items))
            if (np.diff(column_of[column_of >= 0]) < 0).any():  # Numbers and text sort differently.
                shape = len(users), len(items)
                rows = Rows.sorted(rows.row_of_entries(), rows.indices, rows.values, rows.times, shape, rows.types)
        return Ratings(users, items, rows, self.implicit, self.events and self.events.reindexed(users, items))

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """For each user, a number that changes when their entries do."""
        hashes = self.items.hashes

        def of_block(block: Rows) -> np.ndarray:
            out, bits = np.empty(len(block), np.uint64), block.values.view(np.uint32)
            map_rows(
                lambda *span: fingerprint_rows(*span, block.indptr, block.indices, bits, hashes, out), block.indptr
            )
            return out

        return self.by_user.stacked(of_block)

    def to_frame(self) -> pl.DataFrame:
        columns = {
            "user_id": self.users.values.gather(self.by_user.row_of_entries()),
            "item_id": self.items.values.gather(self.by_user.indices),
            "rating": pl.Series(self.values).fill_nan(None),
        }
        return pl.DataFrame(columns | ({} if self.times is None else {"time": self.times}))


def without_repeats(rows: Rows, add_up: bool) -> Rows:
    """Of a pair's entries in sorted rows: the sum, or else the latest and of those the highest."""
    times = rows.times
    is_first = np.ones(rows.size, bool)
    is_first[1:] = rows.indices[1:] != rows.indices[:-1]
    is_first[rows.indptr[:-1][rows.counts > 0]] = True
    if is_first.all():
        return rows
    # Often only a few pairs repeat, so only their entries are worked on.
    repeated = np.flatnonzero(~(is_first & np.append(is_first[1:], True)))
    starts, values = np.flatnonzero(is_first[repeated]), rows.values[repeated]
    merged = rows.select(is_first)
    places = repeated[starts] - (starts - np.arange(len(starts)))  # Less the repeats that went before.
    if times is not None and merged.times is not None:
        merged.times[places] = latest = np.fmax.reduceat(times[repeated], starts)
        if not add_up:
            is_older = np.nan_to_num(times[repeated], nan=-np.inf) < latest[is_first[repeated].cumsum() - 1]
            values = np.where(is_older, np.nan, values)
    merged.values[places] = (np.add if add_up else np.fmax).reduceat(values, starts, dtype=np.float64)
    return merged


def finite_numbers(values: Any) -> np.ndarray:
    try:
        numbers = np.require(values, np.float32, ["C", "W"])
    except (TypeError, ValueError) as error:
        raise InputError(f"Ratings must be numbers: {error}.") from None
    if not (is_finite := np.isfinite(numbers)).all():
        raise InputError(f"The rating at position {is_finite.argmin()} is not a finite number.")
    return numbers


def seconds_since_1970(times: Any) -> np.ndarray:
    series = times
    if not isinstance(times, pl.Series):
        array = np.asarray(times)
        array = array.astype("datetime64[ms]") if array.dtype.kind == "M" else array
        series = pl.Series(array.tolist() if array.dtype == object else array, strict=False)
    if not (series.dtype.is_temporal() or series.cast(pl.Float64, strict=False).count() == series.count()):
        raise InputError("Times must be dates, datetimes or seconds since 1970.")
    return (series.dt.epoch("ms") / 1000 if series.dtype.is_temporal() else series.cast(pl.Float64)).to_numpy()
