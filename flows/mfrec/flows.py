"""The Prefect flows. Their docstrings and parameters are what the Prefect UI shows."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from prefect import flow
from prefect.states import Completed
from prefect.task_runners import ThreadPoolTaskRunner

from mfcore.warehouse.runs import Kind, Run
from mfcore.warehouse.workspace import Workspace
from mfrec import pipeline
from mfrec.server.flow_runs import is_overtaken, mark_killed_runs, sign_of_life
from mfrec.server.tasks import TaskSteps
from mfrec.session import Session, check_workspace, open_session
from mfrec.settings import SERVED_SETTINGS, TRAINERS, Request, Settings, merged
from mfrec.steps import Display


@dataclass(frozen=True)
class Caller:
    """What a call from this process brings that must not be a flow parameter, as Prefect stores those."""

    request: Request
    display: Display | None = None
    has_ui: bool = True


local_caller: ContextVar[Caller | None] = ContextVar("local_caller", default=None)
# A plain {} and not Settings(), which the form would show, and submit, as a value for every field.
NOTHING: Any = {}


def _flow(name: str) -> Any:
    return flow(
        name=name,
        flow_run_name=lambda: f"{name} {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC",
        task_runner=ThreadPoolTaskRunner(len(TRAINERS)),
        persist_result=False,
    )


@_flow("refresh")
def refresh(config: str = "", retrain: bool = False, force: bool = False, settings: Settings = NOTHING) -> Any:
    """Load the sources, train the candidates, and publish the winner's lists.

    Args:
        config: The settings file, which is read anew for each run.
        retrain: Train even if nothing has changed since the last training.
        force: Publish even if the audit fails.
        settings: For this run, in place of the file's. A field that you leave empty keeps the file's value.
    """
    return _perform("train", config, settings, force, lambda session: pipeline.refresh(session, retrain))


@_flow("update")
def update(config: str = "", force: bool = False, settings: Settings = NOTHING) -> Any:
    """Load the sources, fold what is new into the live model, and publish its lists. No training.

    Args:
        config: The settings file, which is read anew for each run.
        force: Publish even if nothing has changed, or the audit fails.
        settings: For this run, in place of the file's. A field that you leave empty keeps the file's value.
    """
    return _perform("update", config, settings, force, pipeline.update)


@_flow("rollback")
def rollback(run: int = 0, config: str = "", force: bool = False, settings: Settings = NOTHING) -> Any:
    """Publish an earlier run's model, under today's ratings and rules.

    Args:
        run: The run to go back to, as `mfrec runs` numbers them. 0 is the model before the live one.
        config: The settings file, which is read anew for each run.
        force: Publish even if the audit fails.
        settings: For this run, in place of the file's. A field that you leave empty keeps the file's value.
    """
    return _perform("rollback", config, settings, force, lambda session: pipeline.rollback(session, run))


FLOWS: dict[Kind, Any] = {"train": refresh, "update": update, "rollback": rollback}


def _perform(kind: Kind, config: str, form: Settings, force: bool, work: Callable[[Session], Run]) -> Any:
    """Do the work once the workspace is free, and return the run's result."""
    if not (caller := local_caller.get()):
        served = json.loads(os.environ.get(SERVED_SETTINGS, "{}"))
        passed = merged(served, Settings.model_validate(form).model_dump(exclude_unset=True))
        caller = Caller(Request(passed, config, kind, force))
    request = caller.request
    steps = TaskSteps(caller.display, caller.has_ui, is_unattended=local_caller.get() is None)
    workspace = Workspace(request.settings.dir)
    skipped: Any = Completed(name="Skipped", message="A later run of this schedule is due, and will do the work.")
    if is_overtaken():
        return skipped
    check_workspace(request)
    workspace.create()
    with ExitStack() as stack:
        if caller.has_ui:
            mark_killed_runs(workspace)
            stack.enter_context(sign_of_life(workspace))
        stack.enter_context(workspace.turn(lambda: steps.say("Waiting for another run on this workspace to finish.")))
        if is_overtaken():
            return skipped
        with open_session(workspace, request, steps) as session:
            return session.result(work(session))
