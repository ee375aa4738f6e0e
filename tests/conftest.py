import os
import tempfile
from contextlib import closing
from pathlib import Path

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
    """The same, where `mfrec.run` and its like do their steps as plain calls. With no Prefect, that is quicker."""
    from support import Shop, launch_plainly

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mfrec.api.launch", launch_plainly)
    return Shop(tmp_path, *films)
