"""One load: stage the sources, plan what they change, and apply the plan."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mfcore.sources.find import Source
from mfcore.sources.settings import SourceSettings
from mfcore.sql import Connection, count_rows, query_frame
from mfcore.warehouse.keys import drop_unused_keys
from mfcore.warehouse.ledger import SAMPLE, LedgerEntry, of_loads, read_ledger, versions, write_ledger
from mfcore.warehouse.planning import LoadPlan, plan_load
from mfcore.warehouse.repeats import EVENT, count_shared, events_of, mark_superseded
from mfcore.warehouse.staging import drop_staged, stage


@dataclass(frozen=True)
class Load:
    """What a load did."""

    notes: list[str]
    added: int
    removed: int
    rejected: int
    filtered: int


def load_sources(
    connection: Connection, sources: list[Source], settings: SourceSettings, progress: Callable[[float], None]
) -> Load:
    staged = stage(connection, read_ledger(connection), sources, settings, progress)
    plan = plan_load(connection, staged, settings)
    added, removed, repeated = _apply(connection, plan) if plan.added or plan.dropped else (0, 0, 0)
    write_ledger(connection, plan.ledger)
    drop_staged(connection)
    is_stored_whole = added == sum(source.cleaned.event_count for source in staged.changed)
    if plan.dropped or not is_stored_whole:
        drop_unused_keys(connection)
    cleaned = [source.cleaned for source in plan.added.values()]
    rejected = sum(len(one.rejects) for one in cleaned)
    filtered = sum(one.filtered for one in cleaned)
    counts = {
        "added": added,
        "removed": removed,
        "already loaded from another file": repeated,
        "filtered out by --where": filtered,
        "rejected (see the warehouse's rejects table)": rejected,
        "dated in the future, so their time is unknown": sum(one.future_times for one in cleaned),
    }
    return Load(_notes(plan, sources, counts), added=added, removed=removed, rejected=rejected, filtered=filtered)


def _apply(connection: Connection, plan: LoadPlan) -> tuple[int, int, int]:
    """Change the stored events. Returns how many were added and removed, and how many new rows were only repeats."""
    dropped, new = events_of(plan.dropped), events_of(plan.new_entries)
    # A replaced file usually brings most of its events again, and those count as neither added nor removed.
    carried_over = count_shared(connection, dropped, new) if plan.dropped and plan.added else 0
    times = _times_of(connection, plan.dropped + plan.new_entries)
    repeats_before = _count_repeats(connection)
    connection.execute(f"DELETE FROM rejects WHERE {of_loads(plan.dropped)}")
    [(deleted,)] = connection.execute(f"DELETE FROM keyed_events WHERE {of_loads(plan.dropped)}").fetchall()
    inserted = _insert(connection, plan)
    write_ledger(connection, plan.ledger)
    mark_superseded(connection, plan.ledger, times)
    more_repeats = _count_repeats(connection) - repeats_before
    _drop_appended_repeats(connection, plan)
    repeated = max(more_repeats, 0)
    added = max(inserted - carried_over - repeated, 0)
    removed = max(deleted - carried_over + min(more_repeats, 0), 0)
    if versions(plan.dropped, SAMPLE):
        removed = 0  # The generated sample was never the user's data.
    return added, removed, repeated


def _times_of(connection: Connection, entries: list[LedgerEntry]) -> str:
    """Return an SQL condition that the times of these entries' events meet."""
    [(first, last)] = connection.sql(f"SELECT min(time), max(time) FROM {events_of(entries)}").fetchall()
    return "time IS NULL" + ("" if first is None else f" OR time BETWEEN {first} AND {last}")


def _count_repeats(connection: Connection) -> int:
    return count_rows(connection, "keyed_events WHERE is_superseded AND (SELECT bool_or(implicit) FROM sources)")


def _insert(connection: Connection, plan: LoadPlan) -> int:
    """Store the staged events and the rejects of the added sources, and count those events."""
    rejects = [
        source.cleaned.rejects.with_columns(source=pl.lit(source.entry.name), load=load)
        for load, source in plan.added.items()
        if len(source.cleaned.rejects)
    ]
    if rejects:
        query_frame(
            connection, "INSERT INTO rejects BY NAME FROM frame", pl.concat(rejects).cast({pl.Categorical: pl.String})
        )
    # A source that was only read again keeps its old load number.
    moves = "".join(
        f"WHEN {source.entry.load} THEN {load} " for load, source in plan.added.items() if load != source.entry.load
    )
    stored_load = f"CASE load {moves}ELSE load END" if moves else "load"
    events = f"SELECT * REPLACE ({stored_load} AS load) FROM staged WHERE {of_loads(plan.new_entries)}"
    return connection.execute(f"INSERT INTO keyed_events BY NAME {events}").fetchall()[0][0]


def _drop_appended_repeats(connection: Connection, plan: LoadPlan) -> None:
    """Delete the events of a file's earlier versions that its new one repeats. Those are never read again."""
    equal = " AND ".join(f"old.{column} IS NOT DISTINCT FROM new.{column}" for column in EVENT.split(", "))
    for load, source in plan.added.items():
        if earlier := versions(plan.kept, source.entry.name):
            connection.execute(
                f"""DELETE FROM keyed_events AS old WHERE old.{of_loads(earlier)} AND old.is_superseded
                AND EXISTS (FROM keyed_events AS new WHERE new.load = {load} AND {equal})"""
            )


def _notes(plan: LoadPlan, sources: list[Source], counts: dict[str, int]) -> list[str]:
    notes = [] if sources else ["No source was given, so the stored ratings are used, as they were read."]
    for outcome, names in plan.outcomes.items():
        if len(names) == 1:
            notes.append(f"{outcome}: {names[0]}.")
        elif names:
            notes.append(f"{outcome}: {len(names):,} sources, from {names[0]} to {Path(names[-1]).name}.")
    listed = {source.name for source in sources}
    chosen = [entry.columns for entry in plan.ledger if entry.columns and (entry.name in listed or not listed)]
    notes += [f"Columns: {columns}." for columns in list(dict.fromkeys(chosen))[-5:]]
    if any(counts.values()):
        notes.append("Rows: " + ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + ".")
    return notes
