"""The checks on a model before it goes live. Each returns what it found wrong."""

from typing import Any

# A difference counts once it is this many standard errors.
BEYOND_NOISE = 3.0
# Against the live run: less than this share of its data or NDCG, or this many times its RMSE, is a collapse.
COLLAPSED_SHARE, COLLAPSED_RMSE = 0.5, 1.25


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
