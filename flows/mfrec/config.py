"""Finding and reading the settings file. This imports nothing heavy, because `mfrec recommend` needs it."""

import tomllib
from pathlib import Path
from typing import Any

from mfcore.errors import InputError

DEFAULT_CONFIG, DEFAULT_DIR = "mfrec.toml", "mfrec-data"
PATH_SETTINGS = ("dir", "sources", "items", "block", "allow", "exclude")


def find_config(config: str | Path = "") -> Path | None:
    path = Path(config or DEFAULT_CONFIG).expanduser().absolute()
    return path if config or path.exists() else None


def read_config(path: Path | None) -> dict[str, Any]:
    """Return the file's settings. Its paths, and the default workspace, are relative to its own folder."""
    if path is None:
        return anchored({"dir": DEFAULT_DIR}, Path.cwd())
    try:
        return anchored({"dir": DEFAULT_DIR} | tomllib.loads(path.read_text("utf-8-sig")), path.parent)
    except OSError as error:
        raise InputError(f"The settings file {path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"The settings file {path} is not TOML in UTF-8: {error}.") from None


def anchored(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return the settings with absolute paths, so that they mean the same wherever a later run starts."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [absolute(each) for each in value]
        is_path = isinstance(value, str | Path) and value and "://" not in str(value)
        return str(folder / Path(value).expanduser()) if is_path else value

    paths = {name: absolute(settings[name]) for name in PATH_SETTINGS if name in settings}
    if isinstance(lists := settings.get("lists"), dict):
        paths["lists"] = {name: anchored(own, folder) if isinstance(own, dict) else own for name, own in lists.items()}
    return settings | paths
