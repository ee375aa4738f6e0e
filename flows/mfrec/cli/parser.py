"""The commands' arguments and options, and their help."""

import argparse
from typing import Any, Literal, get_args, get_origin

from mfrec.config import DEFAULT_CONFIG, DEFAULT_DIR

COMMANDS = {
    "run": "Load the sources, train the models, and publish the lists.",
    "update": "Load what is new, and publish fresh lists from the live model. No training.",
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


class _Version(argparse.Action):
    """Looks the version up only when it is asked for. Argparse's own action would do so for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("mfrec", version("mfrec"))
        parser.exit()


def make_parser(wanted: list[str]) -> argparse.ArgumentParser:
    """Build the parser. Only the wanted commands get their options, as those need pydantic."""
    top = argparse.ArgumentParser("mfrec", description="A batch recommender: ratings or events in, top-N tables out.")
    top.add_argument("--version", action=_Version, nargs=0, help="Show the version and exit.")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in wanted:
            _add_arguments(command, name)
    return top


def _add_arguments(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    command.set_defaults(command=name)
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
            default = ",".join(field.default) if isinstance(field.default, list) else field.default
            text = f"{field.description} Default: {default}." if default else field.description or ""
            group.add_argument(
                f"--{setting.replace('_', '-')}",
                default=argparse.SUPPRESS,
                help=text.replace("%", "%%") if applies else argparse.SUPPRESS,
                **_option_shape(setting, field.annotation),
            )


def _option_shape(setting: str, annotation: Any) -> dict[str, Any]:
    """Return the keywords that tell argparse how a setting of this type is written."""
    if annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    if get_origin(annotation) is Literal:
        return {"choices": get_args(annotation)}
    action = "append" if get_origin(annotation) is list else "store"
    return {"action": action, "metavar": setting.rsplit("_")[-1].upper()}
