"""The checks between writing new tables and making them live. Each returns what it found wrong, with no user's id."""

from typing import Any

import numpy as np
import polars as pl

from mfcore.data.ratings import Ratings
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.tables import Tables

# A difference counts once it is this many standard errors.
BEYOND_NOISE = 3.0
# Against the live run: less than this share of its data or NDCG, or this many times its RMSE, is a collapse.
COLLAPSED_SHARE, COLLAPSED_RMSE = 0.5, 1.25


def audit_tables(tables: Tables, recommender: Recommender, ratings: Ratings, n: int) -> list[str]:
    """Check the tables against the ratings and the rules, not against the code that made them."""
    faults = []
    if not all(_is_finite(column) for table in tables.values() for column in table) or not _has_finite_model(
        recommender
    ):
        faults.append("Some factors or scores are not finite.")
    allowed = recommender.rules.allowed(ratings.items)
    for name, owner, listed in (
        ("recommendations", pl.col("user_id"), "item_id"),
        ("similar_items", pl.col("item_id"), "similar_item_id"),
        ("popular_items", pl.col("rank") * 0, "item_id"),
    ):
        is_first = owner.ne_missing(owner.shift())
        ranks_rise = pl.col("rank") == pl.when(is_first).then(1).otherwise(pl.col("rank").shift() + 1)
        is_sound = (
            ranks_rise.all()
            & (is_first.sum() == owner.n_unique())
            & (pl.struct(owner.alias("owner"), listed).n_unique() == pl.len())
        )
        if not tables[name].select(is_sound).item():
            faults.append(f"{name} has lists with repeated items, or ranks that are not 1, 2, 3 and so on.")
        if not np.append(allowed, False)[ratings.items.find(tables[name][listed])].all():
            faults.append(f"{name} holds items that the rules bar.")

    lists = tables["recommendations"]
    users, items = ratings.users.find(lists["user_id"]), ratings.items.find(lists["item_id"])
    barred = recommender.rules.barred(ratings)
    if barred.holds(users, items).any():
        faults.append("Some lists hold items that their user has seen, or that are excluded for them.")
    expected = np.minimum(allowed.sum() - barred.row_sums(allowed[barred.indices], np.int64), n)
    if short := int((np.bincount(users[users >= 0], minlength=len(expected)) != expected).sum()):
        faults.append(f"{short:,} users have no list, or one of the wrong length.")
    return faults


def _is_finite(column: pl.Series) -> bool:
    values = column.explode() if column.dtype == pl.List else column
    return not values.dtype.is_float() or bool(values.is_finite().all())


def _has_finite_model(recommender: Recommender) -> bool:
    """The interest model is in no table, and a NaN in it would only leave items out."""
    if not (interest := recommender.interest):
        return True
    arrays = [interest.user_factors, interest.item_factors, *([interest.links.panels] if interest.links else [])]
    return all(np.isfinite(array).all() for array in arrays)


def audit_training(new: dict[str, Any], live: dict[str, Any]) -> list[str]:
    """Check a training's summary against the plain alternatives, and against the live model's, which may be empty."""
    faults = []
    rated, ranked = winners(new)
    floor: dict[str, Any] = next((row for row in new["leaderboard"] if row["model"] == "baseline"), {})
    if rated.get("rmse") and floor["rmse_gap"] < -BEYOND_NOISE * floor["rmse_gap_se"] - 1e-3 * floor["rmse"]:
        faults.append(
            f"{rated['model']} has an RMSE of {rated['rmse']:.4f}, worse than the baseline's {floor['rmse']:.4f}."
        )
    # Sorting by predicted rating is known to lose, and is there only for those who ask for it.
    if ranked["model"] != "predicted_rating" and ranked["ndcg_lift"] < -BEYOND_NOISE * ranked["ndcg_lift_se"] < 0:
        faults.append(
            f'The lists have an NDCG of {ranked["ndcg"]:.4f}, worse than "most popular" by {-ranked["ndcg_lift"]:.4f}.'
        )
    if not live:
        return faults

    for count in ("ratings", "users", "items"):
        if new[count] < COLLAPSED_SHARE * live[count]:
            faults.append(f"The {count} fell from {live[count]:,} to {new[count]:,}.")
    live_rated, live_ranked = winners(live)
    if rated.get("rmse") and live_rated.get("rmse"):
        noise = BEYOND_NOISE * (rated["rmse_se"] + live_rated["rmse_se"])
        if rated["rmse"] > COLLAPSED_RMSE * live_rated["rmse"] + noise:
            faults.append(f"The RMSE rose from {live_rated['rmse']:.4f} to {rated['rmse']:.4f}.")
    if new["judged_by"] == live["judged_by"] and None not in (ranked["ndcg"], live_ranked["ndcg"]):
        noise = BEYOND_NOISE * (ranked["ndcg_se"] + COLLAPSED_SHARE * live_ranked["ndcg_se"])
        if ranked["ndcg"] < COLLAPSED_SHARE * live_ranked["ndcg"] - noise:
            faults.append(f"The NDCG fell from {live_ranked['ndcg']:.4f} to {ranked['ndcg']:.4f}.")
    return faults


def winners(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """The winning rows of a training's leaderboard and list quality."""
    return [next(row for row in summary[table] if row["winner"]) for table in ("leaderboard", "list_quality")]
