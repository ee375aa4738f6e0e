-- What `mfrec sent` recorded. Of an item that went to a user several times in one list, the latest sending is kept.
CREATE TABLE sent (
    list VARCHAR NOT NULL,
    user_id VARCHAR NOT NULL,
    item_id VARCHAR NOT NULL,
    rank INTEGER NOT NULL,
    run_id INTEGER NOT NULL,    -- the run that published the list
    sent_at TIMESTAMP NOT NULL  -- UTC
);
