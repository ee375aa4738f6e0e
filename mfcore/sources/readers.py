"""Any source as a Table. A file's format is told by its first bytes, not by its name."""

import gzip
import re
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from mfcore.errors import InputError
from mfcore.sources.databases import read_database
from mfcore.sources.delimited import MAX_LINE, read_grid
from mfcore.sources.find import Source, is_database
from mfcore.sources.names import count_usual
from mfcore.sources.records import is_json_lines, read_json
from mfcore.sources.table import HEAD_ROWS, Table, from_grid
from mfcore.sources.text import end_of_lines, whole_lines

PIECE_ROWS, PIECE_BYTES = 1_000_000, 32 * 2**20
_HEAD_BYTES = 2 * MAX_LINE
_DAMAGE = OSError, EOFError, UnicodeError, zlib.error, fastexcel.FastExcelError, pl.exceptions.PolarsError
UNREAD = Table.of("", pl.DataFrame())


@dataclass(frozen=True)
class Hints:
    encoding: str = "utf-8"
    delimiter: str = ""
    columns: Sequence[str] = ()  # Names that the person gave: the row that holds them is the header.
    option_prefix: str = "--"  # Messages about the items file name --items-encoding and --items-table.
    is_id_list: bool = False  # One column may be all there is, and its first id must never pass for a header.


def read_table(source: Source, hints: Hints, head_only: bool = False) -> Table:
    """With `head_only`, just the first rows, or UNREAD where those cannot be had quickly."""
    with closing(read_pieces(source, hints, head_only)) as pieces:
        return next(pieces) if head_only else reduce(Table.followed_by, pieces)


def read_pieces(source: Source, hints: Hints, head_only: bool = False) -> Generator[Table, None, None]:
    """The table, about a million rows at a time. There is at least one piece."""
    size = HEAD_ROWS if head_only else PIECE_ROWS
    if source.frame is not None:
        frame = _as_polars(source.frame)
        yield from _numbered(source, frame.iter_slices(size))
    elif not source.path or is_database(source.path):
        yield from _numbered(source, read_database(source, f"{hints.option_prefix}table", size, head_only))
    else:
        try:
            yield from _read_file(source, source.path, hints, head_only)
        except _DAMAGE as error:
            cause = re.split(r"[`\n]", str(error))[0]  # What follows may quote the data.
            raise InputError(
                f"{source.name} cannot be read. Is it damaged, or still being written? ({cause})"
            ) from None


def _numbered(source: Source, frames: Iterable[pl.DataFrame]) -> Iterator[Table]:
    count = 0
    for frame in filter(len, frames):
        yield Table.of(source.name, frame, count)
        count += len(frame)
    if not count:
        yield Table.of(source.name, pl.DataFrame())


def _read_file(source: Source, path: Path, hints: Hints, head_only: bool) -> Iterator[Table]:
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        scan, size = pl.scan_parquet(path, glob=False), HEAD_ROWS if head_only else PIECE_ROWS
        firsts = range(0, scan.select(pl.len()).collect().item(), size)
        yield from _numbered(source, (scan.slice(first, size).collect() for first in firsts))
    elif start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") and path.suffix.lower() != ".zip":
        is_slow = head_only and path.stat().st_size > _HEAD_BYTES / 2
        yield UNREAD if is_slow else _read_workbook(source, path, hints)
    elif path.suffix.lower() in (".zip", ".xz", ".bz2", ".zst", ".7z", ".tar", ".tgz") or path.name.endswith(".tar.gz"):
        raise InputError(f"{source.name} is an archive. Unpack it first: only gzip is read directly.")
    else:
        with (gzip.open if start.startswith(b"\x1f\x8b") else open)(path, "rb") as stream:
            texts = whole_lines(
                source.name, stream, hints.encoding, hints.option_prefix, _HEAD_BYTES if head_only else PIECE_BYTES
            )
            yield from _read_text(source.name, texts, hints, head_only)


def _read_text(name: str, texts: Iterator[str], hints: Hints, head_only: bool) -> Iterator[Table]:
    first = next(texts)
    is_json = is_json_lines(first)
    if not is_json and re.match(r'\s*(\{\s*["}]|\[\s*[\[\]{])', first):
        yield UNREAD if head_only and next(texts, "") else read_json(name, first + "".join(texts))
        return

    def parsed(text: str) -> Table:
        if is_json:
            table = read_json(name, text)
        else:
            grid, lines, widths = read_grid(name, text, hints.delimiter, spaces_split=not hints.is_id_list)
            table = from_grid(name, grid, lines, widths, list(hints.columns), not hints.is_id_list)
        return replace(table, ends_mid_line=not text.endswith("\n"))

    yield parsed(first)
    # The layout is found from the head, so each later piece is read below a copy of it.
    head, lines_before = first[: end_of_lines(first[:_HEAD_BYTES])], first.count("\n")
    for text in filter(None, texts):
        table, head_lines = parsed(head + text), head.count("\n")
        table = table.filter(table.lines > head_lines)
        yield replace(table, lines=table.lines + (lines_before - head_lines))
        lines_before += text.count("\n")


def _read_workbook(source: Source, path: Path, hints: Hints) -> Table:
    workbook, tables = fastexcel.read_excel(path.read_bytes()), {}
    for sheet in workbook.sheet_names:
        if source.table.lower() in ("", sheet.lower()):
            grid = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            lines, widths = pl.int_range(1, len(grid) + 1, eager=True), [grid.width] * HEAD_ROWS
            tables[sheet] = from_grid(source.name, grid, lines, widths, list(hints.columns), not hints.is_id_list)
    filled = [table for table in tables.values() if len(table.rows)] or list(tables.values())[:1]
    # Sheets of notes do not count, but a table without a header might be more of the same data.
    likely = [
        table
        for table in filled
        if count_usual(table.rows.columns) > 1 or (table.rows.width > 1 and len(table.rows) > 20)
    ] or filled
    if len(likely) != 1:
        sheets = ", ".join(workbook.sheet_names)
        raise InputError(f"Which sheet of {path}? Name one with {hints.option_prefix}table. Its sheets are: {sheets}.")
    return likely[0]


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect().clone()
    if not hasattr(frame, "iloc"):
        raise InputError(f"A frame must come from Polars or pandas, but this is a {type(frame).__name__}.")
    frame = frame.reset_index(drop=not any(frame.index.names))
    columns = []
    for name, column in frame.items():  # One by one, because Polars' own conversion needs pyarrow.
        if getattr(column.dtype, "tz", None):
            column = column.dt.tz_convert(None)
        if column.dtype.kind == "M":
            values = column.to_numpy("datetime64[ms]")
        elif column.dtype.kind == "f" or (column.dtype.kind in "iub" and not column.hasnans):
            values = column.to_numpy()
        else:
            values = [None if gap else str(cell) for cell, gap in zip(column, column.isna(), strict=True)]
        columns.append(pl.Series(str(name), values, nan_to_null=True))
    return pl.DataFrame(columns)
