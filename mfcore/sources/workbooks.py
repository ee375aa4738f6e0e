"""One sheet of a workbook, which fastexcel reads whole."""

import re
import zipfile
from pathlib import Path

import fastexcel
import polars as pl

from mfcore.errors import InputError
from mfcore.sources.grid import find_layout
from mfcore.sources.names import count_usual_names
from mfcore.sources.table import HEAD_ROWS, Hints, Reader, Table

MAX_EMPTY_CELLS = 25_000_000
MAX_UNPACKED_BYTES = 4 * 2**30


def open_workbook(path: Path, wanted_sheet: str, hints: Hints) -> Reader:
    if zipfile.is_zipfile(path):
        _check_size(path)
    workbook = fastexcel.read_excel(path.read_bytes())
    sheets = [sheet for sheet in workbook.sheet_names if wanted_sheet.lower() in ("", sheet.lower())]
    tables = [_read_sheet(str(path), workbook, sheet, hints) for sheet in sheets]
    filled = [table for table in tables if len(table.rows)] or tables[:1]
    likely = list(filter(_is_data, filled)) or filled
    if len(likely) != 1:
        listed = ", ".join(workbook.sheet_names)
        raise InputError(f"Which sheet of {path}? Name one with {hints.option_prefix}table. Its sheets are: {listed}.")
    return Reader.of(likely[0])


def _read_sheet(name: str, workbook: fastexcel.ExcelReader, sheet: str, hints: Hints) -> Table:
    grid = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    widths = [grid.width] * HEAD_ROWS
    grid.columns = [str(position) for position in range(grid.width)]
    grid = grid.with_columns(line=pl.int_range(1, len(grid) + 1, eager=True))
    layout = find_layout(grid, widths, hints)
    return layout.table(name, grid) if layout else Table.of(name, pl.DataFrame())


def _is_data(table: Table) -> bool:
    """Say whether a sheet holds data. Notes do not count, but a table without a header might be more of the same."""
    return count_usual_names(table.rows.columns) > 1 or (table.rows.width > 1 and len(table.rows) > 20)


def _check_size(path: Path) -> None:
    """Refuse a workbook that would fill the memory.

    The reader makes room for every cell up to the furthest one, however few are filled.
    """
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_UNPACKED_BYTES // 2**30} GB. Save it as CSV.")
        for sheet in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            filled, rows, last_column = _extent(archive, sheet)
            if rows * _column_number(last_column) - filled > MAX_EMPTY_CELLS:
                raise InputError(
                    f"{path} has a sheet that reaches to row {rows:,} and column {last_column}, with over "
                    f"{MAX_EMPTY_CELLS:,} empty cells. Delete the stray cells beyond its table, or save it as CSV."
                )


def _column_number(letters: str) -> int:
    """Column A is 1, Z is 26 and AA is 27."""
    return sum(26**place * (ord(letter) - ord("A") + 1) for place, letter in enumerate(reversed(letters)))


def _extent(archive: zipfile.ZipFile, sheet: str) -> tuple[int, int, str]:
    """Count a sheet's filled cells, and find its last row and column. Its stated dimensions include empty cells."""
    filled, rows, columns = 0, 0, {""}
    with archive.open(sheet) as stream:
        while xml := stream.read(2**24):
            tags = pl.Series([xml.decode("latin-1")]).str.extract_all(
                r'<(\w+:)?c [^>]*\br="[A-Z]{1,3}\d{1,9}"(>|[^>]*[^/]>)'
            )
            cells = tags.explode().drop_nulls().str.extract_groups(r'\br="([A-Z]+)(\d+)"').struct.unnest()
            filled += len(cells)
            rows = max(rows, cells.select(pl.last().cast(pl.Int64).max()).item() or 0)
            columns |= set(cells.to_series().unique())
    return filled, rows, max(columns, key=lambda column: (len(column), column))
