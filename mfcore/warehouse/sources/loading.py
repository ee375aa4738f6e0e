"""One load: read what has changed, check it, and bring the events in line with it."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import polars as pl

from mfcore.errors import InputError
from mfcore.warehouse.frames import query_frame
from mfcore.warehouse.keys import drop_unused_keys, keys_of, without_forgotten
from mfcore.warehouse.sources.cleaning import Cleaned, check_rejects, clean, hints_for
from mfcore.warehouse.sources.find import Source
from mfcore.warehouse.sources.ledger import (
    SAMPLE,
    Entry,
    Ledger,
    check_complete,
    count_shared,
    events_digest,
    file_digest,
)
from mfcore.warehouse.sources.readers import read_table
from mfcore.warehouse.sources.scale import check_scale
from mfcore.warehouse.sources.settings import SourceSettings
from mfcore.warehouse.workspace import Connection, connect

Change = tuple[Entry, Cleaned]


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
                if change := self._read(aside, source, names):
                    changes.append(change)
                progress(0.6 * done / len(sources))
        is_empty = [not (new.row_count or self.ledger.versions(entry.name)) for entry, new in changes]
        if sources and sum(is_empty) == len(sources):
            raise InputError(f"{sources[0].name} has no rows of data.")
        if changes:
            self._key(changes)
        fresh = self._enter(changes)
        self._mind_the_gone()
        self._check_one_kind()
        if fresh:
            check_rejects({entry.name: new for entry, new in fresh}, self.settings.max_rejected)
            self._insert(fresh)
        self.ledger.save()
        if self.keys_may_be_unused:
            drop_unused_keys(self.connection)

    def _read(self, aside: Connection, source: Source, listed: set[str]) -> Change | None:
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
        new = clean(aside, read_table(source, hints_for(self.settings)), self.settings)
        if source.stamp() != entry.stamp:
            raise InputError(
                f"{source.name} is still being written, so nothing was changed. Run again when it is complete."
            )
        entry.events_digest, entry.row_count, entry.ends_mid_line = (
            events_digest(new.events),
            new.row_count,
            new.ends_mid_line,
        )
        if new.columns:
            entry.columns, entry.implicit = str(new.columns), new.columns.implicit if len(new.events) else None
        self._adopt(entry, [other for other in unlisted if _same_events(other, entry) and other.is_gone])
        return entry, new

    def _last(self, entry: Entry) -> Entry | None:
        return next(reversed(self.ledger.versions(entry.name)), None)

    def _adopt(self, entry: Entry, former_selves: list[Entry]) -> None:
        """A file that was moved or renamed carries on as the source that it was."""
        if former_selves and not self._last(entry):
            self.ledger.rename(former_selves[0].name, entry)

    def _key(self, changes: list[Change]) -> None:
        """Put keys in place of ids, and leave out the people who were forgotten."""
        events = pl.concat([new.events for _, new in changes])
        keys = {f"{role}_key": keys_of(self.connection, role, events[f"{role}_id"]) for role in ("user", "item")}
        events, start = pl.DataFrame(keys).hstack(events["value", "time"]), 0
        self.keys_may_be_unused |= events["user_key"].has_nulls()
        for _, new in changes:
            new.events, start = events.slice(start, len(new.events)).drop_nulls("user_key"), start + len(new.events)
            if len(new.rejects):
                new.rejects = new.rejects.filter(without_forgotten(self.connection, new.rejects["user_id"]))

    def _enter(self, changes: list[Change]) -> list[Change]:
        """Bring the ledger up to date, and return the changes whose events are to be inserted."""
        # All old rows go before any new ones come, or content that moved between two files would pass for a copy.
        replaced = [self._make_way(entry, new) for entry, new in changes]
        fresh = []
        for (entry, new), old in zip(changes, replaced, strict=True):
            if old is None:
                continue
            if any(_same_events(other, entry) or _same_file(other, entry) for other in self.ledger.entries):
                self.outcomes["Skipped, as the same content is already loaded"].append(entry.name)
                self.keys_may_be_unused = True
                continue
            shared = count_shared(old, new.events) if len(old) else 0
            self.added, self.removed = self.added + len(new.events) - shared, self.removed - shared
            self.rejected, self.filtered = self.rejected + len(new.rejects), self.filtered + new.filtered
            if not entry.load:
                entry.load = self.ledger.last_load = self.ledger.last_load + 1
            outcome = (
                "Replaced" if len(old) else "Appended" if self._last(entry) else "Loaded" if new.row_count else "Empty"
            )
            self.outcomes[outcome].append(entry.name)
            self.ledger.entries.append(entry)
            fresh.append((entry, new))
        return fresh

    def _insert(self, fresh: list[Change]) -> None:
        events = pl.concat([new.events.select(pl.lit(entry.load).alias("load"), pl.all()) for entry, new in fresh])
        if not (self.settings.scale or any(entry.implicit for entry, _ in fresh)):
            earlier = pl.DataFrame(self.connection.sql("SELECT DISTINCT value FROM keyed_events WHERE value NOT NULL"))
            name = fresh[0][0].name + (" and the other new sources" if fresh[1:] else "")
            check_scale(name, events["value"], earlier["value"], self.ledger.markers())
        query_frame(self.connection, "INSERT INTO keyed_events FROM frame", events)
        rejects = [
            new.rejects.with_columns(source=pl.lit(entry.name), load=entry.load)
            for entry, new in fresh
            if len(new.rejects)
        ]
        if rejects:
            query_frame(self.connection, "INSERT INTO rejects BY NAME FROM frame", pl.concat(rejects).drop("cell"))

    def _make_way(self, entry: Entry, new: Cleaned) -> pl.DataFrame | None:
        """Remove the events that a source replaces, and return them. None if it has not changed after all."""
        earlier, mode = self.ledger.versions(entry.name), self.settings.changed_source
        if not earlier:
            return new.events.clear()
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
            check_complete(earlier, self.ledger.events(earlier), entry, new, may_shrink=mode == "append")
        outdated = earlier
        if mode == "append" or (is_reread and mode == "mirror"):
            last_events = self.ledger.events([last])
            has_grown = count_shared(last_events, new.events) == len(last_events)
            kept, outdated = (earlier[:-1], [last]) if is_reread or has_grown else (earlier, [])
            if any(version.reading != entry.reading for version in kept):
                self.outcomes["Rows appended earlier stay as they were read"].append(entry.name)
            # Exports that overlap repeat their events. Only a time can show that an event is the same one.
            new.events = new.events.join(self.ledger.events(kept), on=new.events.columns, how="anti")
        old = self.ledger.events(outdated)
        self._remove(outdated)
        return old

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
