"""A sparse matrix stored by rows, in the types that kernels take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from mfcore.data.ids import UNKNOWN
from mfcore.kernels.simd import LANE, lanes_of, padded
from mfcore.kernels.sparse import compact, count_kept, line_fits, multiply, pair_products, scatter, tally
from mfcore.threads import SMALLEST_JOB, map_rows, map_slices, thread_budget

# Medians and quantiles are taken of at most this many entries.
SAMPLED_ENTRIES = 1_000_000


@dataclass(frozen=True, eq=False)
class Rows:
    """Compressed sparse rows. Unlike in SciPy's arithmetic, a stored 0 is never dropped.

    Code that reaches the entries only through `gather`, `transform` and the methods built on them also runs on shards.
    """

    indptr: np.ndarray  # int64 (rows + 1,)
    indices: np.ndarray  # uint32 (entries,)
    values: np.ndarray  # float32 (entries,)
    columns: int
    times: np.ndarray | None = None  # float64 (entries,): seconds since 1970, NaN where unknown
    types: np.ndarray | None = None  # uint8 (entries,): each event's type

    @classmethod
    def group(cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> "Rows":
        """Sort entries by row, keeping their order within each. Values may be of any four-byte type."""
        indices, payload = np.empty_like(columns), np.empty(len(values), np.uint32)
        with thread_budget() as budget:
            size = max(len(rows) // budget.threads + 1, 4 * SMALLEST_JOB)
            counts = np.zeros((len(rows) // size + 1, shape[0]), np.int64)
            map_slices(lambda part: tally(rows[part], counts[part.start // size]), len(rows), size)
            indptr = np.append(0, counts.sum(axis=0).cumsum())
            cursors = indptr[:-1] + counts.cumsum(axis=0) - counts

            def place(part: slice) -> None:
                scatter(
                    rows[part],
                    columns[part],
                    values[part].view(np.uint32),
                    cursors[part.start // size],
                    indices,
                    payload,
                )

            map_slices(place, len(rows), size)
        return cls(indptr, indices, payload.view(values.dtype), shape[1])

    @classmethod
    def sorted(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        times: np.ndarray | None,
        shape: tuple[int, int],
        types: np.ndarray | None = None,
    ) -> "Rows":
        """Sort entries by row, then by column."""
        if times is None and types is None:
            return cls.group(columns, rows, values, shape[::-1]).transposed()
        # Times and types ride along by way of each entry's position.
        positions = cls.group(columns, rows, np.arange(len(values), dtype=np.uint32), shape[::-1]).transposed()
        given = cls(positions.indptr, columns, values, shape[1], times, types)
        return given._entries(positions.indptr, positions.values)

    @classmethod
    def empty(cls, rows: int, columns: int) -> "Rows":
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32), columns)

    @classmethod
    def identity(cls, size: int) -> "Rows":
        return cls(np.arange(size + 1), np.arange(size, dtype=np.uint32), np.ones(size, np.float32), size)

    @classmethod
    def from_table(cls, indices: np.ndarray, values: np.ndarray, columns: int) -> "Rows":
        """From two arrays of (rows, n), in which a negative index stands for no entry."""
        is_filled = indices >= 0
        indptr = np.append(0, is_filled.sum(axis=1).cumsum())
        return cls(indptr, indices[is_filled].astype(np.uint32), values[is_filled].astype(np.float32), columns)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __sizeof__(self) -> int:
        """Dask moves and spills blocks by their size."""
        return sum(array.nbytes for array in vars(self).values() if isinstance(array, np.ndarray))

    @property
    def size(self) -> int:
        return int(self.indptr[-1])

    @property
    def has_times(self) -> bool:
        return self.times is not None

    @property
    def has_types(self) -> bool:
        return self.types is not None

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matrix as kernels take it."""
        return self.indptr, self.indices, self.values

    def gather(self, work: Callable[..., Any], *by_row: Any) -> list[Any]:
        """work(block, its rows of each of `by_row`) for each block of rows. In memory, the matrix is one block."""
        return [work(self, *by_row)]

    def transform(self, work: Callable[..., "Rows"], *by_row: Any) -> "Rows":
        """The same for work that returns a block, which stays where it was made."""
        return work(self, *by_row)

    def stacked(self, work: Callable[..., Any], *by_row: Any) -> Any:
        """The arrays, or tuples of arrays, that `gather` gives, end to end."""
        first, *others = parts = self.gather(work, *by_row)
        if not others:
            return first
        return tuple(map(np.concatenate, zip(*parts, strict=True))) if type(first) is tuple else np.concatenate(parts)

    def total(self, work: Callable[..., Any], *by_row: Any) -> Any:
        return np.sum(self.gather(work, *by_row), axis=0)

    def collected(self) -> "Rows":
        """In this process's memory."""
        return self

    def sampled(self) -> "Rows":
        """Evenly spaced entries, the same however the rows are cut into blocks."""
        step = self.size // SAMPLED_ENTRIES + 1

        def thinned(block: Rows, starts: np.ndarray) -> Rows:
            keep = np.zeros(block.size, bool)
            keep[-starts[:1].sum() % step :: step] = True
            return block.select(keep)

        return (self if step == 1 else self.transform(thinned, self.indptr[:-1])).collected()

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def column_counts(self) -> np.ndarray:
        counts = np.zeros(self.columns, np.int64)
        tally(self.indices, counts)
        return counts

    def row_of_entries(self) -> np.ndarray:
        return np.repeat(np.arange(len(self), dtype=np.uint32), self.counts)

    def transposed(self) -> "Rows":
        return Rows.group(self.indices, self.row_of_entries(), self.values, (self.columns, len(self)))

    def with_values(self, values: np.ndarray) -> "Rows":
        return replace(self, values=np.asarray(values, np.float32))

    def select(self, keep: np.ndarray) -> "Rows":
        """Only the entries where the mask is true, in a matrix of the same shape."""
        assert keep.shape == (self.size,) and keep.dtype == bool  # The kernels check no bounds.
        indptr = np.empty(len(self) + 1, np.int64)
        count_kept(self.indptr, keep, indptr)

        def kept(array: np.ndarray) -> np.ndarray:
            bits = f"u{array.itemsize}"  # One kernel serves all types of a size.
            out = np.empty(indptr[-1], array.dtype)
            compact(keep, array.view(bits), out.view(bits))
            return out

        return self._with_entries(indptr, kept)

    def take(self, rows: np.ndarray) -> "Rows":
        """Only these rows, in this order. UNKNOWN gives an empty one."""
        counts = np.append(self.counts, 0)[rows]
        indptr = np.append(0, counts.cumsum())
        return self._entries(indptr, np.repeat(self.indptr[rows] - indptr[:-1], counts) + np.arange(indptr[-1]))

    def between(self, start: int, stop: int) -> "Rows":
        """Rows start to stop, in the same memory."""
        first, last = self.indptr[start], self.indptr[stop]
        return self._entries(self.indptr[start : stop + 1] - first, slice(first, last))

    def scaled(self, by_row: np.ndarray | None = None, by_column: np.ndarray | None = None) -> "Rows":
        """With each value multiplied by its row's factor and by its column's."""
        values = self.values if by_row is None else self.values * np.repeat(by_row.astype(np.float32), self.counts)
        return self.with_values(values if by_column is None else values * by_column.astype(np.float32)[self.indices])

    def _entries(self, indptr: np.ndarray, chosen: np.ndarray | slice) -> "Rows":
        return self._with_entries(indptr, lambda array: array[chosen])

    def _with_entries(self, indptr: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> "Rows":
        times, types = (None if array is None else choose(array) for array in (self.times, self.types))
        return Rows(indptr, choose(self.indices), choose(self.values), self.columns, times, types)

    def renumbered(self, column_of: np.ndarray, columns: int) -> "Rows":
        """Column c becomes column_of[c], or goes if that is negative. Entries keep their order."""

        def renumber(block: Rows) -> Rows:
            kept = block if column_of.min(initial=0) >= 0 else block.select((column_of >= 0)[block.indices])
            return replace(kept, indices=column_of.astype(np.uint32)[kept.indices], columns=columns)

        return self.transform(renumber)

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The position of the entry at each of these places, or UNKNOWN. The matrix's rows must be sorted."""
        keys = np.append(np.repeat(np.arange(len(self)) * self.columns, self.counts) + self.indices, 2**62)
        wanted = rows.astype(np.int64) * self.columns + columns
        positions = np.searchsorted(keys, wanted)
        return np.where((keys[positions] == wanted) & (columns >= 0), positions, UNKNOWN)

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The value at each of these places, or 0."""
        return np.append(self.values, np.float32(0))[self.find(rows, columns)]

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.find(rows, columns) != UNKNOWN

    def row_sums(self, entries: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        sums: np.ndarray = np.zeros(len(self), dtype)
        sums[self.counts > 0] = np.add.reduceat(entries, self.indptr[:-1][self.counts > 0], dtype=dtype)
        return sums

    def row_extremes(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest of each row's entries. NaN is passed over, and stands for a row with no others."""
        has_any = self.counts > 0
        lowest, highest = np.full((2, len(self)), np.nan)
        lowest[has_any] = np.fmin.reduceat(entries, self.indptr[:-1][has_any])
        highest[has_any] = np.fmax.reduceat(entries, self.indptr[:-1][has_any])
        return lowest, highest

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        is_packed = dense.dtype == np.float32 and dense.flags.c_contiguous and not dense.shape[1] % LANE
        wide = dense if is_packed and dense.size and dense.flags.writeable else padded(dense)
        out = np.empty((len(self), wide.shape[1]), np.float32)
        arrays = (self.indptr, self.indices, self.values, wide)
        map_rows(lambda start, stop: multiply(lanes_of(wide), start, stop, *arrays, out[start:stop]), self.indptr)
        return out[:, : dense.shape[1]]

    def residuals(self, left: np.ndarray, right: np.ndarray) -> "Rows":
        """The entries less those of left @ right.T."""
        return self.with_values(self.values - products(self.row_of_entries(), self.indices, left, right))

    def line_fits(self, x: np.ndarray) -> np.ndarray:
        """For each row, the two sums that fit its values to a multiple of x: of value x, and of x squared."""
        out = np.empty((2, len(self)))
        arrays = (self.indptr, self.indices, self.values, x.astype(np.float32), out)
        map_rows(lambda start, stop: line_fits(start, stop, *arrays), self.indptr)
        return out

    def to_scipy(self) -> scipy.sparse.csr_array:
        """The same memory as a SciPy matrix."""
        indptr = self.indptr.astype(np.int32) if len(self.indices) < 2**31 else self.indptr
        return scipy.sparse.csr_array((self.values, self.indices.view(np.int32), indptr), (len(self), self.columns))


def products(rows: np.ndarray, columns: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The entries (rows, columns) of left @ right.T, without the rest of it."""
    rows, columns = rows.astype(np.uint32, copy=False), columns.astype(np.uint32, copy=False)
    left, right = np.ascontiguousarray(left, np.float32), np.ascontiguousarray(right, np.float32)
    out = np.empty(len(rows), np.float32)
    map_slices(lambda part: pair_products(rows[part], columns[part], left, right, out[part]), len(rows), 100_000)
    return out
