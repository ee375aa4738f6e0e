"""mfrec from Python: `run`, `update`, `rollback`, `forget` and `load`. They load on first use, for a quick CLI."""

from importlib import import_module
from typing import Any

__all__ = ["forget", "load", "rollback", "run", "update"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mfrec' has no attribute {name!r}")
    return getattr(import_module("mfrec.api"), name)
