"""What a run has at hand once it is its turn on the workspace."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from mfcore.sql import Connection
from mfcore.threads import usable_threads
from mfcore.warehouse.ownership import check_new_folder
from mfcore.warehouse.runs import History, Run
from mfcore.warehouse.transaction import Transaction, open_history, transaction
from mfcore.warehouse.workspace import Workspace
from mfrec.dask_cluster import open_cluster
from mfrec.request import Request, Resolved
from mfrec.steps import Steps

if TYPE_CHECKING:
    from mfcore.cluster import Cluster
    from mfcore.warehouse.ratings import Sharding
    from mfrec.settings import Settings


@dataclass(frozen=True)
class Session:
    request: Request
    resolved: Resolved
    steps: Steps
    history: History
    transaction: Transaction
    cluster: Callable[[], "Cluster"]  # Connects when it is first called.

    @property
    def settings(self) -> "Settings":
        return self.resolved.settings

    @property
    def workspace(self) -> Workspace:
        return self.history.workspace

    @property
    def connection(self) -> Connection:
        return self.history.connection

    def sharding(self) -> "Sharding | None":
        from mfcore.warehouse.ratings import Sharding

        count = self.settings.shards
        return Sharding(count, self.cluster(), self.workspace.scratch / "shards") if count else None

    def record(self, run: Run) -> None:
        self.history.save(run)
        self.history.prune(self.resolved.options.keep_models)

    def commit(self, run: Run) -> Run:
        """Commit the run. If it is cut off after this, the next command makes its files live."""
        return self.steps.run("Commit", lambda _: self.transaction.commit(run))

    def commit_unchanged(self, run: Run, live: Run) -> Run:
        run = replace(run, status="unchanged", note=f"Nothing has changed since run {live.run_id}, so its tables stay.")
        self.record(run)
        return self.commit(run)

    def result(self, run: Run) -> dict[str, Any]:
        """Return what `--json` prints."""
        record = {name: getattr(run, name) for name in ("run_id", "kind", "status", "note", "model_run_id", "seconds")}
        figures = {name: value for name, value in run.summary.items() if name != "judged_by"}
        paths = {"published": str(self.workspace.published), "report": str(self.workspace.report)}
        return record | figures | {"rules": self.resolved.rules} | paths


@contextmanager
def open_session(request: Request, steps: Steps) -> Iterator[Session]:
    """Open the warehouse, resolve the settings, and begin the run's transaction. Hold `Workspace.turn` first."""
    workspace = request.workspace
    threads = usable_threads(request.options.threads)
    with ExitStack() as stack:
        history = steps.run("Open", lambda _: stack.enter_context(open_history(workspace, threads)))
        if workspace.has_published() and not history.live() and not request.may_start_again:
            raise workspace.lost_warehouse("has no record of what is published")
        current = stack.enter_context(transaction(history, request.kind))
        resolved = request.resolve(history.earlier_settings())
        options = resolved.options

        @cache
        def cluster() -> "Cluster":
            opener = partial(open_cluster, options.dask, threads, bool(options.shards), workspace.scratch)
            return steps.run("Connect to Dask", lambda _: stack.enter_context(opener()))

        yield Session(request, resolved, steps, history, current, cluster)


def check_workspace(request: Request) -> None:
    """Only a training makes a workspace, and it replaces a lost warehouse only when told to."""
    workspace = request.workspace
    check_new_folder(workspace)
    if request.kind != "train" or (workspace.has_published() and not request.may_start_again):
        workspace.require()
