"""mfrec from Python: the functions of `mfrec.api`. They load on first use, so that the command line is quick."""

from importlib import import_module
from typing import Any

__all__ = ["backtest", "forget", "load", "rollback", "run", "sent", "update"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mfrec' has no attribute {name!r}")
    return getattr(import_module("mfrec.api"), name)
