"""Giving freed memory back to the system."""

import ctypes

# Only glibc has this call, and only glibc needs it.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda padding: 0)


def release_freed_memory() -> None:
    """Each thread keeps what it has freed for its own later use. Over a run, that grows as large as the data."""
    _malloc_trim(0)
