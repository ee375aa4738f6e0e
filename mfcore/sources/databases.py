"""A table or query of DuckDB, SQLite or PostgreSQL, opened read-only."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import duckdb
import polars as pl

from mfcore.errors import BusyError, InputError
from mfcore.sources.find import Source
from mfcore.sql import connect, quoted_name

_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"
)


def read_database(source: Source, table_option: str, size: int, head_only: bool) -> Iterator[pl.DataFrame]:
    """So many rows at a time, as text."""

    def select(list_tables: Callable[[], list[tuple[str, str]]]) -> str:
        query = source.query.strip().rstrip(";") or f"SELECT * FROM {_find_table(source, list_tables(), table_option)}"
        return f"SELECT * FROM ({query}\n) AS source" + (f" LIMIT {size}" if head_only else "")

    if not source.path:
        yield from _read_postgres(source, select, size)
        return
    try:
        with source.path.open("rb") as file:
            is_sqlite = file.read(6) == b"SQLite"
        yield from (_read_sqlite if is_sqlite else _read_duckdb)(source.path, select, size)
    except (sqlite3.Error, duckdb.Error, pl.exceptions.PolarsError) as error:
        raise InputError(f"{source.name} cannot be read: {str(error).splitlines()[0]}") from None


def _find_table(source: Source, tables: list[tuple[str, str]], option: str) -> str:
    wanted = source.table.lower()
    matches = [table for table in tables if wanted in ("", table[1].lower(), ".".join(table).lower())]
    if len(matches) != 1:
        listed = ", ".join(sorted(".".join(table) for table in matches or tables)[:30]) or "none"
        raise InputError(f"Which table of {source.name}? Name one with {option}. Its tables are: {listed}.")
    return ".".join(map(quoted_name, matches[0]))


def _read_duckdb(path: Path, select: Callable[..., str], size: int) -> Iterator[pl.DataFrame]:
    with connect(path, read_only=True) as connection:
        rows = connection.sql(select(lambda: connection.sql(_TABLES).fetchall()))
        yield from pl.scan_arrow_c_stream(rows.select("COLUMNS(*)::VARCHAR")).collect_batches(chunk_size=size)


def _read_sqlite(path: Path, select: Callable[..., str], size: int) -> Iterator[pl.DataFrame]:
    tables = "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%'"
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        query = select(lambda: connection.execute(tables).fetchall())
        names = [column[0] for column in connection.execute(f"SELECT * FROM ({query}) LIMIT 0").description]
        # As text, because one SQLite column may hold values of any type.
        as_text = ", ".join(f"CAST({quoted_name(name)} AS TEXT)" for name in names)
        cursor, schema = connection.execute(f"SELECT {as_text} FROM ({query})"), dict.fromkeys(names, pl.String)
        while rows := cursor.fetchmany(size):
            yield pl.DataFrame(rows, schema, orient="row")


def _read_postgres(source: Source, select: Callable[..., str], size: int) -> Iterator[pl.DataFrame]:
    try:
        import psycopg
    except ImportError:
        raise InputError("Reading PostgreSQL needs a driver: pip install 'psycopg[binary]'.") from None
    try:
        with psycopg.connect(source.address, connect_timeout=15, client_encoding="utf8") as connection:
            connection.read_only = True
            connection.execute("SET DateStyle = ISO")
            query = select(lambda: connection.execute(_TABLES).fetchall())
            with connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") as copy:
                rows = map(bytes, copy)  # COPY sends each row by itself.
                header = next(rows)
                while body := b"".join(islice(rows, size)):
                    yield pl.read_csv(header + body, infer_schema=False)
    except psycopg.Error as error:
        # The driver quotes pieces of an address that it cannot parse, and the password may be one of them.
        is_garbled = source.address.count("@") > 1 or "/" in source.address.partition("://")[2].rpartition("@")[0]
        cause = str(error).splitlines()[0]
        if error.sqlstate is None and (is_garbled or not isinstance(error, psycopg.OperationalError)):
            cause = "the address is not valid. Percent-encode the password, or give it in PGPASSWORD."
        is_passing = any(sign in cause for sign in ("Connection refused", "timeout expired", "the database system is"))
        raise (BusyError if is_passing else InputError)(f"{source.name} cannot be read: {cause}") from None
