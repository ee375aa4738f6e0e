"""Pointing this process at a Prefect server for the length of one run."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mfcore.errors import InputError
from mfcore.warehouse.workspace import Workspace
from mfrec.server import NO_TELEMETRY, Server, client_environment, served_at


@contextmanager
def connected(workspace: Workspace) -> Iterator[bool]:
    """Use the configured server, else that of `mfrec serve`, else a throwaway. Yields whether it has a UI."""
    with ExitStack() as stack:
        server, environment = None, NO_TELEMETRY
        if "prefect" in sys.modules:
            url = sys.modules["prefect"].settings.get_current_settings().api.url
        else:
            url = os.environ.get("PREFECT_API_URL")
        if not url:
            home = Path(stack.enter_context(TemporaryDirectory(prefix="mfrec-")))
            if not (url := served_at(workspace)):
                server = stack.enter_context(closing(Server(home, is_throwaway=True)))
                url = server.environment["PREFECT_API_URL"]
            environment = client_environment(url, home)

        # Prefect reads the environment when it is imported, which takes about as long as the server needs to start.
        stack.enter_context(
            _environment({name: environment[name] for name in environment.keys() - {"PREFECT_API_URL"}})
        )
        from prefect import settings
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        import mfrec.flows  # noqa: F401

        updates: dict[Any, Any] = {settings.PREFECT_API_URL: url, settings.PREFECT_LOGGING_TO_API_ENABLED: not server}
        stack.enter_context(settings.temporary_settings(updates))
        if server:
            server.wait()
        # In a thread: under a notebook's event loop, drain_all would only return a coroutine.
        aside = stack.enter_context(ThreadPoolExecutor(1))
        for worker in (EventsWorker, APILogWorker):
            stack.callback(aside.submit, worker.drain_all, 10)
        with explaining_logins():
            yield not server


@contextmanager
def explaining_logins() -> Iterator[None]:
    from prefect.exceptions import PrefectHTTPStatusError

    try:
        yield
    except PrefectHTTPStatusError as error:
        if error.response.status_code != HTTPStatus.UNAUTHORIZED:
            raise
        raise InputError(
            f"The Prefect server at {error.request.url.host} needs a login. "
            "Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY, or unset PREFECT_API_URL to do without that server."
        ) from None


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
