"""What the commands do, as functions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mfcore.errors import BusyError, InputError
from mfcore.ranking.recommender import Recommender
from mfcore.warehouse.ingest import check_sources, stored
from mfcore.warehouse.models import load_model
from mfcore.warehouse.ownership import check_new_folder
from mfcore.warehouse.recovery import finish_last_run, read_history
from mfcore.warehouse.rules import load_rules, read_rule_files
from mfcore.warehouse.runs import History, Kind
from mfcore.warehouse.transaction import open_history
from mfcore.warehouse.workspace import Workspace
from mfrec.forgetting import forget_users
from mfrec.server.client import connected
from mfrec.session import check_workspace
from mfrec.settings import Request
from mfrec.steps import Display


def run(*sources: Any, config: str | Path = "", force: bool = False, retrain: bool = True, **settings: Any) -> dict:
    """The whole run, as `mfrec run`. Returns what `--json` prints.

    A source is a path, an address, a Polars or pandas frame, or a dict of frames by name.
    """
    return launch(_request("train", sources, settings, config, force), {"retrain": retrain})


def update(*sources: Any, config: str | Path = "", force: bool = False, **settings: Any) -> dict:
    """Fold new ratings into the live model and publish, as `mfrec update`."""
    return launch(_request("update", sources, settings, config, force), {})


def rollback(run: int = 0, *, config: str | Path = "", force: bool = False, **settings: Any) -> dict:
    """Publish an earlier run's model, as `mfrec rollback`."""
    return launch(_request("rollback", (), settings, config, force), {"run": run})


def forget(*user_ids: str | int, config: str | Path = "", **settings: Any) -> int:
    """Erase these users, as `mfrec forget`, and count their events."""
    if not user_ids:
        raise InputError("Name at least one user to forget.")
    with _opened(Request(settings, config)) as history:
        return forget_users(history, [str(user_id) for user_id in user_ids])


def load(*, config: str | Path = "", **settings: Any) -> Recommender:
    """The live recommender, with the stored ratings folded in and under today's rules."""
    request = Request(settings, config, "update")
    with _opened(request) as history:
        if not (training := history.live_training()):
            raise InputError(f"Nothing is published in {history.workspace.folder} yet.")
        in_force = request.resolve(history.earlier_settings()).settings
        dataset = stored(history.connection, in_force).dataset
        rules = load_rules(history.connection, in_force, in_force.encoding, dataset.ratings)
        return replace(load_model(history.connection, training.run_id).fold_in(dataset), rules=rules)


@contextmanager
def _opened(request: Request) -> Iterator[History]:
    workspace = Workspace(request.settings.dir)
    check_new_folder(workspace)
    workspace.require()
    with workspace.turn(), open_history(workspace) as history:
        yield history


def _request(kind: Kind, sources: tuple, settings: dict[str, Any], config: str | Path, force: bool) -> Request:
    paths = []
    frames: dict[str, Any] = {}
    for source in sources:
        if isinstance(source, str | Path):
            paths.append(source)
        elif isinstance(source, Mapping):
            frames.update(source)
        else:
            frames[str(len(frames) + 1)] = source
    return Request(settings | ({"sources": paths} if paths else {}), config, kind, force, frames)


def launch(request: Request, parameters: dict[str, Any], display: Display | None = None) -> dict:
    """Run the request's flow in this process."""
    _check_early(request)
    if display:
        display.advance("Start Prefect", 0)
    with connected(Workspace(request.settings.dir)) as has_ui:
        from mfrec import flows

        if display:
            display.advance("Start Prefect", 1)
        flow = flows.FLOWS[request.kind]
        token = flows.local_caller.set(flows.Caller(request, display, has_ui))
        try:
            return flow(config=str(request.config or ""), force=request.force, settings=request.public(), **parameters)
        finally:
            flows.local_caller.reset(token)


def _check_early(request: Request) -> None:
    """Spare people the wait for Prefect when their input is plainly wrong."""
    workspace = Workspace(request.settings.dir)
    check_workspace(request)
    finish_last_run(workspace)
    earlier = {}
    if workspace.warehouse.exists():
        try:
            earlier = read_history(workspace)["settings"]
        except BusyError:
            return  # The run checks all this again when its turn comes.
    resolved = request.resolve(earlier)
    settings = resolved.settings
    if request.kind != "rollback":
        check_sources(settings)
    with resolved.explaining_rules():
        read_rule_files(settings, settings.encoding)
