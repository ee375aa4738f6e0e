"""The one settings model behind the file, the command line and the Prefect form."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, ValidationError, create_model, model_validator

from mfcore.errors import InputError
from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.sources.settings import without_password
from mfcore.training_options import TrainingOptions
from mfcore.warehouse.rule_settings import RuleSettings
from mfrec.config import anchored, find_config, read_config
from mfrec.options import AllOptions

TRAINERS: dict[str, Any] = RATING_TRAINERS | INTEREST_TRAINERS
# Said for one load, so a later run does not take them over.
NOT_INHERITED = {
    "dir",
    "threads",
    "sources",
    "items",
    "changed_source",
    "changed_items",
    "missing_source",
    "max_source_age_hours",
}
# What even a training takes over: the rules, and what the stored events mean.
ALWAYS_INHERITED = {*RuleSettings.model_fields, "events", "seen_events"}

# What was passed to `mfrec serve`, as JSON in its flows' environment: a trigger's own settings replace a deployment's.
SERVED_SETTINGS = "MFREC_SERVED_SETTINGS"

if TYPE_CHECKING:
    from mfcore.warehouse.runs import Kind

    _WithSections = AllOptions
else:
    _WithSections = create_model(
        "_WithSections",
        __base__=AllOptions,
        **{name: (cls, Field(default_factory=cls, title=name)) for name, cls in TRAINERS.items() if name != "popular"},
    )


class Settings(_WithSections):
    """The options, and a section for each trainer."""

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        for setting, names, known in (
            ("models", self.models, RATING_TRAINERS),
            ("interest_models", self.interest_models, INTEREST_TRAINERS),
        ):
            if unknown := [name for name in names if name not in (*known, "all")]:
                raise ValueError(f"{setting}: there is no {unknown[0]!r}. Choose from {', '.join(known)}, or all")
        if self.shards and not self.dask:
            raise ValueError('shards: needs dask, which is "local" or the address of a scheduler')
        if self.dask and not find_spec("prefect_dask"):
            raise ValueError("dask: needs an extra. Install it with pip install prefect-dask")
        return self

    def trainers(self, names: list[str], known: dict[str, Any]) -> list[Any]:
        """These trainers, with their sections' settings and the run's seed."""
        sections = (getattr(self, name, None) or known[name]() for name in (known if "all" in names else names))
        return [
            one if "seed" in one.model_fields_set else one.model_copy(update={"seed": self.seed}) for one in sections
        ]

    def training_key(self, ratings_key: str) -> str:
        """Changes when a new training could give another model."""
        shaping = self.model_dump_json(include={*TrainingOptions.model_fields, *TRAINERS, "keep_seen", "shards"})
        return hashlib.sha256((ratings_key + shaping).encode()).hexdigest()

    def public(self, **dump_options: Any) -> dict[str, Any]:
        """As plain data with no password, to be shown or stored."""
        dump = self.model_dump(mode="json", **dump_options)
        if "sources" in dump:
            dump["sources"] = [without_password(source) for source in dump["sources"]]
        return dump | ({"items": without_password(self.items)} if "items" in dump else {})


@dataclass(frozen=True)
class Resolved:
    """The settings in force for one run."""

    settings: Settings
    rules: dict[str, dict[str, Any]]  # The value of each rule that is not at its default, and its origin.
    record: dict[str, Any]  # What was `given` in any way and what was `passed`, for later runs. It has no password.

    def describe_rules(self) -> list[str]:
        described = [
            f"{name} = {json.dumps(rule['value'], ensure_ascii=False)} ({rule['origin']})"
            for name, rule in self.rules.items()
        ]
        return [f"Rules: {'; '.join(described)}."] if described else []

    @contextmanager
    def explaining_rules(self) -> Iterator[None]:
        """A rule that fails may be one that was passed long ago, so its error says where each rule is from."""
        try:
            yield
        except InputError as error:
            advice = 'To drop a rule, pass it empty, as in --block "".'
            raise InputError(" ".join([str(error), *self.describe_rules(), advice])) from None


class Request:
    """What a person asked for. Its `settings` leave out earlier runs, and serve to find the workspace."""

    def __init__(
        self,
        passed: dict[str, Any],
        config: str | Path = "",
        kind: "Kind" = "train",
        force: bool = False,
        frames: Mapping[str, Any] = MappingProxyType({}),
    ) -> None:
        self.kind, self.force, self.frames = kind, force, frames
        self.config = find_config(config)
        self._passed, self._file = anchored(passed, Path.cwd()), read_config(self.config)
        self.settings = _validated(merged(self._file, self._passed))

    @property
    def has_sources(self) -> bool:
        return bool(self.frames or self.settings.sources)

    @property
    def may_start_again(self) -> bool:
        """Whether a lost warehouse may be replaced by a new one."""
        return self.kind == "train" and self.force and self.has_sources

    def public(self) -> dict[str, Any]:
        """What was passed, as plain data with no password."""
        return self.settings.public(exclude_unset=True, include=set(self._passed))

    def resolve(self, earlier: dict[str, Any]) -> Resolved:
        """What is passed now beats the file, which beats what was passed earlier, which beats the defaults.

        `earlier` is the record of the last run that went through. Every run carries on with its rules, and all but a
        training with its other settings too. Its file's settings count as passed if this run has no file.
        """
        lasting = ALWAYS_INHERITED if self.kind == "train" else Settings.model_fields.keys() - NOT_INHERITED
        was_passed, was_given = (
            {name: value for name, value in earlier.get(part, {}).items() if name in lasting}
            for part in ("passed", "given")
        )
        were_in_force = {name: value for name, value in was_passed.items() if was_given.get(name) == value}
        layers = {
            "from the settings file of an earlier run": {} if self.config else was_given,
            "passed to an earlier run": was_passed if self.config else were_in_force,
            f"from {self.config}": self._file,
            "passed now": self._passed,
        }
        settings = _validated(reduce(merged, layers.values()))
        origins = {name: origin for origin, layer in layers.items() for name in layer}  # The last layer wins.
        set_rules = settings.public(include=set(RuleSettings.model_fields), exclude_defaults=True)
        rules = {name: {"value": value, "origin": origins[name]} for name, value in set_rules.items()}
        record = {"given": settings.public(exclude_unset=True), "passed": merged(was_passed, self.public())}
        return Resolved(settings, rules, record)


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """A trainer's section that both have is joined key by key. Any other setting is replaced whole."""
    both = {name for name in TRAINERS if all(isinstance(each.get(name), dict) for each in (under, over))}
    return under | over | {name: under[name] | over[name] for name in both}


def _validated(given: dict[str, Any]) -> Settings:
    try:
        return Settings(**given)
    except ValidationError as invalid:
        problems: dict[str, list[str]] = {}
        for error in invalid.errors():
            # Leave out the parts of the path that name a union's members.
            path = [str(part) for part in error["loc"][: 2 if error["loc"] and error["loc"][0] in TRAINERS else 1]]
            message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if error["type"] == "extra_forbidden":
                close = get_close_matches(path[-1], (TRAINERS[path[0]] if path[1:] else Settings).model_fields, 1)
                message = "is not a setting" + "".join(f"; perhaps {name}" for name in close)
            problems.setdefault(".".join(path), []).append(message)
        described = (f"{name}: {', or '.join(messages)}.".removeprefix(": ") for name, messages in problems.items())
        raise InputError(f"Bad settings. {' '.join(described)}") from None
