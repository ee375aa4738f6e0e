-- These are the tables of format 1. 002-events.py replaces sources, keyed_events and both views.

-- One row for each file, table or frame that was loaded. An appended file has one for each of its versions.
CREATE TABLE sources (
    load INTEGER NOT NULL,         -- rises with each source that is loaded
    name VARCHAR NOT NULL,         -- an absolute path, an address without its password, or a frame's name
    path VARCHAR,                  -- NULL unless it is a file
    relative_name VARCHAR,         -- as seen from the workspace, so that the two can move together
    stamp VARCHAR,                 -- the file's size and times: while they hold, it is not opened
    file_digest VARCHAR,
    events_digest VARCHAR NOT NULL,
    reading VARCHAR NOT NULL,      -- the settings that it was read with, as JSON
    row_count BIGINT NOT NULL,     -- filtered and rejected rows included
    ends_mid_line BOOLEAN NOT NULL,
    implicit BOOLEAN,              -- NULL when it has no events
    columns VARCHAR NOT NULL       -- which were chosen
);

-- Each id is stored once: numbers are several times quicker to write and to read back.
CREATE TABLE user_keys (key UINTEGER NOT NULL, id VARCHAR NOT NULL);
CREATE TABLE item_keys (key UINTEGER NOT NULL, id VARCHAR NOT NULL);
CREATE TABLE keyed_events (
    load INTEGER NOT NULL,
    user_key UINTEGER NOT NULL,
    item_key UINTEGER NOT NULL,
    value FLOAT,                   -- a rating or a weight; NULL means seen, but not rated
    time BIGINT                    -- milliseconds since 1970
);

CREATE VIEW events AS
SELECT sources.name AS source, load, users.id AS user_id, items.id AS item_id,
    value::VARCHAR::DOUBLE AS value,  -- by way of text, so that 4.1 stays 4.1
    epoch_ms(time) AS occurred_at, implicit
FROM keyed_events
JOIN sources USING (load)
JOIN user_keys AS users ON users.key = user_key
JOIN item_keys AS items ON items.key = item_key;

-- A rating beats an unrated row. Then the later time wins, then the later load, then the higher rating.
CREATE VIEW ratings AS
SELECT user_id, item_id, value AS rating, occurred_at AS rated_at FROM events WHERE NOT implicit
QUALIFY row_number() OVER (
    PARTITION BY user_id, item_id ORDER BY value IS NULL, occurred_at DESC NULLS LAST, load DESC, value DESC
) = 1
UNION ALL
SELECT user_id, item_id, sum(value), max(occurred_at) FROM events WHERE implicit GROUP BY user_id, item_id;

-- The row itself is not kept: in a broken one, there is no telling whose id is where.
CREATE TABLE rejects (
    source VARCHAR NOT NULL,
    line BIGINT NOT NULL,
    reason VARCHAR NOT NULL,
    user_id VARCHAR,
    load INTEGER NOT NULL
);

CREATE TABLE items (item_id VARCHAR NOT NULL, title VARCHAR);

CREATE TABLE salt AS SELECT uuid()::VARCHAR AS salt;
CREATE TABLE forgotten (digest VARCHAR NOT NULL);
