"""The folder that holds everything, and the way into its warehouse."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from runpy import run_path
from shutil import rmtree
from time import sleep
from typing import Any

import duckdb

from mfcore.errors import BusyError, InputError
from mfcore.warehouse.sql import quoted_name, quoted_text

Connection = duckdb.DuckDBPyConnection

# Of the warehouse and the published file. A new version brings its numbered files in migrations/.
FORMAT_VERSION = 2
MIGRATIONS = Path(__file__).with_name("migrations")


class Workspace:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.warehouse = self.folder / "warehouse.duckdb"
        self.published = self.folder / "recommendations.duckdb"
        self.parquet = self.folder / "parquet"
        self.report = self.folder / "report.html"
        self.internal = self.folder / ".mfrec"
        self.history = self.internal / "runs.json"  # A copy that can be read while a run holds the warehouse.
        self.scratch = self.internal / "scratch"  # Work in progress. Whoever takes the next turn empties it.

    def create(self) -> None:
        try:
            self.internal.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"{self.folder} cannot be the workspace: {error.strerror}.") from None

    def require(self) -> None:
        if not self.warehouse.exists():
            raise InputError(f"There is no workspace at {self.folder} yet. Start with `mfrec run`, or pass --dir.")

    def read_history(self) -> dict[str, Any]:
        """`runs`, as `mfrec runs` shows them, and the `settings` of the live one. This never waits for a run."""
        self.require()
        return json.loads(self.history.read_text()) if self.history.exists() else {"runs": [], "settings": {}}

    @contextmanager
    def turn(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Wait until no other run is at work here. The system frees the lock of a process that dies."""
        self.create()
        with (self.internal / "turn.lock").open("w") as lock:
            if not try_lock(lock.fileno()):
                on_wait()
                while not try_lock(lock.fileno()):
                    sleep(0.2)
            remove(self.scratch)
            self.scratch.mkdir()
            try:
                yield
            finally:
                remove(self.scratch)

    def open(self, threads: int = 0) -> Connection:
        """The warehouse, created or migrated as needed. Take a turn first."""
        if not self.warehouse.exists():
            # Built aside, so that a crash cannot leave a file that is half a database.
            with connect(self.scratch / "new.duckdb") as connection:
                _migrate(connection)
            self.replace_warehouse(self.scratch / "new.duckdb")
        try:
            connection = connect(self.warehouse, threads)
        except (duckdb.IOException, duckdb.ConnectionException) as error:
            if "lock" not in str(error) and "configuration" not in str(error):
                raise
            raise BusyError(
                f"Another program has {self.warehouse} open. Close it and run again. "
                f"Queries belong on {self.published.name}, which never blocks a run."
            ) from None
        connection.execute("SET temp_directory = ?", [str(self.scratch / "spill")])
        _migrate(connection)
        return connection

    def read(self) -> Connection:
        """The published file. This never waits for a run, and never holds one up."""
        if not self.published.exists():
            raise InputError(f"Nothing is published in {self.folder} yet. Start with `mfrec run`, or pass --dir.")
        connection = connect(self.published, read_only=True)
        [(version,)] = connection.sql("SELECT format_version FROM run_info").fetchall()
        _check_format(connection, version)
        return connection

    def replace_warehouse(self, closed_file: Path) -> None:
        closed_file.chmod(0o600)
        self.warehouse.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        swap_in(closed_file, self.warehouse)


def connect(
    path: str | Path = ":memory:", threads: int = 0, read_only: bool = False, storage_version: str = ""
) -> Connection:
    """A quiet connection in UTC that never goes to the network for an extension."""
    version = {"storage_compatibility_version": storage_version} if storage_version else {}
    connection = duckdb.connect(str(path), read_only, {"autoinstall_known_extensions": False, **version})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    if threads:
        connection.execute("SET threads = ?", [threads])
    return connection


def count_rows(connection: Connection, rows: str) -> int:
    """Of an SQL table, or of a query in brackets."""
    return connection.sql(f"SELECT count(*) FROM {rows}").fetchall()[0][0]


@contextmanager
def spilling(connection: Connection) -> Iterator[None]:
    """For queries over all the events: use the disk, where DuckDB would otherwise fill most of the memory first."""
    [(threads, usual)] = connection.sql("SELECT current_setting('threads'), current_setting('memory_limit')").fetchall()
    connection.execute(f"SET memory_limit = '{512 + 256 * threads}MB'")
    try:
        yield
    finally:
        with suppress(duckdb.Error):  # A database that has failed takes no more statements.
            connection.execute(f"SET memory_limit = {quoted_text(usual)}")


def rewrite(connection: Connection, target: Path, storage_version: str = "") -> None:
    """Copy a database into a new file. Nothing else removes the bytes of deleted rows."""
    [(source,)] = connection.sql("SELECT current_database()").fetchall()
    options = f"(STORAGE_VERSION {quoted_text(storage_version)})" if storage_version else ""
    connection.execute(f"ATTACH {quoted_text(target)} AS fresh {options}")
    connection.execute(f"COPY FROM DATABASE {quoted_name(source)} TO fresh; DETACH fresh")


def try_lock(descriptor: int, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def swap_in(new: Path, live: Path) -> None:
    """Replace a file in one step that also survives a power cut."""
    flush(new)
    new.replace(live)
    flush(live.parent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(folder: Path) -> None:
    if folder.exists():
        rmtree(folder)


def _check_format(connection: Connection, version: int) -> None:
    if version > FORMAT_VERSION:
        connection.close()
        raise InputError(
            f"The workspace has format {version}, and this mfrec knows up to {FORMAT_VERSION}. Upgrade it."
        )


def _migrate(connection: Connection) -> None:
    connection.execute("CREATE TABLE IF NOT EXISTS format AS SELECT 0 AS version")
    [(version,)] = connection.sql("SELECT version FROM format").fetchall()
    _check_format(connection, version)
    for number in range(version + 1, FORMAT_VERSION + 1):
        connection.begin()
        for step in sorted(MIGRATIONS.glob(f"{number:03}-*")):
            if step.suffix == ".py":
                run_path(str(step))["upgrade"](connection)
            else:
                connection.execute(step.read_text())
        connection.execute(f"UPDATE format SET version = {number}; COMMIT")
