"""One load: read what has changed, check it, and bring the events in line with it."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.cleaning import Cleaned, check_rejects, clean, hints_for
from mfcore.sources.find import Source
from mfcore.sources.readers import read_pieces
from mfcore.sources.scale import check_scale
from mfcore.sources.settings import SourceSettings
from mfcore.sql import Connection, connect, count_rows, query_frame
from mfcore.warehouse.keys import drop_unused_keys, without_forgotten
from mfcore.warehouse.ledger import (
    SAMPLE,
    Entry,
    Ledger,
    check_complete,
    events_of,
    file_digest,
)
from mfcore.warehouse.staging import Staging, count_shared


class Change(NamedTuple):
    entry: Entry
    new: Cleaned
    position: int  # Of the source in this run.

    @property
    def staged(self) -> str:
        return f"(FROM staged WHERE load = {self.position})"


class Load:
    def __init__(self, connection: Connection, settings: SourceSettings) -> None:
        self.connection, self.settings, self.ledger = connection, settings, Ledger(connection)
        [(warehouse,)] = connection.sql(
            "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
        ).fetchall()
        self.folder = Path(warehouse or "").resolve().parent
        self.added = self.removed = self.rejected = self.filtered = 0
        self.outcomes: dict[str, list[str]] = defaultdict(list)  # What happened, and to which sources.
        self.keys_may_be_unused = False
        self.staging = Staging(connection)

    def run(self, sources: list[Source], progress: Callable[[float], None]) -> None:
        if sources and self.ledger.versions(SAMPLE):
            self._remove(self.ledger.entries)
            self.connection.execute("CREATE OR REPLACE TABLE items (item_id VARCHAR NOT NULL, title VARCHAR)")
            self.outcomes["Removed, now that there is real data"].append(SAMPLE)
            self.removed = 0
        changes, names = [], {source.name for source in sources}
        # Conditions run on a connection of their own: a failed one would end the warehouse's transaction.
        with connect() as aside:
            for done, source in enumerate(sources, 1):
                if change := self._read(aside, source, done, names):
                    changes.append(change)
                progress(0.6 * done / len(sources))
        is_empty = [not (new.row_count or self.ledger.versions(entry.name)) for entry, new, _ in changes]
        if sources and sum(is_empty) == len(sources):
            raise InputError(f"{sources[0].name} has no rows of data.")
        self.staging.flush()
        fresh = self._enter(changes)
        self._mind_the_gone()
        self._check_one_kind()
        if fresh:
            check_rejects({entry.name: new for entry, new, _ in fresh}, self.settings.max_rejected)
            self._insert(fresh)
        self.ledger.save()
        self.connection.execute("DROP TABLE staged")
        if self.keys_may_be_unused or self.staging.met_forgotten:
            drop_unused_keys(self.connection)

    def _read(self, aside: Connection, source: Source, position: int, listed: set[str]) -> Change | None:
        """None if the source is known to be unchanged."""
        path = str(source.path) if source.path else None
        relative_name = os.path.relpath(path, self.folder) if path else None
        entry = Entry(0, source.name, path, relative_name, source.stamp(), None, reading=self.settings.reading())
        unlisted = [other for other in self.ledger.entries if other.path and other.name not in listed]
        self._adopt(entry, [other for other in unlisted if other.relative_name == relative_name])
        last = self._last(entry)
        if source.path and entry.stamp:
            is_untouched = last and last.stamp == entry.stamp
            entry.file_digest = last.file_digest if last and is_untouched else file_digest(source.path) + source.table
            twins = [other for other in unlisted if other.file_digest == entry.file_digest]
            self._adopt(entry, [twin for twin in twins if twin.is_gone or twin.reading != entry.reading])
            last = self._last(entry)
            if last and (last.file_digest, last.reading) == (entry.file_digest, entry.reading):
                last.stamp, last.relative_name = entry.stamp, relative_name
                self.outcomes["Unchanged"].append(source.name)
                return None
        new = clean(
            aside, read_pieces(source, hints_for(self.settings)), self.settings, partial(self.staging.add, position)
        )
        if source.stamp() != entry.stamp:
            raise InputError(
                f"{source.name} is still being written, so nothing was changed. Run again when it is complete."
            )
        entry.events_digest, entry.row_count, entry.ends_mid_line = (
            new.events_digest,
            new.row_count,
            new.ends_mid_line,
        )
        if new.columns:
            entry.columns, entry.implicit = str(new.columns), new.columns.implicit if new.event_count else None
        self._adopt(entry, [other for other in unlisted if _same_events(other, entry) and other.is_gone])
        if len(new.rejects):
            new.rejects = new.rejects.filter(without_forgotten(self.connection, new.rejects["user_id"]))
        return Change(entry, new, position)

    def _last(self, entry: Entry) -> Entry | None:
        return next(reversed(self.ledger.versions(entry.name)), None)

    def _adopt(self, entry: Entry, former_selves: list[Entry]) -> None:
        """A file that was moved or renamed carries on as the source that it was."""
        if former_selves and not self._last(entry):
            self.ledger.rename(former_selves[0].name, entry)

    def _enter(self, changes: list[Change]) -> list[Change]:
        """Bring the ledger up to date, and return the changes whose events are to be inserted."""
        # All old rows go before any new ones come, or content that moved between two files would pass for a copy.
        replaced = [self._make_way(change) for change in changes]
        fresh = []
        for change, counts in zip(changes, replaced, strict=True):
            if counts is None:
                continue
            (entry, new, _), (old, shared) = change, counts
            if any(_same_events(other, entry) or _same_file(other, entry) for other in self.ledger.entries):
                self.outcomes["Skipped, as the same content is already loaded"].append(entry.name)
                self.keys_may_be_unused = True
                continue
            self.added, self.removed = self.added - shared, self.removed - shared
            self.rejected, self.filtered = self.rejected + len(new.rejects), self.filtered + new.filtered
            if not entry.load:
                entry.load = self.ledger.last_load = self.ledger.last_load + 1
            outcome = "Replaced" if old else "Appended" if self._last(entry) else "Loaded" if new.row_count else "Empty"
            self.outcomes[outcome].append(entry.name)
            self.ledger.entries.append(entry)
            fresh.append(change)
        return fresh

    def _insert(self, fresh: list[Change]) -> None:
        positions, loads = [change.position for change in fresh], [0] * max(change.position for change in fresh)
        for change in fresh:
            loads[change.position - 1] = change.entry.load
        events = f"(SELECT * REPLACE (({loads})[load] AS load) FROM staged WHERE load IN {positions})"
        if not (self.settings.scale or any(change.entry.implicit for change in fresh)):
            tally, earlier = (
                pl.DataFrame(
                    self.connection.sql(f"SELECT value, count(*) AS count FROM {side} WHERE value NOT NULL GROUP BY 1")
                )
                for side in (events, "keyed_events")
            )
            name = fresh[0].entry.name + (" and the other new sources" if fresh[1:] else "")
            check_scale(name, tally, earlier["value"], self.ledger.markers())
        self.added += self.connection.execute(f"INSERT INTO keyed_events FROM {events}").fetchall()[0][0]
        rejects = [
            new.rejects.with_columns(source=pl.lit(entry.name), load=entry.load)
            for entry, new, _ in fresh
            if len(new.rejects)
        ]
        if rejects:
            query_frame(self.connection, "INSERT INTO rejects BY NAME FROM frame", pl.concat(rejects).drop("cell"))

    def _make_way(self, change: Change) -> tuple[int, int] | None:
        """Remove the events that a source replaces. Count them, and those that come back. None if it is unchanged."""
        (entry, new, _), connection = change, self.connection
        earlier, mode = self.ledger.versions(entry.name), self.settings.changed_source
        if not earlier:
            return 0, 0
        last = earlier[-1]
        has_same_events = last.events_digest == entry.events_digest
        is_read_alike = (last.reading, last.row_count) == (entry.reading, entry.row_count)
        if has_same_events and is_read_alike and not (entry.stamp and len(new.rejects)):  # Rejects may have moved.
            last.stamp, last.file_digest, last.ends_mid_line = entry.stamp, entry.file_digest, entry.ends_mid_line
            self.outcomes["Unchanged"].append(entry.name)
            self.keys_may_be_unused = True
            return None
        if is_reread := has_same_events or (entry.file_digest and last.file_digest == entry.file_digest):
            entry.load = last.load  # Reading it again does not make it newer.
        elif mode != "replace":
            check_complete(connection, earlier, entry, new, change.staged, may_shrink=mode == "append")
        outdated = earlier
        if mode == "append" or (is_reread and mode == "mirror"):
            last_events = events_of([last])
            has_grown = count_shared(connection, last_events, change.staged) == count_rows(connection, last_events)
            kept, outdated = (earlier[:-1], [last]) if is_reread or has_grown else (earlier, [])
            if any(version.reading != entry.reading for version in kept):
                self.outcomes["Rows appended earlier stay as they were read"].append(entry.name)
            # Exports that overlap repeat their events. Only a time can show that an event is the same one.
            connection.execute(
                f"""DELETE FROM staged AS new USING {events_of(kept)} AS old WHERE new.load = {change.position}
                AND new.user_key = old.user_key AND new.item_key = old.item_key
                AND new.value = old.value AND new.time = old.time"""
            )
        old = count_rows(connection, events_of(outdated))
        shared = old and count_shared(connection, events_of(outdated), change.staged)
        self._remove(outdated)
        return old, shared

    def _mind_the_gone(self) -> None:
        if gone := [entry for entry in self.ledger.entries if entry.is_gone]:
            outcome = "Gone, but their rows are kept (see --missing-source)"
            if self.settings.missing_source == "drop":
                self._remove(gone)
                outcome = "Gone, and their rows dropped"
            self.outcomes[outcome] = list(dict.fromkeys(entry.name for entry in gone))

    def _remove(self, entries: list[Entry]) -> None:
        self.removed += self.ledger.remove(entries)
        self.keys_may_be_unused = True

    def _check_one_kind(self) -> None:
        kinds = {entry.implicit: entry.name for entry in self.ledger.entries}
        if True in kinds and False in kinds:
            raise InputError(
                f"{kinds[False]} is read as ratings, but {kinds[True]} as implicit events. The two cannot be mixed. "
                "Load all sources with --implicit or all without it, or give each kind its own --dir."
            )


def _same_events(one: Entry, other: Entry) -> bool:
    return one.implicit is not None and (one.events_digest, one.implicit) == (other.events_digest, other.implicit)


def _same_file(one: Entry, other: Entry) -> bool:
    return bool(one.file_digest and one.row_count) and (one.file_digest, one.reading) == (
        other.file_digest,
        other.reading,
    )
