"""A fault at every step boundary of every command, and at every rename within a step."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from copy import copy
from itertools import count

import duckdb
import polars as pl
import pytest
from support import post

import mfrec
from mfcore.warehouse.publish import StagedFiles
from mfcore.warehouse.transaction import Transaction
from mfrec import forgetting
from mfrec.steps import Steps

PERSON = "zq8_private_person"
COMMANDS = {
    "run": lambda: mfrec.run(top_n=4),
    "update": lambda: mfrec.update(top_n=4),
    "rollback": lambda: mfrec.rollback(1, top_n=4),
    "forget": lambda: mfrec.forget(PERSON),
}
BOUNDARIES = [
    (Steps, "run"),
    (forgetting, "erase"),
    (StagedFiles, "write_without"),
    (StagedFiles, "seal"),
    (Transaction, "commit"),
    (os, "rename"),
    (os, "replace"),
]
# Kills its own process just after the named method returns.
KILL = """
import os, pkgutil, sys, mfrec.cli
owner, name = pkgutil.resolve_name(sys.argv.pop(1)), sys.argv.pop(1)
real = getattr(owner, name)
setattr(owner, name, lambda *a, **k: (real(*a, **k), os.kill(os.getpid(), 9)))
mfrec.cli.main()
"""


@pytest.fixture
def shop(plain_shop):
    """A published workspace, whose source has since got a new user."""
    shop = plain_shop
    (shop.folder / "mfrec.toml").write_text(
        'sources = ["ratings.csv"]\nmodels = ["als"]\nranking = "predicted_rating"\n'
        "als = {regularization = 0.12, iterations = 1, factors = 8}"
    )
    ratings = shop.ratings.filter(pl.col("user_id") <= 30).cast({"user_id": pl.String})
    ratings = ratings.with_columns(pl.col("user_id").replace("2", PERSON))
    ratings.filter(pl.col("user_id") != "30").write_csv("ratings.csv")
    mfrec.run()
    ratings.write_csv("ratings.csv")
    return shop


@contextmanager
def at_each_boundary(act):
    """Call `act` after each of the functions returns."""

    def wrapped(real):
        def call(*arguments, **options):
            result = real(*arguments, **options)
            act()
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in BOUNDARIES:
            patch.setattr(owner, name, wrapped(getattr(owner, name)))
        # One at a time, so that the boundaries come in the same order each time.
        patch.setattr(Steps, "run_together", lambda steps, works: [steps.run(*work) for work in works.items()])
        yield


def outcome(shop):
    """Check that all agrees after `mfrec runs`, and say whether the command took effect."""
    runs = shop.runs()
    [live] = [run for run in runs if run["live"]]
    assert "running" not in [run["status"] for run in runs]
    assert not list(shop.workspace.glob(".mfrec/pending-*"))
    for table in ("run_info", "recommendations"):
        assert shop.sql(f"FROM {table}").equals(shop.sql(f"FROM '{shop.workspace}/parquet/{table}.parquet'"))
    assert shop.value("SELECT run_id FROM run_info") == live["run_id"]
    assert f"<title>mfrec run {live['run_id']}<" in (shop.workspace / "report.html").read_text()
    stored = shop.sql("SELECT id AS user_id FROM user_keys ORDER BY id", "warehouse.duckdb")
    assert stored.equals(shop.sql("SELECT user_id FROM users ORDER BY user_id"))
    assert shop.sql("SELECT status FROM runs ORDER BY run_id", "warehouse.duckdb")["status"].to_list() == [
        run["status"] for run in runs
    ]
    is_forgotten = runs[-1]["status"] == "done"
    assert (shop.holders(PERSON) == set()) == is_forgotten
    return is_forgotten or live["run_id"] > 1


def assert_one_turning_point(outcomes):
    assert len(outcomes) >= 10 and outcomes == sorted(outcomes) and (outcomes[0], outcomes[-1]) == (False, True)


@pytest.mark.parametrize(
    "command", ["update", "forget", *(pytest.param(name, marks=pytest.mark.services) for name in ("run", "rollback"))]
)
def test_a_kill_at_any_boundary(shop, command):
    """A copy of the files at that moment is just what a kill would leave."""
    remains = []

    def keep_remains():
        remains.append(killed := copy(shop))
        killed.workspace = shutil.copytree(shop.workspace, shop.folder / str(len(remains)), symlinks=True)

    with at_each_boundary(keep_remains):
        COMMANDS[command]()
    assert_one_turning_point([outcome(killed) for killed in remains])


def exception():
    raise ZeroDivisionError


def full_disk():
    """From now on, the system refuses every write to a file."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def run_with_fault(command, fault, boundary):
    """False if the command has fewer boundaries."""
    passed, usual_limits = count(), resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with (
            suppress(ZeroDivisionError, OSError, duckdb.Error),
            at_each_boundary(lambda: next(passed) == boundary and fault()),
        ):
            COMMANDS[command]()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual_limits)
    return next(passed) > boundary


@pytest.mark.services
@pytest.mark.parametrize("fault", [exception, full_disk])
@pytest.mark.parametrize("command", COMMANDS)
def test_an_exception_or_a_full_disk_at_any_boundary(shop, command, fault):
    original, outcomes = shop.workspace.rename("original"), []
    for boundary in count():
        shutil.copytree(original, shop.workspace, symlinks=True)
        if not run_with_fault(command, fault, boundary):
            break
        outcomes.append(outcome(shop))
        shutil.rmtree(shop.workspace)
    assert_one_turning_point(outcomes)


def test_an_exception_just_after_the_swap(shop, monkeypatch):
    def replace(new, live, real=os.replace):
        if new.is_symlink():
            raise ZeroDivisionError
        real(new, live)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(os, "replace", replace)
        mfrec.update()
    assert shop.value("SELECT run_id FROM run_info") == 2
    assert mfrec.update()["status"] == "unchanged" and outcome(shop)


@pytest.mark.services
def test_a_real_kill_on_either_side_of_the_commit(shop, prefect_server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", prefect_server)
    for owner, name, takes_effect in (
        ("publish:StagedFiles", "seal", False),
        ("transaction:Transaction", "commit", True),
    ):
        killed = subprocess.run([sys.executable, "-c", KILL, f"mfcore.warehouse.{owner}", name, "update"])
        assert killed.returncode == -signal.SIGKILL and outcome(shop) == takes_effect
    assert [run["status"] for run in shop.runs()] == ["published", "interrupted", "published"]
    # The second run told Prefect of the first.
    latest = post(prefect_server, "/flow_runs/filter", sort="START_TIME_DESC", limit=2)
    assert [run["state_type"] for run in latest] == ["RUNNING", "CRASHED"]
