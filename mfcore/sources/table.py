"""What every reader is told, and what it returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

HEAD_ROWS = 200  # The layout and the columns are judged by this many rows.
MAX_COLUMNS = 2000


@dataclass(frozen=True)
class Hints:
    """What the settings tell a reader about its source."""

    encoding: str = "utf-8"
    delimiter: str = ""
    columns: Sequence[str] = ()  # Names that the person gave: the row that holds them is the header.
    option_prefix: str = "--"  # Messages about the items file name --items-encoding and --items-table.
    is_id_list: bool = False  # One column may be all there is, and its first id must never pass for a header.
    reads_all: bool = False  # Every column is wanted, however late it first appears.


@dataclass(frozen=True)
class Table:
    """Some rows of a source as they were read, before any cell is interpreted."""

    name: str
    rows: pl.DataFrame
    lines: pl.Series  # Where each row starts in its file, or its number where there are no lines.
    faults: pl.Series  # Why the row could not be split into its columns, or null.
    has_header: bool = True
    delimiter: str = ""
    ends_mid_line: bool = False

    @classmethod
    def of(cls, name: str, rows: pl.DataFrame, rows_before: int = 0) -> "Table":
        lines = pl.int_range(1, len(rows) + 1, eager=True) + rows_before
        return cls(name, rows, lines, pl.repeat(None, len(rows), dtype=pl.Categorical, eager=True))

    def filter(self, keep: pl.Series) -> "Table":
        if keep.all():
            return self
        return replace(
            self, rows=self.rows.filter(keep), lines=self.lines.filter(keep), faults=self.faults.filter(keep)
        )

    def followed_by(self, other: "Table") -> "Table":
        rows = pl.concat([self.rows, other.rows])
        lines, faults = pl.concat([self.lines, other.lines]), pl.concat([self.faults, other.faults])
        return replace(other, rows=rows, lines=lines, faults=faults)


@dataclass(frozen=True)
class Reader:
    """An opened source. Columns are chosen from its head, and only those are then read."""

    head: Table
    pieces: Callable[[list[str]], Iterator[Table]]  # The named columns, about a million rows at a time.

    @classmethod
    def of(cls, table: Table) -> "Reader":
        """Return a reader of a table that is in memory already."""
        return cls(table, lambda names: iter([replace(table, rows=table.rows[names])]))


def numbered(name: str, frames: Iterable[pl.DataFrame]) -> Iterator[Table]:
    """Yield the pieces of a source that has no lines, so that rows go by their number."""
    count = 0
    for frame in frames:
        yield Table.of(name, frame, count)
        count += len(frame)


def distinct_names(names: list[str]) -> list[str]:
    """Return names that SQL can tell apart. A column without one is called column1, column2 and so on."""
    taken: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or f"column{position}"
        if name == "*" or (name.startswith("^") and name.endswith("$")):  # Polars would take it for a pattern.
            name = f"_{name}"
        while name.lower() in taken:
            name += "_"
        taken[name.lower()] = name
    return list(taken.values())
