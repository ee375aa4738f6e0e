"""Events in the warehouse: adding them, reading them as Ratings, and forgetting people."""

import hashlib
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.ids import Ids
from mfcore.data.ratings import Ratings
from mfcore.errors import InputError
from mfcore.warehouse.workspace import Connection

_DIGEST_OF_ID = "sha256((SELECT salt FROM salt) || id)"


class _Stream:
    """Hides a frame's type from DuckDB, which would otherwise ask for pyarrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.frame.__arrow_c_stream__(requested_schema)


def query_frame(connection: Connection, query: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Run a statement in which the frame is the table `frame`."""
    connection.register("frame", _Stream(frame))
    result = connection.sql(query)
    rows = pl.DataFrame() if result is None else pl.DataFrame(result)
    connection.unregister("frame")
    return rows


def keys_of(connection: Connection, role: str, ids: pl.Series) -> pl.Series:
    """The number that stands for each user or item id. New ids get one, and forgotten users get null."""
    known = pl.DataFrame(connection.sql(f"SELECT key, id FROM {role}_keys"))
    column = ids.alias("id").to_frame().lazy()
    distinct = column.unique().collect()
    new = distinct.join(known, on="id", how="anti").sort("id")
    if role == "user":
        new = new.filter(without_forgotten(connection, new["id"]))
    new = new.with_row_index("key", known.select(pl.col("key").max() + 1).item() or 0)
    query_frame(connection, f"INSERT INTO {role}_keys FROM frame", new)
    keys = distinct.join(pl.concat([known, new]), on="id", how="left", maintain_order="left")["key"]
    return keys.gather(column.select(pl.first().cast(pl.Enum(distinct["id"])).to_physical()).collect().to_series())


def drop_unused_keys(connection: Connection) -> None:
    for role in ("user", "item"):
        connection.execute(f"DELETE FROM {role}_keys WHERE key NOT IN (SELECT DISTINCT {role}_key FROM keyed_events)")


def load_ratings(connection: Connection) -> Ratings:
    """What the `ratings` view holds."""
    events = pl.DataFrame(connection.sql("FROM keyed_events"))
    if events.is_empty():
        raise InputError("The workspace holds no ratings yet. Give it some with `mfrec run FILE`.")
    [(implicit,)] = connection.sql("SELECT bool_or(implicit) FROM sources").fetchall()
    # Sorted, so that neither the sums nor the order of a pair's events depend on the order of the rows.
    events = events.sort("time", "value") if implicit else _without_outranked(events)
    users, user_index = _indexed(connection, "user", events["user_key"])
    items, item_index = _indexed(connection, "item", events["item_key"])
    times = events["time"].to_numpy() / 1000 if events["time"].count() else None
    values = events["value"].to_numpy(writable=True)
    return Ratings.from_indices(users, items, user_index, item_index, values, times, implicit)


def _without_outranked(events: pl.DataFrame) -> pl.DataFrame:
    """Settle the repeats that Ratings cannot: those across loads, and those of a rating and a mere sighting."""
    rank = pl.col("value").is_not_null(), pl.col("time"), pl.col("load")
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


def _indexed(connection: Connection, role: str, keys: pl.Series) -> tuple[Ids, np.ndarray]:
    known = pl.DataFrame(connection.sql(f"SELECT key, id FROM {role}_keys")).sort("id")
    index_of_key = np.zeros(known["key"].to_numpy().max() + 1, np.uint32)
    index_of_key[known["key"].to_numpy()] = np.arange(len(known))
    return Ids(known["id"]), index_of_key[keys.to_numpy()]


def ratings_digest(ratings: Ratings) -> str:
    """The same for the same ratings, whatever files they came in."""
    entries = ratings.events or ratings
    digest = hashlib.sha256(
        repr((ratings.implicit, ratings.users.values.to_list(), ratings.items.values.to_list())).encode()
    )
    for array in (entries.by_user.indptr, entries.by_user.indices, entries.values, entries.times):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def forget_users(connection: Connection, user_ids: list[str]) -> int:
    """Delete these users, bar them from later loads, and count their events. The caller owns any transaction."""
    ids = {"ids": user_ids}
    connection.execute(
        f"INSERT INTO forgotten SELECT {_DIGEST_OF_ID} FROM unnest($ids::VARCHAR[]) AS given(id) EXCEPT FROM forgotten",
        ids,
    )
    connection.execute("DELETE FROM rejects WHERE user_id IN $ids::VARCHAR[]", ids)
    [(removed,)] = connection.execute(
        "DELETE FROM keyed_events WHERE user_key IN (SELECT key FROM user_keys WHERE id IN $ids::VARCHAR[])", ids
    ).fetchall()
    drop_unused_keys(connection)
    return removed


def without_forgotten(connection: Connection, user_ids: pl.Series) -> pl.Series:
    """A mask of the ids that are still allowed."""
    ids = user_ids.cast(pl.String).alias("id")
    query = f"SELECT id FROM frame WHERE {_DIGEST_OF_ID} IN (FROM forgotten)"
    return ~ids.is_in(query_frame(connection, query, ids.unique().to_frame())["id"].implode()).fill_null(False)
