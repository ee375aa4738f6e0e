"""The way in: check sources quickly, load them, and say what happened."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.sample import sample
from mfcore.errors import InputError
from mfcore.sources.cleaning import hints_for
from mfcore.sources.columns import choose_columns
from mfcore.sources.find import Source, find_sources
from mfcore.sources.items import item_columns, items_digest, read_items, store_items
from mfcore.sources.readers import UNREAD, read_table
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import Table
from mfcore.sources.where import meets_where
from mfcore.sql import Connection, connect
from mfcore.threads import Progress
from mfcore.warehouse.ledger import SAMPLE
from mfcore.warehouse.loading import Load
from mfcore.warehouse.ratings import Sharding, load_ratings, ratings_digest
from mfcore.warehouse.workspace import spilling

MIN_RATINGS = 10


@dataclass(frozen=True)
class Loaded:
    dataset: Dataset
    is_sample: bool
    ratings_key: str
    items_key: str
    notes: list[str] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    rejected: int = 0
    filtered: int = 0


def check_sources(settings: SourceSettings) -> None:
    """Raise what the first rows of a few sources already show to be wrong."""
    sources = find_sources(settings)
    for source in sources[:2] + sources[2:][-1:]:
        table = read_table(source, hints_for(settings), head_only=True)
        if len(table.rows):
            with connect() as connection:
                meets_where(connection, table, choose_columns(table, settings), settings)
        elif len(sources) == 1 and table is not UNREAD:
            raise InputError(f"{source.name} has no rows of data.")
    if settings.items and (items := read_items(settings, head_only=True)) is not UNREAD:
        item_columns(items, settings)


def ingest(
    connection: Connection,
    settings: SourceSettings,
    frames: Mapping[str, Any] = MappingProxyType({}),
    progress: Progress = lambda share: None,
    sharding: Sharding | None = None,
) -> Loaded:
    """Load the sources and frames. The caller owns the transaction."""
    sources = find_sources(settings) + [Source(f"frame {name}", frame=frame) for name, frame in frames.items()]
    items = read_items(settings) if settings.items else None
    with spilling(connection):
        return _ingest(connection, settings, sources, items, progress, sharding)


def _ingest(
    connection: Connection, settings: SourceSettings, sources: list[Source], items: Table | None,
    progress: Progress, sharding: Sharding | None,
) -> Loaded:  # fmt: skip
    load = Load(connection, settings)
    if items and not sources and all(entry.name == SAMPLE for entry in load.ledger.entries):
        raise InputError("There is an items file, but no ratings. Name a source too.")
    if not sources and not load.ledger.entries:
        ratings, titles = sample()
        sources, items, settings = [Source(SAMPLE, frame=ratings)], Table.of(SAMPLE, titles), SourceSettings()
        load = Load(connection, settings)
    load.run(sources, progress)
    progress(0.8)
    notes = _notes(load, sources)
    _check_enough(connection, load.filtered)
    if items:
        notes.append(store_items(connection, items, settings))
    loaded = stored(connection, settings, sharding)
    progress(1.0)
    return replace(
        loaded, notes=notes, added=load.added, removed=load.removed, rejected=load.rejected, filtered=load.filtered
    )


def stored(connection: Connection, settings: SourceSettings, sharding: Sharding | None = None) -> Loaded:
    """What the warehouse holds now."""
    with spilling(connection) if sharding else nullcontext():
        ratings = load_ratings(connection, sharding)
    is_sample = bool(connection.execute("FROM sources WHERE name = ?", [SAMPLE]).fetchall())
    dataset = Dataset(ratings, pl.DataFrame(connection.table("items")))
    return Loaded(dataset, is_sample, ratings_digest(ratings), items_digest(connection))


def _check_enough(connection: Connection, filtered: int) -> None:
    some = "FROM keyed_events WHERE value NOT NULL LIMIT 100000"  # Plenty to tell, and quick.
    pairs = f"SELECT DISTINCT user_key, item_key FROM ({some}) LIMIT {MIN_RATINGS}"
    if (usable := len(connection.sql(pairs).fetchall())) < MIN_RATINGS:
        cause = f" --where left out {filtered:,} rows." if filtered else ""
        raise InputError(f"Too little to validate: {usable} usable ratings, and {MIN_RATINGS} are needed.{cause}")


def _notes(load: Load, sources: list[Source]) -> list[str]:
    names = {source.name for source in sources}
    notes = [] if sources else ["No source was given, so the stored ratings are used, as they were read."]
    for outcome, concerned in load.outcomes.items():
        shown = (
            concerned[0]
            if len(concerned) == 1
            else f"{len(concerned):,} sources, from {concerned[0]} to {Path(concerned[-1]).name}"
        )
        notes.append(f"{outcome}: {shown}.")
    chosen = {
        entry.columns: None for entry in load.ledger.entries if entry.columns and (entry.name in names or not names)
    }
    notes += [f"Columns: {columns}." for columns in list(chosen)[-5:]]
    counts = {
        "added": load.added,
        "removed": load.removed,
        "filtered out by --where": load.filtered,
        "rejected (see the warehouse's rejects table)": load.rejected,
    }
    if any(counts.values()):
        notes.append("Rows: " + ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + ".")
    return notes
