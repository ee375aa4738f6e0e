"""The step that judges the outgoing lists, and withdraws figures that no longer describe the new ones."""

import polars as pl

from mfcore.errors import DamageError
from mfcore.evaluation.live import popularity
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.tables import Tables
from mfcore.warehouse import live_quality
from mfcore.warehouse.arrivals import load_arrivals
from mfcore.warehouse.live_quality import ListSetup
from mfcore.warehouse.runs import Run
from mfrec.inputs import Inputs
from mfrec.outdated import changed_since
from mfrec.session import Session


def quality_tables(session: Session, inputs: Inputs, training: Run, model: Recommender) -> Tables:
    """Return `live_quality` and, if the training's figures are out of date, a `list_quality` without them."""
    connection, settings = session.connection, session.settings
    _judge_served_lists(session, inputs)
    rules = {
        ListSetup(name, plan.n, plan.rules.keep_seen, plan.rules.only_seen): plan.rules
        for name, plan in inputs.lists.items()
    }
    live_quality.remember_lists(connection, inputs.run.run_id, popularity(model, inputs.dataset), rules)
    tables = {"live_quality": live_quality.live_quality_table(connection, list(rules))}
    if changed_since(training, settings.public()):
        tables["list_quality"] = pl.DataFrame({"model": [training.scores["ranking"]], "winner": [True]})
    return tables


def _judge_served_lists(session: Session, inputs: Inputs) -> None:
    connection, live, run = session.connection, session.history.live(), inputs.run
    is_alike = live and (live.data.is_sample, live.data.implicit) == (run.data.is_sample, run.data.implicit)
    if not (is_alike and run.data.added):
        return
    arrivals = load_arrivals(connection, session.settings, inputs.dataset)
    if not arrivals:
        return
    before, later = arrivals
    served = list(live_quality.sent_lists(connection, before.users))
    try:
        with session.workspace.read() as published:
            served += list(live_quality.published_lists(connection, published, before.users))
    except DamageError:
        session.steps.say("The published lists cannot be read, so they are replaced without being judged.")
    for each in served:
        live_quality.judge(connection, run.run_id, each, before, later)
