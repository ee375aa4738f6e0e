-- The published file. A trailing comment becomes the comment of its table or column.
CREATE TABLE recommendations (  -- Each user's list.
    user_id VARCHAR,  -- The user's own id. It is text, so quote it in a filter.
    rank INTEGER,  -- 1 is the best.
    item_id VARCHAR,  -- The recommended item.
    score DOUBLE,  -- What the list is sorted by. It compares items for one user, not users.
    predicted_rating DOUBLE,  -- On the rating scale. NULL when the data has no ratings.
    because_item_id VARCHAR  -- The most similar item among those that the user liked.
);
CREATE TABLE similar_items (  -- Each item's nearest neighbours.
    item_id VARCHAR,  -- The item.
    rank INTEGER,  -- 1 is the most similar.
    similar_item_id VARCHAR,  -- Its neighbour.
    similarity DOUBLE  -- A cosine, from -1 to 1, discounted for neighbours that few users know.
);
CREATE TABLE popular_items (  -- The list for an unknown user.
    rank INTEGER,  -- 1 is the best.
    item_id VARCHAR,  -- The recommended item.
    score DOUBLE,  -- What the list is sorted by.
    predicted_rating DOUBLE  -- For an unknown user. NULL when the data has no ratings.
);
CREATE TABLE users (  -- Everyone who has a list of their own.
    user_id VARCHAR,  -- The user's own id.
    rating_count BIGINT,  -- The items that they rated or saw.
    bias FLOAT,  -- Added to each of their predicted ratings.
    factors FLOAT[]  -- Their vector.
);
CREATE TABLE items (  -- Every item that someone rated or saw, with the columns of the items file.
    item_id VARCHAR,  -- The item's own id.
    title VARCHAR,  -- From the items file.
    rating_count BIGINT,  -- The users who rated or saw it.
    bias FLOAT,  -- Added to each of its predicted ratings.
    factors FLOAT[]  -- Its vector.
);
CREATE TABLE factor_items (  -- The well-known items at both ends of each leading factor, in an orthogonal basis.
    factor INTEGER,  -- 1 is the strongest.
    pole VARCHAR,  -- high or low.
    rank INTEGER,  -- 1 is the farthest out.
    item_id VARCHAR,  -- The item.
    loading DOUBLE  -- Its position on the factor.
);
CREATE TABLE leaderboard (  -- The candidates, on the same validation ratings.
    model VARCHAR,  -- The model's name.
    rmse DOUBLE,  -- Root mean squared error. NULL for a failed candidate, and when the data has no ratings.
    mae DOUBLE,  -- Mean absolute error.
    seconds DOUBLE,  -- Time to train and tune, while sharing cores with the others.
    winner BOOLEAN,  -- Whether this is the published model.
    rmse_se DOUBLE,  -- The standard error of rmse.
    rmse_gap DOUBLE,  -- rmse less the winner's.
    rmse_gap_se DOUBLE,  -- The paired standard error of that gap.
    note VARCHAR  -- floor, near tie, or why the candidate failed or was left out.
);
CREATE TABLE list_quality (  -- Ways to order lists, judged by the liked validation items that they find.
    model VARCHAR,  -- An interest model, or most_popular, recent_popular or predicted_rating.
    ndcg DOUBLE,  -- Normalised discounted cumulative gain at the list length.
    recall DOUBLE,  -- The share of a user's liked items that their list holds.
    precision DOUBLE,  -- The share of a list that its user liked.
    coverage DOUBLE,  -- The share of all items that the judged lists hold.
    disliked_share DOUBLE,  -- Of the listed items that users went on to rate, the share that they did not like.
    repeat_share DOUBLE,  -- The share of listed items that their user already had.
    winner BOOLEAN,  -- Whether this is the published order.
    ndcg_se DOUBLE,  -- The standard error of ndcg.
    ndcg_lift DOUBLE,  -- ndcg less that of most_popular.
    ndcg_lift_se DOUBLE,  -- The paired standard error of that lift.
    users INTEGER  -- How many users were judged.
);
CREATE TABLE learning_curves (  -- Each candidate's error as it trained.
    model VARCHAR,  -- The model's name.
    round INTEGER,  -- The epoch, the sweep, or the group of Bayesian draws.
    train_rmse DOUBLE,  -- On the training ratings, as met during the round.
    validation_rmse DOUBLE  -- On the validation ratings, after the round.
);
CREATE TABLE error_by_activity (  -- Validation error by how much is known of the user.
    min_user_ratings INTEGER,  -- The band starts at this many training ratings.
    ratings BIGINT,  -- The validation ratings in the band.
    rmse DOUBLE,  -- Of the winner.
    baseline_rmse DOUBLE  -- Of the baseline.
);
CREATE TABLE run_info (  -- One row about this publish.
    run_id INTEGER,  -- As in `mfrec runs`.
    published_at TIMESTAMP,  -- In UTC.
    kind VARCHAR,  -- train, update or rollback.
    model_run_id INTEGER,  -- The training that the model and its scores are from.
    winner VARCHAR,  -- The winning model.
    ranking VARCHAR,  -- The winning row of list_quality.
    ratings BIGINT,  -- The number of pairs of user and item.
    users BIGINT,  -- The number of users.
    items BIGINT,  -- The number of items.
    is_sample BOOLEAN,  -- Whether the data is the generated sample.
    rating_offset DOUBLE,  -- Added to every predicted rating.
    lowest_rating DOUBLE,  -- Predictions are clipped to this.
    highest_rating DOUBLE,  -- And to this.
    settings JSON,  -- All the settings of the run.
    format_version INTEGER  -- Of this file.
);

