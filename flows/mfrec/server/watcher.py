"""What `mfrec serve` does beside running the flows: it follows them, so as to say how each one ended."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from threading import Event
from typing import Any
from uuid import UUID

from httpx import HTTPError
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters, sorting
from prefect.exceptions import ObjectNotFound

from mfcore.warehouse.recovery import copy_of_history
from mfcore.warehouse.workspace import Workspace
from mfrec.alerts import Alerts
from mfrec.server.flow_runs import mark_killed_runs
from mfrec.server.kept_models import show_kept_models

SECONDS_BETWEEN_LOOKS = 2
# A run's end is stamped a moment before the server shows it, so each look reaches back this far.
OVERLAP = timedelta(minutes=1)


class Watcher:
    def __init__(
        self,
        workspace: Workspace,
        deployments: dict[str, UUID],
        alerts: Callable[[], Alerts],
        on_run: Callable[[dict], None],
    ) -> None:
        """`alerts` reads the addresses anew, as the settings file may have changed."""
        self.workspace, self.deployments, self.alerts, self.on_run = workspace, deployments, alerts, on_run
        self._started = self._last_look = datetime.now(UTC)
        self._told: set[UUID] = set()
        self._shown: Any = None

    def watch(self, stopped: Event) -> None:
        with get_client(sync_client=True) as client:
            while not stopped.wait(SECONDS_BETWEEN_LOOKS):
                with suppress(OSError):
                    self.alerts().report_killed_runs()
                with suppress(HTTPError, ObjectNotFound, OSError):  # The next look tries again.
                    mark_killed_runs(self.workspace)
                    self._tell_of_ended_runs(client)
                    self._update_rollback_form(client)

    def _tell_of_ended_runs(self, client: SyncPrefectClient) -> None:
        now, flows = datetime.now(UTC), {id_: flow for flow, id_ in self.deployments.items()}
        wanted = filters.FlowRunFilter(
            deployment_id=filters.FlowRunFilterDeploymentId(any_=list(flows)),
            end_time=filters.FlowRunFilterEndTime(after_=max(self._started, self._last_look - OVERLAP)),
        )
        ended = client.read_flow_runs(flow_run_filter=wanted, sort=sorting.FlowRunSort.END_TIME_DESC)
        for run in reversed(ended):
            if run.id not in self._told and run.state and run.deployment_id:
                flow = flows[run.deployment_id]
                if not run.run_count and (run.state.is_crashed() or run.state.is_failed()):  # It could tell nobody.
                    self.alerts().crashed("train" if flow == "refresh" else flow, "It ended before it could start.")
                self.on_run(
                    {
                        "ended": f"{run.state.timestamp.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
                        "flow": flow,
                        "state": run.state.name,
                        "message": run.state.message or "",
                    }
                )
        self._told, self._last_look = {run.id for run in ended}, now

    def _update_rollback_form(self, client: SyncPrefectClient) -> None:
        """List the kept models from the history's copy, so that runs which Prefect never saw count too."""
        if not self.workspace.history_copy.exists():
            return
        written = self.workspace.history_copy.stat().st_mtime_ns
        if written != self._shown and (history := copy_of_history(self.workspace)):
            show_kept_models(client, client.read_deployment(self.deployments["rollback"]), history["runs"])
            self._shown = written
