"""Running work as Prefect tasks, and telling people how it goes."""

from collections.abc import Callable
from concurrent.futures import wait
from time import monotonic
from typing import Any, Protocol, TypeVar

from prefect import Task, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE

from mfcore.errors import BusyError
from mfcore.threads import Progress

Result = TypeVar("Result")
Work = Callable[[Progress], Result]

SECONDS_BETWEEN_UPDATES = 2.0
RETRY_DELAYS = [10.0, 30.0, 90.0]


class Display(Protocol):
    """A terminal that someone is watching."""

    def say(self, text: str) -> None: ...
    def advance(self, step: str, done: float) -> None: ...


class Steps:
    """Each step is a task that follows the steps before it.

    The work comes as a closure and its result goes past Prefect, which would walk, hash and hold every array.
    """

    def __init__(self, display: Display | None, has_ui: bool) -> None:
        self.display, self.has_ui = display, has_ui
        self._previous: list[Any] = []

    def log(self, text: str) -> None:
        get_run_logger().info("%s", text)

    def say(self, text: str) -> None:
        """Log, and show in the terminal."""
        self.log(text)
        if self.display:
            self.display.say(text)

    def run(self, name: str, work: Work[Result]) -> Result:
        results: dict[str, Result] = {}
        state = self._task(name, work, results)(wait_for=self._previous, return_state=True)
        self._previous = [state]
        state.result()
        return results.pop(name)

    def run_together(self, works: dict[str, Work[Any]]) -> list[Any]:
        results: dict[str, Any] = {}
        futures = [self._task(name, work, results).submit(wait_for=self._previous) for name, work in works.items()]
        self._previous = futures or self._previous
        for future in futures:
            while wait([future.wrapped_future], 0.2).not_done:  # Polars keeps Ctrl-C from ending an untimed wait.
                pass
            future.result()
        return [results.pop(name) for name in works]

    def _task(self, name: str, work: Work[Any], results: dict[str, Any]) -> Any:
        def step() -> None:
            progress = _Progress(name, self.display, self.has_ui)
            progress(0.0)
            results[name] = work(progress)
            progress.finish()

        return Task(
            step,
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0 if self.display else len(RETRY_DELAYS),  # A person would rather be told at once.
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=lambda task, run, state: isinstance(state.data, BusyError),
        )


class _Progress:
    """A step's progress bar in the terminal and, once it has run for a while, in the Prefect UI."""

    def __init__(self, name: str, display: Display | None, has_ui: bool) -> None:
        self.name, self.display, self.has_ui = name, display, has_ui
        self.artifact: Any = None
        self.due = monotonic() + SECONDS_BETWEEN_UPDATES / 4

    def __call__(self, done: float) -> None:
        done = min(done, 0.99)
        if self.display:
            self.display.advance(self.name, done)
        if self.has_ui and monotonic() > self.due:
            self.due = monotonic() + SECONDS_BETWEEN_UPDATES
            if self.artifact:
                update_progress_artifact(self.artifact, round(100 * done))
            else:
                self.artifact = create_progress_artifact(round(100 * done), description=self.name)

    def finish(self) -> None:
        if self.display:
            self.display.advance(self.name, 1.0)
        if self.artifact:
            update_progress_artifact(self.artifact, 100)