-- A macro finds its tables in the caller's catalog, and its argument can be captured by a column of the same name.
-- So the macros read only these views, whose names no caller has. Ids are qualified, or they clash with the parameters.
CREATE VIEW _mfrec_users AS SELECT users.user_id AS _user, bias AS _user_bias, factors AS _user_factors FROM users;
CREATE VIEW _mfrec_items AS
    SELECT items.item_id AS _item, title AS _title, bias AS _item_bias, factors AS _item_factors FROM items;
CREATE VIEW _mfrec_lists AS
    SELECT recommendations.user_id AS _owner, rank AS _rank, item_id AS _listed, score AS _score, predicted_rating AS _rating,
        because_item_id AS _because
    FROM recommendations;
CREATE VIEW _mfrec_popular AS
    SELECT rank AS _rank, item_id AS _listed, score AS _score, predicted_rating AS _rating FROM popular_items;
CREATE VIEW _mfrec_scale AS
    SELECT rating_offset AS _offset, lowest_rating AS _lowest, highest_rating AS _highest FROM run_info;

CREATE MACRO recommend(user_id) AS TABLE
    SELECT _rank AS rank, _listed AS item_id, _shown._title AS title, _score AS score, _rating AS predicted_rating,
        _because AS because_item_id, _reason._title AS because_title
    FROM (
        SELECT _rank, _listed, _score, _rating, _because FROM _mfrec_lists WHERE _owner = CAST(user_id AS VARCHAR)
        UNION ALL
        SELECT _rank, _listed, _score, _rating, NULL FROM _mfrec_popular
        WHERE NOT EXISTS (SELECT 1 FROM _mfrec_users WHERE _user = CAST(user_id AS VARCHAR))
    ) AS _list
    LEFT JOIN _mfrec_items AS _shown ON _shown._item = _listed
    LEFT JOIN _mfrec_items AS _reason ON _reason._item = _because
    ORDER BY _rank;

CREATE MACRO predict_rating(user_id, item_id) AS least(
    greatest(
        (SELECT _offset FROM _mfrec_scale)
        + coalesce((SELECT _user_bias FROM _mfrec_users WHERE _user = CAST(user_id AS VARCHAR)), 0)
        + coalesce((SELECT _item_bias FROM _mfrec_items WHERE _item = CAST(item_id AS VARCHAR)), 0)
        + coalesce(list_dot_product(
            (SELECT _user_factors FROM _mfrec_users WHERE _user = CAST(user_id AS VARCHAR)),
            (SELECT _item_factors FROM _mfrec_items WHERE _item = CAST(item_id AS VARCHAR))
        ), 0),
        (SELECT _lowest FROM _mfrec_scale)
    ),
    (SELECT _highest FROM _mfrec_scale)
);
COMMENT ON MACRO TABLE recommend IS 'A user''s list with titles, or the popular list for an unknown user.';
COMMENT ON MACRO predict_rating IS 'The predicted rating of any pair, unknown ids too. NULL when the data has no ratings.';
