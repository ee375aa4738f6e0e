"""The folder that holds everything, and the way into its warehouse."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from runpy import run_path
from time import sleep

import duckdb

from mfcore.errors import BusyError, DamageError, InputError
from mfcore.sql import Connection, attached, connect, is_damage, is_in_use, quoted_text
from mfcore.warehouse.files import PRIVATE_FILE, PRIVATE_FOLDER, remove, swap_in, try_lock, wal_of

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
        self.history_copy = self.internal / "runs.json"  # It can be read while a run holds the warehouse.
        self.digests = self.internal / "digests.json"  # Of the published files, by which damage shows.
        self.scratch = self.internal / "scratch"  # Work in progress. Whoever takes the next turn empties it.

    def create(self) -> None:
        try:
            self.internal.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"{self.folder} cannot be the workspace: {error.strerror}.") from None

    def parquet_folders(self) -> list[Path]:
        """Return the live Parquet folder and any before it, oldest first."""
        return sorted(self.internal.glob("parquet-*"), key=lambda folder: folder.stat().st_mtime)

    def pending_folders(self) -> list[Path]:
        """Return the folders of the run that is at work, or of one that was cut off."""
        return sorted(self.internal.glob("pending-*"))

    def has_published(self) -> bool:
        return self.published.exists() or self.parquet.is_symlink() or self.digests.exists()

    def require(self) -> None:
        if self.warehouse.exists():
            return
        if self.has_published():
            raise self.lost_warehouse("is missing")
        raise InputError(f"There is no workspace at {self.folder} yet. Start with `mfrec run`, or pass --dir.")

    def lost_warehouse(self, state: str) -> DamageError:
        return DamageError(
            f"{self.warehouse} {state}, so the published tables stay as they are. Restore it from a backup. "
            "To start again without its history, rules and forgotten users, leave no file of that name "
            "and run `mfrec run SOURCE --force`."
        )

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
            self.scratch.mkdir(PRIVATE_FOLDER)
            try:
                yield
            finally:
                remove(self.scratch)

    @contextmanager
    def open(self, threads: int = 0) -> Iterator[Connection]:
        """Open the warehouse, creating or migrating it as needed. Hold `Workspace.turn` first."""
        if not self.warehouse.exists():
            # Built aside, so that a crash cannot leave a file that is half a database.
            with connect(self.scratch / "new.duckdb") as connection:
                _migrate(connection)
            self.replace_warehouse(self.scratch / "new.duckdb")
        try:
            with connect(self.warehouse, threads) as connection:
                connection.execute(f"SET temp_directory = {quoted_text(self.scratch / 'spill')}")
                # DuckDB would make a log that all can read after each checkpoint. So there is only one, on closing.
                connection.execute("SET checkpoint_threshold = '1000TB'")
                wal_of(self.warehouse).touch(PRIVATE_FILE)
                wal_of(self.warehouse).chmod(PRIVATE_FILE)
                _migrate(connection)
                yield connection
        except duckdb.Error as error:
            if is_in_use(error):
                raise BusyError(
                    f"Another program has {self.warehouse} open. Close it and run again. "
                    f"Queries belong on {self.published.name}, which never blocks a run."
                ) from None
            if is_damage(error):
                raise self.lost_warehouse("is damaged") from error
            raise

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open the published file. This never waits for a run, and never holds one up."""
        advice = "`mfrec update` publishes it again."
        if not self.published.exists() and self.has_published():
            raise DamageError(f"{self.published} is missing. {advice}")
        if not self.published.exists():
            raise InputError(f"Nothing is published in {self.folder} yet. Start with `mfrec run`, or pass --dir.")
        try:
            with attached(self.published) as connection:
                [(version,)] = connection.sql("SELECT format_version FROM run_info").fetchall()
                _check_format(version)
                yield connection
        except duckdb.Error as error:
            if is_damage(error):
                raise DamageError(f"{self.published} is damaged. {advice}") from error
            raise

    def replace_warehouse(self, closed_file: Path) -> None:
        closed_file.chmod(PRIVATE_FILE)
        wal_of(self.warehouse).unlink(missing_ok=True)
        swap_in(closed_file, self.warehouse)


def _check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"The workspace has format {version}, and this mfrec knows up to {FORMAT_VERSION}. Upgrade it."
        )


def _migrate(connection: Connection) -> None:
    connection.execute("CREATE TABLE IF NOT EXISTS format AS SELECT 0 AS version")
    [(version,)] = connection.sql("SELECT version FROM format").fetchall()
    _check_format(version)
    for number in range(version + 1, FORMAT_VERSION + 1):
        connection.begin()
        for step in sorted(MIGRATIONS.glob(f"{number:03}-*")):
            if step.suffix == ".py":
                run_path(str(step))["upgrade"](connection)
            else:
                connection.execute(step.read_text())
        connection.execute(f"UPDATE format SET version = {number}; COMMIT")
