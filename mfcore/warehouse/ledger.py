"""What each source has given the warehouse, and what a new look at it changes."""

import fcntl
import hashlib
import json
import os
import signal
from dataclasses import astuple, dataclass
from pathlib import Path

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.cleaning import Cleaned
from mfcore.sources.values import as_numbers
from mfcore.sql import Connection, count_rows, query_frame
from mfcore.warehouse.staging import count_shared

SAMPLE = "the generated sample"


@dataclass
class Entry:
    """A row of the `sources` table, where the fields are described."""

    load: int
    name: str
    path: str | None
    relative_name: str | None
    stamp: str | None
    file_digest: str | None
    events_digest: str = ""
    reading: str = "{}"
    row_count: int = 0
    ends_mid_line: bool = False
    implicit: bool | None = None
    columns: str = ""

    @property
    def is_gone(self) -> bool:
        return self.path is not None and not Path(self.path).exists()


class Ledger:
    """The entries are kept in memory until `save`. Events and rejects change at once."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.entries = [Entry(*row) for row in connection.sql("FROM sources ORDER BY load").fetchall()]
        self.last_load = max((entry.load for entry in self.entries), default=0)

    def save(self) -> None:
        schema = pl.DataFrame(self.connection.sql("FROM sources LIMIT 0")).schema
        rows = pl.DataFrame([astuple(entry) for entry in self.entries], schema, orient="row")
        self.connection.execute("DELETE FROM sources")
        query_frame(self.connection, "INSERT INTO sources FROM frame", rows)
        self.connection.execute(
            "UPDATE rejects SET source = name FROM sources WHERE rejects.load = sources.load AND source <> name"
        )

    def versions(self, name: str) -> list[Entry]:
        """Oldest first."""
        return sorted((entry for entry in self.entries if entry.name == name), key=lambda entry: entry.load)

    def markers(self) -> list[float]:
        """The numbers that mean "not rated" in any source."""
        texts = [text for entry in self.entries for text in json.loads(entry.reading).get("unrated", [])]
        return as_numbers(pl.Series(texts, dtype=pl.String)).drop_nulls().to_list()

    def rename(self, old_name: str, new: Entry) -> None:
        for entry in self.versions(old_name):
            entry.name, entry.path, entry.relative_name = new.name, new.path, new.relative_name

    def remove(self, entries: list[Entry]) -> int:
        """Returns how many events they had."""
        if not entries:
            return 0
        self.entries = [entry for entry in self.entries if entry not in entries]
        self.connection.execute(f"DELETE FROM rejects WHERE {_of(entries)}")
        return self.connection.execute(f"DELETE FROM keyed_events WHERE {_of(entries)}").fetchall()[0][0]


def events_of(entries: list[Entry]) -> str:
    return f"(FROM keyed_events WHERE {_of(entries)})"


def _of(entries: list[Entry]) -> str:
    return f"load IN ({', '.join(str(entry.load) for entry in entries) or 'NULL'})"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_complete(
    connection: Connection, earlier: list[Entry], entry: Entry, new: Cleaned, staged: str, may_shrink: bool
) -> None:
    """Refuse a changed source that looks half written, cut short, or like a delta in place of a full export."""
    last = earlier[-1]
    has_shrunk = not may_shrink and new.row_count < last.row_count
    # Any one of these signs also occurs in finished files.
    signs = [new.ends_mid_line and not last.ends_mid_line, has_shrunk or new.ends_rejected, _has_writer(entry.path)]
    if sum(signs) >= 2:
        raise InputError(
            f"{entry.name} looks cut short or still being written, so nothing was changed. Run again when it is "
            "complete. If it is, pass --changed-source replace, or end its last line and pass --changed-source append."
        )
    if may_shrink:
        return
    if entry.reading == last.reading or entry.columns == last.columns:
        # A rating that was revised is still held, but the same purchase on another day is not.
        old = events_of(earlier)
        is_timed = entry.implicit and all(
            count_rows(connection, f"{side} WHERE time NOT NULL") for side in (old, staged)
        )
        held = count_shared(connection, old, staged, "user_key, item_key" + (", time" if is_timed else ""))
        total = count_rows(connection, old)
        held += new.filtered if entry.reading != last.reading else 0
    else:  # From other columns, the events cannot be compared.
        held, total = new.row_count, sum(version.row_count for version in earlier)
    if total and held <= total / 2:
        raise InputError(
            f"{entry.name} now holds only {held:,} of the {total:,} rows that it gave before, so nothing was changed. "
            "If it holds just the new rows, pass --changed-source append. "
            "If the others really are gone, pass --changed-source replace."
        )


def _has_writer(path: str | None) -> bool:
    """Linux refuses a read lease on a file that is open for writing. Elsewhere there is no telling."""
    if not path or not hasattr(fcntl, "F_SETLEASE"):
        return False
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # The default signal of a broken lease would end us.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
