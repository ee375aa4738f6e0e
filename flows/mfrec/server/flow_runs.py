"""Keeping Prefect's record of flow runs true: none stays Running once it is dead, and a backlog is skipped."""

from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import filters
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from mfcore.warehouse.runs import Run
from mfcore.warehouse.workspace import Workspace
from mfrec.liveness import alive, killed


def sign_of_life(workspace: Workspace) -> AbstractContextManager[None]:
    return alive(_folder(workspace) / str(flow_run.id))


def mark_killed_runs(workspace: Workspace) -> None:
    """Tell the server of the flow runs whose process died without a word."""
    for name in killed(_folder(workspace)):
        _mark_crashed(UUID(name))


def _mark_crashed(flow_run_id: UUID) -> None:
    with suppress(ObjectNotFound), get_client(sync_client=True) as client:
        state = client.read_flow_run(flow_run_id).state
        if not (state and state.is_final()):
            client.set_flow_run_state(flow_run_id, Crashed(message="Its process was killed."), force=True)


def _folder(workspace: Workspace) -> Path:
    return workspace.internal / "flow-runs"


def is_overtaken() -> bool:
    """Return whether this is a scheduled run whose successor is due already, as after downtime."""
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


def is_cancelled() -> bool:
    """Return whether someone has asked for this flow run to stop."""
    with get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(flow_run.id)).state
    return bool(state and (state.is_cancelling() or state.is_cancelled()))


def label_flow_run(run: Run) -> None:
    """Put the run's number and its model where the Runs page shows them. A name from the form stays as it was typed."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    this = context.flow_run
    labels = [f"run {run.run_id}", *filter(None, [run.scores.get("winner")])]
    if run.model_run_id not in (None, run.run_id):
        labels.append(f"model of run {run.model_run_id}")
    if run.status in ("unchanged", "refused"):
        labels.append(run.status)
    with get_client(sync_client=True) as client:
        if this.deployment_id and not this.auto_scheduled:
            client.update_flow_run(this.id, tags=[*this.tags, *labels])
        else:
            client.update_flow_run(this.id, name=" · ".join(labels))
