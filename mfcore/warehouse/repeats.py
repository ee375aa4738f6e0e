"""Events that come more than once, and which of them count.

Every source keeps all its rows, so that a row can count again when another source loses it. The rows that do not
count are marked `is_superseded`, here and nowhere else.
"""

from collections import Counter

import numpy as np
import polars as pl

from mfcore.errors import InputError
from mfcore.sql import Connection, count_rows, query_frame
from mfcore.warehouse.ledger import LedgerEntry, of_loads

EVENT = "user_key, item_key, type_key, value, time"  # Rows that are equal in these tell of the same event.
HASHES_AT_ONCE = 25_000_000
MIN_PLAIN_OVERLAP = 10  # Fewer shared events may be chance.


def events_of(entries: list[LedgerEntry] | None) -> str:
    """Return a query in brackets for the events of these entries, or of all, whether stored or staged."""
    both = f"SELECT load, {EVENT} FROM keyed_events UNION ALL SELECT load, {EVENT} FROM staged"
    return f"(FROM ({both}) WHERE {'true' if entries is None else of_loads(entries)})"


def count_shared(connection: Connection, old: str, new: str, columns: str = EVENT) -> int:
    """Count the events that two tables, or queries in brackets, have in common. A repeat counts again."""
    both = f"SELECT hash({columns}) AS event, 1 AS side FROM {old} UNION ALL SELECT hash({columns}), -1 FROM {new}"
    # Of a and b copies, the sides share min(a, b), which is (a + b - |a - b|) / 2.
    pairs = f"SELECT (count(*) - abs(sum(side))) // 2 AS shared FROM ({both}) GROUP BY event"
    return connection.sql(f"SELECT coalesce(sum(shared), 0) FROM ({pairs})").fetchall()[0][0]


def mark_superseded(connection: Connection, ledger: list[LedgerEntry], times: str = "true") -> None:
    """Decide again which rows count. Of implicit events, only those whose time meets the condition are looked at."""
    if any(entry.implicit for entry in ledger):
        scope, superseded = times, _repeated_events(connection, ledger, times)
    else:
        scope, superseded = "true", _outranked_ratings(connection)
    connection.execute(f"CREATE OR REPLACE TEMP TABLE superseded AS {superseded}")
    connection.execute(
        f"""UPDATE keyed_events SET is_superseded = NOT is_superseded
        WHERE ({scope}) AND is_superseded <> (rowid IN (FROM superseded));
        DROP TABLE superseded; DROP TABLE possible_repeats"""
    )


def _outranked_ratings(connection: Connection) -> str:
    """Return a query for the rows that lose to another of their pair.

    A rating beats an unrated row. Then the later time wins, then the later load, then the higher rating.
    """
    return f"""
        SELECT row FROM {_possible_repeats(connection, "user_key, item_key", "true")}
        QUALIFY row_number() OVER (
            PARTITION BY user_key, item_key ORDER BY value IS NULL, time DESC NULLS LAST, load DESC, value DESC, row
        ) > 1"""


def _repeated_events(connection: Connection, ledger: list[LedgerEntry], times: str) -> str:
    """Return a query for the rows that repeat an event of another load.

    Equal lines in one source are separate events, so the load with the most of them counts, or else the latest.
    """
    apart = [] if _merges_untimed(ledger) else _untimed(connection, ledger, "keyed_events")
    scope = f"({times}) AND NOT {of_loads(apart)}" if len(ledger) - len(apart) > 1 else "false"
    rows = _possible_repeats(connection, EVENT, scope)
    copies = f"SELECT *, count(*) OVER (PARTITION BY {EVENT}, load) AS copies FROM {rows}"
    return f"SELECT row FROM ({copies}) QUALIFY load <> arg_max(load, (copies, load)) OVER (PARTITION BY {EVENT})"


def _possible_repeats(connection: Connection, columns: str, scope: str) -> str:
    """Return a query in brackets for the rows that may equal another in these columns. Usually they are few."""
    parts = count_rows(connection, f"keyed_events WHERE {scope}") // HASHES_AT_ONCE + 1
    connection.execute("CREATE OR REPLACE TEMP TABLE possible_repeats (hash UBIGINT)")
    for part in range(parts):
        in_part = f"hash % {parts} = {part}" if parts > 1 else "true"
        query = f"SELECT hash({columns}) AS hash FROM keyed_events WHERE ({scope}) AND {in_part}"
        hashes = np.sort(pl.DataFrame(connection.sql(query))["hash"].to_numpy())  # Far quicker than GROUP BY.
        repeated = pl.DataFrame({"hash": hashes[1:][hashes[1:] == hashes[:-1]]}).unique()
        query_frame(connection, "INSERT INTO possible_repeats FROM frame", repeated)
    has_repeated_hash = f"hash({columns}) IN (FROM possible_repeats)"
    return f"(SELECT rowid AS row, * FROM keyed_events WHERE ({scope}) AND {has_repeated_hash})"


def _merges_untimed(ledger: list[LedgerEntry]) -> bool:
    return any(entry.options.get("overlap") == "merge" for entry in ledger)


def _untimed(connection: Connection, entries: list[LedgerEntry], events: str) -> list[LedgerEntry]:
    timed = {load for (load,) in connection.sql(f"SELECT DISTINCT load FROM {events} WHERE time NOT NULL").fetchall()}
    return [entry for entry in entries if entry.load not in timed]


def check_overlap(connection: Connection, kept: list[LedgerEntry], new: list[LedgerEntry]) -> None:
    """Stop when new sources plainly repeat earlier ones, but have no times to prove it."""
    if len(kept + new) < 2 or _merges_untimed(kept):
        return
    untimed = {entry.load: entry for entry in _untimed(connection, kept + new, events_of(None))}
    if len(untimed) < 2 or not any(entry.load in untimed for entry in new):
        return
    events = events_of(list(untimed.values()))
    sizes = dict(connection.sql(f"SELECT load, count(*) FROM {events} GROUP BY load").fetchall())
    # Each load's events are matched with the next load that holds them.
    overlaps = connection.sql(
        f"""WITH copies AS (SELECT hash({EVENT}) AS event, load, count(*) AS count FROM {events} GROUP BY ALL),
        successors AS (
            SELECT load, lead(load) OVER next AS later, least(count, lead(count) OVER next) AS shared
            FROM copies WINDOW next AS (PARTITION BY event ORDER BY load)
        )
        SELECT load, later, sum(shared) FROM successors WHERE later >= {new[0].load} GROUP BY ALL ORDER BY ALL"""
    ).fetchall()
    in_any_new: Counter[int] = Counter()
    for earlier, later, shared in overlaps:
        in_any_new[earlier] += shared
        # The rows of a file that is gone may have been spread over several new ones.
        repeated = in_any_new[earlier] if untimed[earlier].is_gone else shared
        if repeated >= MIN_PLAIN_OVERLAP and (repeated >= sizes[earlier] / 2 or shared > 0.95 * sizes[later]):
            raise InputError(
                f"{untimed[later].name} repeats {shared:,} of the {sizes[earlier]:,} rows of {untimed[earlier].name}, "
                "and without times there is no telling whether they are the same events. If they are, pass "
                "--overlap merge, or delete the older file and pass --missing-source drop. If not, pass --overlap add."
            )
