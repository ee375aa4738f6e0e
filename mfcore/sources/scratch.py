"""SQL on a frame, in a database of its own: a query that fails there cannot end the warehouse's transaction."""

from functools import cache

import polars as pl

from mfcore.sql import Connection, connect, query_frame


@cache
def _database() -> Connection:
    """Return an empty database. Making one for each query would take longer than reading a small file."""
    return connect()


def query_scratch(query: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Run a query in which the frame is the table `frame`."""
    with _database().cursor() as connection:
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        return query_frame(connection, query, frame)
