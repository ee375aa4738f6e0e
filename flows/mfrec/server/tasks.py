"""A run's steps as Prefect tasks."""

from contextlib import suppress
from statistics import fmean
from threading import Lock
from time import monotonic
from typing import Any, Self

from httpx import HTTPError
from prefect import Task, get_client, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE

from mfcore.errors import BusyError
from mfrec.server.forms import without_flags
from mfrec.steps import Display, Result, Steps, Work, finished

SECONDS_BEFORE_THE_BAR, SECONDS_BETWEEN_UPDATES = 3.0, 2.0
RETRY_DELAYS = [10.0, 30.0, 90.0]


class TaskSteps(Steps):
    """Each step is a task that follows the steps before it.

    The work comes as a closure and its result goes past Prefect, which would walk, hash and hold every array.
    """

    def __init__(self, display: Display | None, is_unattended: bool) -> None:
        super().__init__(display)
        self.retries = len(RETRY_DELAYS) if is_unattended else 0  # Whoever waits would rather be told at once.
        self._previous: list[Any] = []
        self._bar = _ProgressBar()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        with suppress(HTTPError):
            self._bar.remove()

    def say(self, text: str) -> None:
        get_run_logger().info("%s", without_flags(text))
        super().say(text)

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
            finished(future.wrapped_future)
            future.result()
        return [results.pop(name) for name in works]

    def _task(self, name: str, work: Work[Any], results: dict[str, Any]) -> Any:
        def step() -> None:
            results[name] = Steps.run(self, name, work)

        return Task(
            step,
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=self.retries,
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=lambda task, run, state: isinstance(state.data, BusyError),
        )

    def _advance(self, name: str, done: float) -> None:
        super()._advance(name, done)
        self._bar.advance(name, done)


class _ProgressBar:
    """One bar for all the steps that are at work. It appears in the Prefect UI once the run has gone on for a while."""

    def __init__(self) -> None:
        self.artifact: Any = None
        self.due = monotonic() + SECONDS_BEFORE_THE_BAR
        self.steps: dict[str, float] = {}
        self.lock = Lock()

    def advance(self, name: str, done: float) -> None:
        with self.lock:
            self.steps = {step: share for step, share in (self.steps | {name: done}).items() if share < 1}
            if self.steps and monotonic() > self.due:
                self.due = monotonic() + SECONDS_BETWEEN_UPDATES
                percent = round(100 * fmean(self.steps.values()))
                description = ", ".join(f"{step} {share:.0%}" for step, share in self.steps.items())
                if self.artifact:
                    update_progress_artifact(self.artifact, percent, description)
                else:
                    self.artifact = create_progress_artifact(percent, "progress", description)

    def remove(self) -> None:
        if self.artifact:
            with get_client(sync_client=True) as client:
                client.delete_artifact(self.artifact)
