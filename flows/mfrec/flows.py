"""The Prefect flows. Their docstrings and parameters are what the Prefect UI shows."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from prefect import flow, get_client
from prefect.client.schemas import filters
from prefect.context import FlowRunContext
from prefect.states import Completed
from prefect.task_runners import ThreadPoolTaskRunner

from mfcore.threads import thread_budget
from mfcore.warehouse.runs import History
from mfcore.warehouse.workspace import Workspace
from mfrec.job import Job
from mfrec.settings import SERVED_SETTINGS, TRAINERS, Request, Settings, merged
from mfrec.steps import Display, Steps


@dataclass(frozen=True)
class Caller:
    """What a call from this process brings that must not be a flow parameter, as Prefect stores those."""

    request: Request
    frames: Mapping[str, Any] = field(default_factory=dict)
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
    return _take_turn("train", config, settings, force, lambda job, frames: job.refresh(frames, retrain))


@_flow("update")
def update(config: str = "", force: bool = False, settings: Settings = NOTHING) -> Any:
    """Load the sources, fold what is new into the live model, and publish its lists. No training.

    Args:
        config: The settings file, which is read anew for each run.
        force: Publish even if nothing has changed, or the audit fails.
        settings: For this run, in place of the file's. A field that you leave empty keeps the file's value.
    """
    return _take_turn("update", config, settings, force, Job.update)


@_flow("rollback")
def rollback(run: int = 0, config: str = "", force: bool = False, settings: Settings = NOTHING) -> Any:
    """Publish an earlier run's model, under today's ratings and rules.

    Args:
        run: The run to go back to, as `mfrec runs` numbers them. 0 is the model before the live one.
        config: The settings file, which is read anew for each run.
        force: Publish even if the audit fails.
        settings: For this run, in place of the file's. A field that you leave empty keeps the file's value.
    """
    return _take_turn("rollback", config, settings, force, lambda job, frames: job.rollback(run))


def _take_turn(
    kind: str, config: str, form: Settings, force: bool, work: Callable[[Job, Mapping[str, Any]], None]
) -> Any:
    """Do the work once the workspace is free, and return the run's summary."""
    served = json.loads(os.environ.get(SERVED_SETTINGS, "{}"))
    passed = merged(served, Settings.model_validate(form).model_dump(exclude_unset=True))
    caller = local_caller.get() or Caller(Request(passed, config))
    settings, steps = caller.request.settings, Steps(caller.display, caller.has_ui)
    workspace = Workspace(settings.dir)
    skipped: Any = Completed(name="Skipped", message="A later run of this schedule is due, and will do the work.")
    if _is_overtaken():
        return skipped
    with workspace.turn(lambda: steps.say("Waiting for another run on this workspace to finish.")):
        if _is_overtaken():
            return skipped
        with (
            thread_budget(settings.threads) as budget,
            steps.run("Open", lambda _: workspace.open(budget.threads)) as connection,
        ):
            history = History(workspace, connection)
            with history.recording(kind) as run, closing(Job(caller.request, history, run, steps, force)) as job:
                work(job, caller.frames)
    summary = {name: value for name, value in run.summary.items() if name not in ("settings", "judged_by")}
    record = {name: getattr(run, name) for name in ("run_id", "kind", "status", "note", "model_run_id", "seconds")}
    return record | summary | {"published": str(workspace.published), "report": str(workspace.report)}


def _is_overtaken() -> bool:
    """Whether this is a scheduled run whose successor is due already, as after downtime."""
    context = FlowRunContext.get()
    if not (context and (this := context.flow_run) and this.auto_scheduled and this.deployment_id):
        return False
    due = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[this.deployment_id]),
        id=filters.FlowRunFilterId(not_any_=[this.id]),
        tags=filters.FlowRunFilterTags(all_=["auto-scheduled"]),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(
            after_=this.expected_start_time, before_=datetime.now(UTC)
        ),
    )
    with get_client(sync_client=True) as client:
        return any(not (run.state and run.state.is_cancelled()) for run in client.read_flow_runs(flow_run_filter=due))
