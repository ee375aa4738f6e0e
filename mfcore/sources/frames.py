"""Sources that are typed tables already: Parquet files, and frames of Polars or pandas."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.table import HEAD_ROWS, Reader, Table, distinct_names, numbered

PIECE_ROWS = 1_000_000


def open_scan(name: str, scan: pl.LazyFrame) -> Reader:
    names = distinct_names(scan.collect_schema().names())
    scan = scan.select(pl.nth(position).alias(column) for position, column in enumerate(names))

    def pieces(wanted: list[str]) -> Iterator[Table]:
        firsts = range(0, scan.select(pl.len()).collect().item(), PIECE_ROWS)
        return numbered(name, (scan.select(wanted).slice(first, PIECE_ROWS).collect() for first in firsts))

    return Reader(Table.of(name, scan.head(HEAD_ROWS).collect()), pieces)


def as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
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
