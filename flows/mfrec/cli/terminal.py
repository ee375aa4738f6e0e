"""What people see in the terminal. Users' text is shown as text: never as markup, and with no control codes."""

import csv
import re
import shlex
import sys
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mfcore.warehouse import queries
from mfcore.warehouse.workspace import Workspace
from mfrec import layout, verdict
from mfrec.layout import Row

MOST_ROWS, MOST_RUNS, LONGEST_BAR = 200, 20, 40
COLUMN_GAP = 3
_STANDING_STYLES = {"better": "bold green", "level": "bold yellow", "worse": "bold red", "unknown": "bold"}
_CONTROL_CODES = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"[-+]?[\d,]*\.?\d+(e[-+]?\d+)?%?")


def printable(text: str) -> str:
    return _CONTROL_CODES.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


def _console() -> Console:
    # In a pipe or a log, nothing is gained by folding a table to 80 columns.
    return Console(highlight=False, width=None if sys.stdout.isatty() else 200)


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style), soft_wrap=True)


class ProgressBars:
    """A bar for each running step, on standard error. Off a terminal there are only the notes."""

    def __init__(self) -> None:
        from rich import progress

        console = Console(stderr=True, highlight=False)
        columns = progress.SpinnerColumn(), "{task.description}", progress.BarColumn(), progress.TimeElapsedColumn()
        self._bars = progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._steps: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._bars.live.stop()

    def say(self, text: str) -> None:
        for line in text.split("\n"):
            self._bars.console.print(Text(printable(line), "dim"), soft_wrap=True)

    def advance(self, step: str, done: float) -> None:
        if step not in self._steps:
            self._steps[step] = self._bars.add_task(step, total=None)
        self._bars.update(self._steps[step], completed=done, total=1 if done else None, visible=done < 1)


