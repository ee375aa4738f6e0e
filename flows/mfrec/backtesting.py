"""`mfrec backtest`: would it have worked for us? It needs no Prefect, and changes nothing in the warehouse."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mfcore.backtest import Period, beside_best_floor, choose_periods, try_period
from mfcore.data.timeline import DAY
from mfcore.evaluation.comparison import Comparison
from mfcore.threads import thread_budget
from mfcore.warehouse.ingest import check_sources, ingest
from mfcore.warehouse.ownership import check_new_folder, refuse_to_replace
from mfcore.warehouse.rules import load_rules
from mfcore.warehouse.runs import History
from mfcore.warehouse.transaction import open_history
from mfcore.warehouse.workspace import Workspace
from mfrec import verdict
from mfrec.report import backtest_page
from mfrec.request import Request
from mfrec.steps import Display, Steps

PAGE_MARK = b"<title>mfrec backtest<"


def run_backtest(request: Request, dates: int, days: float, display: Display | None = None) -> dict[str, Any]:
    """Run the backtest, write its page, and return what `--json` prints."""
    workspace, steps = request.workspace, Steps(display)
    page = workspace.folder / "backtest.html"
    check_new_folder(workspace)
    _check_page(page)
    check_sources(request.options)
    with thread_budget(request.options.threads) as budget:
        with _throwaway_history(workspace, budget.threads, steps) as history:
            settings = request.resolve(history.earlier_settings()).settings
            ingested = steps.run("Ingest", partial(ingest, history.connection, settings, request.frames))
            dataset = ingested.dataset.with_whole_catalogue()
            periods = choose_periods(dataset, dates, days)
            # A rule such as min_ratings must not know how an item went on to sell.
            rules = [
                load_rules(history.connection, settings, settings.encoding, dataset.as_of(period.start))
                for period in periods
            ]
        for note in ingested.notes:
            steps.say(note)

        trials = [
            steps.run(f"Train as of {_label(period)}", partial(try_period, dataset, period, settings.plan(), its_rules))
            for period, its_rules in zip(periods, rules, strict=True)
        ]

    comparisons, ratings = beside_best_floor(trials), ingested.dataset.ratings
    result: dict[str, Any] = {
        "ratings": len(ratings),
        "users": len(ratings.users),
        "items": len(ratings.items),
        "implicit": ratings.implicit,
        "is_sample": ingested.is_sample,
        "top_n": settings.top_n,
        "days": float(f"{(periods[0].end - periods[0].start) / DAY:.4g}"),
        "dates": [
            {"label": _label(trial.period), "as_of": _iso(trial.period.start), "until": _iso(trial.period.end)}
            | _figures(comparison)
            | {"floors": {name: floor.figures for name, floor in trial.floors.items()}}
            for trial, comparison in zip(trials, comparisons, strict=True)
        ],
        "overall": _figures(Comparison.pooled(comparisons)),
        "report": str(page),
    }
    workspace.create()
    _check_page(page)  # Again, as the trainings can take hours.
    page.write_text(backtest_page(result), "utf-8")
    return result | {"verdict": verdict.of_backtest(result).text}


@contextmanager
def _throwaway_history(workspace: Workspace, threads: int, steps: Steps) -> Iterator[History]:
    """Open the warehouse in a transaction that is undone, so that its events, rules and forgotten users count.

    Where there is none yet, a temporary one stands in.
    """
    with TemporaryDirectory(prefix="mfrec-backtest-") as folder:
        place = workspace if workspace.warehouse.exists() else Workspace(folder)
        waiting = partial(steps.say, "Waiting for a run on this workspace to finish.")
        with place.turn(waiting), open_history(place, threads) as history:
            history.connection.begin()
            try:
                yield history
            finally:
                history.connection.rollback()


def _check_page(page: Path) -> None:
    is_ours = not page.is_symlink() and page.is_file() and PAGE_MARK in page.read_bytes()[:1000]
    if os.path.lexists(page) and not is_ours:
        refuse_to_replace([page])


def _figures(comparison: Comparison) -> dict[str, Any]:
    return asdict(comparison) | {"ndcg_lift_se": comparison.lift_se, "standing": comparison.standing}


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _label(period: Period) -> str:
    """Return the start in UTC, with its time of day only where periods are shorter than a day."""
    start = datetime.fromtimestamp(period.start, UTC)
    return f"{start:%Y-%m-%d}" if period.end - period.start >= DAY else f"{start:%Y-%m-%d %H:%M:%S}"
