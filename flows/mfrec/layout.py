"""How figures are named and rounded, the same in the terminal, the Prefect UI and the report."""

from typing import Any

from mfcore.evaluation.comparison import FLOOR_NAMES, Comparison

Row = dict[str, Any]

# What a reader who has never tuned a model would call each order and scorer.
PLAIN_NAMES = {
    "ranker": "all signals, in a learned order",
    "fixed_order": "all signals, in a fixed order",
    "most_popular": "all-time bestsellers",
    "recent_popular": "recent bestsellers",
    "own_history": "each user's own past picks",
    "predicted_rating": "the highest predicted ratings",
    "rating": "how the user would rate it",
    "popular": "how well it sells",
    "repeats": "what the user comes back to",
    "next_item": "what fits the user's latest picks",
    "sequence_knn": "what others picked at a similar point",
    "transitions": "what others picked next",
    "ease": "what goes with the user's picks, among top items",
    "local_ease": "what goes with the user's picks, among all items",
    "cooccurrence": "what is often picked together",
    "user_knn": "what similar users picked",
    "implicit_als": "the user's overall taste",
    "content": "similar titles and attributes",
    "plsa": "the user's topics",
    "lda": "the user's topics",
}
HELD_BACK = {"time": "the latest events", "user_latest": "each user's latest events", "random": "random events"}


def plain_name(model: str) -> str:
    return PLAIN_NAMES.get(model, model)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or abs(value) >= 0.001 else f"{value:.2g}"
    return "" if value is None else str(value)


def _marked(row: Row) -> str:
    return row["model"] + (" ★" if row["winner"] else "")


def _with_error(value: float | None, error: float | None) -> str:
    return f"{value:+.4f} ± {error:.4f}" if value else ""


def share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def without_empty_columns(rows: list[Row]) -> list[Row]:
    filled = [name for name in (rows[0] if rows else ()) if any(row[name] not in (None, "") for row in rows)]
    return [{name: row[name] for name in filled} for row in rows]


def leaderboard(summary: Row) -> list[Row]:
    """Return the leaderboard's rows. There are none for data with no ratings, where the lists alone decide."""
    rows = [
        {
            "model": _marked(row),
            "RMSE": row.get("rmse"),
            "MAE": row.get("mae"),
            "behind by": _with_error(row.get("rmse_gap"), row.get("rmse_gap_se")),
            "seconds": f"{row['seconds']:.1f}" if "seconds" in row else "",
            "note": row.get("note"),
        }
        for row in summary["leaderboard"]
    ]
    return without_empty_columns(rows) if summary["rmse"] is not None else []


def list_quality(summary: Row) -> list[Row]:
    """Return rows for the published order, then the floors, then each scorer on its own."""
    judged = [row for row in summary["list_quality"] if row["ndcg"] is not None]
    rows = [
        {
            "order": _marked(row),
            "role": _role(row),
            "hit rate": share(row.get("hit_rate")),
            "NDCG": row["ndcg"],
            "recall": share(row["recall"]),
            "precision": share(row["precision"]),
            "coverage": share(row["coverage"]),
            "disliked": share(row["disliked_share"] or None),
            "repeats": share(row["repeat_share"] or None),
        }
        for row in sorted(judged, key=lambda row: (not row["winner"], row["model"] not in FLOOR_NAMES))
    ]
    return without_empty_columns(rows)


def _role(row: Row) -> str:
    if row["winner"]:
        return "published"
    if row["model"] in FLOOR_NAMES:
        return "floor"
    return "not chosen" if row["model"] == "ranker" else "scorer"


def comparison(row: Row) -> Row:
    """Return the columns that set lists beside their floor."""
    figures = Comparison.of_row(row)
    shown = {
        "hit rate": share(figures.hit_rate),
        "floor's hit rate": share(figures.floor_hit_rate),
        "NDCG": figures.ndcg,
        "floor's NDCG": figures.floor_ndcg,
        "floor": figures.floor,
        "verdict": figures.standing,
    }
    if figures.standing == "unknown":  # Figures from a handful of users would only mislead.
        shown = dict.fromkeys(shown, "") | {"verdict": "too few users"}
    return {"users": f"{figures.users:,}"} | shown


def list_name(pool: Row) -> str:
    return pool["list"] + (" (as sent)" if pool["sent"] else "")


def live_quality(pools: list[Row]) -> list[Row]:
    rows = [{"list": list_name(pool), "since run": pool["first_run_id"]} | comparison(pool) for pool in pools]
    return without_empty_columns(rows)


def backtest(result: Row) -> list[Row]:
    rows = [{"as of": date["label"]} | comparison(date) for date in result["dates"]]
    return without_empty_columns([*rows, {"as of": "all dates"} | comparison(result["overall"])])


def judged_dates(result: Row) -> list[Row]:
    """Return the dates of a backtest that had enough users to be judged."""
    return [date for date in result["dates"] if date["standing"] != "unknown"]


def highest_hit_rate(dates: list[Row]) -> float:
    return max((max(date["hit_rate"], date["floor_hit_rate"]) for date in dates), default=0)


def user_list(rows: list[Row]) -> list[Row]:
    shown = [
        {
            "rank": row["rank"],
            "item": row["item_id"],
            "title": row["title"],
            "rating": None if row["predicted_rating"] is None else f"{row['predicted_rating']:.1f}",
            "because you liked": row["because_title"] or row["because_item_id"],
        }
        for row in rows
    ]
    return without_empty_columns(shown)


def data_line(summary: Row) -> str:
    pairs = "pairs" if summary["implicit"] else "ratings"
    line = f"{summary['ratings']:,} {pairs}, {summary['users']:,} users, {summary['items']:,} items"
    return line + (" (the generated sample)" if summary["is_sample"] else "")
