"""The groups of items that `max_per` limits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from mfcore.data.ids import UNKNOWN, Ids
from mfcore.data.rows import Rows
from mfcore.errors import InputError


@dataclass(frozen=True, eq=False)
class Caps:
    groups: Rows  # For each item, its groups: one for each of its values in a capped column.
    limits: np.ndarray  # For each group, how many of its items a list may hold.

    @classmethod
    def of(cls, max_per: Mapping[str, int], catalogue: pl.DataFrame | None, items: Ids) -> "Caps":
        check_columns(max_per, catalogue)
        if catalogue is None or not max_per:
            return cls(Rows.empty(len(items), 0), np.empty(0, np.int64))
        rows = pl.Series("row", items.find(catalogue["item_id"]))
        members = pl.concat(_values(rows, catalogue[name], limit) for name, limit in max_per.items())
        groups = members.drop("row").unique().sort(pl.all()).with_row_index("group")
        members = members.join(groups, on=["column", "value"])
        item_rows, numbers = (members[name].to_numpy().astype(np.uint32) for name in ("row", "group"))
        matrix = Rows.sorted(item_rows, numbers, np.ones(len(numbers), np.float32), None, (len(items), len(groups)))
        return cls(matrix, groups["limit"].to_numpy().astype(np.int64))

    def closed(self, listed: Rows, columns: np.ndarray) -> np.ndarray:
        """A mask (lists, columns) of those of these items that a full group keeps out of each list."""
        groups = self.groups.to_scipy()
        counts = listed.with_values(np.ones(listed.size)).to_scipy() @ groups
        is_full = counts.copy()
        is_full.data = (counts.data >= self.limits[counts.indices]).astype(np.float32)
        is_full.eliminate_zeros()
        return (is_full @ groups[columns].T).toarray() > 0


def check_columns(max_per: Mapping[str, int], catalogue: pl.DataFrame | None) -> None:
    if max_per and catalogue is None:
        raise InputError("max_per needs the items' columns. Give the Dataset or the Rules a catalogue.")
    if catalogue is not None and (unknown := [name for name in max_per if name not in catalogue.columns]):
        raise InputError(
            f"max_per: the items have no column {unknown[0]!r}. Theirs are: {', '.join(catalogue.columns)}."
        )


def _values(rows: pl.Series, column: pl.Series, limit: int) -> pl.DataFrame:
    """Each item's distinct values. A cell such as Comedy|Drama has two, and an empty one has none."""
    values = column.cast(pl.List(pl.String)) if column.dtype == pl.List else column.cast(pl.String).str.split("|")
    pairs = pl.DataFrame({"row": rows, "value": values}).explode("value")
    pairs = pairs.with_columns(pl.col("value").str.strip_chars(" "), column=pl.lit(column.name), limit=limit)
    return pairs.filter(pl.col("row") != UNKNOWN, pl.col("value") != "").unique()
