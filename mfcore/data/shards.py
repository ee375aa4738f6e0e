"""A sparse matrix whose blocks of rows lie on Dask workers."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mfcore.data.rows import Rows
from mfcore.threads import balanced_edges

if TYPE_CHECKING:
    from mfcore.cluster import Cluster


class ShardedRows(Rows):
    """Only `indptr` is here. Whatever reads entries goes through `gather` or `transform`, and so runs on the blocks."""

    cluster: "Cluster"
    blocks: list[Any]  # Futures of Rows.
    edges: list[int]  # The first row of each block, and the number of rows.
    has_times: bool = False
    has_types: bool = False

    def __init__(self, cluster: "Cluster", blocks: list[Any]) -> None:
        outlines = cluster.results(cluster.deal((_outline, block) for block in blocks))
        counts, columns, has_times, has_types = zip(*outlines, strict=True)
        vars(self).update(
            cluster=cluster,
            blocks=blocks,
            edges=np.cumsum([0, *map(len, counts)]).tolist(),
            indptr=np.append(0, np.concatenate(counts).cumsum()),
            columns=columns[0],
            has_times=has_times[0],
            has_types=has_types[0],
        )

    def gather(self, work: Callable[..., Any], *by_row: Any) -> list[Any]:
        return self.cluster.results(self._submit(work, by_row))

    def transform(self, work: Callable[..., Rows], *by_row: Any) -> Rows:
        return ShardedRows(self.cluster, self._submit(work, by_row))

    def _submit(self, work: Callable[..., Any], by_row: tuple) -> list[Any]:
        def part(value: Any, number: int) -> Any:
            if isinstance(value, ShardedRows):
                return value.blocks[number]
            start, stop = self.edges[number : number + 2]
            return value.between(start, stop) if isinstance(value, Rows) else value[start:stop]

        shared = self.cluster.share(work)
        return self.cluster.deal(
            (shared, *(part(value, number) for value in (self, *by_row))) for number in range(len(self.blocks))
        )

    def collected(self) -> Rows:
        blocks = self.cluster.results(self.blocks)
        indices, values = (np.concatenate([getattr(block, name) for block in blocks]) for name in ("indices", "values"))
        times = np.concatenate([block.times for block in blocks]) if self.has_times else None
        types = np.concatenate([block.types for block in blocks]) if self.has_types else None
        return Rows(self.indptr, indices, values, self.columns, times, types)

    @cached_property
    def column_counts(self) -> np.ndarray:
        return self.total(lambda block: block.column_counts)

    def take(self, rows: np.ndarray) -> Rows:
        """The rows must rise, UNKNOWN aside."""
        parts = np.split(rows, np.searchsorted(np.maximum.accumulate(rows), self.edges[1:-1]))
        own = (np.maximum(part - first, -1) for part, first in zip(parts, self.edges, strict=False))
        return ShardedRows(
            self.cluster, self.cluster.deal((Rows.take, *pair) for pair in zip(self.blocks, own, strict=True))
        )

    def transposed(self) -> Rows:
        """Each block is turned and cut by column, and the pieces go from worker to worker."""
        deal = self.cluster.deal
        turned = deal((Rows.transposed, block) for block in self.blocks)
        cuts = balanced_edges(np.append(0, self.column_counts.cumsum()), len(self.blocks)).tolist()
        pieces = (deal((Rows.between, block, *span) for block in turned) for span in pairwise(cuts))
        return ShardedRows(self.cluster, deal((_side_by_side, *each) for each in pieces))


def _outline(block: Rows) -> tuple[np.ndarray, int, bool, bool]:
    return block.counts, block.columns, block.has_times, block.has_types


def _side_by_side(*pieces: Rows) -> Rows:
    firsts = np.cumsum([0, *(piece.columns for piece in pieces)]).tolist()
    return Rows.group(
        np.concatenate([piece.row_of_entries() for piece in pieces]),
        np.concatenate([piece.indices + first for piece, first in zip(pieces, firsts, strict=False)]),
        np.concatenate([piece.values for piece in pieces]),
        (len(pieces[0]), firsts[-1]),
    )
