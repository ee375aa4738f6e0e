"""Polars frames as tables in DuckDB."""

from typing import Any

import polars as pl

from mfcore.warehouse.workspace import Connection


class _Stream:
    """Hides a frame's type from DuckDB, which would otherwise ask for pyarrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.frame.__arrow_c_stream__(requested_schema)


def query_frame(connection: Connection, query: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Run a statement in which the frame is the table `frame`."""
    connection.register("frame", stream := _Stream(frame))
    result = connection.sql(query)
    rows = pl.DataFrame() if result is None else pl.DataFrame(result)
    connection.unregister("frame")
    del stream.frame  # An open transaction holds on to whatever was registered in it.
    return rows
