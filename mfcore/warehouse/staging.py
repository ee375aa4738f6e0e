"""The first step of a load: read the sources that have changed. Their events wait in the table `staged`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.cleaning import Cleaned, clean
from mfcore.sources.find import Source
from mfcore.sources.settings import SourceSettings
from mfcore.sql import Connection, query_frame
from mfcore.warehouse.files import file_digest
from mfcore.warehouse.keys import ROLES, is_not_forgotten, keys_of
from mfcore.warehouse.ledger import LedgerEntry

ROWS_PER_WRITE = 2_000_000


@dataclass(frozen=True)
class StagedSource:
    """A source that was read. Its staged events carry the entry's load number, which no stored event has."""

    entry: LedgerEntry
    cleaned: Cleaned


@dataclass(frozen=True)
class StagedLoad:
    ledger: list[LedgerEntry]  # The stored entries, under the names that their files have now.
    unchanged: list[str]
    changed: list[StagedSource]


def stage(
    connection: Connection,
    ledger: list[LedgerEntry],
    sources: list[Source],
    settings: SourceSettings,
    progress: Callable[[float], None],
) -> StagedLoad:
    """Read each source that is new, has changed, or is to be read with other settings."""
    writer, workspace = _Writer(connection), _folder_of(connection)
    listed = {source.name for source in sources}
    first_load = max((entry.load for entry in ledger), default=0) + 1
    known: dict[str, list[LedgerEntry]] = {}  # Each source's versions, oldest first.
    for entry in ledger:
        known.setdefault(entry.name, []).append(entry)
    unchanged: list[str] = []
    changed: list[StagedSource] = []
    for done, source in enumerate(sources, 1):
        load, earlier = first_load + len(changed), known.get(source.name, [])
        entry = _new_entry(source, load, workspace, earlier, settings)
        if entry.name not in known and (former_name := _former_name(known, entry, listed)):
            known[entry.name] = [
                replace(version, name=entry.name, path=entry.path, relative_name=entry.relative_name)
                for version in known.pop(former_name)
            ]
        last = known[entry.name][-1] if entry.name in known else None
        if last and entry.file_digest and (last.file_digest, last.reading) == (entry.file_digest, entry.reading):
            known[entry.name][-1] = replace(last, stamp=entry.stamp, relative_name=entry.relative_name)
            unchanged.append(source.name)
        else:
            cleaned = clean(source, settings, partial(writer.add, entry.load))
            changed.append(_finished(connection, source, entry, cleaned))
        progress(done / len(sources))
    writer.flush()
    return StagedLoad([entry for entries in known.values() for entry in entries], unchanged, changed)


def _folder_of(connection: Connection) -> Path:
    query = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
    [(path,)] = connection.sql(query).fetchall()
    return Path(path or "").resolve().parent


def _new_entry(
    source: Source, load: int, workspace: Path, earlier: list[LedgerEntry], settings: SourceSettings
) -> LedgerEntry:
    """Return what can be known of a source without parsing it."""
    path = str(source.path) if source.path else None
    stamp, digest = source.stamp(), None
    if source.path and stamp:
        digest = next((entry.file_digest for entry in earlier if entry.stamp == stamp), None)
        digest = digest or file_digest(source.path) + source.table
    relative_name = os.path.relpath(path, workspace) if path else None
    return LedgerEntry(
        load=load,
        name=source.name,
        path=path,
        relative_name=relative_name,
        stamp=stamp,
        file_digest=digest,
        reading=settings.reading(),
    )


def _former_name(known: dict[str, list[LedgerEntry]], new: LedgerEntry, listed: set[str]) -> str | None:
    """Return the name under which a file is stored, if it has since been renamed, or moved with the workspace."""
    unlisted = [entry for name, entries in known.items() if name not in listed for entry in entries if entry.path]
    moved = [entry for entry in unlisted if entry.relative_name == new.relative_name]
    copies = [entry for entry in unlisted if new.file_digest and entry.file_digest == new.file_digest]
    renamed = [entry for entry in copies if entry.is_gone or entry.reading != new.reading]
    return next((entry.name for entry in moved + renamed), None)


def _finished(connection: Connection, source: Source, entry: LedgerEntry, cleaned: Cleaned) -> StagedSource:
    """Complete an entry with what reading the source showed."""
    if source.stamp() != entry.stamp:
        raise InputError(
            f"{source.name} is still being written, so nothing was changed. Run again when it is complete."
        )
    if len(cleaned.rejects):
        cleaned.rejects = cleaned.rejects.filter(is_not_forgotten(connection, cleaned.rejects["user_id"]))
    entry = replace(
        entry, row_count=cleaned.row_count, most_rows=cleaned.row_count, ends_mid_line=cleaned.ends_mid_line
    )
    if columns := cleaned.columns:
        entry = replace(entry, columns=str(columns), implicit=columns.implicit if cleaned.event_count else None)
    return StagedSource(entry, cleaned)


def drop_staged(connection: Connection) -> None:
    # DuckDB holds a dropped table in memory until the commit, which comes after the training. It frees columns at once.
    for column in connection.table("staged").columns[1:]:
        connection.execute(f"ALTER TABLE staged DROP COLUMN {column}")
    connection.execute("DROP TABLE staged")


class _Writer:
    """Puts keys in place of ids. Small sources are keyed together, as each keying reads all the known ids."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.waiting: list[pl.DataFrame] = []
        connection.execute(
            "CREATE OR REPLACE TEMP TABLE staged AS SELECT * EXCLUDE is_superseded FROM keyed_events LIMIT 0"
        )

    def add(self, load: int, events: pl.DataFrame) -> None:
        self.waiting.append(events.with_columns(load=load))
        if sum(map(len, self.waiting)) >= ROWS_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        if not self.waiting:
            return
        events, self.waiting = pl.concat(self.waiting), []
        keys = {f"{role}_key": keys_of(self.connection, role, events[f"{role}_id"]) for role in ROLES}
        keyed = events.select("load", "value", "time", **keys).drop_nulls("user_key")  # Forgotten users have no key.
        query_frame(self.connection, "INSERT INTO staged BY NAME FROM frame", keyed)
