"""Whole runs and updates from the command line, at each size and in awkward shapes."""

import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from measuring import apart, command, mfrec, server_up, timed, update, whole_run
from shop import history_lengths
from workload import write_more_ratings, write_ratings, write_shop

from mfcore.warehouse.workspace import Workspace

FORMAT_1_COMMIT = "ad00ed6"
FIXED = """models = ["funk_svd", "als"]
ranking = "predicted_rating"
funk_svd = {epochs = 20, regularization = 0.05}
als = {iterations = 10, regularization = 0.05}
"""


def compile_kernels():
    """Runs on ratings and on events fill Numba's cache, so that the first row does not pay for that."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mfrec("", "run", "--dir", folder / "sample")
        apart(write_shop, folder, history_lengths(20_000, 1000), 300)
        settings = "--items", folder / "items.csv", "--variety", 0.5, "--dir", folder / "shop"
        mfrec("", "run", folder / "events.csv", *settings)


def runs(load):
    """Whole runs on up to 1M ratings."""
    for name in ("100K", "100K sparse", "1M", "1M, 100 items", "1M, 300,000 items"):
        _run_on_ratings(load, name)


def shapes(load):
    """Whole runs on events of awkward shapes."""
    events, users, items = load.shape("300K")
    usual = history_lengths(events, users)
    _run_on_events("300K events in histories of three", load.folder / "short", np.full(events // 3, 3), items)
    _run_on_events("300K events, 500 words on each item", load.folder / "wordy", usual, items, description_words=500)
    lopsided = np.append(usual, load.scaled(1_000_000))
    _run_on_events("300K events, and one user with a million more", load.folder / "lopsided", lopsided, items)


def interfaces(load):
    """The sample with and without a server, and as a deployment."""
    mfrec("`mfrec --help`", "--help")
    whole_run("`mfrec run`, the sample", "--dir", load.folder / "alone")
    with server_up():
        whole_run("The same with a server up", "--dir", load.folder / "watched")
        words = [sys.executable, "-m", "mfrec", "serve", "--json", "--dir", load.folder / "served"]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as serve:
            try:
                json.loads(serve.stdout.readline())
                apart(_trigger)
            finally:
                serve.terminate()


def cold(load):
    """The first run after an install."""
    cache = str(load.folder / "cache")
    whole_run("`mfrec run`, the sample, compiling the kernels", "--dir", load.folder / "cold", NUMBA_CACHE_DIR=cache)


def large(load):
    """A whole run on 10M ratings, then updates and queries."""
    workspace, new = _run_on_ratings(load, "10M"), load.folder / "new.csv"
    apart(write_more_ratings, load.shape("10M"), new)
    with server_up():
        update("`mfrec update`, 1% more, server up", new, "--dir", workspace)
        update("`mfrec update`, nothing new, server up", new, "--dir", workspace, status="unchanged")
    mfrec("`mfrec recommend`", "recommend", 7, "--dir", workspace)
    mfrec("`mfrec similar`", "similar", 7, "--dir", workspace)
    apart(_queries, workspace, load)
    mfrec("`mfrec forget`", "forget", 7, "--dir", workspace)


def large_events(load):
    """A whole run on 10M events with times and an items file."""
    events, users, items = load.shape("10M")
    _run_on_events("10M events with times and an items file", load.folder, history_lengths(events, users), items)


def scripted(load):
    """Fixed settings at 10M ratings and, with --libmf, the same job scripted from peers."""
    ratings, config = load.folder / "ratings.csv", load.folder / "mfrec.toml"
    apart(write_ratings, load.shape("10M"), ratings)
    config.write_text(FIXED)
    whole_run("`mfrec run`, 10M, fixed settings", ratings, "--config", config)
    if load.libmf:
        script = Path(__file__).with_name("scripted_job.py")
        name = "The same job from DuckDB, LIBMF, cmfrec and implicit"
        command(name, sys.executable, script, ratings, load.folder, load.libmf, OPENBLAS_NUM_THREADS="1")


def migration(load):
    """The first update of a workspace that version 0.1.0 made from 10M ratings. It needs the clone's history."""
    ratings, workspace, released = load.folder / "ratings.csv", load.folder / "data", load.folder / "released"
    apart(write_ratings, load.shape("10M"), ratings)
    archive = subprocess.check_output(["git", "archive", FORMAT_1_COMMIT], cwd=Path(__file__).parents[1])
    released.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=released, check=True)
    with chdir(released):
        mfrec("", "run", ratings, "--dir", workspace, PYTHONPATH=f"{released}:{released / 'flows'}")
    update("`mfrec update`, which migrates the workspace and reads its file again", ratings, "--dir", workspace)


def huge(load):
    """A whole run on 100M ratings."""
    _run_on_ratings(load, "100M")


def _run_on_ratings(load, name):
    ratings, workspace = load.folder / "ratings.csv", load.folder / name
    apart(write_ratings, load.shape(name), ratings)
    whole_run(f"`mfrec run`, {name}", ratings, "--dir", workspace)
    return workspace


def _run_on_events(name, folder, lengths, items, description_words=0):
    apart(write_shop, folder, lengths, items, description_words)
    whole_run(f"`mfrec run`, {name}", folder / "events.csv", "--items", folder / "items.csv", "--dir", folder / "data")


def _trigger():
    from prefect.deployments import run_deployment

    name = "The same as a deployment, from trigger to end"
    done = timed(name, lambda: run_deployment("refresh/refresh", poll_interval=0.2), with_memory=False)
    assert done.state.is_completed()


def _queries(workspace, load):
    _, users, items = load.shape("10M")
    pairs = f"SELECT sum(predict_rating(range % {users}, range % {items})) FROM range({load.scaled(1_000_000)})"
    with Workspace(workspace).read() as published:
        timed("SQL `recommend`, one user", lambda: published.sql("FROM recommend('7')").fetchall(), with_memory=False)
        timed("SQL `predict_rating`, a million pairs", lambda: published.sql(pairs).fetchall())
