"""Noticing that a run's process was killed. It holds a lock on a file: the file then stays, and the lock goes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mfcore.warehouse.files import try_lock


@contextmanager
def alive(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    with draft.open("w") as file:
        try_lock(file.fileno())
        draft.rename(path)  # Only now, or it could be seen with no lock.
        try:
            yield
        finally:
            path.unlink()


def killed(folder: Path) -> Iterator[str]:
    """Yield the names of the files that killed processes have left.

    Each is removed once the caller has dealt with it.
    """
    for path in folder.glob("[!.]*"):
        with suppress(FileNotFoundError), path.open() as file:
            # A run that ends removes its file before it lets go of the lock.
            if try_lock(file.fileno()) and path.exists():
                yield path.name
                path.unlink()
