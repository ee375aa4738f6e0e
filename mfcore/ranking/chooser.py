"""Filling lists from a ranking, under caps and with variety. A row is a user, or an item that needs neighbours."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mfcore.data.lists import LONGEST_LIST, Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels import policy as kernels
from mfcore.kernels.shortlist import EMPTY
from mfcore.ranking.caps import Caps
from mfcore.ranking.likeness import ROWS_PER_JOB, Likeness
from mfcore.threads import map_slices

# The best n eligible items, best first, for each of these rising rows.
Rank = Callable[[np.ndarray, Eligible, int], Lists]

# Rows are worked on in blocks, so that no table of rows by candidates has more cells than this.
MOST_CELLS = 8_000_000
_NO_LIMIT = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Chooser:
    """Extends lists in place, each from its pool: the candidates that `rank` gives for its row, best first."""

    rank: Rank
    eligible: Eligible
    caps: Caps
    likeness: Likeness
    variety: float
    within: Rows | None = None  # If given, each row's list holds only items of its own row here.

    def empty_lists(self, n: int) -> Lists:
        shape = len(self.eligible.barred), self.eligible.longest(n)
        return Lists(np.full(shape, EMPTY, np.int32), np.full(shape, -np.inf, np.float32))

    def fill(self, lists: Lists, length: int, allowed: np.ndarray) -> None:
        """Extend every list to this length from the allowed items, as far as the rules leave any."""
        depth = self.depth(length)
        rows = short_rows(lists, length)
        pools = self.pools(rows, allowed, depth)
        while len(rows):
            unfinished = [rows[:0]]
            for block, pool in pools:
                self.choose(lists, block, pool, length)
                had_more = (pool.items != EMPTY).sum(axis=1) == depth
                unfinished.append(block[had_more & (lists.items[block, length - 1] == EMPTY)])
            # Caps closed all their candidates. Ranking only what is still open gives each at least one more item.
            rows = np.concatenate(unfinished)
            pools = self._open_pools(rows, allowed, depth, lists)

    def depth(self, length: int) -> int:
        """How many candidates a list is chosen from."""
        spare = min(2 * length + 20, 300) if self.variety or len(self.caps.limits) else 0
        return min(length + spare, LONGEST_LIST)

    def pools(self, rows: np.ndarray, allowed: np.ndarray, depth: int) -> Iterator[tuple[np.ndarray, Lists]]:
        """Blocks of the rows, each with its ranked candidates."""
        if self.within is not None:
            yield from self._open_pools(rows, allowed, depth, self.empty_lists(1))
            return
        size = MOST_CELLS // depth
        for start in range(0, len(rows), size):
            block = rows[start : start + size]
            yield block, self.rank(block, Eligible(allowed, _rows_of(self.eligible.barred, block)), depth)

    def choose(self, lists: Lists, rows: np.ndarray, pool: Lists, length: int, room: np.ndarray = _NO_LIMIT) -> None:
        """Extend these rows' lists from their candidates.

        `room` says how many more lists each item may join, and is counted down. With it, earlier rows choose first.
        """
        candidates, scores = np.ascontiguousarray(pool.items, np.int32), np.ascontiguousarray(pool.scores, np.float32)
        rules = self.caps.groups.arrays, self.caps.limits, room, self.likeness.traits, float(self.variety)

        def choose(part: slice) -> None:
            kernels.choose(rows[part], (candidates[part], scores[part]), (lists.items, lists.scores), length, *rules)

        rows_per_job = len(rows) + 1 if len(room) else ROWS_PER_JOB  # Rows that share room must choose in turn.
        map_slices(choose, len(rows), rows_per_job)

    def _open_pools(
        self, rows: np.ndarray, allowed: np.ndarray, depth: int, lists: Lists
    ) -> Iterator[tuple[np.ndarray, Lists]]:
        """As `pools`, with no candidate that could not join the row's list as it stands."""
        if not len(rows):
            return
        within = None if self.within is None else _rows_of(self.within, rows)
        if within is not None:
            allowed = allowed & (within.column_counts > 0)
        columns = np.flatnonzero(allowed)
        if len(rows) > 1 and len(rows) * len(columns) > MOST_CELLS:
            for half in np.array_split(rows, 2):
                yield from self._open_pools(half, allowed, depth, lists)
            return

        listed = Lists(lists.items[rows], lists.scores[rows]).to_rows(len(allowed))
        is_open = ~(_mask(listed, allowed) | _mask(_rows_of(self.eligible.barred, rows), allowed))
        if listed.size:
            is_open &= ~self.caps.closed(listed, columns)
        if within is not None:
            is_open &= _mask(within, allowed)
        if (has_any := is_open.any(axis=1)).any():
            is_closed = ~is_open[has_any]
            closed = np.broadcast_to(columns.astype(np.uint32), is_closed.shape)[is_closed]
            indptr = np.append(0, is_closed.sum(axis=1).cumsum())
            barred = Rows(indptr, closed, np.zeros(len(closed), np.float32), len(allowed))
            yield rows[has_any], self.rank(rows[has_any], Eligible(allowed, barred), depth)


def short_rows(lists: Lists, length: int) -> np.ndarray:
    """The rows whose lists hold fewer than `length` items."""
    return np.flatnonzero(lists.items[:, length - 1] == EMPTY)


def _rows_of(matrix: Rows, rows: np.ndarray) -> Rows:
    return matrix.take(rows).collected()


def _mask(matrix: Rows, allowed: np.ndarray) -> np.ndarray:
    """The matrix's places as a table, with a column for each allowed item."""
    mask = np.zeros((len(matrix), allowed.sum()), bool)
    is_kept = allowed[matrix.indices]
    mask[matrix.row_of_entries()[is_kept], (allowed.cumsum() - 1)[matrix.indices[is_kept]]] = True
    return mask
