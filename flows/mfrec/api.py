"""What the commands do, as functions."""

import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from mfcore.errors import InputError
from mfcore.ranking.recommender import Recommender
from mfcore.warehouse.forget import forget as erase
from mfcore.warehouse.ingest import check_sources, stored
from mfcore.warehouse.models import load_model
from mfcore.warehouse.rules import load_rules, read_rule_files
from mfcore.warehouse.runs import History
from mfcore.warehouse.workspace import Workspace
from mfrec.report import write_report
from mfrec.server import NO_TELEMETRY, Server, client_environment, served_at
from mfrec.settings import Request

if TYPE_CHECKING:
    from mfrec.steps import Display


def run(*sources: Any, config: str | Path = "", force: bool = False, retrain: bool = True, **settings: Any) -> dict:
    """The whole run, as `mfrec run`. Returns what `--json` prints.

    A source is a path, an address, a Polars or pandas frame, or a dict of frames by name.
    """
    return _launch_with("refresh", sources, config, settings, force=force, retrain=retrain)


def update(*sources: Any, config: str | Path = "", force: bool = False, **settings: Any) -> dict:
    """Fold new ratings into the live model and publish, as `mfrec update`."""
    return _launch_with("update", sources, config, settings, force=force)


def rollback(run: int = 0, *, config: str | Path = "", force: bool = False, **settings: Any) -> dict:
    """Publish an earlier run's model, as `mfrec rollback`."""
    return _launch_with("rollback", (), config, settings, run=run, force=force)


def forget(*user_ids: str | int, config: str | Path = "", **settings: Any) -> int:
    """Erase these users, as `mfrec forget`, and count their events. It is no flow: Prefect must not see the ids."""
    with _existing(Request(settings, config)) as workspace:
        removed = erase(workspace, [str(user_id) for user_id in user_ids])
        with workspace.open() as connection:
            history = History(workspace, connection)
            with history.recording("forget") as record:
                record.status, record.note = "done", f"Erased {len(user_ids):,} users and their {removed:,} events."
            if (live := history.latest()) and workspace.published.exists():
                write_report(history, live, workspace.published)
    return removed


def load(*, config: str | Path = "", **settings: Any) -> Recommender:
    """The live recommender, with the stored ratings folded in and under today's rules."""
    request = Request(settings, config)
    with _existing(request) as workspace, workspace.open() as connection:
        if not (live := History(workspace, connection).latest()) or not live.model_run_id:
            raise InputError(f"Nothing is published in {workspace.folder} yet.")
        request.inherit(live.summary["settings"])
        dataset = stored(connection, request.settings).dataset
        rules = load_rules(connection, request.settings, request.settings.encoding, dataset.ratings)
        return replace(load_model(connection, live.model_run_id).fold_in(dataset), rules=rules)


@contextmanager
def _existing(request: Request) -> Iterator[Workspace]:
    workspace = Workspace(request.settings.dir)
    workspace.require()
    with workspace.turn():
        yield workspace


def _launch_with(flow: str, sources: tuple, config: str | Path, settings: dict[str, Any], **parameters: Any) -> dict:
    paths = []
    frames: dict[str, Any] = {}
    for source in sources:
        if isinstance(source, str | Path):
            paths.append(source)
        elif isinstance(source, Mapping):
            frames.update(source)
        else:
            frames[str(len(frames) + 1)] = source
    return launch(flow, Request(settings | ({"sources": paths} if paths else {}), config), parameters, frames)


def launch(
    flow: str,
    request: Request,
    parameters: dict[str, Any],
    frames: Mapping[str, Any] | None = None,
    display: "Display | None" = None,
) -> dict:
    """Run a flow in this process. What can be checked is checked before Prefect starts."""
    workspace = Workspace(request.settings.dir)
    if flow != "refresh":
        request.inherit(workspace.read_history()["settings"])
    if flow != "rollback":
        check_sources(request.settings)
    read_rule_files(request.settings, request.settings.encoding)

    if display:
        display.advance("Start Prefect", 0)
    with _prefect(workspace) as has_ui:
        from mfrec import flows

        if display:
            display.advance("Start Prefect", 1)
        token = flows.local_caller.set(flows.Caller(request, frames or {}, display, has_ui))
        try:
            return getattr(flows, flow)(
                config=str(request.config or ""), settings=request.record()["passed"], **parameters
            )
        finally:
            flows.local_caller.reset(token)


@contextmanager
def _prefect(workspace: Workspace) -> Iterator[bool]:
    """Use the configured server, else that of `mfrec serve`, else a throwaway. Yields whether it has a UI."""
    with ExitStack() as stack:
        server, environment = None, NO_TELEMETRY
        if "prefect" in sys.modules:
            url = sys.modules["prefect"].settings.get_current_settings().api.url
        else:
            url = os.environ.get("PREFECT_API_URL")
        if not url and (url := served_at(workspace)):
            environment = client_environment(url, workspace.internal / "prefect")
        elif not url:
            home = Path(stack.enter_context(TemporaryDirectory(prefix="mfrec-")))
            server = stack.enter_context(closing(Server(home, is_throwaway=True)))
            environment = server.environment

        # Prefect reads the environment when it is imported, which takes about as long as the server needs to start.
        before = dict(os.environ)
        stack.callback(lambda: (os.environ.clear(), os.environ.update(before)))  # type: ignore[func-returns-value]
        os.environ.update({name: value for name, value in environment.items() if name != "PREFECT_API_URL"})
        from prefect import settings
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        import mfrec.flows  # noqa: F401

        updates: dict[Any, Any] = {
            settings.PREFECT_API_URL: url or environment["PREFECT_API_URL"],
            settings.PREFECT_LOGGING_TO_API_ENABLED: not server,
        }
        stack.enter_context(settings.temporary_settings(updates))
        if server:
            server.wait()
        # In a thread: under a notebook's event loop, drain_all would only return a coroutine.
        aside = stack.enter_context(ThreadPoolExecutor(1))
        for worker in (EventsWorker, APILogWorker):
            stack.callback(aside.submit, worker.drain_all, 10)
        yield not server
