"""The settings that have a command-line option. This imports nothing heavy, because `--help` needs it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mfcore.options import Options
from mfcore.warehouse.rule_settings import RuleSettings
from mfcore.warehouse.sources.settings import SourceSettings, Text
from mfrec.config import DEFAULT_DIR


def _split_names(value: Any) -> Any:
    parts = [value] if isinstance(value, str) else value
    return (
        list(dict.fromkeys(name for part in parts for name in str(part).replace(",", " ").split()))
        if isinstance(parts, list | tuple)
        else value
    )


Names = Annotated[list[str], BeforeValidator(_split_names), Field(min_length=1)]


class TrainingOptions(Options):
    models: Names = Field(default=["funk_svd", "als", "bayesian_als"])
    """The rating models that compete, or "all"."""
    interest_models: Names = Field(default=["ease", "implicit_als", "popular"])
    """The interest models that compete, or "all"."""
    ranking: Literal["likely_liked", "predicted_rating"] = "likely_liked"
    """The order of lists: the chance of liking an item times interest in it, or the predicted rating alone."""
    split: Literal["auto", "random", "time", "user_latest"] = "auto"
    """Which ratings are held back for validation. auto is by time for implicit data with times, or else random."""
    validation_share: float = Field(default=0.1, gt=0, le=0.5)
    """The share of the ratings that is held back."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Decides the split and every model's start."""


class PublishingOptions(Options):
    dir: Text = DEFAULT_DIR
    """The workspace: the folder of the warehouse and the published files."""
    top_n: int = Field(default=10, ge=1, le=10_000)
    """The length of each list."""
    threads: int = Field(default=0, ge=0)
    """The threads that all tasks share. 0 is every core that the process may use."""
    keep_models: int = Field(default=5, ge=1)
    """How many trainings are kept for rollback."""


class ClusterOptions(Options):
    dask: str = Field(default="", pattern=r"^(local|(\w+://)?[^\s/]+:\d+)?$")
    """Train on Dask workers: "local" for one on each thread, or a scheduler's address such as tcp://host:8786."""
    shards: int = Field(default=0, ge=0, le=1000)
    """With dask, cut the ratings into this many blocks, so that no process holds them all. 0 keeps them whole."""


class ScheduleOptions(Options):
    refresh_cron: str = "0 2 * * *"
    """When `mfrec serve` runs refresh. Empty for never."""
    update_cron: str = "30 * * * *"
    """When `mfrec serve` runs update. Empty for never."""
    timezone: str = "UTC"
    """The time zone of both schedules, such as Europe/Paris."""
    deployment_prefix: str = Field(default="", pattern=r"^[\w -]*$")
    """Put before the deployments' names, so that several workspaces can share a Prefect server."""


# Pydantic lists the last base's fields first, and the form keeps that order.
class AllOptions(ScheduleOptions, ClusterOptions, RuleSettings, SourceSettings, TrainingOptions, PublishingOptions):
    pass
