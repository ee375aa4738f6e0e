"""What a run leaves in the Prefect UI. No user id goes here: `mfrec forget` could not reach it."""

import re

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from mfcore.warehouse.runs import Run
from mfrec import layout
from mfrec.layout import Row
from mfrec.report import charts


def escaped(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&!#~:@]", r"\\\g<0>", " ".join(text.splitlines()))


def _table(rows: list[Row]) -> str:
    lines = [
        list(rows[0]),
        ["---"] * len(rows[0]),
        *([escaped(layout.cell(value)) for value in row.values()] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def show_run(run: Run) -> None:
    _show_data(run.summary)
    if run.kind == "train":
        _show_scores(run.summary)
    title = run.status.capitalize()
    create_markdown_artifact(f"## {title}\n\n{escaped(run.note)}", "publish-decision", title)


def _show_data(summary: Row) -> None:
    counts = _table([{name: f"{summary[name]:,}" for name in ("added", "removed", "rejected", "filtered")}])
    notes = "\n".join(f"- {escaped(note)}" for note in summary["notes"])
    create_markdown_artifact(f"**{layout.data_line(summary)}**\n\n{counts}\n\n{notes}", "data-summary", "The data")


def _show_scores(summary: Row) -> None:
    if rows := layout.leaderboard(summary):
        create_markdown_artifact(_table(rows), "leaderboard", "Validation error")
        create_image_artifact(charts.learning_curves(summary["learning_curves"]), "learning-curves", "Learning curves")
    if rows := layout.list_quality(summary):
        create_markdown_artifact(_table(rows), "list-quality", "The lists, beside the most popular items")
