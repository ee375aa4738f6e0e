CREATE TABLE runs (
    run_id INTEGER NOT NULL,
    kind VARCHAR NOT NULL,        -- train, update, rollback or forget
    status VARCHAR NOT NULL,      -- running, published, unchanged, done, refused, failed or interrupted
    started_at TIMESTAMP NOT NULL,  -- UTC
    seconds DOUBLE,
    model_run_id INTEGER,         -- the training whose model this run published
    note VARCHAR,
    training_key VARCHAR,         -- a digest of the ratings and the settings that shape a model
    listing_key VARCHAR,          -- the same, with everything else that shapes the published tables
    summary JSON                  -- data counts, and for a training its settings and scores
);

-- One table, run_N, for each kept training: dropping a table frees its space at once, and deleting rows does not.
CREATE SCHEMA models;
