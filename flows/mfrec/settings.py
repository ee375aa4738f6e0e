"""All the settings: the options, and each trainer's section. Importing the trainers loads Numba."""

import hashlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, create_model, model_validator

from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.training_options import TrainingOptions
from mfcore.training_plan import Plan
from mfrec.options import AllOptions

TRAINERS: dict[str, Any] = RATING_TRAINERS | INTEREST_TRAINERS

if TYPE_CHECKING:
    _WithSections = AllOptions
else:
    _WithSections = create_model(
        "_WithSections",
        __base__=AllOptions,
        __cls_kwargs__={"use_attribute_docstrings": False},  # There is no source to look them up in.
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

    def plan(self) -> Plan:
        """Return the training that these settings ask for."""
        sections = {name: getattr(self, name) for name in TRAINERS if hasattr(self, name)}
        return Plan(self, sections, self.top_n, self.keep_seen or self.only_seen)

    def training_key(self, ratings_key: str) -> str:
        """Return a digest that changes whenever a new training could give another model."""
        shaping = self.model_dump_json(
            include={*TrainingOptions.model_fields, *TRAINERS, "keep_seen", "only_seen", "shards"}
        )
        return hashlib.sha256((ratings_key + shaping).encode()).hexdigest()
