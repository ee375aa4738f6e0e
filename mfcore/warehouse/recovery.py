"""For the commands that only read. They never wait, and import the engine only when there is something to repair."""

import json
import os
from contextlib import suppress
from typing import Any

import duckdb

from mfcore.errors import BusyError, MfrecError
from mfcore.warehouse.ownership import check_new_folder
from mfcore.warehouse.workspace import Workspace


def finish_last_run(workspace: Workspace) -> None:
    """Finish or undo a run that was cut off, unless a run is at work or this user may only read."""
    if workspace.pending_folders() and workspace.warehouse.exists() and os.access(workspace.warehouse, os.W_OK):
        with suppress(MfrecError, OSError, duckdb.Error):  # What is published can be read all the same.
            _repair(workspace)


def read_history(workspace: Workspace) -> dict[str, Any]:
    """Return `runs`, as `mfrec runs` shows them, and the `settings` that later runs carry on with."""
    workspace.require()
    if copy := copy_of_history(workspace):
        return copy
    _repair(workspace)
    return json.loads(workspace.history_copy.read_text())


def copy_of_history(workspace: Workspace) -> dict[str, Any] | None:
    """Return what `read_history` does, but repair nothing. Return None if the copy is missing or damaged."""
    with suppress(FileNotFoundError, ValueError):
        copy = json.loads(workspace.history_copy.read_text())
        if isinstance(copy, dict) and copy.keys() == {"runs", "settings"}:
            return copy
    return None


def _repair(workspace: Workspace) -> None:
    def refuse_to_wait() -> None:
        raise BusyError(f"A run is at work on {workspace.folder}. Try again in a moment.")

    check_new_folder(workspace)
    with workspace.turn(refuse_to_wait):
        from mfcore.warehouse.transaction import open_history

        with open_history(workspace):
            pass
