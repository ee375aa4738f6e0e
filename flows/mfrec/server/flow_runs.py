"""Keeping Prefect's record of flow runs true: none stays Running once it is dead, and a backlog is skipped."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import filters
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from mfcore.warehouse.workspace import Workspace, try_lock


@contextmanager
def sign_of_life(workspace: Workspace) -> Iterator[None]:
    """Hold a lock on a file named after this flow run. If the process is killed, the file stays and the lock goes."""
    folder = _folder(workspace)
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{flow_run.id}"
    with draft.open("w") as file:
        try_lock(file.fileno())
        path = draft.rename(folder / str(flow_run.id))  # Only now, or it could be seen with no lock.
        try:
            yield
        finally:
            path.unlink()


def mark_killed_runs(workspace: Workspace) -> None:
    """Tell the server of the flow runs whose process died without a word."""
    for path in _folder(workspace).glob("[!.]*"):
        with suppress(FileNotFoundError), path.open() as file:
            # A run that ends removes its file before it lets go of the lock.
            if try_lock(file.fileno()) and path.exists():
                _mark_crashed(UUID(path.name))
                path.unlink()


def _mark_crashed(flow_run_id: UUID) -> None:
    with suppress(ObjectNotFound), get_client(sync_client=True) as client:
        state = client.read_flow_run(flow_run_id).state
        if not (state and state.is_final()):
            client.set_flow_run_state(flow_run_id, Crashed(message="Its process was killed."), force=True)


def _folder(workspace: Workspace) -> Path:
    return workspace.internal / "flow-runs"


def is_overtaken() -> bool:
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
