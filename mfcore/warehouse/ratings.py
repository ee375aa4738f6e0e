"""The stored events as a Dataset: in memory, or in shards on Dask workers."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import Ids
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.data.shards import ShardedRows
from mfcore.errors import InputError
from mfcore.sources.settings import SourceSettings
from mfcore.sql import Connection, query_frame, quoted_text
from mfcore.threads import balanced_edges
from mfcore.warehouse.event_types import UNTYPED, type_names
from mfcore.warehouse.files import remove

if TYPE_CHECKING:
    from mfcore.cluster import Cluster

_COUNTED = "FROM keyed_events WHERE NOT is_superseded"


@dataclass(frozen=True)
class Sharding:
    """Into how many blocks of users the ratings are cut, for whom, and by way of which folder."""

    count: int
    cluster: "Cluster"
    folder: Path


def load_dataset(
    connection: Connection, settings: SourceSettings, sharding: Sharding | None = None, user_keys: Sequence[int] = ()
) -> Dataset:
    """The events that count, weighted by type, and the items. With `user_keys`, only those users have events."""
    [(implicit,)] = connection.sql("SELECT bool_or(implicit) FROM sources").fetchall()
    [(count, timed)] = connection.sql(f"SELECT count(*), count(time) {_COUNTED}").fetchall()
    if not count:
        raise InputError("The workspace holds no ratings yet. Give it some with `mfrec run FILE`.")
    (users, row_of_key), (items, column_of_key) = (_indexed(connection, role) for role in ("user", "item"))
    name_of_key = type_names(connection)
    types = tuple(sorted(set(name_of_key.values())))
    columns = ["user_key", "item_key", "value"] + ["time"] * bool(timed)
    if types:
        cases = (f"WHEN {key} THEN {types.index(name)}" for key, name in name_of_key.items())
        columns.append(f"(CASE coalesce(type_key::BIGINT, -1) {' '.join(cases)} END)::UTINYINT AS type")
    events = f"SELECT {', '.join(columns)} {_COUNTED}"
    if user_keys:
        events += f" AND user_key IN (SELECT unnest({list(user_keys)}))"
    weights = np.array([settings.events.get(name, 1) for name in types], np.float32)
    as_rows = partial(_as_rows, implicit, weights, column_of_key, len(items))
    if sharding:
        rows = _shards(connection, events, row_of_key, len(users), as_rows, sharding)
    else:
        rows = as_rows(len(users), _renumbered(pl.DataFrame(connection.sql(events)), row_of_key))
    seen_types = (
        tuple(name for name in types if name in settings.seen_events) if types and settings.seen_events else None
    )
    catalogue = pl.DataFrame(connection.table("items"))
    return Dataset(
        Ratings(users, items, rows, implicit).merged(), catalogue, types, seen_types, tuple(weights.tolist())
    )


def seen_events_sql(settings: SourceSettings) -> str:
    """A query for the user_key and item_key of the events that keep an item out of its user's list."""
    events = "SELECT user_key, item_key FROM keyed_events"
    if not settings.seen_events:
        return events
    names = ", ".join(map(quoted_text, settings.seen_events))
    return f"""{events} LEFT JOIN type_keys ON key = type_key
        WHERE coalesce(id, '{UNTYPED}') IN ({names}) OR NOT EXISTS (FROM type_keys)"""


def _renumbered(events: pl.DataFrame, row_of_key: np.ndarray) -> pl.DataFrame:
    return events.with_columns(user_key=row_of_key[events["user_key"].to_numpy()])


def _as_rows(
    implicit: bool, weights: np.ndarray, column_of_key: np.ndarray, items: int, users: int, events: pl.DataFrame
) -> Rows:
    """From events whose user_key is a row number already."""
    if implicit:  # Sorted, so that neither the sums nor the order of a pair's events depend on the order of the rows.
        events = events.sort(name for name in ("time", "type", "value") if name in events)
    rows, columns = events["user_key"].to_numpy(writable=True), column_of_key[events["item_key"].to_numpy()]
    values = events["value"].to_numpy(writable=True)
    times = events["time"].to_numpy() / 1000 if "time" in events else None
    types = events["type"].to_numpy() if "type" in events else None
    del events
    if types is not None:
        values *= weights[types]
    return Rows.sorted(rows, columns, values, times, (users, items), types)


def _shards(
    connection: Connection, events: str, row_of_key: np.ndarray, users: int, as_rows: Callable, sharding: Sharding
) -> Rows:
    """DuckDB writes each block's events to a folder, from which a worker reads them."""
    places = pl.DataFrame(connection.sql(f"SELECT user_key AS key, count(*) AS size {_COUNTED} GROUP BY key"))
    places = places.with_columns(row=row_of_key[places["key"].to_numpy()]).sort("row")
    edges = np.unique(balanced_edges(np.append(0, places["size"].cum_sum()), sharding.count))
    shard = np.searchsorted(edges, np.arange(users), "right") - 1
    places = places.select("key", shard=shard, row=(np.arange(users) - edges[shard]).astype(np.uint32))
    remove(sharding.folder)
    query_frame(
        connection,
        f"""COPY (SELECT e.* REPLACE (row AS user_key), shard FROM ({events}) AS e JOIN frame ON key = user_key)
        TO {quoted_text(sharding.folder)} (FORMAT parquet, PARTITION_BY shard)""",
        places,
    )
    shared = sharding.cluster.share(as_rows)
    blocks = sharding.cluster.deal(
        (_read_shard, shared, int(size), sharding.folder / f"shard={number}")
        for number, size in enumerate(np.diff(edges))
    )
    return ShardedRows(sharding.cluster, blocks)


def _read_shard(as_rows: Callable, users: int, folder: Path) -> Rows:
    if not folder.is_dir():
        raise InputError(f"With --shards, every Dask worker must be able to read {folder.parent}, and one cannot.")
    return as_rows(users, pl.read_parquet(sorted(folder.iterdir()), glob=False))


def _indexed(connection: Connection, role: str) -> tuple[Ids, np.ndarray]:
    """The ids, and each key's place among them."""
    known = pl.DataFrame(connection.sql(f"SELECT key, id FROM {role}_keys")).sort("id")
    index_of_key = np.zeros(known["key"].to_numpy().max() + 1, np.uint32)
    index_of_key[known["key"].to_numpy()] = np.arange(len(known))
    return Ids(known["id"]), index_of_key


def dataset_digest(dataset: Dataset) -> str:
    """The same for the same events, whatever files they came in. The catalogue has a digest of its own."""
    ratings = dataset.ratings
    ids = ratings.users.values.to_list(), ratings.items.values.to_list()
    blocks = (ratings.events or ratings).by_user.gather(_block_digest)
    types = (dataset.event_types, dataset.seen_types) if dataset.event_types else ()
    return hashlib.sha256(repr((ratings.implicit, ids, blocks, *types)).encode()).hexdigest()


def _block_digest(block: Rows) -> str:
    digest = hashlib.sha256()
    for array in (block.indptr, block.indices, block.values, block.times, block.types):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
