"""Writing the published files aside, and making them live."""

import glob
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import copyfile
from uuid import uuid4

import duckdb
import polars as pl

from mfcore.errors import MfrecError
from mfcore.sql import Connection, attached, connect, query_frame, quoted_name, quoted_text, table_names
from mfcore.warehouse.files import file_digest, fsync, remove, rewrite, swap_in, wal_of
from mfcore.warehouse.ownership import PUBLISHED_SCHEMA, parquet_files
from mfcore.warehouse.queries import run_id_of
from mfcore.warehouse.workspace import Workspace

# The oldest format whose readers refuse a stray write-ahead log rather than replay it into the wrong file.
STORAGE_VERSION = "v1.4.0"


@dataclass(frozen=True)
class StagedFiles:
    """A run's files before they go live. Their folder outlasts a crash, so that the next command can finish the job."""

    workspace: Workspace
    run_id: int

    @classmethod
    def left_over(cls, workspace: Workspace) -> list["StagedFiles"]:
        return [cls(workspace, int(folder.name.removeprefix("pending-"))) for folder in workspace.pending_folders()]

    @property
    def folder(self) -> Path:
        return self.workspace.internal / f"pending-{self.run_id}"

    @property
    def database(self) -> Path:
        return self.folder / self.workspace.published.name

    @property
    def parquet(self) -> Path:
        return self.folder / self.workspace.parquet.name

    @property
    def report(self) -> Path:
        return self.folder / self.workspace.report.name

    @property
    def _link(self) -> Path:
        return self.folder / "link"

    @property
    def _digests(self) -> Path:
        return self.folder / self.workspace.digests.name

    def write(self, tables: dict[str, pl.DataFrame], catalogue: pl.DataFrame, threads: int = 0) -> None:
        """Write the tables as a database and as Parquet. `catalogue` has item_id, title and the user's own columns."""
        with connect(self.database, threads, storage_version=STORAGE_VERSION) as connection:
            connection.execute("BEGIN")
            _create(connection)
            for name, table in tables.items():
                frame = _with_catalogue(connection, table, catalogue) if name == "items" else table
                if frame.height:
                    query_frame(connection, f"INSERT INTO {name} BY NAME FROM frame", frame)
            connection.execute("COMMIT; CHECKPOINT")
            self._export(connection)

    def write_without(self, user_ids: list[str]) -> bool:
        """Write the live tables without these users. Returns False if neither the file nor its Parquet can be read."""
        workspace, draft = self.workspace, self.workspace.scratch / "draft.duckdb"
        if not (_copy_database(workspace.published, draft) or _import_parquet(workspace.parquet, draft)):
            return False
        with connect(draft) as connection:
            for table in table_names(connection):
                # A column of that name in `items` is the catalogue's own.
                if table != "items" and "user_id" in connection.table(table).columns:
                    connection.execute(f"DELETE FROM {quoted_name(table)} WHERE user_id IN ?::VARCHAR[]", [user_ids])
            rewrite(connection, self.database, STORAGE_VERSION)
            self._export(connection)
        return True

    def _export(self, connection: Connection) -> None:
        self.parquet.mkdir()
        for name in table_names(connection):
            file = self.parquet / f"{name}.parquet"
            connection.execute(f"COPY {quoted_name(name)} TO {quoted_text(file)} (FORMAT parquet)")

    def seal(self) -> None:
        """Make what was written safe on disk, so that `promote` has only to rename."""
        if self.database.exists():
            # Read-only, because a client that opened it for writing would lock all other readers out.
            self.database.chmod(0o444)
            self._digests.write_text(json.dumps(_digests_of(self.database, self.parquet, self.report)))
            for path in self.folder.rglob("*"):
                fsync(path)
            self._link.symlink_to(Path(self.workspace.internal.name, f"parquet-{uuid4().hex}"))
        fsync(self.folder)
        fsync(self.workspace.internal)

    def promote(self, keep_previous: bool = True) -> None:
        """Make the files live. It is safe to repeat.

        Readers see the old database or the new, and the old Parquet folder or the new.
        """
        workspace = self.workspace
        if self.parquet.exists():
            self.parquet.rename(workspace.folder / self._link.readlink())
            fsync(workspace.internal)
        if self.database.exists():
            wal_of(workspace.published).unlink(missing_ok=True)
            swap_in(self.database, workspace.published)
            wal_of(workspace.published).unlink(missing_ok=True)
        if self._link.is_symlink():
            if workspace.parquet.is_dir() and not workspace.parquet.is_symlink():
                workspace.parquet.rename(workspace.internal / f"parquet-{uuid4().hex}")
            self._link.replace(workspace.parquet)
        for new, live in ((self.report, workspace.report), (self._digests, workspace.digests)):
            if new.exists():
                swap_in(new, live)
        earlier = [folder for folder in workspace.parquet_folders() if folder.name != workspace.parquet.resolve().name]
        # A query that began on the previous folder may still be opening its files.
        for folder in earlier[:-1] if keep_previous else earlier:
            _remove_parquet(folder)

    def discard(self) -> None:
        remove(self.folder)