def show_table(rows: list[Row], title: str = "") -> None:
    if title:
        say(title, "bold")
    cells = [[printable(layout.cell(value)) for value in row.values()] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for position, name in enumerate(rows[0] if rows else ()):
        is_numeric = all(_NUMBER.fullmatch(row[position] or "0") for row in cells)
        table.add_column(
            Text(printable(name)), justify="right" if is_numeric else "left", overflow="fold", no_wrap=is_numeric
        )
    for row in cells:
        table.add_row(*map(Text, row), style="green" if row[0].endswith("★") else "")
    _console().print(table if rows else "No rows.")


def show_figures(rows: list[Row], title: str) -> None:
    """Show a table. One that is too wide goes on below, as squeezing it would hide whole columns."""
    widths = {name: max(len(name), *(len(layout.cell(row[name])) for row in rows)) + COLUMN_GAP for name in rows[0]}
    first, *others = widths
    parts = [[first]]
    for name in others:
        if sum(widths[each] for each in (*parts[-1], name)) > _console().width + COLUMN_GAP:
            parts.append([first])
        parts[-1].append(name)
    say()
    say(title, "bold")
    for part in parts:
        if part is not parts[0]:
            say()
        show_table([{name: row[name] for name in part} for row in rows])


def show_result(rows: list[Row]) -> None:
    show_table(rows[:MOST_ROWS])
    if len(rows) > MOST_ROWS:
        say(f"The first {MOST_ROWS} of {len(rows):,} rows. --csv and --json print them all.", "dim")


def write_csv(columns: list[str], rows: list[tuple]) -> None:
    """Print CSV. Text that a spreadsheet would take for a formula gets an apostrophe before it."""

    def safe(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(value)
        value = f"'{value}" if is_formula else value
        return printable(value) if isinstance(value, str) and sys.stdout.isatty() else value

    csv.writer(sys.stdout).writerows(map(safe, row) for row in (columns, *rows))


def show_list(user_id: str, rows: list[Row], is_known: bool = True) -> None:
    title = f"For user {user_id}" if is_known else f"User {user_id} is unknown, so this is the fallback list"
    show_table(layout.user_list(rows), title)


def show_run(result: Row, workspace: Workspace, name_workspace: bool) -> None:
    say(layout.data_line(result))
    if result["kind"] != "train":
        say()
        say(result["note"], "bold")
        return
    _show_validation(result)
    with workspace.read() as published:
        [user_id] = queries.typical_users(published, 1)
        rows, _ = queries.user_list(published, user_id)
        show_list(user_id, rows[:10])
    say()
    say(f"{result['note']} It took {result['seconds']:.1f} s.", "bold")
    say(f"Tables: {workspace.published}")
    say(f"Report: {workspace.report}")
    say("Try next:")
    place = f" --dir {shlex.quote(str(workspace.folder))}" if name_workspace else ""
    literal = user_id if re.fullmatch(r"[\w.@-]+", user_id, re.ASCII) else "USER"
    say(f"  mfrec recommend {shlex.quote(user_id)}{place}", "cyan")
    say(f"""  mfrec sql "SELECT * FROM recommendations WHERE user_id = '{literal}'"{place}""", "cyan")


def _show_validation(result: Row) -> None:
    if rows := layout.leaderboard(result):
        say()
        show_table(rows, f"Leaderboard ({result['validation_ratings']:,} held back, split: {result['split']})")
    if rows := layout.list_quality(result):
        # Without precision, which says much the same as recall, the table fits 80 columns.
        rows = [{name: value for name, value in row.items() if name != "precision"} for row in rows]
        show_figures(rows, f"Lists (held back: {layout.HELD_BACK[result['list_split']]})")
    if drivers := sorted(result.get("drivers", []), key=lambda driver: -driver["share"]):
        say("The order draws on: " + ", ".join(f"{row['scorer']} {row['share']:.0%}" for row in drivers) + ".", "dim")
    say()
    _show_verdict(verdict.of_validation(result))
    say()


def _show_verdict(judged: verdict.Verdict) -> None:
    say(judged.headline, _STANDING_STYLES[judged.standing])
    say(judged.evidence)


def show_backtest(result: Row) -> None:
    say(layout.data_line(result))
    show_figures(layout.backtest(result), f"Backtest (each date's top {result['top_n']}, over {result['days']:g} days)")
    judged = layout.judged_dates(result)
    highest = layout.highest_hit_rate(judged)
    if highest:
        say()
        say("Hit rate", "bold")
        for date in judged:
            for label, name, rate, style in (
                (date["label"], "lists", date["hit_rate"], "blue"),
                (" " * len(date["label"]), "floor", date["floor_hit_rate"], "dim"),
            ):
                say(f"{label}  {name} {rate:6.1%} {'█' * round(LONGEST_BAR * rate / highest)}", style)
    say()
    _show_verdict(verdict.of_backtest(result))
    say(verdict.NOT_CAUSAL, "dim")
    say(f"Nothing was published. Report: {result['report']}")


def show_runs(runs: list[Row]) -> None:
    # NDCG depends on how it was tested, so a change of that must not pass for a change in quality.
    tests = {run["run_id"]: run.get("judged_by") for run in runs if run["ndcg"] is not None}
    unlike = {run_id for run_id, test in tests.items() if test != tests[max(tests)]}
    rows = [
        {
            "run": f"{run['run_id']}{' ★' if run['live'] else ''}",
            "started (UTC)": run["started_at"][:16],
            "kind": run["kind"],
            "status": run["status"],
            "model": _model_of(run),
            "RMSE": run["rmse"],
            "NDCG": f"({layout.cell(run['ndcg'])})" if run["run_id"] in unlike else run["ndcg"],
        }
        for position, run in enumerate(runs, 1)
        if run["kept"] or run["live"] or position > len(runs) - MOST_RUNS
    ]
    show_table(layout.without_empty_columns(rows), "Runs (★ is live)")
    if any(str(row["NDCG"]).startswith("(") for row in rows):
        say("An NDCG in brackets was tested unlike the latest, as with another top_n, and does not compare.", "dim")
    for run in runs[-MOST_RUNS:]:
        if run["status"] in ("refused", "failed", "done") or run.get("undelivered"):
            say(f"Run {run['run_id']}: {run['note']}", "dim")
    if pools := [pool for run in runs for pool in run.get("live_quality", [])]:
        show_figures(layout.live_quality(pools), "Live quality: the published lists, on the events that came after")
        say(verdict.NOT_CAUSAL, "dim")


def _model_of(run: Row) -> str:
    if run["kind"] != "train" and run["model_run_id"]:
        return f"of run {run['model_run_id']}"
    return (run["winner"] or "") + (" (kept)" if run["kept"] else "")


def show_server(info: Row) -> None:
    say(f"Prefect UI: {info['ui']}", "bold")
    say(f"Workspace: {info['workspace']}")
    for flow, cron in info["schedules"].items():
        say(f"  {flow:9}{cron + ' ' + info['timezone'] if cron else 'by hand'}")
    say("Press Ctrl-C to stop.", "dim")
