"""Telling mfrec's files from the user's, as a workspace may be a folder that has both."""

import os
import re
from pathlib import Path

import duckdb

from mfcore.errors import InputError
from mfcore.sql import attached, is_damage, is_in_use, table_names
from mfcore.warehouse.workspace import Workspace

PUBLISHED_SCHEMA = Path(__file__).with_name("published.sql")
# Every report, of any version, has this near its start.
REPORT_MARK = b"<title>mfrec run "


def check_ownership(workspace: Workspace) -> None:
    """Refuse a workspace in which a run would replace or remove something that mfrec did not make."""
    was_used = workspace.history.exists() or workspace.has_published()
    tests = {
        workspace.warehouse: lambda path: _is_our_database(path, {"format", "keyed_events"}, was_used),
        workspace.published: lambda path: _is_our_database(path, {"run_info", "popular_items"}, was_used),
        workspace.parquet: lambda path: was_used and _is_our_parquet(path, workspace),
        workspace.report: lambda path: was_used and _is_our_report(path),
    }
    foreign = [path for path, is_ours in tests.items() if os.path.lexists(path) and not is_ours(path)]
    if workspace.parquet.is_dir() and workspace.parquet not in foreign:
        ours = parquet_files(workspace.parquet)
        # A hidden file, such as a file manager leaves, is no reason to stop. It is never removed either.
        foreign += [path for path in workspace.parquet.glob("[!.]*") if path not in ours]
    if foreign:
        raise InputError(
            f"mfrec did not make {' or '.join(map(str, foreign))}, and will not replace it. "
            "Move it, or choose another workspace with --dir."
        )


def parquet_files(folder: Path) -> list[Path]:
    """Those in the folder that are named after a published table."""
    tables = re.findall(r"^CREATE TABLE (\w+)", PUBLISHED_SCHEMA.read_text(), re.MULTILINE)
    return [file for table in tables if (file := folder / f"{table}.parquet").is_file()]


def _is_our_database(path: Path, tables: set[str], was_used: bool) -> bool:
    """A file that is locked or damaged cannot be looked into. It counts as ours where mfrec has run before."""
    if not path.is_file():
        return False
    try:
        with attached(path) as connection:
            return tables <= set(table_names(connection))
    except duckdb.Error as error:
        if is_in_use(error) or is_damage(error):
            return was_used
        raise


def _is_our_parquet(path: Path, workspace: Workspace) -> bool:
    if path.is_symlink():
        return path.resolve().parent == workspace.internal.resolve()
    return (path / "run_info.parquet").exists()  # Copying a workspace can turn the link into a folder.


def _is_our_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or REPORT_MARK in start
