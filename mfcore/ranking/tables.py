"""A recommender's published tables, as frames."""

from dataclasses import replace

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import Ids
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.kernels.dense import principal_factors
from mfcore.kernels.top import EMPTY
from mfcore.models.interest import Popular
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.similar import Likeness

Tables = dict[str, pl.DataFrame]

LEADING_FACTORS, ITEMS_PER_END = 6, 8


def _with_excluded_users(recommender: Recommender, ratings: Ratings) -> Ratings:
    """An unknown user with exclusions cannot share the popular list, so they get an empty row, and their own list."""
    exclude = recommender.rules.exclude
    users = ratings.users if exclude is None else ratings.users.including(exclude["user_id"])
    return ratings.reindexed(users, ratings.items)


def make_tables(recommender: Recommender, dataset: Dataset, n: int) -> Tables:
    ratings = _with_excluded_users(recommender, dataset.ratings)
    recommender = recommender.reindexed(ratings.users, ratings.items)
    likeness = Likeness(recommender, ratings)
    item_ids = ratings.items.values
    lists = recommender.lists(ratings, n)
    popular = _popular(recommender, ratings)
    if len(strangers := np.flatnonzero(ratings.by_user.counts == 0)):
        theirs = popular.lists(ratings, n, strangers)
        lists.items[strangers], lists.scores[strangers] = theirs.items, theirs.scores
    reasons = likeness.reasons(lists)[lists.entries()]
    nobody = Ratings(Ids(pl.Series([""])), ratings.items, Rows.empty(1, len(ratings.items)))
    similar = likeness.similar_items(n)
    rows, slots = similar.entries()
    model = recommender.rating or recommender.interest
    assert model
    biases = (recommender.rating.user_bias, recommender.rating.item_bias) if recommender.rating else (None, None)
    return {
        "recommendations": recommender.frame(lists).with_columns(
            because_item_id=item_ids.gather(pl.Series(reasons).replace(EMPTY, None))
        ),
        "similar_items": pl.DataFrame(
            {
                "item_id": item_ids.gather(rows),
                "rank": slots.astype(np.int32) + 1,
                "similar_item_id": item_ids.gather(similar.items[rows, slots]),
                "similarity": similar.scores[rows, slots].astype(np.float64),
            }
        ),
        "popular_items": popular.top_n(nobody, n).drop("user_id"),
        "users": _side("user_id", ratings.users, ratings.by_user.counts, biases[0], model.user_factors),
        "items": _side("item_id", ratings.items, ratings.by_user.column_counts, biases[1], model.item_factors),
        "factor_items": _factor_ends(model.user_factors, model.item_factors, ratings),
    }


def _popular(recommender: Recommender, ratings: Ratings) -> Recommender:
    """For people with no history: how many picked an item, lately if that matters, times the chance of liking it."""
    interest = Popular().fit(ratings)
    if recommender.interest:
        interest = replace(interest, recent_popularity=recommender.interest.recent_popularity)
    return replace(recommender, interest=interest)


def _side(name: str, ids: Ids, counts: np.ndarray, bias: np.ndarray | None, factors: np.ndarray) -> pl.DataFrame:
    vectors = np.ascontiguousarray(factors) if factors.shape[1] else np.zeros((len(ids), 1), np.float32)
    return pl.DataFrame({name: ids.values, "rating_count": counts}).with_columns(
        bias=pl.lit(None, pl.Float32) if bias is None else bias, factors=pl.Series(vectors).arr.to_list()
    )


def _factor_ends(user_factors: np.ndarray, item_factors: np.ndarray, ratings: Ratings) -> pl.DataFrame:
    """The well-known items at both ends of the leading factors, after a rotation that makes those orthogonal."""
    rows = []
    if user_factors.any() and item_factors.any():
        counts = ratings.by_user.column_counts
        _, loadings = principal_factors(user_factors - user_factors.mean(axis=0), item_factors, LEADING_FACTORS)
        known = np.argsort(-counts, kind="stable")[: max(len(counts) // 4, 100)]
        for factor, column in enumerate(loadings.T[loadings.any(axis=0)], 1):
            order = known[np.argsort(column[known], kind="stable")]
            for end, items in (("high", order[::-1]), ("low", order)):
                for rank, item in enumerate(items[: min(ITEMS_PER_END, len(known) // 2)].tolist(), 1):
                    rows.append((factor, end, rank, ratings.items.values[item], float(column[item])))
    schema = {"factor": pl.Int32, "pole": pl.String, "rank": pl.Int32, "item_id": pl.String, "loading": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
