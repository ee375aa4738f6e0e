"""New events on their way into the warehouse. They wait in DuckDB, so that a source may be larger than memory."""

import polars as pl

from mfcore.sql import Connection, query_frame
from mfcore.warehouse.keys import keys_of

ROWS_PER_WRITE = 1_000_000


class Staging:
    """The temporary table `staged`: like `keyed_events`, with a source's position in the run as its load."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._waiting: list[pl.DataFrame] = []
        connection.execute("CREATE OR REPLACE TEMP TABLE staged AS FROM keyed_events LIMIT 0")
        self.met_forgotten = False

    def add(self, position: int, events: pl.DataFrame) -> None:
        """Small sources are keyed together, as each keying reads all the known ids."""
        self._waiting.append(events.with_columns(load=position))
        if sum(map(len, self._waiting)) >= ROWS_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        """Put keys in place of ids, and leave out the people who were forgotten."""
        if not self._waiting:
            return
        events, self._waiting = pl.concat(self._waiting), []
        keys = {f"{role}_key": keys_of(self.connection, role, events[f"{role}_id"]) for role in ("user", "item")}
        self.met_forgotten |= keys["user_key"].has_nulls()
        keyed = pl.DataFrame(keys).hstack(events["load", "value", "time"]).drop_nulls("user_key")
        query_frame(self.connection, "INSERT INTO staged BY NAME FROM frame", keyed)


def count_shared(connection: Connection, old: str, new: str, columns: str = "user_key, item_key, value, time") -> int:
    """The events that the two have in common, each a table or a query in brackets. A repeat counts again."""
    both = f"SELECT hash({columns}) AS event, 1 AS side FROM {old} UNION ALL SELECT hash({columns}), -1 FROM {new}"
    pairs = f"SELECT (count(*) - abs(sum(side))) // 2 AS shared FROM ({both}) GROUP BY event"
    return connection.sql(f"SELECT coalesce(sum(shared), 0) FROM ({pairs})").fetchall()[0][0]
