"""Calling functions on Dask workers. Only a run that asks for Dask imports this."""

import pickle
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import version
from itertools import cycle
from time import monotonic
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import cloudpickle
from distributed import Client, Future, KilledWorker, get_worker

from mfcore.errors import BusyError, Cancelled, MfrecError
from mfcore.threads import Budget, Progress, available_cores, thread_budget

SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_WITHOUT_WORKERS = 120
PROGRESS_TOPIC = "mfrec-progress"


class Cluster:
    """All that a task needs goes into the scheduler's graph, so it can repeat whatever a dead worker held."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._shared: WeakKeyDictionary[Any, Future] = WeakKeyDictionary()
        [theirs] = self.results([client.submit(version, "mfrec", pure=False)])
        if theirs != version("mfrec"):
            raise MfrecError(f"The Dask workers have mfrec {theirs}, and this is {version('mfrec')}. They must match.")

    def submit(self, function: Callable | Future, *arguments: Any, worker: str | None = None) -> Future:
        """Start a call, on this worker while it lives. A future among its parts stands for that future's result."""
        # As bytes, which Dask neither walks nor lets a first attempt change.
        parts = (part if isinstance(part, Future) else cloudpickle.dumps(part) for part in (function, *arguments))
        return self.client.submit(
            _call, *parts, key=f"mfrec-{uuid4().hex}", workers=worker, allow_other_workers=bool(worker)
        )

    def deal(self, calls: Iterable[tuple]) -> list[Future]:
        """Submit a call for each block. Blocks go to the workers in turn, or Dask would heap them where inputs are."""
        workers = cycle(sorted(self.client.nthreads()) or [None])
        return [self.submit(*call, worker=next(workers)) for call in calls]

    def share(self, value: Any) -> Future:
        """Send something once, for many calls."""
        return self.submit(lambda same: same, value)

    def results(self, futures: list[Future], while_waiting: Callable[[], None] = lambda: None) -> list[Any]:
        staffed_at = monotonic()
        with thread_budget() as budget:
            while not _have_ended(futures):
                budget.check_open()
                if self.client.nthreads():
                    staffed_at = monotonic()
                elif monotonic() - staffed_at > SECONDS_WITHOUT_WORKERS:
                    raise BusyError(f"The Dask scheduler has had no worker for {SECONDS_WITHOUT_WORKERS} seconds.")
                while_waiting()
        try:
            return self.client.gather(futures)
        except KilledWorker:
            raise MfrecError(
                "Dask workers kept dying on one task, most likely for lack of memory. Set --shards, or raise it."
            ) from None

    def remote(self, function: Callable[[Any, Any, Progress], Any], subject: Any, data: Any) -> Callable:
        """As `training.locally`, but the call runs on a worker. Calls on the same data share one copy of it."""
        if data not in self._shared:
            self._shared[data] = self.share(data)
        shared = self._shared[data]

        def call(progress: Progress) -> Any:
            future = self.submit(function, subject, shared, _Reporter())

            def relay() -> None:
                events = self.client.get_events(PROGRESS_TOPIC)
                progress(max((done for _, (key, done) in events if key == future.key), default=0.0))

            return self.results([future], relay)[0]

        return call


class _Reporter:
    """Progress, on a worker. Dask cannot interrupt a task, so this also ends one that nobody waits for any more."""

    due = 0.0

    def __call__(self, done: float) -> None:
        worker = get_worker()
        key = worker.get_current_task()
        if worker.state.tasks[key].state == "cancelled":
            raise Cancelled("The run was stopped.")
        if monotonic() > self.due:
            self.due = monotonic() + SECONDS_BETWEEN_LOOKS
            worker.log_event(PROGRESS_TOPIC, (key, float(done)))


def _have_ended(futures: list[Future]) -> bool:
    """Waits a little for each. One failure is the end of all."""
    try:
        any(future.exception(SECONDS_BETWEEN_LOOKS) for future in futures)
    except TimeoutError:
        return False
    return True


def _call(*parts: Any) -> Any:
    function, *arguments = (pickle.loads(part) if isinstance(part, bytes) else part for part in parts)
    with thread_budget(_budget_of(get_worker().state.nthreads)):
        return function(*arguments)


@cache
def _budget_of(threads: int) -> Budget:
    """One for all of a worker's tasks."""
    return Budget(min(threads, available_cores()))
