"""Events get a type and a mark for those that do not count, and ids lose their .0."""

from mfcore.sources.times import latest_time
from mfcore.sql import Connection
from mfcore.warehouse.keys import IS_FORGOTTEN, drop_unused_keys
from mfcore.warehouse.ledger import read_ledger
from mfcore.warehouse.repeats import mark_superseded

TABLES = r"""
DROP VIEW ratings;
DROP VIEW events;
CREATE TEMP MACRO canonical(id) AS regexp_replace(id, '^(-?[0-9]+)\.0$', '\1');

-- most_rows is the highest row_count since the source was last replaced on purpose.
-- The mark in `reading` has each file read once more, for the times and types that it was not searched for.
CREATE OR REPLACE TABLE sources AS
SELECT * EXCLUDE events_digest REPLACE (json_merge_patch(reading, '{"format": 1}')::VARCHAR AS reading),
    row_count AS most_rows
FROM sources;

-- The ids of the last items file in its own order, and the most that there have been.
CREATE TABLE items_source (most_rows BIGINT NOT NULL, item_ids VARCHAR[] NOT NULL);
INSERT INTO items_source SELECT count(*), list(item_id ORDER BY item_id) FROM items HAVING count(*) > 0;

CREATE TABLE type_keys (key UINTEGER NOT NULL, id VARCHAR NOT NULL);
CREATE TABLE event_weights (event_type VARCHAR NOT NULL, weight DOUBLE NOT NULL);

ALTER TABLE keyed_events RENAME TO old_events;
-- Naming the compression spares DuckDB from trying each kind, which is a fifth of the time that an insert takes.
CREATE TABLE keyed_events (
    load INTEGER NOT NULL USING COMPRESSION rle,
    user_key UINTEGER NOT NULL USING COMPRESSION bitpacking,
    item_key UINTEGER NOT NULL USING COMPRESSION bitpacking,
    type_key UINTEGER USING COMPRESSION bitpacking,
    value FLOAT USING COMPRESSION alp,         -- a rating or a weight; NULL means seen, but not rated
    time BIGINT USING COMPRESSION bitpacking,  -- milliseconds since 1970
    -- Superseded by a later rating, or by the same event in another source.
    is_superseded BOOLEAN NOT NULL DEFAULT false USING COMPRESSION rle
);

CREATE VIEW events AS
SELECT sources.name AS source, load, users.id AS user_id, items.id AS item_id,
    value::VARCHAR::DOUBLE AS value,  -- by way of text, so that 4.1 stays 4.1
    epoch_ms(time) AS occurred_at, implicit, types.id AS event_type, is_superseded
FROM keyed_events
JOIN sources USING (load)
JOIN user_keys AS users ON users.key = user_key
JOIN item_keys AS items ON items.key = item_key
LEFT JOIN type_keys AS types ON types.key = type_key
WHERE NOT (implicit AND is_superseded);

CREATE VIEW ratings AS
SELECT user_id, item_id, value AS rating, occurred_at AS rated_at FROM events WHERE NOT implicit AND NOT is_superseded
UNION ALL
SELECT user_id, item_id, sum(value * coalesce(weight, 1)), max(occurred_at)
FROM events LEFT JOIN event_weights ON event_weights.event_type = coalesce(events.event_type, 'other')
WHERE implicit GROUP BY user_id, item_id;
"""


def upgrade(connection: Connection) -> None:
    connection.execute(TABLES)
    for role in ("user", "item"):
        connection.execute(
            f"""CREATE TEMP TABLE merged_{role} AS
            SELECT key AS {role}_key, min(key) OVER (PARTITION BY canonical(id)) AS new_{role}_key FROM {role}_keys;
            UPDATE {role}_keys SET id = canonical(id) WHERE id <> canonical(id)"""
        )
    connection.execute(
        f"""INSERT INTO keyed_events (load, user_key, item_key, value, time)
        SELECT load, new_user_key, new_item_key, value, if(time > {latest_time()}, NULL, time)
        FROM old_events JOIN merged_user USING (user_key) JOIN merged_item USING (item_key)
        WHERE user_key NOT IN (SELECT key FROM user_keys WHERE {IS_FORGOTTEN})
        ORDER BY old_events.rowid;
        UPDATE rejects SET user_id = canonical(user_id);
        UPDATE items SET item_id = canonical(item_id) WHERE canonical(item_id) NOT IN (SELECT item_id FROM items);
        DROP TABLE old_events; DROP TABLE merged_user; DROP TABLE merged_item; DROP MACRO canonical"""
    )
    drop_unused_keys(connection)
    mark_superseded(connection, read_ledger(connection))
