"""Who rated what: ids, and a sparse matrix with one entry for each pair."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse

from mfcore.data.ids import UNKNOWN, Ids, mix
from mfcore.data.rows import Rows
from mfcore.errors import InputError
from mfcore.threads import thread_budget


@dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """Entries are sorted by user, then item. A NaN value means "seen, but not rated"."""

    users: Ids
    items: Ids
    by_user: Rows
    times: np.ndarray | None = None  # Seconds since 1970 for each entry, NaN where unknown.
    implicit: bool = False  # The values are weights of events (plays, purchases), not ratings.
    events: "Ratings | None" = None  # Timed implicit data before its repeats were merged: a time split cuts these.
    derived: dict[str, Any] = field(default_factory=dict, init=False)  # Costly results that trainers share.

    @classmethod
    def from_arrays(
        cls, user_ids: Any, item_ids: Any, values: Any = None, times: Any = None, *, implicit: bool = False
    ) -> "Ratings":
        """One element for each rating. With no values, the data is implicit and each event weighs 1.

        A pair given twice keeps its latest rating, and of equally late ones the highest. Weights add up.
        """
        with thread_budget() as budget:
            (users, user_index), (items, item_index) = budget.map(Ids.factorise, (user_ids, item_ids))
            numbers = np.ones(len(user_index), np.float32) if values is None else _finite_numbers(values)
            seconds = None if times is None else _seconds(times)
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
        # Times ride along by way of each entry's position.
        payload = values if times is None else np.arange(len(values), dtype=np.uint32)
        rows = Rows.group(item_index, user_index, payload, (len(items), len(users))).transposed()
        if times is not None:
            rows, times = rows.with_values(values[rows.values]), times[rows.values]
        return cls(users, items, rows, times, implicit).merged()

    def merged(self) -> "Ratings":
        """One entry for each pair."""
        rows, times = self.by_user, self.times
        is_first = np.append(True, rows.indices[1:] != rows.indices[:-1])
        is_first[rows.indptr[:-1][rows.counts > 0]] = True
        if is_first.all():
            return self
        # Often only a few pairs repeat, so only their entries are worked on.
        repeated = np.flatnonzero(~(is_first & np.append(is_first[1:], True)))
        starts, values = np.flatnonzero(is_first[repeated]), rows.values[repeated]
        merged = rows.values.copy()
        if times is not None:
            latest = np.fmax.reduceat(times[repeated], starts)
            if not self.implicit:
                is_older = np.nan_to_num(times[repeated], nan=-np.inf) < latest[is_first[repeated].cumsum() - 1]
                values = np.where(is_older, np.nan, values)
            times = times.copy()
            times[repeated[starts]] = latest
            times = times[is_first]
        merged[repeated[starts]] = (np.add if self.implicit else np.fmax).reduceat(values, starts, dtype=np.float64)
        events = self if self.implicit and times is not None else None
        return replace(self, by_user=rows.with_values(merged).select(is_first), times=times, events=events)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"<Ratings: {len(self):,} pairs, {len(self.users):,} users, {len(self.items):,} items>"

    @property
    def values(self) -> np.ndarray:
        return self.by_user.values

    @cached_property
    def mean(self) -> float:
        return float(self.rated().values.mean(dtype=np.float64))

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest rating."""
        values = self.rated().values
        return float(str(values.min())), float(str(values.max()))  # By way of text, or float32's 4.9 would exceed 4.9.

    def select(self, keep: np.ndarray) -> "Ratings":
        """Only the entries where the mask is true. Row numbers stay, so some rows may be empty."""
        times = None if self.times is None else self.times[keep]
        return replace(self, by_user=self.by_user.select(keep), times=times, events=None)

    def rated(self) -> "Ratings":
        """What a rating model learns from: the entries with a value, and only their users and items."""
        if "rated" not in self.derived:
            is_unrated = np.isnan(self.values)
            kept = self.select(~is_unrated) if is_unrated.any() else self
            rows = kept.by_user
            has_user, has_item = rows.counts > 0, rows.column_counts > 0
            if not (has_user.all() and has_item.all()):
                rows = replace(
                    rows.renumbered(has_item.cumsum().clip(1) - 1, int(has_item.sum())), indptr=np.unique(rows.indptr)
                )
                kept = replace(kept, users=self.users[has_user], items=self.items[has_item], by_user=rows)
            self.derived["rated"] = None if kept is self else kept  # A cycle would keep the arrays alive.
        return self if self.derived["rated"] is None else self.derived["rated"]

    def reindexed(self, users: Ids, items: Ids) -> "Ratings":
        """The same entries in rows and columns for exactly these ids. Those of other ids go."""
        if users is self.users and items is self.items:
            return self
        user_index = users.find(self.users.values)[self.by_user.row_of_entries()]
        item_index = items.find(self.items.values)[self.by_user.indices]
        keep = (user_index != UNKNOWN) & (item_index != UNKNOWN)
        indices = (index[keep].astype(np.uint32) for index in (user_index, item_index))
        times = None if self.times is None else self.times[keep]
        return Ratings.from_indices(users, items, next(indices), next(indices), self.values[keep], times, self.implicit)

    def fingerprints(self) -> np.ndarray:
        """For each user, a number that changes when their entries do."""
        entries = mix(
            self.items.hashes[self.by_user.indices] << 32 | np.nan_to_num(self.values, nan=np.inf).view(np.uint32)
        )
        return self.by_user.row_sums(entries, np.uint64)

    def to_frame(self) -> pl.DataFrame:
        columns = {
            "user_id": self.users.values.gather(self.by_user.row_of_entries()),
            "item_id": self.items.values.gather(self.by_user.indices),
            "rating": pl.Series(self.values).fill_nan(None),
        }
        return pl.DataFrame(columns | ({} if self.times is None else {"time": self.times}))


def _finite_numbers(values: Any) -> np.ndarray:
    try:
        numbers = np.require(values, np.float32, ["C", "W"])
    except (TypeError, ValueError) as error:
        raise InputError(f"Ratings must be numbers: {error}.") from None
    if not (is_finite := np.isfinite(numbers)).all():
        raise InputError(f"The rating at position {is_finite.argmin()} is not a finite number.")
    return numbers


def _seconds(times: Any) -> np.ndarray:
    series = times
    if not isinstance(times, pl.Series):
        array = np.asarray(times)
        array = array.astype("datetime64[ms]") if array.dtype.kind == "M" else array
        series = pl.Series(array.tolist() if array.dtype == object else array, strict=False)
    return (series.dt.epoch("ms") / 1000 if series.dtype.is_temporal() else series.cast(pl.Float64)).to_numpy()
