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
from mfcore.warehouse.ledger import SAMPLE, LedgerEntry, versions
from mfcore.warehouse.repeats import EVENT, check_overlap, count_shared, events_of
from mfcore.warehouse.staging import StagedLoad, StagedSource


@dataclass
class LoadPlan:
    """What a load will do to the ledger and to the stored events."""

    kept: list[LedgerEntry]  # Their events stay.
    dropped: list[LedgerEntry] = field(default_factory=list)  # Their events go.
    added: dict[int, StagedSource] = field(default_factory=dict)  # By the load number that their events get.
    outcomes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # Sources, by outcome.

    @property
    def ledger(self) -> list[LedgerEntry]:
        """Return what the `sources` table will hold."""
        return self.kept + [replace(source.entry, load=load) for load, source in self.added.items()]

    @property
    def new_entries(self) -> list[LedgerEntry]:
        return [source.entry for source in self.added.values()]

    def drop(self, entries: list[LedgerEntry]) -> None:
        self.kept = [entry for entry in self.kept if entry not in entries]
        self.dropped += entries


def plan_load(connection: Connection, staged: StagedLoad, settings: SourceSettings) -> LoadPlan:
    plan = LoadPlan(staged.ledger)
    plan.outcomes["Unchanged"] += staged.unchanged
    if staged.changed and not staged.unchanged and not any(_has_content(source, plan) for source in staged.changed):
        raise InputError(f"{staged.changed[0].entry.name} has no rows of data.")
    if staged.changed and versions(plan.kept, SAMPLE):
        plan.drop(plan.kept)
        plan.outcomes["Removed, now that there is real data"].append(SAMPLE)
    fingerprints = _fingerprints(connection) if staged.changed else {}
    # All old rows go before any new ones come, or content that moved between two files would pass for a copy.
    changes = [_drop_replaced(connection, plan, source, fingerprints, settings) for source in staged.changed]
    for load, source in filter(None, changes):
        _admit(plan, load, source, fingerprints)
    if gone := [entry for entry in plan.kept if entry.is_gone]:
        outcome = "Gone, but their rows are kept (see --missing-source)"
        if settings.missing_source == "drop":
            plan.drop(gone)
            outcome = "Gone, and their rows dropped"
        plan.outcomes[outcome] = list(dict.fromkeys(entry.name for entry in gone))
    if plan.added:
        _check(connection, plan, settings)
    return plan


def _has_content(source: StagedSource, plan: LoadPlan) -> bool:
    """Return whether a source has rows, or once had. One that has become empty is judged later, as a changed one."""
    return bool(source.entry.row_count or versions(plan.kept, source.entry.name))


def _fingerprints(connection: Connection) -> dict[int, object]:
    """Return a value for each load with events, which is equal where the events are.

    DuckDB's hashes are never stored.
    """
    events = events_of(None)
    counts = dict(connection.sql(f"SELECT load, count(*) FROM {events} GROUP BY load").fetchall())
    loads_of_count = Counter(counts.values())
    if equally_long := [load for load, count in counts.items() if loads_of_count[count] > 1]:
        query = f"SELECT load, (count(*), sum(hash({EVENT}))) FROM {events} WHERE load IN {equally_long} GROUP BY load"
        counts |= dict(connection.sql(query).fetchall())
    return counts


def _drop_replaced(
    connection: Connection,
    plan: LoadPlan,
    source: StagedSource,
    fingerprints: dict[int, object],
    settings: SourceSettings,
) -> tuple[int, StagedSource] | None:
    """Drop the versions that a source replaces.

    Return it with the load to store it under, or None if it is unchanged.
    """
    new, mode = source.entry, settings.changed_source
    if not (earlier := versions(plan.kept, new.name)):
        return new.load, source
    last = earlier[-1]
    has_same_events = fingerprints.get(last.load) == fingerprints.get(new.load)
    may_have_other_rejects = last.row_count != new.row_count or (new.stamp and len(source.cleaned.rejects))
    if has_same_events and last.reading == new.reading and not may_have_other_rejects:
        seen_now = replace(new, load=last.load, most_rows=last.most_rows)
        plan.kept = [seen_now if entry is last else entry for entry in plan.kept]
        plan.outcomes["Unchanged"].append(new.name)
        return None
    is_reread = has_same_events or bool(new.file_digest and last.file_digest == new.file_digest)
    if mode != "replace" and not is_reread:
        check_complete(connection, earlier, source, may_shrink=mode == "append")
    if mode == "mirror":
        source = replace(source, entry=replace(new, most_rows=max(new.row_count, last.most_rows)))
    if mode == "replace" or (mode == "mirror" and not is_reread):
        outdated = earlier
    else:
        outdated = [last] if is_reread or _has_only_grown(connection, last, new) else []
    plan.drop(outdated)
    if any(version.reading != new.reading for version in versions(plan.kept, new.name)):
        plan.outcomes["Rows appended earlier stay as they were read"].append(new.name)
    return (last.load if is_reread else new.load), source  # Reading it again does not make it newer.


def _has_only_grown(connection: Connection, last: LedgerEntry, new: LedgerEntry) -> bool:
    return count_shared(connection, events_of([last]), events_of([new])) == count_rows(connection, events_of([last]))


def _admit(plan: LoadPlan, load: int, source: StagedSource, fingerprints: dict[int, object]) -> None:
    """Add a source's events, unless another source holds just the same."""
    new = source.entry
    fingerprint = fingerprints.get(new.load)
    originals = [
        entry
        for entry in plan.kept + plan.new_entries
        if fingerprint and (fingerprints.get(entry.load), entry.implicit) == (fingerprint, new.implicit)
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
    plan.added[load] = source


def _check(connection: Connection, plan: LoadPlan, settings: SourceSettings) -> None:
    """Refuse new sources that are of the wrong kind, have too many rejects, overlap, or break the rating scale."""
    source_of_kind = {entry.implicit: entry.name for entry in plan.ledger}
    rating_source, implicit_source = source_of_kind.get(False), source_of_kind.get(True)
    if rating_source is not None and implicit_source is not None:
        raise InputError(
            f"{rating_source} is read as ratings, but {implicit_source} as implicit events. The two cannot be mixed. "
            "Load all sources with --implicit or all without it, or give each kind its own --dir."
        )
    check_rejects({source.entry.name: source.cleaned for source in plan.added.values()}, settings.max_rejected)
    if implicit_source is not None and settings.overlap == "ask":
        check_overlap(connection, plan.kept, plan.new_entries)
    if rating_source is not None and not settings.scale:
        new, old = _value_counts(connection, plan.new_entries), _value_counts(connection, plan.kept)
        name = plan.new_entries[0].name + (" and the other new sources" if len(plan.added) > 1 else "")
        markers = [text for entry in plan.ledger for text in entry.options.get("unrated", [])]
        numeric_markers = as_numbers(pl.Series(markers, dtype=pl.String)).drop_nulls().to_list()
        check_scale(name, new, earlier=old["value"], earlier_markers=numeric_markers)


def _value_counts(connection: Connection, entries: list[LedgerEntry]) -> pl.DataFrame:
    query = f"SELECT value, count(*) AS count FROM {events_of(entries)} WHERE value NOT NULL GROUP BY value"
    return pl.DataFrame(connection.sql(query))
