"""Pointing this process at a Prefect server for the length of one run."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mfcore.errors import InputError
from mfcore.warehouse.workspace import Workspace
from mfrec.server import NO_TELEMETRY, client_environment, served_at


def find_server(workspace: Workspace) -> str:
    """Return the API address of the configured server, else of the workspace's `mfrec serve`, else empty text."""
    return _configured_server() or served_at(workspace)


def _configured_server() -> str:
    if "prefect" in sys.modules:
        return sys.modules["prefect"].settings.get_current_settings().api.url or ""
    return os.environ.get("PREFECT_API_URL", "")


@contextmanager
def using_server(url: str) -> Iterator[None]:
    with ExitStack() as stack:
        environment = NO_TELEMETRY
        if not _configured_server():  # The user's own profile is for another server.
            environment = client_environment(url, Path(stack.enter_context(TemporaryDirectory(prefix="mfrec-"))))
            del environment["PREFECT_API_URL"]  # Or Prefect would keep it for later runs of this process.
        stack.enter_context(_environment(environment))  # Prefect reads it when it is imported.
        from prefect import settings
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        updates: dict[Any, Any] = {settings.PREFECT_API_URL: url}
        stack.enter_context(settings.temporary_settings(updates))
        # In a thread: under a notebook's event loop, drain_all would only return a coroutine.
        aside = stack.enter_context(ThreadPoolExecutor(1))
        for worker in (EventsWorker, APILogWorker):
            stack.callback(aside.submit, worker.drain_all, 10)
        with explaining_logins():
            yield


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
