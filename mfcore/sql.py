"""DuckDB for the sources and the warehouse alike: connections, frames as tables, and users' text as SQL."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

if TYPE_CHECKING:
    import polars as pl

Connection = duckdb.DuckDBPyConnection


def connect(
    path: str | Path = ":memory:", threads: int = 0, read_only: bool = False, storage_version: str = ""
) -> Connection:
    """A quiet connection in UTC that never goes to the network for an extension."""
    version = {"storage_compatibility_version": storage_version} if storage_version else {}
    connection = duckdb.connect(str(path), read_only, {"autoinstall_known_extensions": False, **version})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    if threads:
        connection.execute("SET threads = ?", [threads])
    return connection


def count_rows(connection: Connection, rows: str) -> int:
    """Count the rows of a table, or of a query in brackets."""
    return connection.sql(f"SELECT count(*) FROM {rows}").fetchall()[0][0]


class _Stream:
    """Hides a frame's type from DuckDB, which would otherwise ask for pyarrow."""

    def __init__(self, frame: "pl.DataFrame") -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.frame.__arrow_c_stream__(requested_schema)


def query_frame(connection: Connection, query: str, frame: "pl.DataFrame") -> "pl.DataFrame":
    """Run a statement in which the frame is the table `frame`."""
    import polars as pl  # Here, as the commands that only query the published file start sooner without it.

    connection.register("frame", stream := _Stream(frame))
    result = connection.sql(query)
    rows = pl.DataFrame() if result is None else pl.DataFrame(result)
    connection.unregister("frame")
    del stream.frame  # An open transaction holds on to whatever was registered in it.
    return rows


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quoted_text(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"
