"""Copying the published lists into PostgreSQL.

The tables stay in place, and one transaction changes the rows that differ. So no reader ever waits or sees a mix of
two runs, and the user's grants, views and indexes last. Each table's comment says whose it is and which run it holds.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mfcore.errors import BusyError, DeliveryError
from mfcore.postgres import connected, limit_lock_waits
from mfcore.sql import Connection, count_rows, quoted_name, quoted_text, table_names
from mfcore.warehouse.queries import run_id_of
from mfcore.warehouse.runs import History

if TYPE_CHECKING:
    from pathlib import Path

    import psycopg

PRIMARY_KEYS = {
    "recommendations": "user_id, rank",
    "lists": "list, user_id, rank",
    "similar_items": "item_id, rank",
    "popular_items": "rank",
    "list_fallbacks": "list, rank",
}
TYPES = {"VARCHAR": "text", "DOUBLE": "double precision", "FLOAT": "real"}  # The others have the same name in both.
LOCK_WAIT_SECONDS = 30
PIECE_BYTES = 1 << 20
_MARK = "Made by mfrec for workspace"
_BAD_CELL = "an id holds a character that the database cannot store"


def deliver(history: History, address: str) -> list[str]:
    """Make the database's tables equal to the published ones, and name those that were not."""
    # A table belongs to one warehouse, wherever that is moved, so that two workspaces cannot overwrite each other.
    [(workspace_id,)] = history.connection.sql("SELECT left(sha256('workspace' || salt), 12) FROM salt").fetchall()
    owner = f"{_MARK} {workspace_id}."
    with history.workspace.read() as published, connected(address, _failure, _BAD_CELL) as server:
        comment = f"{owner} It holds run {run_id_of(published)}."
        limit_lock_waits(server, LOCK_WAIT_SECONDS)
        [(schema,)] = server.execute("SELECT current_schema()").fetchall()
        if schema is None:
            raise DeliveryError("the search_path names no schema that exists")
        tables = [_Table(published, server, schema, name) for name in PRIMARY_KEYS if name in table_names(published)]
        for table in tables:
            table.check_owner(owner)
        stale = [table for table in tables if not table.is_current(comment)]
        for table in stale:
            table.fill(comment, history.workspace.scratch / "delivery.csv")
        server.commit()

        server.autocommit = True
        for table in stale:
            # This frees the old rows for the next run. Truncating would need a lock that stops readers.
            server.execute(f"VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false) {table.target}")
    return [table.name for table in stale]


def _failure(cause: str, is_transient: bool) -> Exception:
    return (BusyError if is_transient else DeliveryError)(cause)


@dataclass(frozen=True)
class _Table:
    published: Connection
    server: "psycopg.Connection"
    schema: str
    name: str

    @property
    def target(self) -> str:
        return f"{quoted_name(self.schema)}.{self.name}"

    @property
    def columns(self) -> dict[str, str]:
        """Map each column's quoted name to its type in PostgreSQL."""
        described = self.published.sql(f"DESCRIBE {self.name}").fetchall()
        return {quoted_name(name): TYPES.get(kind, kind) for name, kind, *_ in described}

    def comment(self) -> str | None:
        """Return the table's comment, or None if nothing has the table's name."""
        query = "SELECT coalesce(obj_description(oid, 'pg_class'), '') FROM pg_class WHERE oid = to_regclass(%s)"
        row = self.server.execute(query, [self.target]).fetchone()
        return row[0] if row else None

    def check_owner(self, owner: str) -> None:
        comment = self.comment()
        if comment is not None and not comment.startswith(owner):
            maker = "another mfrec workspace made" if comment.startswith(_MARK) else "mfrec did not make"
            raise DeliveryError(
                f"{maker} {self.schema}.{self.name}, so nothing there was changed. Drop or rename it, or choose "
                "another schema by ending the address with ?options=-csearch_path%3DNAME"
            )

    def is_current(self, comment: str) -> bool:
        """Say whether the table is up to date. A forget keeps the run's number, so the rows are counted too."""
        if self.comment() != comment:
            return False
        [(rows,)] = self.server.execute(f"SELECT count(*) FROM {self.target}").fetchall()
        return rows == count_rows(self.published, self.name)

    def fill(self, comment: str, file: "Path") -> None:
        definition = ", ".join(f"{name} {kind}" for name, kind in self.columns.items())
        if self.comment() is None:
            self.server.execute(f"CREATE TABLE {self.target} ({definition})")
            self._copy_into(self.target, file)
            self.server.execute(f"ALTER TABLE {self.target} ADD PRIMARY KEY ({PRIMARY_KEYS[self.name]})")
        else:
            self.server.execute(f"CREATE TEMPORARY TABLE incoming ({definition})")
            self._copy_into("pg_temp.incoming", file)
            self._change_what_differs()
            self.server.execute("DROP TABLE pg_temp.incoming")
        self.server.execute(f"COMMENT ON TABLE {self.target} IS {quoted_text(comment)}")

    def _copy_into(self, table: str, file: "Path") -> None:
        self.published.execute(f"COPY {self.name} TO {quoted_text(file)} (FORMAT csv, HEADER false)")
        with self.server.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy, file.open("rb") as rows:
            while piece := rows.read(PIECE_BYTES):
                copy.write(piece)

    def _change_what_differs(self) -> None:
        same_key = " AND ".join(f"old.{name} = new.{name}" for name in PRIMARY_KEYS[self.name].split(", "))
        same_cells = " AND ".join(f"old.{name} IS NOT DISTINCT FROM new.{name}" for name in self.columns)
        self.server.execute("ANALYZE pg_temp.incoming")
        self.server.execute(
            f"""DELETE FROM {self.target} AS old
            WHERE NOT EXISTS (SELECT FROM pg_temp.incoming AS new WHERE {same_key} AND {same_cells})"""
        )
        self.server.execute(
            f"""INSERT INTO {self.target} ({", ".join(self.columns)}) SELECT * FROM pg_temp.incoming AS new
            WHERE NOT EXISTS (SELECT FROM {self.target} AS old WHERE {same_key})"""
        )
