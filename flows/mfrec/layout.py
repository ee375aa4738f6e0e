"""How figures are named and rounded, the same in the terminal, the Prefect UI and the report."""

from typing import Any

Row = dict[str, Any]


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or abs(value) >= 0.001 else f"{value:.2g}"
    return "" if value is None else str(value)


def _marked(row: Row) -> str:
    return row["model"] + (" ★" if row["winner"] else "")


def _with_error(value: float | None, error: float | None) -> str:
    return f"{value:+.4f} ± {error:.4f}" if value else ""


def _share(value: float | None) -> str:
    return f"{value:.1%}" if value else ""


def without_empty_columns(rows: list[Row]) -> list[Row]:
    filled = [name for name in (rows[0] if rows else ()) if any(row[name] not in (None, "") for row in rows)]
    return [{name: row[name] for name in filled} for row in rows]


def leaderboard(summary: Row) -> list[Row]:
    """Empty for data with no ratings, where the lists alone decide."""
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
    rows = [
        {
            "order": _marked(row),
            "NDCG": row["ndcg"],
            "recall": row["recall"],
            "precision": row["precision"],
            "coverage": _share(row["coverage"]),
            "disliked": _share(row["disliked_share"]),
            "repeats": _share(row["repeat_share"]),
        }
        for row in summary["list_quality"]
        if row["ndcg"] is not None
    ]
    return without_empty_columns(rows)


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
