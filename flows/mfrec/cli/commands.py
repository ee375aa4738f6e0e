"""What each command does. Each imports what it needs, so that the quick ones stay quick."""

import argparse
import json
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

from mfrec.config import find_config, read_config

if TYPE_CHECKING:
    from mfcore.warehouse.runs import Kind
    from mfcore.warehouse.workspace import Workspace

Arguments = argparse.Namespace


def _passed(arguments: Arguments) -> dict[str, Any]:
    from mfrec.options import AllOptions

    return {name: value for name, value in vars(arguments).items() if name in AllOptions.model_fields}


def _workspace(arguments: Arguments) -> "Workspace":
    from mfcore.warehouse.workspace import Workspace

    return Workspace(getattr(arguments, "dir", None) or str(read_config(find_config(arguments.config))["dir"]))


def _settled_workspace(arguments: Arguments) -> "Workspace":
    from mfcore.warehouse.recovery import finish_last_run

    workspace = _workspace(arguments)
    finish_last_run(workspace)
    return workspace


def print_json(value: Any) -> None:
    print(json.dumps(value, default=str), flush=True)


def _show(arguments: Arguments, value: Any, for_people: Callable[[Any], None]) -> None:
    if arguments.json:
        print_json(value)
    else:
        for_people(value)


def _launch(arguments: Arguments) -> None:
    from mfrec.api import launch
    from mfrec.cli import terminal

    kind: Kind = "train" if arguments.command == "run" else arguments.command
    parameters = {"config": arguments.config, "force": arguments.force}
    if kind == "train":
        parameters["retrain"] = not arguments.if_changed
    elif kind == "rollback":
        parameters["run"] = arguments.run
    with nullcontext() if arguments.json else terminal.ProgressBars() as display:
        result = launch(kind, _passed(arguments), {}, display=display, **parameters)
    name_workspace = "dir" in arguments or bool(arguments.config)
    _show(arguments, result, lambda result: terminal.show_run(result, _workspace(arguments), name_workspace))


def _backtest(arguments: Arguments) -> None:
    from mfrec.backtesting import run_backtest
    from mfrec.cli import terminal
    from mfrec.request import Request

    request = Request(_passed(arguments), arguments.config)
    with nullcontext() if arguments.json else terminal.ProgressBars() as display:
        result = run_backtest(request, arguments.dates, arguments.days, display)
    _show(arguments, result, terminal.show_backtest)


def _serve(arguments: Arguments) -> None:
    from mfrec.cli import terminal
    from mfrec.server.serve import serve

    with suppress(KeyboardInterrupt):
        serve(
            _passed(arguments),
            arguments.config,
            arguments.port,
            on_ready=lambda info: _show(arguments, info, terminal.show_server),
            on_run=lambda run: _show(arguments, run, lambda run: terminal.say("  ".join(run.values()))),
        )


def _recommend(arguments: Arguments) -> None:
    from mfcore.warehouse import queries
    from mfrec.cli import terminal

    with _settled_workspace(arguments).read() as published:
        rows, is_known = queries.user_list(published, arguments.id, arguments.list)
    _show(arguments, rows[: arguments.top_n], lambda rows: terminal.show_list(arguments.id, rows, is_known))


def _similar(arguments: Arguments) -> None:
    from mfcore.warehouse import queries
    from mfrec.cli import terminal

    with _settled_workspace(arguments).read() as published:
        rows, title = queries.similar_items(published, arguments.id)
    _show(arguments, rows[: arguments.top_n], lambda rows: terminal.show_table(rows, f"Similar to {title}"))


def _sql(arguments: Arguments) -> None:
    from mfcore.warehouse import queries
    from mfrec.cli import terminal

    with _settled_workspace(arguments).read() as published:
        columns, rows = queries.user_query(published, arguments.query)
    if arguments.csv:
        terminal.write_csv(columns, rows)
    else:
        _show(arguments, queries.as_dicts(columns, rows), terminal.show_result)


def _runs(arguments: Arguments) -> None:
    from mfcore.warehouse.live_pools import with_live_quality
    from mfcore.warehouse.recovery import read_history
    from mfrec.cli import terminal

    workspace = _settled_workspace(arguments)
    _show(arguments, with_live_quality(workspace, read_history(workspace)["runs"]), terminal.show_runs)


def _sent(arguments: Arguments) -> None:
    from mfrec.api import sent

    result = sent(arguments.list, config=arguments.config, **_passed(arguments))
    recorded = f"Recorded {result['entries']:,} items for {result['users']:,} users."
    _show(arguments, result, lambda _: print(recorded, "The next update leaves them out if the list has rest_days."))


def _forget(arguments: Arguments) -> None:
    from mfrec.api import forget

    events = forget(*arguments.ids, config=arguments.config, **_passed(arguments))
    found = f"Erased {events:,} events." if events else "No events had these ids: check how they are spelt."
    _show(
        arguments,
        {"users": len(arguments.ids), "events": events},
        lambda _: print(found, "No later load will bring them in."),
    )


ACTIONS = {
    "run": _launch,
    "update": _launch,
    "backtest": _backtest,
    "serve": _serve,
    "recommend": _recommend,
    "similar": _similar,
    "sql": _sql,
    "runs": _runs,
    "rollback": _launch,
    "sent": _sent,
    "forget": _forget,
}
