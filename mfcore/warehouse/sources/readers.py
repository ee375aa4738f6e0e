"""Any source as a Table. A file's format is told by its first bytes, not by its name."""

import codecs
import gzip
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from mfcore.errors import InputError
from mfcore.warehouse.sources.databases import read_database
from mfcore.warehouse.sources.delimited import MAX_LINE, read_grid
from mfcore.warehouse.sources.find import Source, is_database
from mfcore.warehouse.sources.names import count_usual
from mfcore.warehouse.sources.records import is_json_lines, read_json
from mfcore.warehouse.sources.table import HEAD_ROWS, Table, from_grid

_HEAD_BYTES = 2 * MAX_LINE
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
    if source.frame is not None:
        return Table.of(source.name, _as_polars(source.frame))
    if not source.path or is_database(source.path):
        return Table.of(
            source.name, read_database(source, f"{hints.option_prefix}table", HEAD_ROWS if head_only else None)
        )
    try:
        return _read_file(source, source.path, hints, head_only)
    except (OSError, EOFError, UnicodeError, zlib.error, fastexcel.FastExcelError, pl.exceptions.PolarsError) as error:
        cause = re.split(r"[`\n]", str(error))[0]  # What follows may quote the data.
        raise InputError(f"{source.name} cannot be read. Is it damaged, or still being written? ({cause})") from None


def _read_file(source: Source, path: Path, hints: Hints, head_only: bool) -> Table:
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        return Table.of(source.name, pl.read_parquet(path, glob=False, n_rows=HEAD_ROWS if head_only else None))
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") and path.suffix.lower() != ".zip":
        is_slow = head_only and path.stat().st_size > _HEAD_BYTES / 2
        return UNREAD if is_slow else _read_workbook(source, path, hints)
    if path.suffix.lower() in (".zip", ".xz", ".bz2", ".zst", ".7z", ".tar", ".tgz") or path.name.endswith(".tar.gz"):
        raise InputError(f"{source.name} is an archive. Unpack it first: only gzip is read directly.")
    with (gzip.open if start.startswith(b"\x1f\x8b") else open)(path, "rb") as stream:
        data = stream.read(_HEAD_BYTES if head_only else -1)
    is_whole = not head_only or len(data) < _HEAD_BYTES
    text = _decode(source.name, data, hints, is_whole)
    del data
    if not is_whole:
        text = text[: text.rfind("\n") + 1] or text
    if is_json_lines(text):
        table = read_json(source.name, text)
    elif re.match(r'\s*(\{\s*["}]|\[\s*[\[\]{])', text):
        return read_json(source.name, text) if is_whole else UNREAD
    else:
        grid, lines, widths = read_grid(source.name, text, hints.delimiter, spaces_split=not hints.is_id_list)
        table = from_grid(source.name, grid, lines, widths, list(hints.columns), not hints.is_id_list)
    return replace(table, ends_mid_line=not text.endswith("\n"))


def _decode(name: str, data: bytes, hints: Hints, is_whole: bool) -> str:
    advice = f"Name its encoding with {hints.option_prefix}encoding, such as cp1252 (Windows), latin-1 or utf-16."
    try:
        text = codecs.getincrementaldecoder(hints.encoding)().decode(data, is_whole)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{name} is not {hints.encoding} text (line {line}). {advice}") from None
    if "\0" in text:
        raise InputError(f"{name} holds zero bytes, so it is damaged or not {hints.encoding} text. {advice}")
    if "\r" in text:
        text = re.sub(r"\r+\n", "\n", text) if "\r\r\n" in text[:MAX_LINE] else text.replace("\r\n", "\n")
        text = text.replace("\r", "\n")
    return text.replace("\ufeff", "").rstrip("\x1a")  # Files that were joined have a BOM each.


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
