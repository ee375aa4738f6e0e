"""The heavy middle of a run: train or fold in -> make lists -> audit -> commit and publish.

`running` has stored the sources by now, in a transaction that is still open. Nothing lasts before its commit.
"""

from dataclasses import replace

from mfcore.ranking.tables import make_tables
from mfcore.training import locally, train
from mfcore.warehouse.loading import Load
from mfcore.warehouse.models import load_model, save_model
from mfcore.warehouse.publish import is_intact
from mfcore.warehouse.runs import Run
from mfcore.warehouse.transaction import settle
from mfrec.audit import audit, check_model_suits, refuse
from mfrec.draft import Draft
from mfrec.inputs import Inputs, read_inputs
from mfrec.quality import quality_tables
from mfrec.report import write_report
from mfrec.session import Session
from mfrec.tables import run_tables


def refresh(session: Session, load: Load, retrain: bool) -> Run:
    """Train and publish. Without `retrain`, a training that would see nothing new is an update instead."""
    settings, steps, history = session.settings, session.steps, session.history
    inputs = read_inputs(session, load)
    key = settings.training_key(inputs.ratings_key)
    last, live = history.last_training(), history.live_training()
    if last and live and not retrain:
        if last.training_key == key:
            steps.say(f"No training: the ratings and the model settings are as they were in run {last.run_id}.")
            return _reuse(session, replace(inputs.run, kind="update"), inputs, live)
        steps.say(f"Training: the ratings or the model settings have changed since run {last.run_id}.")

    on_workers = settings.dask and not settings.shards  # With shards, each candidate uses all the workers.
    model, scores = train(inputs.dataset, settings.plan(), steps, session.cluster().remote if on_workers else locally)
    run = replace(inputs.run, model_run_id=inputs.run.run_id, training_key=key, scores=scores)
    return _publish(session, Draft(run, inputs, training=run, trained=model, model=model))


def republish(session: Session, load: Load, training: Run) -> Run:
    """Fold the stored ratings into a kept model, and publish. This serves both an update and a rollback."""
    inputs = read_inputs(session, load)
    return _reuse(session, inputs.run, inputs, training)


def _reuse(session: Session, run: Run, inputs: Inputs, training: Run) -> Run:
    """Publish a kept model under today's ratings and rules, unless that is just what is live."""
    check_model_suits(training, run)
    winners = {name: training.scores[name] for name in ("winner", "ranking")}
    run = replace(run, model_run_id=training.run_id, scores=winners)
    live = session.history.live()
    is_same = live and live.listing_key == inputs.listing_key(training) and not session.request.force
    if live and is_same and is_intact(session.workspace, live.run_id):
        return session.commit_unchanged(run, live)

    trained = load_model(session.connection, training.run_id)
    model = session.steps.run("Fold in", lambda _: trained.fold_in(inputs.dataset))
    return _publish(session, Draft(run, inputs, training, trained, model))


def _publish(session: Session, draft: Draft) -> Run:
    steps, staged, run, training = session.steps, session.transaction.staged, draft.run, draft.training
    _write_tables(session, draft)
    result = steps.run("Audit", lambda _: audit(session, draft))
    if result.is_refusal:
        refuse(session, run, result)

    source = "" if training is run else f", with the model of run {training.run_id}"
    note = f"Published run {run.run_id}{source}.{result.remark}"
    key = draft.inputs.listing_key(training)
    published = replace(run, status="published", note=note, listing_key=key, was_forced=result.was_forced)
    if training is run:
        save_model(session.connection, run.run_id, draft.model)
    session.record(published)
    steps.run("Report", lambda _: write_report(session.history, published, staged.database, staged.report))
    committed = session.commit(published)
    steps.run("Publish", lambda _: settle(session.history))
    return committed


def _write_tables(session: Session, draft: Draft) -> None:
    """Make the published tables, and write them beside the live ones."""
    settings, steps, inputs, model = session.settings, session.steps, draft.inputs, draft.model
    tables = steps.run("Make lists", lambda _: make_tables(model, inputs.dataset, inputs.lists))
    tables |= run_tables(draft.run, draft.training, model, settings)
    tables |= steps.run("Judge the live lists", lambda _: quality_tables(session, inputs, draft.training, model))
    steps.run("Write", lambda _: session.transaction.staged.write(tables, inputs.catalogue, settings.threads))
