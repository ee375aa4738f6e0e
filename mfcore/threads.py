"""One thread budget, shared by all the work of a run.

Kernels release the GIL and run as short jobs. Tasks that train side by side draw on the same cores, job by job,
so a task that finishes leaves its cores to the others. No result depends on the number of threads.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from mfcore.errors import Cancelled

Job = TypeVar("Job")
Result = TypeVar("Result")
Progress = Callable[[float], None]  # Told the share of the work that is done.

# In ratings: big enough to hide the cost of a hand-over, small enough to cancel and to share cores promptly.
SMALLEST_JOB, LARGEST_JOB = 20_000, 2_000_000


class Budget:
    """So many jobs may run at once, whichever threads they come from. None starts once the budget is closed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.closed = False
        # Each model in training has its own working memory. One more than the threads keeps all of those busy.
        self.training_slots = threading.Semaphore(threads + 1)
        self._cores = threading.Semaphore(threads)
        self._helpers = ThreadPoolExecutor(threads, thread_name_prefix="mfcore")

    def check_open(self) -> None:
        if self.closed:
            raise Cancelled("The run was stopped.")

    def map(self, work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
        """The caller and helpers take jobs in turn. Results keep the order of the jobs. A job must not itself map."""
        waiting = deque(enumerate(jobs))
        results: list[Any] = [None] * len(waiting)

        def take_jobs() -> None:
            while waiting:
                with self._cores:
                    self.check_open()
                    try:
                        position, job = waiting.popleft()
                    except IndexError:
                        return
                    results[position] = work(job)

        helpers = [self._helpers.submit(copy_context().run, take_jobs) for _ in results[1 : self.threads]]
        take_jobs()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results


class _SingleThreadedBlas:
    """Holds BLAS to one thread while any budget is open: its own threads would fight the budget's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._controller = cache(ThreadpoolController)

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)

                self._limit = self._controller().limit(limits=1, user_api="blas")
            self._holders += 1

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.restore_original_limits()


_single_threaded_blas = _SingleThreadedBlas()
_open_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


@cache
def cpu_quota(cgroups: Path = Path("/sys/fs/cgroup"), memberships: Path = Path("/proc/self/cgroup")) -> float:
    """How many cores' worth of time this process gets, as in a container. The groups above its own can limit it too."""
    own_groups = [Path("/")]
    with suppress(OSError):
        own_groups += [Path(line.split(":", 2)[2]) for line in memberships.read_text().splitlines()]
    quotas = [math.inf]
    for group in {str(each).lstrip("/") for own in own_groups for each in (own, *own.parents)}:
        version_1 = [cgroups / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        version_2 = [cgroups / group / "cpu.max"]
        for files in (version_1, version_2):
            with suppress(OSError):
                quota, period = " ".join(file.read_text() for file in files).split()
                if quota not in ("max", "-1"):
                    quotas.append(int(quota) / int(period))
    return min(quotas)


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota()))


def usable_threads(wanted: int) -> int:
    """0 stands for every available core."""
    return min(wanted or available_cores(), available_cores())


@contextmanager
def thread_budget(threads: int | Budget = 0) -> Iterator[Budget]:
    """Run the block on this many threads. 0 joins the budget that is open, or else takes every available core.

    Leaving the block cancels whatever other threads still do under a budget that it made.
    """
    if not threads and (budget := _open_budget.get()):
        yield budget
        return
    budget = threads if isinstance(threads, Budget) else Budget(usable_threads(threads))
    token = _open_budget.set(budget)
    try:
        with _single_threaded_blas:
            yield budget
    finally:
        budget.closed = budget is not threads
        _open_budget.reset(token)


def parallel_map(work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    with thread_budget() as budget:
        return budget.map(work, jobs)


def balanced_edges(indptr: np.ndarray, parts: int) -> np.ndarray:
    """Row numbers that cut a sparse matrix into parts with about as many entries each."""
    edges = np.searchsorted(indptr, np.linspace(0, indptr[-1], parts + 1))
    edges[-1] = len(indptr) - 1
    return edges


def balanced_spans(indptr: np.ndarray, parts: int) -> list[tuple[int, int]]:
    """The start and the stop of each of those parts that has any rows."""
    return list(pairwise(np.unique(balanced_edges(indptr, parts)).tolist()))


def map_rows(work: Callable[[int, int], Result], indptr: np.ndarray, row_cost: int = 8) -> list[Result]:
    """Call work(start, stop) over all rows, cut by entry count. A row costs as much as row_cost entries."""
    cost = indptr + row_cost * np.arange(len(indptr))
    with thread_budget() as budget:
        parts = max(min(4 * budget.threads, cost[-1] // SMALLEST_JOB), cost[-1] // LARGEST_JOB + 1)
        return budget.map(lambda span: work(*span), balanced_spans(cost, parts))


def map_slices(work: Callable[[slice], Result], count: int, size: int) -> list[Result]:
    """Call work on consecutive slices of a fixed size, at least once."""
    return parallel_map(work, [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)])
