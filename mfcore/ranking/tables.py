"""A recommender's published tables, as frames."""

from dataclasses import replace

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import Ids
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.kernels.dense import principal_factors
from mfcore.kernels.shortlist import EMPTY
from mfcore.models.scorers.popular import Popular
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.similar import Likeness

Tables = dict[str, pl.DataFrame]

LEADING_FACTORS, ITEMS_PER_END = 6, 8


def make_tables(recommender: Recommender, dataset: Dataset, n: int) -> Tables:
    """The recommender has been trained on this data, or has had it folded in."""
    exclude = recommender.rules.exclude
    # An unknown user with exclusions cannot share the popular list, so they get an empty row, and their own list.
    users = dataset.users if exclude is None else dataset.users.including(exclude["user_id"])
    dataset = dataset.reindexed(users, recommender.items)
    recommender = recommender.aligned(dataset)
    likeness, item_ids, pairs = Likeness(recommender, dataset), dataset.items.values, dataset.ratings.by_user
    # Even where lists go by predicted rating, someone with no history gets what is popular and liked.
    popular = recommender if recommender.models else replace(recommender, interest=Popular().fit(dataset))
    lists = recommender.lists(dataset, n)
    if popular is not recommender and len(strangers := np.flatnonzero(pairs.counts == 0)):
        theirs = popular.lists(dataset.reindexed(users[strangers], dataset.items), n)
        lists.items[strangers], lists.scores[strangers] = theirs.items, theirs.scores
    reasons = likeness.reasons(lists)[lists.entries()]
    similar = likeness.similar_items(n)
    rows, slots = similar.entries()
    user_factors, item_factors = _factors(recommender, dataset)
    biases = (recommender.rating.user_bias, recommender.rating.item_bias) if recommender.rating else (None, None)
    return {
        "recommendations": recommender.frame(lists, users).with_columns(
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
        "popular_items": _for_unknown_user(popular, n),
        "users": _side("user_id", users, pairs.counts, biases[0], user_factors),
        "items": _side("item_id", dataset.items, pairs.column_counts, biases[1], item_factors),
        "factor_items": _factor_ends(user_factors, item_factors, dataset.ratings),
    }


def _for_unknown_user(recommender: Recommender, n: int) -> pl.DataFrame:
    nobody = Ratings(Ids(pl.Series([""])), recommender.items, Rows.empty(1, len(recommender.items)))
    return recommender.top_n(nobody, n).drop("user_id")


def _factors(recommender: Recommender, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Those of the rating model or, with no ratings, those of an interest model."""
    if rating := recommender.rating:
        return rating.user_factors, rating.item_factors
    if scorer := recommender.factor_scorer:
        return scorer.user_factors(dataset), scorer.factors
    return np.zeros((len(dataset.users), 0), np.float32), np.zeros((len(dataset.items), 0), np.float32)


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
