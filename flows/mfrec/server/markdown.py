"""Text and tables for the Prefect UI."""

import re

from mfrec import layout
from mfrec.layout import Row


def escaped(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&!#~:@]", r"\\\g<0>", " ".join(text.splitlines()))


def table(rows: list[Row]) -> str:
    lines = [
        list(rows[0]),
        ["---"] * len(rows[0]),
        *([escaped(layout.cell(value)) for value in row.values()] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def kept_models_table(runs: list[Row]) -> str:
    """The latest first. `runs` is the history, as `mfrec runs` gets it."""
    live_model = next((run["model_run_id"] for run in runs if run["live"]), None)
    rows = [
        {
            "run": f"{run['run_id']} ★ live" if run["run_id"] == live_model else run["run_id"],
            "trained (UTC)": run["started_at"][:16],
            "winner": run["winner"],
            "RMSE": run["rmse"],
            "NDCG": run["ndcg"],
            "ratings": f"{run['ratings']:,}",
        }
        for run in reversed(runs)
        if run["kept"]
    ]
    return table(layout.without_empty_columns(rows)) if rows else "None yet."
