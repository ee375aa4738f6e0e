"""How a run does its steps and tells people about them. This needs no Prefect: `server.tasks` adds that."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, Protocol, TypeVar

from mfcore.memory import release_freed_memory
from mfcore.sql import interruptible
from mfcore.threads import Progress

Result = TypeVar("Result")
Work = Callable[[Progress], Result]


class Display(Protocol):
    """A terminal that someone is watching."""

    def say(self, text: str) -> None: ...
    def advance(self, step: str, done: float) -> None: ...


class Steps:
    """Each step is a plain call."""

    def __init__(self, display: Display | None = None) -> None:
        self.display = display

    def say(self, text: str) -> None:
        if self.display:
            self.display.say(text)

    def run(self, name: str, work: Work[Result]) -> Result:
        self._advance(name, 0.0)
        with interruptible():
            result = work(lambda done: self._advance(name, min(done, 0.99)))
        release_freed_memory()
        self._advance(name, 1.0)
        return result

    def run_together(self, works: dict[str, Work[Any]]) -> list[Any]:
        threads = ThreadPoolExecutor(max(len(works), 1))
        futures = [threads.submit(copy_context().run, self.run, name, work) for name, work in works.items()]
        threads.shutdown(wait=False)  # After a failure, the end of the thread budget stops the others.
        return [finished(future).result() for future in futures]

    def _advance(self, name: str, done: float) -> None:
        if self.display:
            self.display.advance(name, done)


def finished(future: Future) -> Future:
    while wait([future], 0.2).not_done:  # Polars keeps Ctrl-C from ending an untimed wait.
        pass
    return future
