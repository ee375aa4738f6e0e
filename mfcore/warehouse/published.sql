-- The published file. A trailing comment becomes the comment of its table or column.
CREATE TABLE recommendations (  -- Each user's main list.
    user_id VARCHAR,  -- The user's own id. It is text, so quote it in a filter.
    rank INTEGER,  -- 1 is the best.
    item_id VARCHAR,  -- The recommended item.
    score DOUBLE,  -- What the list is sorted by. It compares items for one user, not users.
    predicted_rating DOUBLE,  -- On the rating scale. NULL when the data has no ratings.
    because_item_id VARCHAR  -- The most similar item among those that the user liked.
);
CREATE TABLE lists (  -- Each user's named lists.
    list VARCHAR,  -- The list's name.
    user_id VARCHAR,  -- The user's own id. It is text, so quote it in a filter.
    rank INTEGER,  -- 1 is the best.
    item_id VARCHAR,  -- The recommended item.
    score DOUBLE,  -- What the list is sorted by. It compares items for one user, not users.
    predicted_rating DOUBLE,  -- On the rating scale. NULL when the data has no ratings.
    because_item_id VARCHAR  -- The most similar item among those that the user liked.
);
CREATE TABLE list_fallbacks (  -- Each named list for an unknown user.
    list VARCHAR,  -- The list's name.
    rank INTEGER,  -- 1 is the best.
    item_id VARCHAR,  -- The recommended item.
    score DOUBLE,  -- What the list is sorted by.
    predicted_rating DOUBLE  -- For an unknown user. NULL when the data has no ratings.
);
CREATE TABLE list_rules (  -- One row for each list, the main one too.
    list VARCHAR,  -- main, or the list's name.
    top_n INTEGER,  -- Its length.
    allowed_items BIGINT,  -- How many items its rules allow.
    keep_seen BOOLEAN,  -- Whether it may hold what its user has.
    only_seen BOOLEAN,  -- Whether it holds nothing else.
    variety DOUBLE,  -- How far near-duplicates are pushed down.
    new_slots INTEGER  -- The places that are kept for new items.
);
CREATE TABLE similar_items (  -- Each item's nearest neighbours.
    item_id VARCHAR,  -- The item.
    rank INTEGER,  -- 1 is the most similar.
    similar_item_id VARCHAR,  -- Its neighbour.
    similarity DOUBLE  -- From -1 to 1: a blend of the cosines by behaviour and by the catalogue.
);
CREATE TABLE popular_items (  -- The list for an unknown user.
    rank INTEGER,  -- 1 is the best.
    item_id VARCHAR,  -- The recommended item.
    score DOUBLE,  -- What the list is sorted by.
    predicted_rating DOUBLE  -- For an unknown user. NULL when the data has no ratings.
);
CREATE TABLE visitor_items (  -- For recommend_for: the items that the main list's rules allow.
    item_id VARCHAR,  -- The item.
    fallback_rank INTEGER,  -- Its place among the items that fill a list up. NULL for most.
    is_new BOOLEAN,  -- Whether it may take one of the new_slots.
    groups INTEGER[],  -- A number for each of its values in the columns of max_per.
    caps INTEGER[]  -- How many items of each of those groups a list may hold.
);
CREATE TABLE visitor_links (  -- For recommend_for: what each item leads to.
    item_id VARCHAR,  -- The item that a visitor picked.
    linked_item_id VARCHAR,  -- An item that it speaks for.
    weight FLOAT,  -- How strongly.
    redundancy FLOAT  -- From 0 to 1: how far the two are near-duplicates. 0 where the main list has no variety.
);
CREATE TABLE users (  -- Everyone who has a list of their own.
    user_id VARCHAR,  -- The user's own id.
    rating_count BIGINT,  -- The items that they rated or saw.
    bias FLOAT,  -- Added to each of their predicted ratings.
    factors FLOAT[]  -- Their vector.
);
CREATE TABLE items (  -- Every item of the events and of the items file, with that file's columns.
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
    model VARCHAR,  -- ranker, fixed_order, predicted_rating, a floor such as most_popular, or one scorer.
    ndcg DOUBLE,  -- Normalised discounted cumulative gain at the list length.
    recall DOUBLE,  -- The share of a user's liked items that their list holds.
    precision DOUBLE,  -- The share of a list that its user liked.
    hit_rate DOUBLE,  -- The share of users whose list held something that they went on to like.
    coverage DOUBLE,  -- The share of all items that the judged lists hold.
    disliked_share DOUBLE,  -- Of the listed items that users went on to rate, the share that they did not like.
    repeat_share DOUBLE,  -- The share of listed items that their user already had.
    winner BOOLEAN,  -- Whether this is the published order.
    ndcg_se DOUBLE,  -- The standard error of ndcg.
    ndcg_lift DOUBLE,  -- ndcg less that of most_popular.
    ndcg_lift_se DOUBLE,  -- The paired standard error of that lift.
    users INTEGER  -- How many users were judged.
);
CREATE TABLE live_quality (  -- How the lists that were live did on the events that came after. It measures prediction, not sales caused.
    run_id INTEGER,  -- The run that published the lists.
    list VARCHAR,  -- main, or a named list.
    users INTEGER,  -- How many users were judged. Weight by this when you pool rows.
    ndcg DOUBLE,  -- Normalised discounted cumulative gain at the list length.
    floor_ndcg DOUBLE,  -- The same for the floor, on the same users.
    floor VARCHAR,  -- The floor that has done best so far: most_popular, recent_popular or own_history.
    hit_rate DOUBLE,  -- The share of the users whose list held something that they went on to pick.
    floor_hit_rate DOUBLE,  -- The same for the floor.
    mean_squared_lift DOUBLE,  -- Of each user's NDCG less the floor's. Pooled standard errors come from this.
    sent BOOLEAN,  -- Whether these are the lists that `mfrec sent` recorded, and not the published ones.
    top_n INTEGER,  -- The length of the lists.
    is_current BOOLEAN,  -- Whether the list still has this length, keep_seen and only_seen. Pool only these rows.
    judged_in_run_id INTEGER,  -- The run that brought the events.
    judged_at TIMESTAMP  -- In UTC.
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
    SELECT _all.list AS _name, _all.user_id AS _owner, rank AS _rank, item_id AS _listed, score AS _score,
        predicted_rating AS _rating, because_item_id AS _because
    FROM (SELECT 'main' AS list, * FROM recommendations UNION ALL FROM lists) AS _all;
CREATE VIEW _mfrec_fallbacks AS
    SELECT _all.list AS _name, rank AS _rank, item_id AS _listed, score AS _score, predicted_rating AS _rating
    FROM (SELECT 'main' AS list, * FROM popular_items UNION ALL FROM list_fallbacks) AS _all;
CREATE VIEW _mfrec_names AS SELECT list_append(array_agg(list_rules.list), 'main') AS _names FROM list_rules;
-- recommend_for takes one recursive step for each place, and fills at most 100 places.
CREATE VIEW _mfrec_main_rules AS
    SELECT least(top_n, 100) AS _length, keep_seen AS _keeps_seen, only_seen AS _only_seen, variety AS _variety,
        new_slots AS _new_slots
    FROM list_rules WHERE list_rules.list = 'main';
CREATE VIEW _mfrec_allowed AS
    SELECT item_id AS _item, fallback_rank AS _fallback_rank, is_new AS _is_new, groups AS _groups, caps AS _caps
    FROM visitor_items;
CREATE VIEW _mfrec_links AS
    SELECT item_id AS _source, linked_item_id AS _target, weight AS _weight, redundancy AS _overlap FROM visitor_links;
CREATE VIEW _mfrec_scale AS
    SELECT rating_offset AS _offset, lowest_rating AS _lowest, highest_rating AS _highest FROM run_info;

CREATE MACRO recommend(user_id, list := 'main') AS TABLE
    SELECT _rank AS rank, _listed AS item_id, _shown._title AS title, _score AS score, _rating AS predicted_rating,
        _because AS because_item_id, _reason._title AS because_title
    FROM (
        SELECT _rank, _listed, _score, _rating, _because FROM _mfrec_lists
        WHERE _name = list AND _owner = CAST(user_id AS VARCHAR)
        UNION ALL
        SELECT _rank, _listed, _score, _rating, NULL FROM _mfrec_fallbacks
        WHERE _name = list AND NOT EXISTS (SELECT 1 FROM _mfrec_users WHERE _user = CAST(user_id AS VARCHAR))
        UNION ALL
        -- This branch gives no row. It only raises an error for the name of a list that is not published.
        SELECT 0, NULL, NULL, NULL, NULL FROM _mfrec_names
        WHERE CASE WHEN list_contains(_names, list) THEN false
            ELSE error(concat('No list named ', list, ' is published. See the table list_rules.')) END
    ) AS _list
    LEFT JOIN _mfrec_items AS _shown ON _shown._item = _listed
    LEFT JOIN _mfrec_items AS _reason ON _reason._item = _because
    ORDER BY _rank;

-- The picked items' links propose candidates. Each step then takes one, as the policy does for users' lists.
-- The 50 below is PLACES_PER_DUPLICATE of kernels/policy.py.
CREATE MACRO recommend_for(item_ids) AS TABLE
    WITH RECURSIVE _picks AS (
        SELECT DISTINCT unnest(CAST(item_ids AS VARCHAR[])) AS _pick
    ), _proposed AS (
        SELECT _target, sum(_weight) AS _total FROM _mfrec_links JOIN _picks ON _source = _pick GROUP BY _target
    ), _candidates AS (
        -- New items that nothing speaks for are dealt out by a hash, so that visitors do not all get the same one.
        SELECT _item, _is_new, _groups, _caps, coalesce(_total, 0) AS _score, row_number() OVER (
            ORDER BY _total DESC NULLS LAST, _is_new,
                CASE WHEN _is_new THEN md5(concat(_item, _salt)) END, _fallback_rank, _item
        ) AS _position
        FROM _mfrec_allowed CROSS JOIN _mfrec_main_rules CROSS JOIN (SELECT max(md5(_pick)) AS _salt FROM _picks)
        LEFT JOIN _proposed ON _target = _item LEFT JOIN _picks ON _pick = _item
        WHERE CASE WHEN _only_seen THEN _pick IS NOT NULL
            ELSE (_keeps_seen OR _pick IS NULL) AND coalesce(_total, _fallback_rank) IS NOT NULL END
    ), _steps AS (
        -- A step holds every candidate that is still open, and marks the one that it takes.
        SELECT 1 AS _step, _item, _is_new, _groups, _caps, _score, _position,
            CAST(0 AS FLOAT) AS _redundancy, CAST([] AS INTEGER[]) AS _used,
            row_number() OVER (ORDER BY (_is_new AND _length <= _new_slots) DESC, _position) = 1 AS _is_taken
        FROM _candidates CROSS JOIN _mfrec_main_rules
        UNION ALL
        SELECT _step, _item, _is_new, _groups, _caps, _score, _position, _redundancy, _used, row_number() OVER (
            ORDER BY (_is_new AND _step > _length - _new_slots) DESC,
                (1 - _variety) * ln(_position) / ln(50) + _variety * _redundancy, _position
        ) = 1
        FROM (
            SELECT _open._step + 1 AS _step, _open._item, _open._is_new, _open._groups, _open._caps, _open._score,
                _open._position, greatest(_open._redundancy, coalesce(_overlap, 0)) AS _redundancy,
                list_concat(_taken._used, _taken._groups) AS _used
            FROM _steps AS _open JOIN _steps AS _taken ON _taken._is_taken AND NOT _open._is_taken
            LEFT JOIN (FROM _mfrec_links WHERE _overlap > 0) ON _source = _taken._item AND _target = _open._item
        ) CROSS JOIN _mfrec_main_rules
        -- A candidate stays open while none of its groups has reached its cap.
        WHERE _step <= _length AND len(list_filter(
            _groups, lambda _group, _at: len(list_filter(_used, lambda _other: _other = _group)) >= _caps[_at]
        )) = 0
    )
    SELECT _step AS rank, _item AS item_id, _title AS title, min(_score) OVER (ORDER BY _step) AS score
    FROM _steps LEFT JOIN _mfrec_items USING (_item) WHERE _is_taken
    ORDER BY _step;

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
COMMENT ON MACRO TABLE recommend IS 'A user''s list with titles, or its fallback for an unknown user.';
COMMENT ON MACRO TABLE recommend_for IS 'A list for a visitor who picked these items, under the main list''s rules.';
COMMENT ON MACRO predict_rating IS 'The predicted rating of any pair, unknown ids too. NULL when the data has no ratings.';
