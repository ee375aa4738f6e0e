"""A run, from top to bottom.

    resolve settings -> read sources -> train or fold in -> make lists -> audit -> commit and publish -> deliver

The session brings the settings and an open transaction. The steps from training to publishing are in `pipeline`,
which loads Numba, so an update with nothing new ends before that is imported.
"""

from contextlib import AbstractContextManager
from dataclasses import replace

from mfcore.errors import DeliveryError, InputError, MfrecError
from mfcore.sources.settings import without_password
from mfcore.threads import Progress, thread_budget
from mfcore.warehouse.delivery import deliver
from mfcore.warehouse.ingest import NO_LOAD, store_sources
from mfcore.warehouse.loading import Load
from mfcore.warehouse.publish import is_intact
from mfcore.warehouse.runs import History, Run
from mfcore.warehouse.workspace import Workspace
from mfrec.session import Session
from mfrec.stamp import inputs_stamp
from mfrec.steps import Steps


def turn(workspace: Workspace, steps: Steps) -> AbstractContextManager[None]:
    return workspace.turn(lambda: steps.say("Waiting for another run on this workspace to finish."))


def perform(session: Session, retrain: bool = False, run: int = 0) -> Run:
    """Do what the session's request asks. `retrain` is for a training, and `run` for a rollback."""
    kind, options = session.request.kind, session.resolved.options
    training = None if kind == "train" else _model_to_publish(session, run)
    load = NO_LOAD if kind == "rollback" else session.steps.run("Ingest", lambda progress: _ingest(session, progress))
    stamp = inputs_stamp(session.connection, options)
    session.transaction.run = replace(session.transaction.run, inputs_stamp=stamp)

    done = _commit_if_unchanged(session, load)
    if not done:
        from mfrec import pipeline

        with thread_budget(options.threads):
            done = pipeline.republish(session, load, training) if training else pipeline.refresh(session, load, retrain)
    if options.publish_to:
        deliver_run(session.history, done, options.publish_to, session.steps)
    return done


def _model_to_publish(session: Session, run_id: int) -> Run:
    if session.request.kind == "rollback":
        return session.history.to_restore(run_id)
    live = session.history.live_training()
    if live is None or (live.data.is_sample and session.request.has_sources):
        raise InputError("There is no model of these ratings to update yet. Train one with `mfrec run`, or refresh.")
    return live


def _ingest(session: Session, progress: Progress) -> Load:
    session.transaction.restart()  # This may be a second try, after a database did not answer.
    return store_sources(session.connection, session.resolved.options, session.request.frames, progress)


def _commit_if_unchanged(session: Session, load: Load) -> Run | None:
    """End an update whose inputs are those of the last run, without reading the stored ratings."""
    run, last, live = session.transaction.run, session.history.last_committed(), session.history.live()
    if run.kind != "update" or session.request.force or load.added or load.removed:
        return None
    if not (last and live and last.inputs_stamp == run.inputs_stamp and is_intact(session.workspace, live.run_id)):
        return None
    notes = load.notes + session.resolved.describe_rules()
    for note in notes:
        session.steps.say(note)
    run = replace(
        run,
        model_run_id=live.model_run_id,
        data=replace(last.data, added=0, removed=0, rejected=load.rejected, filtered=load.filtered, notes=notes),
        settings=session.resolved.record,
        scores={name: live.scores[name] for name in ("winner", "ranking")},
    )
    return session.commit_unchanged(run, live)


def deliver_run(history: History, run: Run, address: str, steps: Steps) -> None:
    """Bring PostgreSQL in line with the published file, which is live by now. A failure goes into the history."""
    try:
        changed = steps.run("Deliver", lambda _: deliver(history, address))
    except MfrecError as error:
        cause = f"Delivery to {without_password(address)} failed: {str(error).rstrip('.')}."
        history.save(replace(run, delivery_error=cause))
        raise DeliveryError(f"{cause} The run itself stands, and the next one will deliver.") from None
    if changed:
        steps.say(f"Delivered to {without_password(address)}: {', '.join(changed)}.")
