"""Refusing a changed source that looks half written, cut short, or like a delta in place of a full export."""

import fcntl
import os
import signal

from mfcore.errors import InputError
from mfcore.sql import Connection, count_rows
from mfcore.warehouse.ledger import LedgerEntry
from mfcore.warehouse.repeats import count_shared, events_of
from mfcore.warehouse.staging import StagedSource

MAX_LOSS = 0.2  # The share of its rows that a source may lose.


def check_complete(connection: Connection, earlier: list[LedgerEntry], source: StagedSource, may_shrink: bool) -> None:
    """Raise InputError unless the source that was just read may take the place of its earlier versions."""
    last, new = earlier[-1], source.entry
    has_shrunk = not may_shrink and new.row_count < last.row_count
    if new.stamp:  # A database is whole at any moment, but a file is not.
        # Any one of these signs also occurs in finished files.
        signs = [
            new.ends_mid_line and not last.ends_mid_line,
            has_shrunk or source.cleaned.ends_rejected,
            _has_writer(new),
        ]
        if sum(signs) >= 2 or (has_shrunk and _is_start_of(connection, last, new)):
            raise InputError(
                f"{new.name} looks cut short or still being written, so nothing was changed. Run again when it is "
                "complete. If it is, pass --changed-source replace, or, if it holds just new rows, end its last line "
                "and pass --changed-source append."
            )
    if may_shrink:
        return
    # The count is held to its highest, so that small losses cannot add up.
    for held, total in ((new.row_count, last.most_rows), _count_held(connection, earlier, source)):
        if held < (1 - MAX_LOSS) * total:
            raise InputError(
                f"{new.name} now holds only {held:,} of the {total:,} rows that it gave before, so nothing was "
                "changed. If it holds just the new rows, pass --changed-source append. "
                "If the others really are gone, pass --changed-source replace."
            )


def _is_start_of(connection: Connection, last: LedgerEntry, new: LedgerEntry) -> bool:
    """Return whether the new events are the first of the last version's, and not all of them."""
    count = count_rows(connection, events_of([new]))
    if not 0 < count < count_rows(connection, events_of([last])):
        return False
    start = f"(FROM keyed_events WHERE load = {last.load} ORDER BY rowid LIMIT {count})"
    return count_shared(connection, start, events_of([new])) == count


def _count_held(connection: Connection, earlier: list[LedgerEntry], source: StagedSource) -> tuple[int, int]:
    """Count the earlier events that the staged sources still hold, and all the earlier events."""
    last, new = earlier[-1], source.entry
    is_read_alike = new.reading == last.reading
    if not is_read_alike and new.columns != last.columns:  # From other columns, the events cannot be compared.
        return new.row_count, sum(version.row_count for version in earlier)
    old = events_of(earlier)
    # A rating that was revised is still held, but the same purchase on another day is not.
    is_timed = new.implicit and all(
        count_rows(connection, f"{side} WHERE time NOT NULL") for side in (old, events_of([new]))
    )
    held = count_shared(connection, old, "staged", "user_key, item_key, time" if is_timed else "user_key, item_key")
    return held + (0 if is_read_alike else source.cleaned.filtered), count_rows(connection, old)


def _has_writer(entry: LedgerEntry) -> bool:
    """Return whether a process has the file open for writing.

    Linux then refuses a read lease, and others cannot tell.
    """
    if not entry.path or not hasattr(fcntl, "F_SETLEASE"):
        return False
    descriptor = os.open(entry.path, os.O_RDONLY)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # The default signal of a broken lease would end us.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
