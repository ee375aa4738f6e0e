"""The way in: check sources quickly, load them, and say what happened."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from mfcore.errors import InputError
from mfcore.sources.columns import choose_columns
from mfcore.sources.find import Source, find_sources
from mfcore.sources.items import as_catalogue, check_items, read_catalogue
from mfcore.sources.readers import check_options, hints_for, open_source, opens_quickly
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import Table
from mfcore.sources.where import Where
from mfcore.sql import Connection, count_rows, spilling
from mfcore.threads import Progress
from mfcore.warehouse.event_types import store_weights
from mfcore.warehouse.items import clear_items, items_digest, store_items
from mfcore.warehouse.ledger import SAMPLE, read_ledger, versions
from mfcore.warehouse.loading import Load, load_sources

if TYPE_CHECKING:  # These load Numba, which storing the sources does not need.
    from mfcore.data.dataset import Dataset
    from mfcore.warehouse.ratings import Sharding

MIN_RATINGS = 10
NO_LOAD = Load([], added=0, removed=0, rejected=0, filtered=0)


@dataclass(frozen=True)
class Ingested:
    dataset: "Dataset"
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
    sources, hints = _sources_of(settings), hints_for(settings)
    first_two, others = sources[:2], sources[2:]
    for source in first_two + others[-1:]:
        if not opens_quickly(source, hints):
            continue
        head = open_source(source, hints).head
        if len(head.rows):
            Where(head, choose_columns(head, settings), settings).keeps(head)
        elif len(sources) == 1:
            raise InputError(f"{source.name} has no rows of data.")
    if settings.items:
        check_items(settings)


def ingest(
    connection: Connection,
    settings: SourceSettings,
    frames: Mapping[str, Any] = MappingProxyType({}),
    progress: Progress = lambda share: None,
    sharding: "Sharding | None" = None,
) -> Ingested:
    """Store the sources and frames, and read all that is then stored. The caller owns the transaction."""
    load = store_sources(connection, settings, frames, progress)
    return read_stored(connection, settings, sharding, load)


def store_sources(
    connection: Connection, settings: SourceSettings, frames: Mapping[str, Any], progress: Progress
) -> Load:
    """Bring the warehouse in line with the sources, the frames and the items. The caller owns the transaction."""
    sources = _sources_of(settings) + [Source(f"frame {name}", frame=frame) for name, frame in frames.items()]
    catalogue = read_catalogue(settings) if settings.items else None
    ledger = read_ledger(connection)
    has_real_data = bool(ledger) and not versions(ledger, SAMPLE)
    if not (sources or has_real_data):
        if catalogue:
            raise InputError("There is an items file, but no ratings. Name a source too.")
        settings = SourceSettings()
        if not ledger:
            from mfcore.data.sample import sample

            ratings, titles = sample()
            sources = [Source(SAMPLE, frame=ratings)]
            catalogue = as_catalogue(Table.of(SAMPLE, titles), settings)
    with spilling(connection):
        if sources and not has_real_data:
            clear_items(connection)
        load = load_sources(connection, sources, settings, lambda share: progress(0.6 * share))
        progress(0.8)
        _check_enough(connection, load.filtered)
        notes = load.notes + store_weights(connection, settings)
        if catalogue:
            notes.append(store_items(connection, catalogue, settings))
    progress(1.0)
    return replace(load, notes=notes)


def read_stored(
    connection: Connection, settings: SourceSettings, sharding: "Sharding | None" = None, load: Load = NO_LOAD
) -> Ingested:
    """Return what the warehouse holds now, after this load."""
    from mfcore.warehouse.ratings import dataset_digest, load_dataset

    with spilling(connection) if sharding else nullcontext():
        dataset = load_dataset(connection, settings, sharding)
    is_sample = bool(connection.execute("FROM sources WHERE name = ?", [SAMPLE]).fetchall())
    return Ingested(dataset, is_sample, dataset_digest(dataset), items_digest(connection), **asdict(load))


def _sources_of(settings: SourceSettings) -> list[Source]:
    sources = find_sources(settings)
    check_options(
        sources, hints_for(settings), table=settings.table, query=settings.query, delimiter=settings.delimiter
    )
    return sources


def _check_enough(connection: Connection, filtered: int) -> None:
    some = "FROM keyed_events WHERE value NOT NULL AND NOT is_superseded LIMIT 100000"  # Plenty to tell, and quick.
    usable = count_rows(connection, f"(SELECT DISTINCT user_key, item_key FROM ({some}) LIMIT {MIN_RATINGS})")
    if usable < MIN_RATINGS:
        cause = f" --where left out {filtered:,} rows." if filtered else ""
        raise InputError(f"Too little to validate: {usable} usable ratings, and {MIN_RATINGS} are needed.{cause}")
