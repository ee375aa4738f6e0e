"""DuckDB for the sources and the warehouse alike: connections, frames as tables, and users' text as SQL."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

if TYPE_CHECKING:
    import polars as pl

Connection = duckdb.DuckDBPyConnection

# DuckDB gives both of these as general I/O errors, so only their words tell them apart.
_SIGNS_OF_USE = ("set lock", "different configuration", "file handle conflict")
_SIGNS_OF_DAMAGE = ("not a valid DuckDB database", "Could not read enough bytes", "Corrupt database file")


def connect(
    path: str | Path = ":memory:", threads: int = 0, read_only: bool = False, storage_version: str = ""
) -> Connection:
    """Open a quiet connection in UTC that never goes to the network for an extension."""
    version = {"storage_compatibility_version": storage_version} if storage_version else {}
    connection = duckdb.connect(str(path), read_only, {"autoinstall_known_extensions": False, **version})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    if threads:
        connection.execute("SET threads = ?", [threads])
    return connection


@contextmanager
def attached(database: Path) -> Iterator[Connection]:
    """Read the file as it is now. Connecting to it would share, or clash with, any connection that this process has."""
    with connect() as connection:
        name = quoted_name(database.stem)
        connection.execute(f"ATTACH {quoted_text(database)} AS {name} (TYPE duckdb, READ_ONLY); USE {name}")
        yield connection


def table_names(connection: Connection) -> list[str]:
    query = "SELECT table_name FROM duckdb_tables() WHERE database_name = current_database() AND schema_name = 'main'"
    return [name for (name,) in connection.sql(query).fetchall()]


def is_in_use(error: duckdb.Error) -> bool:
    return any(sign in str(error) for sign in _SIGNS_OF_USE)


def is_damage(error: duckdb.Error) -> bool:
    return isinstance(error, duckdb.SerializationException) or any(sign in str(error) for sign in _SIGNS_OF_DAMAGE)


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise KeyboardInterrupt for Ctrl-C or a cancel during a query, which DuckDB turns into a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


@contextmanager
def spilling(connection: Connection) -> Iterator[None]:
    """Make queries over all the events use the disk, where DuckDB would otherwise fill most of the memory first."""
    query = "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
    [(threads, usual_bytes)] = connection.sql(query).fetchall()
    enough_bytes = (512 + 256 * threads) * 10**6
    connection.execute(f"SET memory_limit = '{min(enough_bytes, usual_bytes)}B'")
    try:
        yield
    finally:
        with suppress(duckdb.Error):  # A database that has failed takes no more statements.
            connection.execute(f"SET memory_limit = '{usual_bytes}B'")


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
