"""The second step of a load: decide what the staged sources change, or refuse them. Nothing is written."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.cleaning import check_rejects
from mfcore.sources.scale import check_scale
from mfcore.sources.settings import SourceSettings
from mfcore.sources.values import as_numbers
from mfcore.sql import Connection, count_rows
from mfcore.warehouse.completeness import check_complete
from mfcore.warehouse.ledger import SAMPLE, Entry, versions
from mfcore.warehouse.repeats import EVENT, check_overlap, count_shared, events_of
from mfcore.warehouse.staging import Read, Staged


@dataclass
class Plan:
    kept: list[Entry]  # Their events stay.
    dropped: list[Entry] = field(default_factory=list)  # Their events go.
    added: dict[int, Read] = field(default_factory=dict)  # By the load number under which their events are stored.
    outcomes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # The sources that each befell.

    @property
    def ledger(self) -> list[Entry]:
        """What the `sources` table will hold."""
        return self.kept + [replace(read.entry, load=load) for load, read in self.added.items()]

    @property
    def new_entries(self) -> list[Entry]:
        return [read.entry for read in self.added.values()]

    def drop(self, entries: list[Entry]) -> None:
        self.kept = [entry for entry in self.kept if entry not in entries]
        self.dropped += entries


def plan_load(connection: Connection, staged: Staged, settings: SourceSettings) -> Plan:
    plan = Plan(staged.ledger)
    plan.outcomes["Unchanged"] += staged.unchanged
    if staged.reads and not staged.unchanged and not any(_has_content(read, plan) for read in staged.reads):
        raise InputError(f"{staged.reads[0].entry.name} has no rows of data.")
    if staged.reads and versions(plan.kept, SAMPLE):
        plan.drop(plan.kept)
        plan.outcomes["Removed, now that there is real data"].append(SAMPLE)
    contents = _contents(connection) if staged.reads else {}
    # All old rows go before any new ones come, or content that moved between two files would pass for a copy.
    changes = [change for read in staged.reads if (change := _make_way(connection, plan, read, contents, settings))]
    for load, read in changes:
        _admit(plan, load, read, contents)
    if gone := [entry for entry in plan.kept if entry.is_gone]:
        outcome = "Gone, but their rows are kept (see --missing-source)"
        if settings.missing_source == "drop":
            plan.drop(gone)
            outcome = "Gone, and their rows dropped"
        plan.outcomes[outcome] = list(dict.fromkeys(entry.name for entry in gone))
    if plan.added:
        _check(connection, plan, settings)
    return plan


def _has_content(read: Read, plan: Plan) -> bool:
    """A source that has become empty is judged later, as a changed one."""
    return bool(read.entry.row_count or versions(plan.kept, read.entry.name))


def _contents(connection: Connection) -> dict[int, object]:
    """For each load with events, a value that is equal where the events are. DuckDB's hashes are never stored."""
    events = events_of(None)
    counts = dict(connection.sql(f"SELECT load, count(*) FROM {events} GROUP BY load").fetchall())
    loads_of_count = Counter(counts.values())
    if equally_long := [load for load, count in counts.items() if loads_of_count[count] > 1]:
        query = f"SELECT load, (count(*), sum(hash({EVENT}))) FROM {events} WHERE load IN {equally_long} GROUP BY load"
        counts |= dict(connection.sql(query).fetchall())
    return counts


def _make_way(
    connection: Connection, plan: Plan, read: Read, contents: dict[int, object], settings: SourceSettings
) -> tuple[int, Read] | None:
    """Drop the versions that a source replaces, and say under which load it is stored. None if it is unchanged."""
    new, mode = read.entry, settings.changed_source
    if not (earlier := versions(plan.kept, new.name)):
        return new.load, read
    last = earlier[-1]
    has_same_events = contents.get(last.load) == contents.get(new.load)
    may_have_other_rejects = last.row_count != new.row_count or (new.stamp and len(read.cleaned.rejects))
    if has_same_events and last.reading == new.reading and not may_have_other_rejects:
        seen_now = replace(new, load=last.load, most_rows=last.most_rows)
        plan.kept = [seen_now if entry is last else entry for entry in plan.kept]
        plan.outcomes["Unchanged"].append(new.name)
        return None
    is_reread = has_same_events or bool(new.file_digest and last.file_digest == new.file_digest)
    if mode != "replace" and not is_reread:
        check_complete(connection, earlier, read, may_shrink=mode == "append")
    if mode == "mirror":
        read = replace(read, entry=replace(new, most_rows=max(new.row_count, last.most_rows)))
    if mode == "replace" or (mode == "mirror" and not is_reread):
        outdated = earlier
    else:
        outdated = [last] if is_reread or _has_only_grown(connection, last, new) else []
    plan.drop(outdated)
    if any(version.reading != new.reading for version in versions(plan.kept, new.name)):
        plan.outcomes["Rows appended earlier stay as they were read"].append(new.name)
    return (last.load if is_reread else new.load), read  # Reading it again does not make it newer.


def _has_only_grown(connection: Connection, last: Entry, new: Entry) -> bool:
    return count_shared(connection, events_of([last]), events_of([new])) == count_rows(connection, events_of([last]))


def _admit(plan: Plan, load: int, read: Read, contents: dict[int, object]) -> None:
    """Add a source's events, unless another source holds just the same."""
    new = read.entry
    content = contents.get(new.load)
    originals = [
        entry
        for entry in plan.kept + plan.new_entries
        if content and (contents.get(entry.load), entry.implicit) == (content, new.implicit)
    ]
    if not all(entry.is_gone for entry in originals):
        plan.outcomes["Skipped, as the same content is already loaded"].append(new.name)
        return
    plan.drop(originals)  # The source was saved again under another name.
    if originals or versions(plan.dropped, new.name):
        outcome = "Replaced"
    elif versions(plan.kept, new.name):
        outcome = "Appended"
    else:
        outcome = "Loaded" if new.row_count else "Empty"
    plan.outcomes[outcome].append(new.name)
    plan.added[load] = read


def _check(connection: Connection, plan: Plan, settings: SourceSettings) -> None:
    kinds = {entry.implicit: entry.name for entry in plan.ledger}
    if True in kinds and False in kinds:
        raise InputError(
            f"{kinds[False]} is read as ratings, but {kinds[True]} as implicit events. The two cannot be mixed. "
            "Load all sources with --implicit or all without it, or give each kind its own --dir."
        )
    check_rejects({read.entry.name: read.cleaned for read in plan.added.values()}, settings.max_rejected)
    if True in kinds and settings.overlap == "ask":
        check_overlap(connection, plan.kept, plan.new_entries)
    if False in kinds and not settings.scale:
        new, old = (_tally(connection, entries) for entries in (plan.new_entries, plan.kept))
        name = plan.new_entries[0].name + (" and the other new sources" if len(plan.added) > 1 else "")
        markers = [text for entry in plan.ledger for text in entry.options.get("unrated", [])]
        check_scale(name, new, old["value"], as_numbers(pl.Series(markers, dtype=pl.String)).drop_nulls().to_list())


def _tally(connection: Connection, entries: list[Entry]) -> pl.DataFrame:
    query = f"SELECT value, count(*) AS count FROM {events_of(entries)} WHERE value NOT NULL GROUP BY value"
    return pl.DataFrame(connection.sql(query))
