"""report.html and backtest.html: self-contained pages that open with a plain verdict."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mfcore.evaluation.comparison import FLOOR_NAMES
from mfcore.ranking import MAIN
from mfcore.sql import attached
from mfcore.warehouse import live_pools, queries
from mfcore.warehouse.runs import History, Run
from mfrec import layout, verdict
from mfrec.layout import Row
from mfrec.outdated import changed_since
from mfrec.report import charts, contents
from mfrec.report.terms import OF_COMPARISONS, TERMS

TREND_RUNS = 60


def write_report(history: History, run: Run, database: Path, page: Path) -> None:
    """Write the page about this run, whose tables are in the database."""
    training = run if run.kind == "train" else history.get(run.model_run_id)
    assert training  # A kept model's run is never pruned.
    with attached(database) as tables:
        settings = json.loads(queries.select(tables, "SELECT settings FROM run_info")[0]["settings"])
        user_ids = queries.typical_users(tables, contents.SAMPLE_USERS)
        is_live = run.status == "published"  # What a refused run judged rests on events that were not kept.
        # The middle user is the most typical, so they are tried first for a named list's example.
        example_ids = user_ids[1:] + user_ids[:1]
        shown: Row = {
            "users": [contents.describe_user(history.connection, tables, user_id) for user_id in user_ids],
            "lists": contents.describe_lists(tables, settings, example_ids),
            "factors": contents.describe_factors(tables),
            "pools": live_pools.latest_pools(tables) if is_live else [],
            "live_trends": live_pools.trends(tables) if is_live else [],
        }
    shown |= _validation(training, changed_since(training, settings))
    shown["trends"] = _trends(history, training, shown["is_outdated"])
    shown["live_verdict"] = _live_verdict(shown["pools"])

    score_rows = [*shown["quality"], *layout.leaderboard(training.summary)]
    columns = [name for row in score_rows for name in row]
    terms = [*OF_COMPARISONS, "scorer", *columns]
    page.write_text(_render("report", terms, run=run, **shown), "utf-8")


def backtest_page(result: Row) -> str:
    return _render("backtest", list(OF_COMPARISONS), result=result, verdict=verdict.of_backtest(result))


def _live_verdict(pools: list[Row]) -> verdict.Verdict | None:
    """Return the verdict on the main list in use. There is none while only a few users show no clear gap."""
    for pool in pools:
        is_telling = pool["standing"] in ("better", "worse") or pool["users"] >= live_pools.POINT_USERS
        if pool["list"] == MAIN and not pool["sent"] and is_telling:
            return verdict.of_live(pool)
    return None


def _validation(training: Run, changes: list[str]) -> Row:
    """Return what the page shows of a training.

    Its lists' figures are left out once the lists' settings have changed.
    """
    scores: Row = {"list_split": None, "drivers": []} | training.summary
    judged = [] if changes else [row for row in scores["list_quality"] if row.get("hit_rate") is not None]
    winner_and_floors = [row for row in judged if row["winner"] or row["model"] in FLOOR_NAMES]
    return {
        "scores": scores,
        "is_outdated": bool(changes),
        "test_verdict": verdict.outdated(changes) if changes else verdict.of_validation(scores),
        "winner_and_floors": sorted(winner_and_floors, key=lambda row: not row["winner"]),
        "quality": [] if changes else layout.list_quality(scores),
        "drivers": sorted(scores["drivers"], key=lambda row: -row["share"]),
    }


def _trends(history: History, training: Run, is_outdated: bool) -> dict[str, list[tuple[int, float]]]:
    """Return each figure over the trainings that measured it as this one did."""

    def test_setups(run: Run) -> dict[str, Any]:
        return {
            "NDCG": (run.data.is_sample, run.data.implicit, run.scores["judged_by"]),
            "RMSE": (run.data.is_sample, run.data.scale, run.scores["split"]),
        }

    trainings = [run for run in history.runs if (run.kind, run.status) == ("train", "published")]
    trends = {}
    for figure in ["RMSE"] if is_outdated else ["NDCG", "RMSE"]:
        alike = [run for run in trainings if test_setups(run)[figure] == test_setups(training)[figure]]
        points = [(run.run_id, value) for run in alike if (value := run.scores[figure.lower()]) is not None]
        if len(points) > 1:
            trends[figure] = points[-TREND_RUNS:]
    return trends


def _render(name: str, used_terms: list[str], **values: Any) -> str:
    templates = Environment(loader=PackageLoader("mfrec.report", ""), autoescape=True, undefined=StrictUndefined)
    templates.globals.update(layout=layout, charts=charts, not_causal=verdict.NOT_CAUSAL)
    terms = {term: meaning for term, meaning in TERMS.items() if term in used_terms}
    return templates.get_template(f"{name}.html.jinja").render(terms=terms, **values)
