"""Any source as a table. A file's format is told by its first bytes, not by its name."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Literal

import fastexcel
import polars as pl

from mfcore.errors import InputError
from mfcore.sources.databases import open_database
from mfcore.sources.delimited import open_delimited
from mfcore.sources.find import Source, is_database
from mfcore.sources.frames import as_polars, open_scan
from mfcore.sources.records import is_json, open_json
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import Hints, Reader, Table
from mfcore.sources.text import TextFile
from mfcore.sources.workbooks import open_workbook

Format = Literal["frame", "database", "Parquet", "workbook", "JSON", "delimited text"]
MAX_TABLE_CELLS = 60_000_000  # Of a table that is read whole.
_START_CHARACTERS = 2**20
_ARCHIVES = (".zip", ".xz", ".bz2", ".zst", ".7z", ".tar", ".tgz", ".tar.gz")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Of .xlsx and of .xls.
_DAMAGE = (
    *(OSError, EOFError, UnicodeError, RecursionError, zlib.error, zipfile.BadZipFile),
    *(fastexcel.FastExcelError, pl.exceptions.PolarsError),
)
# The formats that each option applies to.
_FORMATS_OF_OPTION = {"query": ["database"], "table": ["database", "workbook"], "delimiter": ["delimited text"]}


def hints_for(settings: SourceSettings) -> Hints:
    return Hints(settings.encoding, settings.delimiter, list(settings.given_columns.values()))


def format_of(source: Source, hints: Hints) -> Format:
    if source.frame is not None:
        return "frame"
    if not source.path or is_database(source.path):
        return "database"
    with _reporting_damage(source), source.path.open("rb") as file:
        start = file.read(4)
        if start == b"PAR1":
            return "Parquet"
        if source.path.name.lower().endswith(_ARCHIVES):
            raise InputError(f"{source.name} is an archive. Unpack it first: only gzip is read directly.")
        if start in _WORKBOOK_SIGNATURES:
            return "workbook"
        return "JSON" if is_json(TextFile(source.path, hints).start(_START_CHARACTERS)) else "delimited text"


def check_options(sources: list[Source], hints: Hints, **given: str) -> None:
    """Refuse an option that none of these sources could use."""
    if given.get("table") and given.get("query"):
        raise InputError("Give --table or --query, not both.")
    for option, formats in _FORMATS_OF_OPTION.items():
        if sources and given.get(option) and not any(format_of(source, hints) in formats for source in sources):
            advice = " To keep only some rows, use --where." if option == "query" else ""
            raise InputError(
                f"{hints.option_prefix}{option} applies to a {' or '.join(formats)} source, but {sources[0].name} "
                f"is read as {format_of(sources[0], hints)}.{advice}"
            )


def opens_quickly(source: Source, hints: Hints) -> bool:
    """Return whether the first rows can be had without reading much more."""
    is_large = bool(source.path and source.path.stat().st_size > 2**20)
    return not is_large or format_of(source, hints) not in ("workbook", "JSON")


def open_source(source: Source, hints: Hints) -> Reader:
    with _reporting_damage(source):
        reader = _open(source, hints)

    def pieces(names: list[str]) -> Iterator[Table]:
        with _reporting_damage(source):
            if len(reader.head.rows):
                yield from (piece for piece in reader.pieces(names) if len(piece.rows))

    return Reader(reader.head, pieces)


def read_table(source: Source, hints: Hints) -> Table:
    """Read all the rows and columns of a source."""
    reader = open_source(source, replace(hints, reads_all=True))
    pieces = []
    for piece in reader.pieces(reader.head.rows.columns):
        pieces.append(piece)
        if sum(len(each.rows) for each in pieces) * max(piece.rows.width, 3) > MAX_TABLE_CELLS:
            raise InputError(
                f"{source.name} has over {MAX_TABLE_CELLS:,} cells. Leave out the columns that no rule needs."
            )
    return reduce(Table.followed_by, pieces or [reader.head])


def _open(source: Source, hints: Hints) -> Reader:
    kind = format_of(source, hints)
    if kind == "frame":
        return open_scan(source.name, as_polars(source.frame).lazy())
    if kind == "database" or not source.path:
        return open_database(source, hints)
    if kind == "Parquet":
        return open_scan(source.name, pl.scan_parquet(source.path, glob=False))
    if kind == "workbook":
        return open_workbook(source.path, source.table, hints)
    file = TextFile(source.path, hints)
    return open_json(file, file.start(_START_CHARACTERS)) if kind == "JSON" else open_delimited(file)


@contextmanager
def _reporting_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = re.split(r"[`\"'\n]", str(error))[0].strip()  # What follows may quote the data.
        raise InputError(f"{source.name} cannot be read. Is it damaged, or still being written? ({cause})") from None
