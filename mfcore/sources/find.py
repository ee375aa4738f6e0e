"""From what a person typed to the single files, tables and frames that it stands for."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from time import time
from typing import Any

from mfcore.errors import InputError
from mfcore.sources.settings import SourceSettings, without_password

_NOT_DATA = re.compile(
    r"(?i)^([._]|~\$|readme|licen[cs]e)|(\.(md|toml|html|pdf|crc|tmp|part|partial|bak|wal|ini)|-(wal|shm|journal)|~)$"
)


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    name: str  # Its identity, safe to show and to store.
    path: Path | None = None
    address: str = ""
    frame: Any = None
    table: str = ""
    query: str = ""

    def stamp(self) -> str | None:
        """Return text that changes whenever the file is written to, or None where only reading the source can tell."""
        if not self.path or is_database(self.path):
            return None
        status = self.path.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {self.table}"


def is_database(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    return start == b"SQLite format 3\0" or (start[8:12] == b"DUCK" and b"\0" in start[12:])


def one_source(text: str | Path, table: str = "", query: str = "") -> Source:
    text = str(text)
    if re.match(r"postgres(ql)?://", text):
        return Source(without_password(text), address=text, table=table, query=query)
    if "://" in text.removeprefix("sqlite://"):
        raise InputError(f"{without_password(text)} cannot be read: give a local file or a postgresql:// address.")
    path = Path(text.removeprefix("sqlite:///")).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{without_password(text)} " + ("is not a file." if path.exists() else "does not exist."))
    return Source(str(path), path, table=table, query=query)


def find_sources(settings: SourceSettings) -> list[Source]:
    """Return the sources in the order given.

    A folder's or glob's files go by name, so that dated names load oldest first.
    """
    found = [
        one_source(text, settings.table, settings.query)
        for given in settings.sources
        for text in _expand(given, settings)
    ]
    sources = list({source.name: source for source in found}.values())
    if settings.max_source_age_hours and (files := [source.path for source in sources if source.path]):
        written, newest = max((_last_written(file), file) for file in files)
        if (hours := (time() - written) / 3600) > settings.max_source_age_hours:
            raise InputError(
                f"The newest source, {newest}, is {hours:,.1f} hours old, and --max-source-age-hours allows "
                f"{settings.max_source_age_hours:g}. Has the export stopped?"
            )
    return sources


def _last_written(file: Path) -> float:
    """Return when the file last changed.

    A live database keeps its newest rows in a log beside it, so that counts too.
    """
    parts = [Path(f"{file}{suffix}") for suffix in ("", "-wal", ".wal")]
    return max(part.stat().st_mtime for part in parts if part == file or (part.exists() and part.stat().st_size))


def _expand(text: str, settings: SourceSettings) -> list[str]:
    """Return the data files of a folder or a glob. Any other source stands for itself."""
    if not text.strip():
        raise InputError("A source is empty text. Give a file, a folder or a glob.")
    path = Path(text).expanduser()
    if "://" in text or path.is_file() or not (path.is_dir() or glob.has_magic(text)):
        return [text]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    items = Path(settings.items).expanduser().resolve()
    files = {file for match in matches for file in _data_files(match) if file.resolve() != items}
    if not files:
        raise InputError(f"There are no data files in {text}.")
    return sorted(map(str, files), key=_natural_order)


def _natural_order(name: str) -> tuple[str, str]:
    """Return a sort key that puts day-9 before day-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _data_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [] if _NOT_DATA.search(path.name) else [path]
    if (path / "warehouse.duckdb").exists() or (path / ".mfrec").exists():
        return []
    return [file for child in path.iterdir() if not _NOT_DATA.search(child.name) for file in _data_files(child)]
