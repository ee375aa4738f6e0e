"""What a person asked for, and the settings that are then in force. The trainers load only when they are needed."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, reduce
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

from pydantic import ValidationError

from mfcore.errors import InputError
from mfcore.warehouse.rule_settings import RuleSettings
from mfcore.warehouse.workspace import Workspace
from mfrec.config import anchored, find_config, read_config
from mfrec.options import AllOptions, RunOptions

if TYPE_CHECKING:
    from mfcore.warehouse.runs import Kind
    from mfrec.settings import Settings

Model = TypeVar("Model", bound=AllOptions)

# Said for one load, so a later run does not take them over.
NOT_INHERITED = {
    "dir",
    "threads",
    "notify",  # Its addresses are secrets, which are never stored.
    "sources",
    "items",
    "changed_source",
    "changed_items",
    "missing_source",
    "max_source_age_hours",
}
# What even a training takes over: the rules, what the stored events mean, and where the tables go.
ALWAYS_INHERITED = {*RuleSettings.model_fields, "events", "seen_events", "publish_to"}


@dataclass(frozen=True)
class Resolved:
    """The settings in force for one run."""

    options: RunOptions
    rules: dict[str, dict[str, Any]]  # The value of each rule that is not at its default, and its origin.
    record: dict[str, Any]  # What was `given` in any way and what was `passed`, for later runs. It has no password.

    @cached_property
    def settings(self) -> "Settings":
        return _with_sections(self.options)

    def describe_rules(self) -> list[str]:
        described = [
            f"{name} = {json.dumps(rule['value'], ensure_ascii=False)} ({rule['origin']})"
            for name, rule in self.rules.items()
        ]
        return [f"Rules: {'; '.join(described)}."] if described else []

    @contextmanager
    def explaining_rules(self) -> Iterator[None]:
        """Add each rule's origin to an error in the block, as a rule that fails may have been passed long ago."""
        try:
            yield
        except InputError as error:
            advice = 'To drop a rule, pass it empty, as in --block "", or pass its default, as in --variety 0.'
            raise InputError(" ".join([str(error), *self.describe_rules(), advice])) from None


class Request:
    """What a person asked for. Its `options` leave out earlier runs, and serve to find the workspace."""

    def __init__(
        self,
        passed: dict[str, Any],
        config: str | Path = "",
        kind: "Kind" = "train",
        *,
        force: bool = False,
        frames: Mapping[str, Any] = MappingProxyType({}),
    ) -> None:
        self.kind, self.force, self.frames = kind, force, frames
        self.config = find_config(config)
        self._passed = anchored(passed, Path.cwd())
        self._file = read_config(self.config)
        self.options = _validated(RunOptions, merged(self._file, self._passed))
        if kind == "train" or not all(isinstance(value, dict) for value in self.options.sections.values()):
            _ = self.settings  # Raises now what is misspelt. Other runs find that out when they come to need a model.

    @cached_property
    def settings(self) -> "Settings":
        return _with_sections(self.options)

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.options.dir)

    @property
    def has_sources(self) -> bool:
        return bool(self.frames or self.options.sources)

    @property
    def may_start_again(self) -> bool:
        """Say whether a lost warehouse may be replaced by a new one."""
        return self.kind == "train" and self.force and self.has_sources

    def public(self) -> dict[str, Any]:
        """Return what was passed, as plain data with no password."""
        return self.options.public(exclude_unset=True, include=set(self._passed))

    def resolve(self, earlier: dict[str, Any]) -> Resolved:
        """Merge the settings. What is passed now beats the file, then what was passed earlier, then the defaults.

        `earlier` is the record of the last run that went through. Every run carries on with its rules, and all but a
        training with its other settings too. Its file's settings count as passed if this run has no file.
        """

        def lasts(name: str) -> bool:
            return name in ALWAYS_INHERITED if self.kind == "train" else name not in NOT_INHERITED

        was_passed = {name: value for name, value in earlier.get("passed", {}).items() if lasts(name)}
        was_given = {name: value for name, value in earlier.get("given", {}).items() if lasts(name)}
        were_in_force = {name: value for name, value in was_passed.items() if was_given.get(name) == value}
        layers = {
            "from the settings file of an earlier run": {} if self.config else was_given,
            "passed to an earlier run": was_passed if self.config else were_in_force,
            f"from {self.config}": self._file,
            "passed now": self._passed,
        }
        options = _validated(RunOptions, reduce(merged, layers.values()))
        origins = {name: origin for origin, layer in layers.items() for name in layer}  # The last layer wins.
        set_rules = options.public(include=set(RuleSettings.model_fields), exclude_defaults=True)
        rules = {name: {"value": value, "origin": origins[name]} for name, value in set_rules.items()}
        record = {"given": options.public(exclude_unset=True), "passed": merged(was_passed, self.public())}
        return Resolved(options, rules, record)


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Merge two layers of settings, joining key by key a trainer's section that both have.

    Any other setting is replaced whole.
    """
    sections = (under.keys() & over.keys()) - AllOptions.model_fields.keys()
    both = {name for name in sections if isinstance(under[name], dict) and isinstance(over[name], dict)}
    return under | over | {name: under[name] | over[name] for name in both}


def _with_sections(options: RunOptions) -> "Settings":
    from mfrec.settings import Settings

    return _validated(Settings, {name: value for name, value in options if name in options.model_fields_set})


def _validated(model: type[Model], given: dict[str, Any]) -> Model:
    try:
        return model(**given)
    except ValidationError as invalid:
        problems: dict[str, list[str]] = {}
        for error in invalid.errors():
            path, names = _locate(model, error["loc"])
            message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if error["type"] == "extra_forbidden":
                message = _describe_unknown(path[-1], names)
            problems.setdefault(".".join(path), []).append(message)
        described = (f"{name}: {', or '.join(messages)}.".removeprefix(": ") for name, messages in problems.items())
        raise InputError(f"Bad settings. {' '.join(described)}") from None


def _describe_unknown(name: str, known: list[str]) -> str:
    if name in AllOptions.model_fields:  # In TOML, a line that is added at the end joins the last section.
        return "is not a setting of this section; move it above the first [section] of the file"
    return "is not a setting" + "".join(f"; perhaps {close}" for close in get_close_matches(name, known, 1))


def _locate(model: Any, location: tuple) -> tuple[list[str], list[str]]:
    """Return the path to a setting, less the parts that name a union's members, and the settings beside it."""
    path, names = [], []
    for part in location:
        if get_origin(model) is dict:
            model = get_args(model)[1]
        elif fields := getattr(model, "model_fields", None):
            model, names = fields[part].annotation if part in fields else None, list(fields)
        else:
            break
        path.append(str(part))
    return path, names
