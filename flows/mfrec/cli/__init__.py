"""The command line. Each command imports what it needs, so that the quick ones stay quick."""

import argparse
import atexit
import gc
import json
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from mfcore.errors import InputError, MfrecError
from mfrec.config import DEFAULT_CONFIG, DEFAULT_DIR, find_config, read_config

if TYPE_CHECKING:
    from mfcore.warehouse.runs import Kind
    from mfcore.warehouse.workspace import Workspace

Arguments = argparse.Namespace

ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
COMMANDS = {
    "run": "Ingest, train the candidates, and publish the winner's lists.",
    "update": "Ingest, fold what is new into the live model, and publish. No training.",
    "backtest": "Train as of several past dates, and judge the lists by what followed. Publishes nothing.",
    "serve": "Start the Prefect server and UI, and run the schedules.",
    "recommend": "Show a user's list.",
    "similar": "Show an item's nearest neighbours.",
    "sql": "Query the published tables.",
    "runs": "Show the history of runs.",
    "rollback": "Publish an earlier run's model again.",
    "sent": "Record a list, as it is published now, as shown to its users.",
    "forget": "Erase people from all that is stored and published.",
}


def main() -> None:
    """The one place where errors become messages and exit statuses."""
    # Imports make most of a command's objects, and those all last. Searching them for garbage took half a second.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    arguments = parser(sys.argv[1:2]).parse_args()
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    try:
        arguments.act(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        _fail(arguments, "Stopped.", 1)
    except Exception as error:
        if os.environ.get("MFREC_DEBUG"):
            raise
        is_known = isinstance(error, MfrecError | OSError)
        message = str(error) if is_known else f"{type(error).__name__}: {error} (MFREC_DEBUG=1 shows where.)"
        _fail(arguments, message, 2 if isinstance(error, InputError) else 1)


def _fail(arguments: Arguments, message: str, status: int) -> None:
    from mfrec.cli.terminal import printable

    if arguments.json:
        _print_json({"status": "failed", "error": message})
    print("mfrec:", *map(printable, message.splitlines()), file=sys.stderr)
    sys.exit(status)


class _Version(argparse.Action):
    """Argparse's own action would look the version up for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("mfrec", version("mfrec"))
        parser.exit()


def parser(wanted: list[str]) -> argparse.ArgumentParser:
    """Only the wanted commands get their options, as those need pydantic."""
    top = argparse.ArgumentParser("mfrec", description="A batch recommender: ratings in, top-N tables out.")
    top.add_argument("--version", action=_Version, nargs=0, help="Show the version and exit.")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in wanted:
            _add_arguments(command, name)
    return top


def _add_arguments(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    acts = {
        "backtest": _backtest,
        "serve": _serve,
        "recommend": _recommend,
        "similar": _similar,
        "sql": _sql,
        "runs": _runs,
        "sent": _sent,
        "forget": _forget,
    }
    command.set_defaults(act=acts.get(name, _flow), command=name)
    add("--dir", default=argparse.SUPPRESS, help=f"The workspace. Default: {DEFAULT_DIR}.")
    add("--config", default="", metavar="FILE", help=f"The settings file. Default: {DEFAULT_CONFIG}, if there is one.")
    add("--json", action="store_true", help="Print the result as JSON, and nothing else.")
    if name in ("run", "update", "backtest", "serve"):
        add("sources", nargs="*", default=argparse.SUPPRESS, metavar="SOURCE", help="A file, folder, glob or database.")
    if name in ("run", "update", "rollback"):
        add("--force", action="store_true", help="Publish even if the audit fails.")
    match name:
        case "run":
            add("--if-changed", action="store_true", help="Train only if the ratings or model settings have changed.")
        case "backtest":
            add("--dates", type=int, default=4, metavar="N", help="How many past dates. Default: 4.")
            add(
                "--days", type=float, default=0, metavar="N", help="The days judged after each. Default: from the data."
            )
        case "serve":
            add("--port", type=int, default=4200, help="The server's port on 127.0.0.1. Default: 4200; 0 for any.")
        case "recommend" | "similar":
            add("id", metavar="USER" if name == "recommend" else "ITEM")
            add("--top-n", type=int, default=None, metavar="N", help="Show only the first N.")
            if name == "recommend":
                add("--list", default="main", metavar="NAME", help="A named list. Default: main.")
        case "sql":
            add("query", metavar="QUERY")
            add("--csv", action="store_true", help="Print CSV in which no spreadsheet will see a formula.")
        case "rollback":
            add("run", nargs="?", type=int, default=0, metavar="RUN", help="Default: the model before the live one.")
        case "sent":
            add("list", metavar="LIST", help="A named list, or main.")
        case "forget":
            add("ids", nargs="+", metavar="USER")
            add("--publish-to", default=argparse.SUPPRESS, metavar="TO", help="Default: that of the last run.")
    if name in ("run", "update", "backtest", "serve", "rollback"):
        _add_settings(command, name)


def _add_settings(command: argparse.ArgumentParser, name: str) -> None:
    from mfrec import options

    groups: dict[str, tuple[Any, bool]] = {
        "reading": (options.SourceSettings, name != "rollback"),
        "training": (options.TrainingOptions, name in ("run", "backtest", "serve")),
        "rules": (options.RuleSettings, True),
        "publishing": (options.PublishingOptions, True),
        "delivery": (options.DeliveryOptions, name != "backtest"),
        "Dask": (options.ClusterOptions, name != "backtest"),
        "schedules": (options.ScheduleOptions, name == "serve"),
    }
    for title, (model, applies) in groups.items():
        group = command.add_argument_group(title)
        for setting, field in model.model_fields.items():
            if setting in ("dir", "sources") or not (applies or setting == "seed"):
                continue
            if get_origin(field.annotation) is dict and setting not in ("events", "max_per"):  # No form as text.
                continue
            shape: dict[str, Any] = {"metavar": setting.rsplit("_")[-1].upper()}
            if field.annotation is bool:
                shape = {"action": argparse.BooleanOptionalAction}
            elif get_origin(field.annotation) is Literal:
                shape = {"choices": get_args(field.annotation)}
            elif get_origin(field.annotation) is list:
                shape["action"] = "append"
            default = ",".join(field.default) if isinstance(field.default, list) else field.default
            text = f"{field.description} Default: {default}." if default else field.description or ""
            group.add_argument(
                f"--{setting.replace('_', '-')}",
                default=argparse.SUPPRESS,
                help=text.replace("%", "%%") if applies else argparse.SUPPRESS,
                **shape,
            )


def _passed(arguments: Arguments) -> dict[str, Any]:
    from mfrec.options import AllOptions

    return {name: value for name, value in vars(arguments).items() if name in AllOptions.model_fields}


def _workspace(arguments: Arguments) -> "Workspace":
    from mfcore.warehouse.workspace import Workspace

    return Workspace(getattr(arguments, "dir", None) or str(read_config(find_config(arguments.config))["dir"]))


def _settled_workspace(arguments: Arguments) -> "Workspace":
    from mfcore.warehouse.recovery import finish_last_run

    finish_last_run(workspace := _workspace(arguments))
    return workspace


def _print_json(value: Any) -> None:
    print(json.dumps(value, default=str), flush=True)


def _show(arguments: Arguments, value: Any, for_people: Callable[[Any], None]) -> None:
    (_print_json if arguments.json else for_people)(value)


def _flow(arguments: Arguments) -> None:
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
    _show(
        arguments,
        result,
        lambda result: terminal.show_run(result, _workspace(arguments), "dir" in arguments or bool(arguments.config)),
    )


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
