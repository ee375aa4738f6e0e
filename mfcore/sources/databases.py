"""A table or query of DuckDB, SQLite or PostgreSQL, opened read-only. Cells arrive as text."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import NamedTuple

import duckdb
import polars as pl

from mfcore.errors import BusyError, InputError
from mfcore.postgres import connected, limit_lock_waits
from mfcore.sources.find import Source
from mfcore.sources.table import HEAD_ROWS, Hints, Reader, Table, distinct_names, numbered
from mfcore.sources.values import bytes_as_text
from mfcore.sql import connect, quoted_name

PIECE_ROWS = 1_000_000
LOCK_WAIT_SECONDS = 30
_UNCONVERTED = "a cell cannot be converted as the query asks"  # The database's own message would quote the cell.


class Database(NamedTuple):
    """What differs between the engines."""

    tables: Callable[[], list[tuple[str, str]]]  # Each with its schema.
    columns: Callable[[str], list[str]]  # The names of a query's columns.
    read: Callable[[str], Iterator[pl.DataFrame]]  # A query's rows, in pieces.
    as_text: str  # An SQL expression for the text of the column {0}.


def open_database(source: Source, hints: Hints) -> Reader:
    with _connected(source) as database:
        query = source.query.strip().rstrip(";") or f"SELECT * FROM {_find_table(source, database.tables(), hints)}"
        names = distinct_names(database.columns(f"SELECT * FROM ({query}\n) AS source LIMIT 0"))
        # Columns go by position, as the names that a query gives them may repeat.
        aliases = {name: f"c{position}" for position, name in enumerate(names)}

        def select(wanted: list[str]) -> str:
            cells = ", ".join(f"{database.as_text.format(aliases[name])} AS {aliases[name]}" for name in wanted)
            return f"WITH _source({', '.join(aliases.values())}) AS ({query}\n) SELECT {cells} FROM _source"

        def named(frames: Iterator[pl.DataFrame], wanted: list[str]) -> Iterator[pl.DataFrame]:
            return (frame.rename({aliases[name]: name for name in wanted}) for frame in frames)

        head = list(named(database.read(f"{select(names)} LIMIT {HEAD_ROWS}"), names))

    def pieces(wanted: list[str]) -> Iterator[Table]:
        with _connected(source) as database:
            yield from numbered(source.name, named(database.read(select(wanted)), wanted))

    return Reader(Table.of(source.name, pl.concat(head) if head else pl.DataFrame()), pieces)


def _find_table(source: Source, tables: list[tuple[str, str]], hints: Hints) -> str:
    wanted = source.table.lower()
    matches = [table for table in tables if wanted in ("", table[1].lower(), ".".join(table).lower())]
    if len(matches) != 1:
        listed = ", ".join(sorted(".".join(table) for table in matches or tables)[:30]) or "none"
        option = f"{hints.option_prefix}table"
        raise InputError(f"Which table of {source.name}? Name one with {option}. Its tables are: {listed}.")
    return ".".join(map(quoted_name, matches[0]))


def _connected(source: Source) -> AbstractContextManager[Database]:
    if not source.path:
        return _postgres(source)
    with source.path.open("rb") as file:
        is_sqlite = file.read(6) == b"SQLite"
    return _sqlite(source, source.path.as_uri()) if is_sqlite else _duckdb(source, str(source.path))


def _failure(source: Source, cause: str, is_transient: bool) -> Exception:
    return (BusyError if is_transient else InputError)(f"{source.name} cannot be read: {cause}")


@contextmanager
def _duckdb(source: Source, path: str) -> Iterator[Database]:
    try:
        with connect(path, read_only=True) as connection:
            yield Database(
                tables=connection.sql("SELECT table_schema, table_name FROM information_schema.tables").fetchall,
                columns=lambda query: connection.sql(query).columns,
                read=lambda query: pl.scan_arrow_c_stream(connection.sql(query)).collect_batches(chunk_size=PIECE_ROWS),
                as_text="CAST({0} AS VARCHAR)",
            )
    except (duckdb.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        is_about_cells = any(kind in cause for kind in ("Conversion Error", "Invalid Input Error", "Out of Range"))
        raise _failure(source, _UNCONVERTED if is_about_cells else cause, "Could not set lock" in cause) from None


@contextmanager
def _sqlite(source: Source, uri: str) -> Iterator[Database]:
    def read(query: str) -> Iterator[pl.DataFrame]:
        cursor = connection.execute(query)
        schema = {column[0]: pl.String for column in cursor.description}
        while rows := cursor.fetchmany(PIECE_ROWS):
            yield pl.DataFrame(rows, schema, orient="row")

    tables = "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%'"
    try:
        with closing(sqlite3.connect(f"{uri}?mode=ro", uri=True)) as connection:
            connection.create_function("bytes_as_text", 1, bytes_as_text, deterministic=True)
            yield Database(
                tables=lambda: connection.execute(tables).fetchall(),
                columns=lambda query: [column[0] for column in connection.execute(query).description],
                read=read,
                as_text="CASE typeof({0}) WHEN 'blob' THEN bytes_as_text({0}) ELSE CAST({0} AS TEXT) END",
            )
    except sqlite3.Error as error:
        cause = "it holds text that is not UTF-8" if "Could not decode" in str(error) else str(error).splitlines()[0]
        raise _failure(source, cause, "is locked" in cause) from None


@contextmanager
def _postgres(source: Source) -> Iterator[Database]:
    if not find_spec("psycopg"):
        raise InputError("Reading PostgreSQL needs a driver: pip install 'psycopg[binary]'.")

    def read(query: str) -> Iterator[pl.DataFrame]:
        with connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") as copy:
            rows = map(bytes, copy)  # COPY sends each row by itself.
            header = next(rows)
            while body := b"".join(islice(rows, PIECE_ROWS)):
                yield pl.read_csv(header + body, infer_schema=False)

    tables = """
        SELECT table_schema::text, table_name::text FROM information_schema.tables
        WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
        UNION ALL SELECT schemaname, matviewname FROM pg_matviews"""
    with connected(source.address, partial(_failure, source), _UNCONVERTED) as connection:
        connection.read_only = True
        connection.execute("SET DateStyle = ISO")
        limit_lock_waits(connection, LOCK_WAIT_SECONDS)
        yield Database(
            tables=lambda: connection.execute(tables).fetchall(),
            columns=lambda query: [column.name for column in connection.execute(query).description or []],
            read=read,
            as_text="{0}",
        )
