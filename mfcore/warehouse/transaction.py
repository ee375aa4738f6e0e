"""A run happens whole or not at all.

All that it changes in the warehouse is one transaction, and its files wait in a folder of their own. The commit
decides. Before it, a fault leaves only a line in the history. After it, whoever comes next makes the files live.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from time import perf_counter

import duckdb

from mfcore.errors import MfrecError
from mfcore.sql import interruptible
from mfcore.warehouse.files import rewrite
from mfcore.warehouse.ownership import check_outputs, check_ownership
from mfcore.warehouse.publish import StagedFiles, published_run_id
from mfcore.warehouse.runs import History, Kind, Run, now
from mfcore.warehouse.workspace import Workspace


class Transaction:
    """One run's changes, as begun by `transaction`. End it with `commit` or `abort`."""

    def __init__(self, history: History, kind: Kind) -> None:
        self.history, self.connection = history, history.connection
        # The published file is ahead of a warehouse that was restored from a backup.
        last_id = max([published_run_id(history.workspace), *(run.run_id for run in history.runs)])
        self.run = Run(last_id + 1, kind, "running", now())
        self.staged = StagedFiles(history.workspace, self.run.run_id)
        self._started = perf_counter()

    def restart(self) -> None:
        """Undo all that was done so far, so that a step can be tried again."""
        self._roll_back()
        self.connection.begin()

    def commit(self, run: Run) -> Run:
        check_outputs(self.history.workspace)  # Again, as a training can take hours.
        self.staged.seal()
        run = self._timed(run)
        self.history.save(run)
        self.connection.commit()
        return run

    def abort(self, run: Run) -> None:
        """Undo all that was done, and record only how the run ended. A run that has ended already stays as it is."""
        self._roll_back()
        self.history.reload()
        if (stored := self.history.get(run.run_id)) and stored.status == "running":
            self.history.save(self._timed(run))

    def _roll_back(self) -> None:
        with suppress(duckdb.TransactionException):  # There may be none open.
            self.connection.rollback()

    def _timed(self, run: Run) -> Run:
        return replace(run, seconds=perf_counter() - self._started)


@contextmanager
def transaction(history: History, kind: Kind) -> Iterator[Transaction]:
    """Begin a run, on a history from `open_history`."""
    current = Transaction(history, kind)
    current.staged.folder.mkdir()
    history.save(current.run)
    history.write_copy()
    history.connection.begin()
    try:
        with interruptible():
            yield current
    except BaseException as error:
        if isinstance(error, Exception):
            ended = replace(current.run, status="failed", note=cause_of(error))
        else:
            ended = replace(current.run, status="interrupted")
        with suppress(duckdb.Error):  # On a full disk, `settle` records it later.
            current.abort(ended)
        raise


def cause_of(error: Exception) -> str:
    """Return what may be stored or sent of an error. Only these kinds are sure to quote no user's id."""
    if isinstance(error, MfrecError | OSError | duckdb.IOException):
        return str(error)
    return f"An unexpected {type(error).__name__}. The run's own output has the details."


def settle(history: History) -> None:
    """Bring the published files and the history's copy in line with the warehouse. It is safe to repeat.

    A forget that was committed stays pending until `finish_forgetting`, which needs the warehouse closed.
    """
    for run in history.runs:
        if run.status == "running":
            history.save(replace(run, status="interrupted"))
    finished = []
    for staged in StagedFiles.left_over(history.workspace):
        owner = history.get(staged.run_id)
        if owner and owner.status == "done":  # Only a forget ends so.
            staged.promote(keep_previous=False)
            continue
        if owner and owner.status == "published":
            staged.promote()
        finished.append(staged)
    history.write_copy()
    for staged in finished:
        staged.discard()


def finish_forgetting(workspace: Workspace) -> None:
    """Rewrite the warehouse if `settle` has left a forget pending, so that the deleted bytes are gone."""
    for staged in StagedFiles.left_over(workspace):
        fresh = workspace.scratch / "warehouse.duckdb"
        with workspace.open() as connection:
            rewrite(connection, fresh)
        workspace.replace_warehouse(fresh)
        staged.discard()


@contextmanager
def open_history(workspace: Workspace, threads: int = 0) -> Iterator[History]:
    """Open the warehouse, and first finish all that an earlier command left undone. Hold `Workspace.turn` first."""
    check_ownership(workspace)
    if workspace.pending_folders():
        with workspace.open(threads) as connection:
            settle(History(workspace, connection))
        finish_forgetting(workspace)
    with workspace.open(threads) as connection:
        history = History(workspace, connection)
        settle(history)
        try:
            yield history
        except BaseException:
            with suppress(duckdb.Error, OSError):  # The first error says more, and the next command tries again.
                history.reload()
                settle(history)
            raise
        settle(history)
    finish_forgetting(workspace)
