"""Writing the published tables aside, and making them live in one step."""

import re
from dataclasses import dataclass
from pathlib import Path
from shutil import copyfile
from uuid import uuid4

import polars as pl

from mfcore.warehouse.frames import query_frame
from mfcore.warehouse.sql import quoted_name, quoted_text
from mfcore.warehouse.workspace import Connection, Workspace, connect, flush, remove, rewrite, swap_in

SCHEMA = Path(__file__).with_name("published.sql")
# The oldest format whose readers refuse a stray write-ahead log rather than replay it into the wrong file.
STORAGE_VERSION = "v1.4.0"


@dataclass(frozen=True)
class Staged:
    """A whole publish in the workspace's scratch folder."""

    workspace: Workspace

    @property
    def database(self) -> Path:
        return self.workspace.scratch / "staged.duckdb"

    @property
    def parquet(self) -> Path:
        return self.workspace.scratch / "parquet"

    def write(self, tables: dict[str, pl.DataFrame], catalogue: pl.DataFrame, threads: int = 0) -> None:
        """`catalogue` has item_id, title and the user's own columns."""
        with connect(self.database, threads, storage_version=STORAGE_VERSION) as connection:
            connection.execute("BEGIN")
            _create(connection)
            for name, table in tables.items():
                frame = _with_catalogue(connection, table, catalogue) if name == "items" else table
                if frame.height:
                    query_frame(connection, f"INSERT INTO {name} BY NAME FROM frame", frame)
            connection.execute("COMMIT; CHECKPOINT")
            self._export(connection)

    def write_without(self, user_ids: list[str]) -> None:
        """The live publish, with no trace of these users."""
        edited = copyfile(self.workspace.published, self.workspace.scratch / "edited.duckdb")
        with connect(edited) as connection:
            for table in ("recommendations", "users"):
                connection.execute(f"DELETE FROM {table} WHERE user_id IN ?::VARCHAR[]", [user_ids])
            rewrite(connection, self.database, STORAGE_VERSION)
            self._export(connection)

    def _export(self, connection: Connection) -> None:
        self.parquet.mkdir()
        for (name,) in connection.sql("SELECT table_name FROM duckdb_tables()").fetchall():
            file = self.parquet / f"{name}.parquet"
            connection.execute(f"COPY {name} TO {quoted_text(file)} (FORMAT parquet)")
            flush(file)

    def promote(self, keep_previous: bool = True) -> None:
        """Readers see the old database or the new, and the old Parquet folder or the new."""
        workspace = self.workspace
        folder = self.parquet.rename(workspace.internal / f"parquet-{uuid4().hex}")
        link = workspace.scratch / "link"
        link.symlink_to(folder.relative_to(workspace.folder))
        flush(folder)
        previous = workspace.parquet.resolve()

        # Read-only, because a client that opened it for writing would lock all other readers out.
        self.database.chmod(0o444)
        stray_log = workspace.published.with_suffix(".duckdb.wal")
        stray_log.unlink(missing_ok=True)
        swap_in(self.database, workspace.published)
        stray_log.unlink(missing_ok=True)
        if not workspace.parquet.is_symlink():  # A copy of the workspace may have made it a real folder.
            remove(workspace.parquet)
        link.replace(workspace.parquet)
        # A query that began on the previous folder may still be opening its files.
        for old in workspace.internal.glob("parquet-*"):
            if old != folder and not (keep_previous and old.name == previous.name):
                remove(old)


def _create(connection: Connection) -> None:
    schema = SCHEMA.read_text()
    comments = []
    for table, comment, columns in re.findall(r"CREATE TABLE (\w+) \(  -- (.*?)\n(.*?)\n\);", schema, re.DOTALL):
        comments.append(f"COMMENT ON TABLE {table} IS {quoted_text(comment)};")
        for column, comment in re.findall(r"^ +(\w+) .*?-- (.*)", columns, re.MULTILINE):
            comments.append(f"COMMENT ON COLUMN {table}.{column} IS {quoted_text(comment)};")
    connection.execute(schema + "".join(comments))


def _with_catalogue(connection: Connection, items: pl.DataFrame, catalogue: pl.DataFrame) -> pl.DataFrame:
    """Add the user's columns to the table and to the frame. One that is named like ours gets an underscore."""
    taken = {name.lower() for name in (*items.columns, *catalogue.columns)}
    for name, kind in query_frame(
        connection, "SELECT column_name, column_type FROM (DESCRIBE frame)", catalogue
    ).rows():
        if name not in ("item_id", "title"):
            free = name
            while name.lower() in items.columns and free.lower() in taken:
                free += "_"
            catalogue = catalogue.rename({name: free})
            connection.execute(f"ALTER TABLE items ADD COLUMN {quoted_name(free)} {kind}")
            connection.execute(f"COMMENT ON COLUMN items.{quoted_name(free)} IS 'From the items file.'")
    return items.join(catalogue, on="item_id", how="left", maintain_order="left")
