"""The checks on data and scores before they go live. Each returns what it found wrong."""

from typing import Any

import numpy as np
import polars as pl

from mfcore.data.ids import UNKNOWN
from mfcore.data.summary import DataSummary
from mfcore.models.factor_model import FactorModel

Scores = dict[str, Any]

# A difference counts once it is this many standard errors.
BEYOND_NOISE = 3.0
# Less than this share of the earlier data or NDCG, or this many times the earlier RMSE, is a collapse.
COLLAPSED_SHARE, COLLAPSED_RMSE = 0.5, 1.25
# Ratings that reach this many times as far as before are on another scale. A first half star stays below it.
WIDER_SCALE = 1.5
# Fewer ratings than this show neither the whole scale nor a model's usual error.
ENOUGH_RATINGS = 100


def audit_data(new: DataSummary, old: DataSummary) -> list[str]:
    """Check that the data has not collapsed, nor changed its rating scale, since an earlier training."""
    faults = [
        f"The {count.replace('_', ' ')} fell from {getattr(old, count):,} to {getattr(new, count):,}."
        for count in ("ratings", "users", "items", "catalogue_items")
        if getattr(new, count) < COLLAPSED_SHARE * getattr(old, count)
    ]
    if new.scale and old.scale and old.ratings >= ENOUGH_RATINGS:
        (low, high), (old_low, old_high) = new.scale, old.scale
        reach = max(high, old_high) - min(low, old_low)
        if reach > WIDER_SCALE * (old_high - old_low) > 0:
            faults.append(f"The ratings ran from {old_low:g} to {old_high:g}, and now run from {low:g} to {high:g}.")
    return faults


def audit_fit(trained: FactorModel, folded: FactorModel, sample: pl.DataFrame, scores: Scores) -> list[str]:
    """Check a kept model against a sample of today's ratings, most of which it has seen and should predict well.

    As it was trained, it shows ratings that have changed. With today's folded in, it shows new ones that make no sense.
    """
    if scores["validation_ratings"] < ENOUGH_RATINGS:
        return []
    rated, _ = winners(scores)
    is_known = (trained.users.find(sample["user_id"]) != UNKNOWN) & (trained.items.find(sample["item_id"]) != UNKNOWN)
    for model, rows in ((trained, sample.filter(is_known)), (folded, sample)):
        if rows.is_empty():
            continue
        errors = model.predict(rows["user_id"], rows["item_id"]) - rows["rating"].to_numpy()
        rmse = float(np.sqrt(np.mean(errors**2)))
        standard_error = rmse / np.sqrt(2 * len(rows))
        if _has_risen(old=rated, new={"rmse": rmse, "rmse_se": standard_error}):
            return [f"The model's RMSE is {rmse:.4f} on today's ratings, and was {rated['rmse']:.4f} in validation."]
    return []


def audit_training(new: Scores, old: Scores) -> list[str]:
    """Check a training's scores against the plain alternatives, and against earlier ones, which may be empty."""
    faults = []
    rated, ranked = winners(new)
    floor: dict[str, Any] = next((row for row in new["leaderboard"] if row["model"] == "baseline"), {})
    if rated.get("rmse") and floor["rmse_gap"] < -BEYOND_NOISE * floor["rmse_gap_se"] - 1e-3 * floor["rmse"]:
        faults.append(
            f"{rated['model']} has an RMSE of {rated['rmse']:.4f}, worse than the baseline's {floor['rmse']:.4f}."
        )
    # Sorting by predicted rating is known to lose, and is there only for those who ask for it.
    is_judged = ranked["ndcg"] is not None and ranked["model"] != "predicted_rating"
    if is_judged and ranked["ndcg_lift"] < -BEYOND_NOISE * ranked["ndcg_lift_se"] < 0:
        faults.append(
            f'The lists have an NDCG of {ranked["ndcg"]:.4f}, worse than "most popular" by {-ranked["ndcg_lift"]:.4f}.'
        )
    if not old:
        return faults

    old_rated, old_ranked = winners(old)
    if _has_risen(old_rated, rated):
        faults.append(f"The RMSE rose from {old_rated['rmse']:.4f} to {rated['rmse']:.4f}.")
    if new["judged_by"] == old["judged_by"] and None not in (ranked["ndcg"], old_ranked["ndcg"]):
        noise = BEYOND_NOISE * (ranked["ndcg_se"] + COLLAPSED_SHARE * old_ranked["ndcg_se"])
        if ranked["ndcg"] < COLLAPSED_SHARE * old_ranked["ndcg"] - noise:
            faults.append(f"The NDCG fell from {old_ranked['ndcg']:.4f} to {ranked['ndcg']:.4f}.")
    return faults


def _has_risen(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether the new RMSE is a collapse. Both are rows as in the leaderboard."""
    if not (old.get("rmse") and new.get("rmse")):
        return False
    return new["rmse"] > COLLAPSED_RMSE * old["rmse"] + BEYOND_NOISE * (new["rmse_se"] + old["rmse_se"])


def winners(scores: Scores) -> list[dict[str, Any]]:
    """The winning rows of a training's leaderboard and list quality."""
    return [next(row for row in scores[table] if row["winner"]) for table in ("leaderboard", "list_quality")]
