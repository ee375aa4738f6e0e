-- How each list that may still be judged was made. Its floors are made from this, so they know no more than it did.
CREATE TABLE live_lists (
    run_id INTEGER NOT NULL,
    list VARCHAR NOT NULL,
    top_n INTEGER NOT NULL,
    keep_seen BOOLEAN NOT NULL,
    only_seen BOOLEAN NOT NULL,
    item_ids VARCHAR[] NOT NULL,     -- the items that its rules allowed
    users FLOAT[] NOT NULL,          -- each one's distinct users
    recent_users FLOAT[] NOT NULL,   -- the same for each half-life of trends, item by item
    approval FLOAT[] NOT NULL        -- the share of its raters who liked it, over the usual share
);

-- The published table of this name describes the columns. Neither of these tables holds a user's id.
CREATE TABLE live_quality (
    run_id INTEGER NOT NULL,
    list VARCHAR NOT NULL,
    users INTEGER NOT NULL,
    ndcg DOUBLE NOT NULL,
    floor_ndcg DOUBLE NOT NULL,
    floor VARCHAR NOT NULL,
    hit_rate DOUBLE NOT NULL,
    floor_hit_rate DOUBLE NOT NULL,
    mean_squared_lift DOUBLE NOT NULL,
    sent BOOLEAN NOT NULL,
    top_n INTEGER NOT NULL,
    judged_in_run_id INTEGER NOT NULL,
    judged_at TIMESTAMP NOT NULL,
    keep_seen BOOLEAN NOT NULL,
    only_seen BOOLEAN NOT NULL,
    floor_ndcgs STRUCT(name VARCHAR, ndcg DOUBLE)[] NOT NULL  -- of every floor, to tell which does best over time
);
