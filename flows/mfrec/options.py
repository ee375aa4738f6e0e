"""The settings that have a command-line option. This imports nothing heavy, because `--help` needs it."""

from importlib.util import find_spec
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from mfcore.options import Options
from mfcore.sources.settings import SourceSettings, Text, Texts, without_password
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


class DeliveryOptions(Options):
    publish_to: str = ""
    """A postgresql:// address. Each run copies the lists, similar items and fallbacks into that database."""
    notify: Texts = Field(default=[])
    """Apprise addresses that are told when a run fails, and when runs work again."""

    @field_validator("publish_to")
    @classmethod
    def _check_destination(cls, address: str) -> str:
        if address and not address.startswith(("postgresql://", "postgres://")):
            raise ValueError("should be an address such as postgresql://app@host/shop")
        if address and not find_spec("psycopg"):
            raise ValueError("needs a driver. Install it with pip install 'psycopg[binary]'")
        return address

    @field_validator("notify")
    @classmethod
    def _drop_empty(cls, addresses: list[str]) -> list[str]:
        return [address for address in addresses if address]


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


class AllOptions(
    ScheduleOptions, ClusterOptions, DeliveryOptions, RuleSettings, SourceSettings, TrainingOptions, PublishingOptions
):
    def public(self, **dump_options: Any) -> dict[str, Any]:
        """Return the options as plain data with no secret, to be shown or stored.

        A token can be anywhere in an address of `notify`.
        """
        dump = self.model_dump(mode="json", exclude={"notify"}, **dump_options)
        if "sources" in dump:
            dump["sources"] = [without_password(source) for source in dump["sources"]]
        return dump | {name: without_password(dump[name]) for name in ("items", "publish_to") if name in dump}


class RunOptions(AllOptions):
    """The options, with the trainers' sections as they were given. `Settings` checks those."""

    model_config = ConfigDict(extra="allow")

    @property
    def sections(self) -> dict[str, Any]:
        return self.model_extra or {}
