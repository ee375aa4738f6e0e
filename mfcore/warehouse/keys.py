"""The numbers that stand for ids in the events, and the users who may never have one again."""

import polars as pl

from mfcore.sql import Connection, query_frame

_DIGEST_OF_ID = "sha256((SELECT salt FROM salt) || id)"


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
