"""The Prefect flows. Their docstrings and parameters are what the Prefect UI shows."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from inspect import getdoc
from signal import SIGTERM
from typing import Any

from httpx import HTTPError
from prefect import flow, get_run_logger
from prefect.exceptions import TerminationSignal
from prefect.states import Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from mfcore.errors import MfrecError
from mfcore.warehouse.recovery import copy_of_history
from mfcore.warehouse.runs import Kind
from mfrec.alerts import Alerts
from mfrec.request import Request
from mfrec.running import perform, turn
from mfrec.server.artifacts import create_run_artifacts
from mfrec.server.flow_runs import is_cancelled, is_overtaken, label_flow_run, mark_killed_runs, sign_of_life
from mfrec.server.forms import SERVED, Form, RefreshForm, RollbackForm, UpdateForm, read_form, without_flags
from mfrec.server.kept_models import show_on_work_pools
from mfrec.server.logs import drop_repeats
from mfrec.server.tasks import TaskSteps
from mfrec.session import Session, check_workspace, open_session
from mfrec.steps import Display

# What a call from this process brings that must not be a flow parameter, as Prefect stores those.
_local_call: ContextVar[tuple[Request, Display | None] | None] = ContextVar("local_call", default=None)
# A plain {} and not a form, which the UI would show, and submit, as a value for every field.
NOTHING: Any = {}
MOST_TASKS_AT_ONCE = 64  # More than there are models. The thread budget decides how many of them compute.


def _flow(function: Callable[..., Any]) -> Any:
    description = (getdoc(function) or "").partition("\n\nArgs:")[0]
    runner: Any = ThreadPoolTaskRunner(MOST_TASKS_AT_ONCE)
    return flow(description=description, task_runner=runner, persist_result=False)(function)


@_flow
def refresh(retrain: bool = False, force: bool = False, settings: RefreshForm = NOTHING, config: str = "") -> Any:
    """Load the sources, train the candidates, and publish the winner's lists.

    Args:
        retrain: Train even if nothing has changed since the last training.
        force: Publish even if the audit fails.
        settings: In place of the settings file's. A field that you leave empty changes nothing.
        config: The settings file, which is read anew for each run.
    """
    return _run("train", config, settings, force=force, retrain=retrain)


@_flow
def update(force: bool = False, settings: UpdateForm = NOTHING, config: str = "") -> Any:
    """Load the sources, fold what is new into the live model, and publish its lists. No training.

    Args:
        force: Publish even if nothing has changed, or the audit fails.
        settings: In place of the settings file's. A field that you leave empty changes nothing.
        config: The settings file, which is read anew for each run.
    """
    return _run("update", config, settings, force=force)


@_flow
def rollback(run: int = 0, force: bool = False, settings: RollbackForm = NOTHING, config: str = "") -> Any:
    """Publish an earlier run's model, under today's ratings and rules.

    Args:
        run: The run to go back to. 0 is the model before the live one.
        force: Publish even if the audit fails.
        settings: In place of the settings file's. A field that you leave empty changes nothing.
        config: The settings file, which is read anew for each run.
    """
    return _run("rollback", config, settings, force=force, run=run)


def run_here(request: Request, parameters: dict[str, Any], display: Display | None) -> dict[str, Any]:
    """Run the request's flow in this process."""
    chosen = {"train": refresh, "update": update, "rollback": rollback}[request.kind]
    token = _local_call.set((request, display))
    try:
        return chosen(config=str(request.config or ""), force=request.force, settings=request.public(), **parameters)
    finally:
        _local_call.reset(token)


def _run(kind: Kind, config: str, form: Form | dict, force: bool, **parameters: Any) -> Any:
    """Do the run, and return the flow's final state.

    An error whose message says it all is logged once, with no traceback.
    """
    drop_repeats()
    log = get_run_logger()
    try:
        if local_call := _local_call.get():
            request, display = local_call
            result = _take_turn(request, TaskSteps(display, is_unattended=False), parameters)
        else:
            result = _run_unattended(kind, config, form, force, parameters)
    except (MfrecError, OSError) as error:
        cause = without_flags(str(error))
        log.error("%s", cause)
        return Failed(message=cause, data=error)
    if result is None:
        reason = "A later run of this schedule is due, and will do the work."
        log.info("%s", reason)
        return Completed(name="Skipped", message=reason)
    outcome = result["note"] + (f" The winner is {result['winner']}." if result["kind"] == "train" else "")
    log.info("%s\nTables: %s\nReport: %s", outcome, result["published"], result["report"])
    return Completed(message=outcome, data=result)


def _run_unattended(
    kind: Kind, config: str, form: Form | dict, force: bool, parameters: dict[str, Any]
) -> dict[str, Any] | None:
    served = json.loads(os.environ.get(SERVED, "{}"))
    given = form if isinstance(form, dict) else form.model_dump(exclude_unset=True)
    passed = served.get("passed", {})
    alerts = Alerts.of(given | passed, config, get_run_logger().warning, served.get("notify", []))
    try:
        with alerts.watching(kind):
            request = Request(read_form(given, kind, passed), config, kind, force=force)
            result = _take_turn(request, TaskSteps(None, is_unattended=True), parameters)
    except (TerminationSignal, KeyboardInterrupt):
        if is_cancelled():  # A cancel that lands in a query comes out as Ctrl-C, which Prefect takes for a crash.
            raise TerminationSignal(SIGTERM) from None
        alerts.crashed(kind, "Its process was stopped by a signal.")
        raise
    if result:
        alerts.succeeded(kind, result["note"])
    return result


def _take_turn(request: Request, steps: TaskSteps, parameters: dict[str, Any]) -> dict[str, Any] | None:
    """Do the work once the workspace is free. Return None if a later run of the same schedule is due by then."""
    if is_overtaken():
        return None
    workspace = request.workspace
    check_workspace(request)
    workspace.create()
    mark_killed_runs(workspace)
    with sign_of_life(workspace), turn(workspace, steps):
        if is_overtaken():
            return None
        session = None
        try:
            with steps, open_session(request, steps) as session:
                return session.result(perform(session, **parameters))
        finally:
            if session:
                with suppress(HTTPError):  # The run has ended as it has, whether or not the UI hears of it.
                    _show_outcome(session)


def _show_outcome(session: Session) -> None:
    run = session.history.get(session.transaction.run.run_id)
    history = copy_of_history(session.workspace)
    if run and history and run.status != "interrupted":
        label_flow_run(run)
        create_run_artifacts(run, session.workspace, history["runs"])
        if run.status == "published" and session.request.config:
            show_on_work_pools(str(session.request.config), history["runs"])
