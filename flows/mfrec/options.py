"""The settings that have a command-line option. This imports nothing heavy, because `--help` needs it."""

from pydantic import Field

from mfcore.options import Options
from mfcore.sources.settings import SourceSettings, Text
from mfcore.training_options import TrainingOptions
from mfcore.warehouse.rule_settings import RuleSettings
from mfrec.config import DEFAULT_DIR


class PublishingOptions(Options):
    dir: Text = DEFAULT_DIR
    """The workspace: the folder of the warehouse and the published files."""
    top_n: int = Field(default=10, ge=1, le=10_000)
    """The length of each list."""
    threads: int = Field(default=0, ge=0)
    """The threads that all tasks share. 0 is every core that the process may use, within any CPU quota."""
    keep_models: int = Field(default=5, ge=1)
    """How many trainings are kept for rollback."""


class ClusterOptions(Options):
    dask: str = Field(default="", pattern=r"^(local|(\w+://)?[^\s/]+:\d+)?$")
    """Train on Dask workers: "local" for this machine, or a scheduler's address such as tcp://host:8786."""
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
