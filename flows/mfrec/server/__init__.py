"""Finding or starting a Prefect server, without touching the user's own Prefect profile. Imports no Prefect."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from mfcore.errors import InputError, MfrecError
from mfcore.warehouse.files import PRIVATE_FILE, PRIVATE_FOLDER, try_lock
from mfcore.warehouse.workspace import Workspace

LOOPBACK = "127.0.0.1"
ADDRESS_FILE = "server-address"
SECONDS_TO_START = 300
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def client_environment(api_url: str, home: Path) -> dict[str, str]:
    """Return the environment variables that point Prefect at a server of ours."""
    return NO_TELEMETRY | {
        "PREFECT_API_URL": api_url,
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
        "no_proxy": ",".join(filter(None, [LOOPBACK, os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])),
    }


class Server:
    """A Prefect server in a child process, on loopback. It starts at once; `wait` returns when it answers."""

    def __init__(self, home: Path, port: int = 0) -> None:
        try:
            listener = socket.create_server((LOOPBACK, port))
        except (OSError, OverflowError) as error:
            raise InputError(f"Port {port} cannot be used ({error}). Pass another with --port.") from None
        home.mkdir(parents=True, exist_ok=True)
        home.chmod(PRIVATE_FOLDER)
        self.port = listener.getsockname()[1]
        self.log, self.database = home / "server.log", home / "prefect.db"
        self.environment = client_environment(f"http://{LOOPBACK}:{self.port}/api", home)
        self.database.touch()
        self.database.chmod(PRIVATE_FILE)  # SQLite gives its side files the same.
        settings = {
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
            "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        }
        # The user's settings for a server of their own, such as its database, must not reach this one.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        with listener, self.log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mfrec.server.process", str(listener.fileno())],
                env=inherited | self.environment | settings,
                cwd=home,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C is for the run, which still needs the server to record its end.
            )

    def wait(self) -> None:
        try:
            with closing(HTTPConnection(LOOPBACK, self.port, timeout=SECONDS_TO_START)) as connection:
                connection.request("GET", "/api/health")
                connection.getresponse()
        except (OSError, HTTPException):
            raise MfrecError(
                f"The Prefect server did not start. Its log ends:\n{self.log.read_text()[-2000:]}"
            ) from None

    def close(self) -> None:
        self._process.communicate()


@contextmanager
def announce(workspace: Workspace) -> Iterator[Path]:
    """Hold the place of the workspace's one `mfrec serve`. Runs find its server by the address written to the path."""
    workspace.create()
    path = workspace.internal / ADDRESS_FILE
    with path.open("a") as file:
        if not try_lock(file.fileno()):
            raise InputError(f"`mfrec serve` is already running on {workspace.folder}. {path.read_text()}")
        file.truncate(0)
        yield path


def served_at(workspace: Workspace) -> str:
    """Return the API address of the workspace's running `mfrec serve`, or "" if there is none that all can use."""
    with suppress(OSError), (workspace.internal / ADDRESS_FILE).open() as file:
        if not try_lock(file.fileno(), shared=True):
            return file.read()
    return ""