def published_run_id(workspace: Workspace) -> int:
    """Return the run that the published file is from, or 0 if it does not say."""
    with suppress(duckdb.Error, MfrecError), workspace.read() as published:
        return run_id_of(published)
    return 0


def is_intact(workspace: Workspace, run_id: int) -> bool:
    """Return whether the published files are those of this run, to the byte."""
    try:
        expected = json.loads(workspace.digests.read_text())
        found = _digests_of(workspace.published, workspace.parquet, workspace.report)
    except (FileNotFoundError, ValueError):
        return False
    return found == expected and published_run_id(workspace) == run_id


def withdraw(workspace: Workspace) -> None:
    """Remove all the published files."""
    for file in (workspace.published, wal_of(workspace.published), workspace.report):
        file.unlink(missing_ok=True)
    if workspace.parquet.is_symlink():
        workspace.parquet.unlink()
    for folder in (workspace.parquet, *workspace.parquet_folders()):
        _remove_parquet(folder)


def _remove_parquet(folder: Path) -> None:
    for file in parquet_files(folder):
        file.unlink()
    with suppress(OSError):  # It stays if it holds a file of the user's.
        folder.rmdir()


def _digests_of(database: Path, parquet: Path, report: Path) -> dict[str, str]:
    return {path.name: file_digest(path) for path in (database, report, *parquet_files(parquet)) if path.exists()}


def _every_cell(rows: str) -> str:
    """Return a query that fails if any part of the rows is damaged."""
    return f"SELECT max(hash(COLUMNS(*))) FROM {rows}"


def _copy_database(database: Path, copy: Path) -> bool:
    """Copy the database, and say whether it was there and undamaged."""
    try:
        with attached(copyfile(database, copy)) as connection:
            for table in table_names(connection):
                connection.sql(_every_cell(quoted_name(table))).fetchall()
    except (FileNotFoundError, duckdb.Error):
        copy.unlink(missing_ok=True)
        return False
    return True


def _import_parquet(folder: Path, database: Path) -> bool:
    """Make the published file again from its Parquet copy, and say whether that was whole."""
    tables = {file.stem: f"read_parquet({quoted_text(glob.escape(str(file)))})" for file in parquet_files(folder)}
    if not {"run_info", "recommendations", "popular_items", "users", "items"} <= tables.keys():
        return False
    with connect(database) as connection:
        try:
            for rows in tables.values():
                connection.sql(_every_cell(rows)).fetchall()
        except duckdb.Error:
            return False
        _create(connection)
        for name, kind, *_ in connection.sql(f"DESCRIBE FROM {tables['items']}").fetchall():
            if name not in connection.table("items").columns:
                _add_catalogue_column(connection, name, kind)
        for table, rows in tables.items():
            connection.execute(f"INSERT INTO {table} BY NAME FROM {rows}")
    return True


def _create(connection: Connection) -> None:
    """Create the published tables and macros. The comments in their SQL become the database's own."""
    schema = PUBLISHED_SCHEMA.read_text()
    comments = []
    for table, comment, columns in re.findall(r"CREATE TABLE (\w+) \(  -- (.*?)\n(.*?)\n\);", schema, re.DOTALL):
        comments.append(f"COMMENT ON TABLE {table} IS {quoted_text(comment)};")
        for column, comment in re.findall(r"^ +(\w+) .*?-- (.*)", columns, re.MULTILINE):
            comments.append(f"COMMENT ON COLUMN {table}.{column} IS {quoted_text(comment)};")
    connection.execute(schema + "".join(comments))


def _with_catalogue(connection: Connection, items: pl.DataFrame, catalogue: pl.DataFrame) -> pl.DataFrame:
    """Add the user's columns to the table and to the frame. One that is named like ours gets an underscore."""
    taken = {name.lower() for name in (*items.columns, *catalogue.columns)}
    described = query_frame(connection, "SELECT column_name, column_type FROM (DESCRIBE frame)", catalogue)
    for name, kind in described.rows():
        if name not in ("item_id", "title"):
            free = name
            while name.lower() in items.columns and free.lower() in taken:
                free += "_"
            catalogue = catalogue.rename({name: free})
            _add_catalogue_column(connection, free, kind)
    return items.join(catalogue, on="item_id", how="left", maintain_order="left")


def _add_catalogue_column(connection: Connection, name: str, kind: str) -> None:
    connection.execute(f"ALTER TABLE items ADD COLUMN {quoted_name(name)} {kind}")
    connection.execute(f"COMMENT ON COLUMN items.{quoted_name(name)} IS 'From the items file.'")
