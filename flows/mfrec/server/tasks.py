"""A run's steps as Prefect tasks."""

from collections import defaultdict
from time import monotonic
from typing import Any

from prefect import Task, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE

from mfcore.errors import BusyError
from mfcore.warehouse.runs import Run
from mfrec.server.artifacts import show_run
from mfrec.steps import Display, Result, Steps, Work, finished

SECONDS_BETWEEN_UPDATES = 2.0
RETRY_DELAYS = [10.0, 30.0, 90.0]


class TaskSteps(Steps):
    """Each step is a task that follows the steps before it.

    The work comes as a closure and its result goes past Prefect, which would walk, hash and hold every array.
    """

    def __init__(self, display: Display | None, has_ui: bool, is_unattended: bool) -> None:
        super().__init__(display)
        self.has_ui = has_ui
        self.retries = len(RETRY_DELAYS) if is_unattended else 0  # Whoever waits would rather be told at once.
        self._previous: list[Any] = []
        self._bars: dict[str, _ProgressBar] = defaultdict(_ProgressBar)

    def say(self, text: str) -> None:
        get_run_logger().info("%s", text)
        super().say(text)

    def show(self, run: Run) -> None:
        get_run_logger().info("%s", run.note)
        if self.has_ui:
            show_run(run)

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
        if self.has_ui:
            self._bars[name].advance(name, done)


class _ProgressBar:
    """Appears in the Prefect UI once its step has run for a while."""

    def __init__(self) -> None:
        self.artifact: Any = None
        self.due = monotonic() + SECONDS_BETWEEN_UPDATES / 4

    def advance(self, name: str, done: float) -> None:
        is_due = done < 1 and monotonic() > self.due
        if is_due:
            self.due = monotonic() + SECONDS_BETWEEN_UPDATES
        if self.artifact and (is_due or done == 1):
            update_progress_artifact(self.artifact, round(100 * done))
        elif is_due:
            self.artifact = create_progress_artifact(round(100 * done), description=name)
