import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest

# Before anything imports Prefect: the tests must not see, or touch, the developer's own set-up.
_HOME = tempfile.TemporaryDirectory(prefix="mfrec-tests-")
for _name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[_name]
os.environ.update(PREFECT_HOME=_HOME.name, XDG_CACHE_HOME=_HOME.name, DO_NOT_TRACK="1")


@pytest.fixture(scope="session")
def films():
    """Frames of ratings and of titles."""
    from mfcore.data.sample import sample

    return sample(users=800)


@pytest.fixture(scope="session")
def ratings(films):
    from mfcore import Ratings

    return Ratings.from_frame(films[0], time="timestamp")


@pytest.fixture(scope="session")
def prefect_server():
    """A real server, which this process and its children use."""
    from mfrec.server import Server

    with closing(Server(Path(_HOME.name, "server"))) as server, pytest.MonkeyPatch.context() as patch:
        from prefect import settings

        server.wait()
        for name, value in server.environment.items():
            patch.setenv(name, value)
        with settings.temporary_settings({settings.PREFECT_API_URL: server.environment["PREFECT_API_URL"]}):
            yield server.environment["PREFECT_API_URL"]


@pytest.fixture
def shop(tmp_path, monkeypatch, films, prefect_server):
    """A folder with ratings.csv, items.csv and quick settings, as the working directory."""
    from support import Shop

    monkeypatch.chdir(tmp_path)
    return Shop(tmp_path, *films)


@pytest.fixture
def plain_shop(tmp_path, monkeypatch, films):
    """The same with no Prefect server, which is quicker."""
    from support import Shop

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mfrec.server.client._configured_server", lambda: "")
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    return Shop(tmp_path, *films)


@pytest.fixture
def webhook():
    """A real receiver. `address` is for notify, and `notices` fills with what it is sent."""
    notices = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(address=f"json://127.0.0.1:{server.server_port}/secret-token", notices=notices)
        server.shutdown()


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        yield browser.new_page(viewport={"width": 1400, "height": 1200})


@pytest.fixture
def address():
    """That of a new PostgreSQL server."""
    from support import PASSWORD

    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)
        run("initdb", "-U", "shop", "-A", "scram-sha-256", "-E", "UTF8", "--pwfile", "password", "--no-sync")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        try:
            yield f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
