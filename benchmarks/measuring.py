"""Timing a call or a command, and printing it as a row of a Markdown table. Linux only."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

from mfrec.server import Server


def heading(name):
    print(f"\n| {name} | Time | Peak memory | Quality |\n|---|---|---|---|", flush=True)


def row(name, seconds, kilobytes=0, quality=""):
    memory = f"{kilobytes / 2**20:.1f} GB" if kilobytes else ""
    print(f"| {name} | {seconds:.2f} s | {memory} | {quality} |", flush=True)


def apart(function, *arguments):
    """Call it in a new process. Its peak memory is its own, and does not count towards that of later commands."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_kilobytes():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def timed(name, work, with_memory=True, quality=None):
    """`quality` makes the last cell from the result, once the time and the memory are taken."""
    started = perf_counter()
    result = work()
    seconds = perf_counter() - started
    row(name, seconds, peak_kilobytes() * with_memory, quality(result) if quality else "")
    return result


def timed_warm(name, work):
    """The time of a second call, which compiles nothing."""
    work()
    return timed(name, work, with_memory=False)


def command(name, *words, quality=None, **environment):
    """Run it, and print its row if it has a name. `quality` makes the last cell from the JSON that it printed."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = perf_counter()
        process = subprocess.Popen(list(map(str, words)), stdout=output, stderr=errors, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{name or words} failed: {errors.read().decode()}{output.read().decode()}")
        if name:
            # A child inherits this process's peak, so a figure that is no higher says nothing of the command.
            kilobytes = usage.ru_maxrss if usage.ru_maxrss > peak_kilobytes() else 0
            row(name, seconds, kilobytes, quality(json.load(output)) if quality else "")


def mfrec(name, *words, quality=None, **environment):
    as_json = ["--json"] if quality else []
    command(name, sys.executable, "-m", "mfrec", *words, *as_json, quality=quality, **environment)


def whole_run(name, *words, **environment):
    """`mfrec run`, with the figures of its own validation."""
    mfrec(name, "run", *words, quality=_validation_figures, **environment)


def _validation_figures(result):
    return ", ".join(f"{name.upper()} {result[name]:.4f}" for name in ("ndcg", "rmse") if result[name] is not None)


def update(name, *words, status="published"):
    """`mfrec update`. One that ends otherwise has done another job than its row says."""

    def check(result):
        if result["status"] != status:
            raise SystemExit(f"{name} ended as {result['status']}, not as {status}.")
        return ""

    mfrec(name, "update", *words, quality=check)


@contextmanager
def server_up():
    """Commands in this block find a Prefect server that already answers."""
    with tempfile.TemporaryDirectory() as home, closing(Server(Path(home))) as server:
        server.wait()
        with patch.dict(os.environ, server.environment, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL"):
            yield
