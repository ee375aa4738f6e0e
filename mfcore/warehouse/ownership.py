"""Telling mfrec's files from the user's, as a workspace may be a folder that has both."""

import os
import re
from pathlib import Path
from typing import NoReturn

import duckdb

from mfcore.errors import InputError
from mfcore.sql import attached, is_damage, is_in_use, table_names
from mfcore.warehouse.workspace import Workspace

PUBLISHED_SCHEMA = Path(__file__).with_name("published.sql")
# Every report, of any version, has this near its start.
REPORT_MARK = b"<title>mfrec run "
_WAREHOUSE_TABLES, _PUBLISHED_TABLES = {"format", "keyed_events"}, {"run_info", "popular_items"}


def check_ownership(workspace: Workspace) -> None:
    """Refuse a workspace in which a run would change something that mfrec did not make.

    Hold `Workspace.turn` first, or looking into the warehouse could lock a run out of it.
    """
    if os.path.lexists(workspace.warehouse) and not _has_tables(workspace.warehouse, _WAREHOUSE_TABLES, workspace):
        refuse_to_replace([workspace.warehouse])
    check_outputs(workspace)


def check_new_folder(workspace: Workspace) -> None:
    """Check a folder that mfrec has not used yet. This takes no lock, so that a refusal leaves nothing behind."""
    if not workspace.internal.exists():
        check_ownership(workspace)


def check_outputs(workspace: Workspace) -> None:
    """Refuse a workspace in which a publish would replace a file that mfrec did not make."""
    tests = {
        workspace.published: lambda path: _has_tables(path, _PUBLISHED_TABLES, workspace),
        workspace.parquet: lambda path: _is_our_parquet(path, workspace),
        workspace.report: lambda path: _is_our_report(path, workspace),
    }
    foreign = [path for path, is_ours in tests.items() if os.path.lexists(path) and not is_ours(path)]
    if workspace.parquet.is_dir() and workspace.parquet not in foreign:
        ours = parquet_files(workspace.parquet)
        # A hidden file, such as a file manager leaves, is no reason to stop. It is never removed either.
        foreign += [path for path in workspace.parquet.glob("[!.]*") if path not in ours]
    if foreign:
        refuse_to_replace(foreign)


def refuse_to_replace(paths: list[Path]) -> NoReturn:
    raise InputError(
        f"mfrec did not make {' or '.join(map(str, paths))}, and will not replace it. "
        "Move it, or choose another workspace with --dir."
    )


def parquet_files(folder: Path) -> list[Path]:
    """Return the files in the folder that are named after a published table."""
    tables = re.findall(r"^CREATE TABLE (\w+)", PUBLISHED_SCHEMA.read_text(), re.MULTILINE)
    return [file for table in tables if (file := folder / f"{table}.parquet").is_file()]


def _has_tables(database: Path, tables: set[str], workspace: Workspace) -> bool:
    """Return whether the database has these tables. One that is locked or damaged passes where mfrec has run before."""
    if not database.is_file():
        return False
    try:
        with attached(database) as connection:
            return tables <= set(table_names(connection))
    except duckdb.Error as error:
        if is_in_use(error) or is_damage(error):
            return workspace.history_copy.exists() or bool(workspace.parquet_folders())
        raise


def _is_our_parquet(path: Path, workspace: Workspace) -> bool:
    if path.is_symlink():
        return path.resolve().parent == workspace.internal.resolve()
    # Copying a workspace can turn the link into a folder. The user's own export of our tables stands alone.
    return (path / "run_info.parquet").exists() and (workspace.history_copy.exists() or workspace.published.exists())


def _is_our_report(path: Path, workspace: Workspace) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1000)
    return REPORT_MARK in start or (not start and workspace.digests.exists())
