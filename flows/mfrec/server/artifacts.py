"""What a run leaves in the Prefect UI. No user id goes here: `mfrec forget` could not reach it."""

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from mfcore.warehouse.live_pools import latest_pools
from mfcore.warehouse.runs import Run
from mfcore.warehouse.workspace import Workspace
from mfrec import layout, verdict
from mfrec.layout import Row
from mfrec.server.forms import without_flags
from mfrec.server.kept_models import kept_model_rows
from mfrec.server.markdown import escaped, table

SHOWN_RUNS = 10


def create_run_artifacts(run: Run, workspace: Workspace, runs: list[Row]) -> None:
    """Publish the run's summary and learning curves. `runs` is the history, as `mfrec runs` gets it."""
    status = f"{run.status}, but not delivered" if run.delivery_error else run.status
    is_trained = "leaderboard" in run.scores
    opening = [escaped(without_flags(f"{run.note} {run.delivery_error}"))]
    if is_trained:
        opening.append(escaped(verdict.of_validation(run.summary).text))
    if workspace.has_published():
        opening.append(f"- Tables: {escaped(str(workspace.published))}\n- Report: {escaped(str(workspace.report))}")
    sections = {f"Run {run.run_id}: {status}": "\n\n".join(opening)}
    if run.status == "published":
        with workspace.read() as published:
            if pools := latest_pools(published):
                sections["Live quality"] = f"{table(layout.live_quality(pools))}\n\n{verdict.NOT_CAUSAL}"
    if is_trained:
        sections |= _scores(run.summary)
    if run.data.ratings:
        notes = "".join(f"\n- {escaped(without_flags(note))}" for note in run.data.notes)
        sections["Data"] = f"{layout.data_line(run.summary)}\n{notes}"
    if models := kept_model_rows(runs):
        sections["Kept models"] = table(models)
    sections["Latest runs"] = _history(runs)
    text = "\n\n".join(f"### {title}\n\n{body}" for title, body in sections.items())
    create_markdown_artifact(text, "summary", f"Run {run.run_id}: {status}")

    if is_trained and run.scores["learning_curves"]:
        from mfrec.report import charts

        create_image_artifact(
            charts.learning_curves(run.scores["learning_curves"]),
            "learning-curves",
            "Each candidate's error as it trained",
        )


def _scores(summary: Row) -> dict[str, str]:
    tables = {"List quality": layout.list_quality(summary), "Leaderboard": layout.leaderboard(summary)}
    return {title: table(rows) for title, rows in tables.items() if rows}


def _history(runs: list[Row]) -> str:
    rows = [
        {
            "run": f"{run['run_id']} ★ live" if run["live"] else run["run_id"],
            "started (UTC)": run["started_at"][:16],
            "kind": run["kind"],
            "status": "not delivered" if run["undelivered"] else run["status"],
            "model of run": run["model_run_id"],
        }
        for run in reversed(runs[-SHOWN_RUNS:])
    ]
    return table(rows)
