"""Locking, hashing, replacing and removing files."""

import fcntl
import hashlib
import os
from pathlib import Path
from shutil import rmtree

from mfcore.sql import Connection, quoted_name, quoted_text

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


def wal_of(database: Path) -> Path:
    return database.with_name(database.name + ".wal")


def rewrite(connection: Connection, target: Path, storage_version: str = "") -> None:
    """Copy a database into a new, private file. Nothing else removes the bytes of deleted rows."""
    [(source,)] = connection.sql("SELECT current_database()").fetchall()
    options = f"(STORAGE_VERSION {quoted_text(storage_version)})" if storage_version else ""
    connection.execute(f"ATTACH {quoted_text(target)} AS fresh {options}")
    target.chmod(PRIVATE_FILE)
    connection.execute(f"COPY FROM DATABASE {quoted_name(source)} TO fresh; CHECKPOINT fresh; DETACH fresh")


def try_lock(descriptor: int, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def swap_in(new: Path, live: Path) -> None:
    """Replace a file in one step that also survives a power cut."""
    fsync(new)
    new.replace(live)
    fsync(live.parent)


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(folder: Path) -> None:
    if folder.exists():
        rmtree(folder)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
