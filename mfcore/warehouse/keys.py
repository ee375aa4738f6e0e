"""The numbers that stand for ids in the events, and the users who may never have one again."""

import polars as pl

from mfcore.sources.values import canonical_ids
from mfcore.sql import Connection, query_frame

ROLES = "user", "item", "type"
_DIGEST = "sha256((SELECT salt FROM salt) || {})"
# Format 1 kept the digest of an id as it was typed, which may have been with .0.
IS_FORGOTTEN = f"""(
    {_DIGEST.format("id")} IN (FROM forgotten)
    OR (id ~ '^-?[0-9]+$' AND {_DIGEST.format("id || '.0'")} IN (FROM forgotten))
)"""


def keys_of(connection: Connection, role: str, ids: pl.Series) -> pl.Series:
    """Return the number that stands for each of these categorical ids.

    New ids get one, and forgotten users get null.
    """
    if not ids.count():
        return ids.to_physical()
    known = pl.DataFrame(connection.sql(f"SELECT key, id FROM {role}_keys"))
    codes = ids.to_physical().to_frame().lazy().unique().drop_nulls().collect().to_series()
    distinct = pl.DataFrame({"id": codes.cat.to(ids.dtype).cast(pl.String), "code": codes})
    new = distinct.join(known, on="id", how="anti").select("id").sort("id")
    if role == "user":
        new = new.filter(is_not_forgotten(connection, new["id"]))
    next_key = known.select(pl.col("key").max() + 1).item() or 0
    new = new.with_row_index("key", next_key)
    query_frame(connection, f"INSERT INTO {role}_keys FROM frame", new)
    keyed = distinct.join(pl.concat([known, new]), on="id")
    key_of_code = pl.repeat(None, int(codes.to_numpy().max()) + 1, dtype=pl.UInt32, eager=True)
    return key_of_code.scatter(keyed["code"], keyed["key"]).gather(ids.to_physical())


def drop_unused_keys(connection: Connection) -> None:
    for role in ROLES:
        used = f"SELECT DISTINCT {role}_key FROM keyed_events WHERE {role}_key NOT NULL"
        connection.execute(f"DELETE FROM {role}_keys WHERE key NOT IN ({used})")


def delete_users(connection: Connection, user_ids: list[str]) -> int:
    """Delete these users, bar them from later loads, and count their events. The caller owns any transaction."""
    ids = {"ids": canonical_ids(user_ids)}
    digests = f"SELECT {_DIGEST.format('id')} FROM unnest($ids::VARCHAR[]) AS given(id)"
    connection.execute(f"INSERT INTO forgotten {digests} EXCEPT FROM forgotten", ids)
    connection.execute("DELETE FROM rejects WHERE user_id IN $ids::VARCHAR[]", ids)
    [(removed,)] = connection.execute(
        "DELETE FROM keyed_events WHERE user_key IN (SELECT key FROM user_keys WHERE id IN $ids::VARCHAR[])", ids
    ).fetchall()
    drop_unused_keys(connection)
    return removed


def is_not_forgotten(connection: Connection, user_ids: pl.Series) -> pl.Series:
    """Return a mask of the ids that are still allowed."""
    ids = user_ids.cast(pl.String).alias("id")
    barred = query_frame(connection, f"SELECT id FROM frame WHERE {IS_FORGOTTEN}", ids.unique().to_frame())
    return ~ids.is_in(barred["id"].implode()).fill_null(False)
