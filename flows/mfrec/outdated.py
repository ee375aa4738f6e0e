"""Telling when a training's figures no longer describe the lists that its model makes."""

from typing import Any

from mfcore.warehouse.runs import Run
from mfrec.options import AllOptions

# These decide what counts as a hit, and an update can change them.
_JUDGED_UNDER = ("top_n", "keep_seen", "only_seen", "seen_events")


def changed_since(training: Run, settings: dict[str, Any]) -> list[str]:
    """Return the settings by which today's main list differs from those that the training judged."""
    given = training.settings["given"]
    return [name for name in _JUDGED_UNDER if settings[name] != given.get(name, AllOptions.model_fields[name].default)]
