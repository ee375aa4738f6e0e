"""The stored events as Ratings: in memory, or in shards on Dask workers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from mfcore.data.ids import Ids
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.data.shards import ShardedRows
from mfcore.errors import InputError
from mfcore.sources.settings import SourceSettings
from mfcore.sql import Connection, query_frame, quoted_text
from mfcore.threads import balanced_edges
from mfcore.warehouse.workspace import remove

if TYPE_CHECKING:
    from mfcore.cluster import Cluster


@dataclass(frozen=True)
class Sharding:
    """Into how many blocks of users the ratings are cut, for whom, and by way of which folder."""

    count: int
    cluster: "Cluster"
    folder: Path


def load_ratings(connection: Connection, sharding: Sharding | None = None) -> Ratings:
    """What the `ratings` view holds."""
    [(implicit,)] = connection.sql("SELECT bool_or(implicit) FROM sources").fetchall()
    [(count, timed)] = connection.sql("SELECT count(*), count(time) FROM keyed_events").fetchall()
    if not count:
        raise InputError("The workspace holds no ratings yet. Give it some with `mfrec run FILE`.")
    (users, row_of_key), (items, column_of_key) = (_indexed(connection, role) for role in ("user", "item"))
    events = f"SELECT * {'' if timed else 'EXCLUDE time'} FROM keyed_events"
    as_rows = partial(_as_rows, implicit, column_of_key, len(items))
    if sharding:
        rows = _shards(connection, events, row_of_key, len(users), as_rows, sharding)
    else:
        rows = as_rows(len(users), _renumbered(pl.DataFrame(connection.sql(events)), row_of_key))
    return Ratings(users, items, rows, implicit).merged()


def seen_events_sql(settings: SourceSettings) -> str:
    """A query for the user_key and item_key of the events that keep an item out of its user's list."""
    return "SELECT user_key, item_key FROM keyed_events"


def _renumbered(events: pl.DataFrame, row_of_key: np.ndarray) -> pl.DataFrame:
    return events.with_columns(user_key=row_of_key[events["user_key"].to_numpy()])


def _as_rows(implicit: bool, column_of_key: np.ndarray, items: int, users: int, events: pl.DataFrame) -> Rows:
    """From events whose user_key is a row number already."""
    # Sorted, so that neither the sums nor the order of a pair's events depend on the order of the rows.
    events = events.sort(pl.col("^time$"), "value") if implicit else _without_outranked(events)
    rows, columns = events["user_key"].to_numpy(writable=True), column_of_key[events["item_key"].to_numpy()]
    values, times = (
        events["value"].to_numpy(writable=True),
        events["time"].to_numpy() / 1000 if "time" in events else None,
    )
    del events
    return Rows.sorted(rows, columns, values, times, (users, items))


def _shards(
    connection: Connection, events: str, row_of_key: np.ndarray, users: int, as_rows: Callable, sharding: Sharding
) -> Rows:
    """DuckDB writes each block's events to a folder, from which a worker reads them."""
    places = pl.DataFrame(connection.sql("SELECT user_key AS key, count(*) AS size FROM keyed_events GROUP BY key"))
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


def _without_outranked(events: pl.DataFrame) -> pl.DataFrame:
    """Settle the repeats that Ratings cannot: those across loads, and those of a rating and a mere sighting."""
    rank = pl.col("value").is_not_null(), pl.col("^time$"), pl.col("load")
    pair = pl.col("user_key").cast(pl.UInt64) * 2**32 + pl.col("item_key")
    # Each such repeat has a row outside the largest load, or an unrated one. Those are usually few.
    is_minor = (pl.col("load") != events["load"].rle().struct.unnest().sort("len")["value"][-1]) | ~rank[0]
    minor_pairs = events.filter(is_minor).select(pair).to_series()
    if minor_pairs.is_empty():
        return events
    pairs = events.select(pair).to_series()
    ordered = np.sort(pairs.filter(pairs.is_in(minor_pairs.implode())).to_numpy())
    is_repeated = pairs.is_in(pl.Series(ordered[1:][ordered[1:] == ordered[:-1]]).implode())
    winners = events.filter(is_repeated).sort(*rank, "value").unique(["user_key", "item_key"], keep="last")
    return pl.concat([events.filter(~is_repeated), winners])


def _indexed(connection: Connection, role: str) -> tuple[Ids, np.ndarray]:
    """The ids, and each key's place among them."""
    known = pl.DataFrame(connection.sql(f"SELECT key, id FROM {role}_keys")).sort("id")
    index_of_key = np.zeros(known["key"].to_numpy().max() + 1, np.uint32)
    index_of_key[known["key"].to_numpy()] = np.arange(len(known))
    return Ids(known["id"]), index_of_key


def ratings_digest(ratings: Ratings) -> str:
    """The same for the same ratings, whatever files they came in."""
    ids = ratings.users.values.to_list(), ratings.items.values.to_list()
    blocks = (ratings.events or ratings).by_user.gather(_block_digest)
    return hashlib.sha256(repr((ratings.implicit, ids, blocks)).encode()).hexdigest()


def _block_digest(block: Rows) -> str:
    digest = hashlib.sha256()
    for array in (block.indptr, block.indices, block.values, block.times):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
