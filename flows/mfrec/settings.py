"""The one settings model behind the file, the command line and the Prefect form."""

import hashlib
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, ValidationError, create_model, model_validator

from mfcore.errors import InputError
from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.sources.settings import without_password
from mfcore.training_options import TrainingOptions
from mfrec.config import anchored, find_config, read_config
from mfrec.options import AllOptions

TRAINERS: dict[str, Any] = RATING_TRAINERS | INTEREST_TRAINERS
# Said for one load, so a later run does not take them over.
NOT_INHERITED = ("dir", "threads", "sources", "items", "changed_source", "missing_source", "max_source_age_hours")

# What was passed to `mfrec serve`, as JSON in its flows' environment: a trigger's own settings replace a deployment's.
SERVED_SETTINGS = "MFREC_SERVED_SETTINGS"

if TYPE_CHECKING:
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


class Request:
    """What a person asked for: the settings that they passed, which beat the file's, which beat the defaults."""

    def __init__(self, passed: dict[str, Any], config: str | Path = "") -> None:
        self.config = find_config(config)
        self._asked = self._passed = anchored(passed, Path.cwd())
        self._file = read_config(self.config)
        self.settings = _validated(self._file, self._passed)

    def inherit(self, record: dict[str, Any]) -> None:
        """Carry on from the live run's `record`, so that an update does not quietly drop its rules or list length.

        What was passed to that run still holds. So does its file, unless this run has one.
        """
        earlier = record.get("passed" if self.config else "given", {})
        self._passed = merged({name: earlier[name] for name in earlier.keys() - NOT_INHERITED}, self._asked)
        self.settings = _validated(self._file, self._passed)

    def record(self) -> dict[str, Any]:
        """The settings that were given in any way, and those of them that were passed. It holds no password."""
        given = self.settings.public(exclude_unset=True)
        return {"given": given, "passed": {name: given[name] for name in self._passed}}


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {name for name, value in over.items() if isinstance(value, dict) and isinstance(under.get(name), dict)}
    return under | over | {name: under[name] | over[name] for name in both}


def _validated(file: dict[str, Any], passed: dict[str, Any]) -> Settings:
    try:
        return Settings(**merged(file, passed))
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
