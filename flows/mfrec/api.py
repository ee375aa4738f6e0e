"""What the commands do, as functions."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mfcore.errors import BusyError, InputError
from mfcore.ranking import MAIN
from mfcore.warehouse.ingest import check_sources, read_stored
from mfcore.warehouse.ownership import check_new_folder
from mfcore.warehouse.recovery import finish_last_run, read_history
from mfcore.warehouse.runs import History, Kind
from mfcore.warehouse.sent import record_sent
from mfcore.warehouse.transaction import open_history
from mfrec.alerts import Alerts
from mfrec.request import Request
from mfrec.running import perform, turn
from mfrec.server.client import find_server, using_server
from mfrec.session import check_workspace, open_session
from mfrec.steps import Display, Steps

if TYPE_CHECKING:  # What loads Numba is imported where it is used, as an update with nothing new does without.
    from mfcore.ranking.recommender import Recommender


def run(*sources: Any, config: str | Path = "", force: bool = False, retrain: bool = True, **settings: Any) -> dict:
    """Train and publish, as `mfrec run` does. Return what `--json` prints.

    A source is a path, an address, a Polars or pandas frame, or a dict of frames by name.
    """
    passed, frames = _split(sources, settings)
    return launch("train", passed, frames, config=config, force=force, retrain=retrain)


def update(*sources: Any, config: str | Path = "", force: bool = False, **settings: Any) -> dict:
    """Fold new ratings into the live model and publish, as `mfrec update`."""
    passed, frames = _split(sources, settings)
    return launch("update", passed, frames, config=config, force=force)


def rollback(run: int = 0, *, config: str | Path = "", force: bool = False, **settings: Any) -> dict:
    """Publish an earlier run's model, as `mfrec rollback`."""
    return launch("rollback", settings, {}, config=config, force=force, run=run)


def backtest(*sources: Any, config: str | Path = "", dates: int = 4, days: float = 0, **settings: Any) -> dict:
    """Train as of past dates and judge the lists by what followed, as `mfrec backtest`."""
    from mfrec.backtesting import run_backtest

    passed, frames = _split(sources, settings)
    return run_backtest(Request(passed, config, frames=frames), dates, days)


def forget(*user_ids: str | int, config: str | Path = "", **settings: Any) -> int:
    """Erase these users, as `mfrec forget`, and count their events."""
    from mfrec.forgetting import deliver_erasure, forget_users

    if not user_ids:
        raise InputError("Name at least one user to forget.")
    request = Request(settings, config, "forget")
    with _opened(request) as history:
        events = forget_users(history, [str(user_id) for user_id in user_ids])
        earlier = history.earlier_settings()
    if address := request.resolve(earlier).options.publish_to:
        with _opened(request) as history:
            deliver_erasure(history, address)
    return events


def sent(name: str = MAIN, *, config: str | Path = "", **settings: Any) -> dict:
    """Record a list, as it is published now, as shown to its users, as `mfrec sent`."""
    with _opened(Request(settings, config, "update")) as history:
        return record_sent(history.workspace, history.connection, name)


def load(*, config: str | Path = "", **settings: Any) -> "Recommender":
    """Return the live recommender, with the stored ratings folded in and under today's rules."""
    from mfcore.warehouse.models import load_model
    from mfcore.warehouse.rules import load_rules

    request = Request(settings, config, "update")
    with _opened(request) as history:
        if not (training := history.live_training()):
            raise InputError(f"Nothing is published in {history.workspace.folder} yet.")
        in_force = request.resolve(history.earlier_settings()).settings
        dataset = read_stored(history.connection, in_force).dataset
        rules = load_rules(history.connection, in_force, in_force.encoding, dataset)
        trained = load_model(history.connection, training.run_id)
        return replace(trained.fold_in(dataset), rules=rules)


@contextmanager
def _opened(request: Request) -> Iterator[History]:
    workspace = request.workspace
    check_new_folder(workspace)
    workspace.require()
    with workspace.turn(), open_history(workspace) as history:
        yield history


def _split(sources: tuple, settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings with the paths and addresses among these sources, and the frames by name."""
    paths = []
    frames: dict[str, Any] = {}
    for source in sources:
        if isinstance(source, str | Path):
            paths.append(source)
        elif isinstance(source, Mapping):
            frames.update(source)
        else:
            frames[str(len(frames) + 1)] = source
    return settings | ({"sources": paths} if paths else {}), frames


def launch(
    kind: Kind,
    passed: dict[str, Any],
    frames: dict[str, Any],
    *,
    config: str | Path,
    force: bool,
    display: Display | None = None,
    **parameters: Any,
) -> dict:
    """Run in this process: as a Prefect flow if there is a server to show it, and as plain calls if there is none."""
    alerts = Alerts.of(passed, config, display.say if display else warnings.warn)
    with alerts.watching(kind):
        request = Request(passed, config, kind, force=force, frames=frames)
        _check_early(request)
        if url := find_server(request.workspace):
            with using_server(url):
                from mfrec.flows import run_here

                result = run_here(request, parameters, display)
        else:
            steps = Steps(display)
            with turn(request.workspace, steps), open_session(request, steps) as session:
                result = session.result(perform(session, **parameters))
    alerts.succeeded(kind, result["note"])
    return result


def _check_early(request: Request) -> None:
    """Spare people the wait for Prefect, or for a long load, when their input is plainly wrong."""
    workspace = request.workspace
    check_workspace(request)
    finish_last_run(workspace)
    earlier = {}
    if workspace.warehouse.exists():
        try:
            earlier = read_history(workspace)["settings"]
        except BusyError:
            return  # The run checks all this again when its turn comes.
    resolved = request.resolve(earlier)
    options = resolved.options
    if request.kind != "rollback":
        check_sources(options)
    if request.kind == "train":
        from mfcore.warehouse.rules import check_rule_files

        with resolved.explaining_rules():
            check_rule_files(options, options.encoding)
