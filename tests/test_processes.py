"""Real processes: the command line, crashes, full disks and other programs."""

import ast
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager
from importlib.metadata import version

import pytest
from support import ROOT, command, post, until

import mfrec
from mfcore.warehouse.workspace import Workspace
from mfrec.dask_cluster import open_cluster

READER = """
import duckdb, pathlib, sys
while not pathlib.Path("stop").exists():
    with duckdb.connect(sys.argv[1], read_only=True) as published:
        [(rows,)] = published.sql("SELECT count(*) FROM recommendations").fetchall()
        [(top_n,)] = published.sql("SELECT (settings->>'top_n')::INT FROM run_info").fetchall()
    assert rows == 250 * top_n
"""
WRITER = """
import duckdb, sys
connection = duckdb.connect(sys.argv[1])
input("open\\n")
connection.execute(sys.argv[2])
input("done\\n")
"""


@contextmanager
def holding(path, statement="SELECT 1"):
    """Another program with the file open for writing."""
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, path, statement], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as other:

        def act():
            print(file=other.stdin, flush=True)
            assert other.stdout.readline()

        try:
            assert other.stdout.readline()
            yield act
        finally:
            other.kill()


@contextmanager
def reading(shop):
    with subprocess.Popen([sys.executable, "-c", READER, shop.published]) as reader:
        try:
            yield
        finally:
            (shop.folder / "stop").touch()
    assert reader.returncode == 0


def test_a_first_run_needs_no_server_and_makes_no_noise(tmp_path):
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows/__init__.py").write_text("raise SystemExit('this is the user's own package')")
    done = command("run", cwd=tmp_path, PREFECT_API_URL="", PREFECT_HOME=str(tmp_path / "profile"))
    assert done.returncode == 0
    assert all(part in done.stdout for part in ("generated sample", "bayesian_als ★", "because you liked", "mfrec sql"))
    assert len(done.stderr.splitlines()) <= 5 and "prefect" not in done.stderr.lower()
    assert {path.name for path in tmp_path.iterdir()} == {"flows", "mfrec-data"}


@pytest.mark.parametrize(
    ("words", "file", "cause"),
    [
        (["missing.csv"], "", "missing.csv"),
        (["--models", "alz"], "", "there is no 'alz'"),
        (["--top-n", "0"], "", "top_n"),
        ([], "[als]\nfactor = 3", "als.factor: is not a setting; perhaps factors"),
        ([], "top_n = ", "not TOML"),
    ],
)
def test_bad_input_gets_one_message_before_prefect_starts(tmp_path, words, file, cause):
    (tmp_path / "mfrec.toml").write_text(file)
    script = "import sys, mfrec.cli\ntry: mfrec.cli.main()\nfinally: assert 'prefect' not in sys.modules"
    failed = subprocess.run([sys.executable, "-c", script, "run", *words], cwd=tmp_path, capture_output=True, text=True)
    assert failed.returncode == 2 and cause in failed.stderr and len(failed.stderr.splitlines()) == 1
    assert not (tmp_path / "mfrec-data").exists()


def test_bad_input_that_shows_late_changes_nothing(plain_shop):
    mfrec.run()
    live = plain_shop.digest()
    (plain_shop.folder / "more.csv").write_text("user,item,rating\nnew,1,4\n")
    failed = plain_shop.command("run", "more.csv", "--item-condition", "stok > 0", "--json")
    assert (
        failed.returncode == 2 and "stok" in json.loads(failed.stdout)["error"] and len(failed.stderr.splitlines()) == 1
    )
    assert plain_shop.digest() == live
    assert plain_shop.value("SELECT count(*) FROM ratings", "warehouse.duckdb") == len(plain_shop.ratings)


def test_runs_take_turns_and_options_beat_the_file(plain_shop):
    workspace = Workspace(plain_shop.workspace)
    with workspace.turn():
        first, second = plain_shop.start("run", "--models", "baseline"), plain_shop.start("run", "--json")
        assert "Waiting for another run" in first.stderr.readline()
        assert not workspace.warehouse.exists()
    outputs = [process.communicate()[0] for process in (first, second)]
    assert "baseline ★" in outputs[0] and json.loads(outputs[1])["winner"] == "als"
    assert [run["status"] for run in plain_shop.runs()] == ["published"] * 2


def test_a_reader_in_another_process_always_sees_one_whole_publish(plain_shop):
    mfrec.run(ranking="predicted_rating")
    with reading(plain_shop):
        for top_n in range(3, 7):
            mfrec.update(top_n=top_n)


@pytest.mark.services
def test_a_disk_that_takes_no_more_leaves_everything_whole(shop):
    mfrec.run()
    live = shop.digest()
    for limit in (4096, 2_000_000):
        shop.ratings.slice(limit % 7).write_csv("ratings.csv")
        full = shop.start(
            "run", preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        )
        errors = full.communicate()[1]
        assert full.returncode == 1 and "File too large" in errors and "Traceback" not in errors
        assert shop.digest() == live
    assert mfrec.run()["status"] == "published"


def test_ctrl_c_stops_a_training(shop):
    mfrec.run()
    (shop.folder / "mfrec.toml").write_text('models = ["bayesian_als"]\nbayesian_als = {sweeps = 10_000_000}')
    endless = shop.start("run")
    assert "stored ratings" in endless.stderr.readline()
    time.sleep(1)  # Into the training, where the flow is waiting for its tasks.
    endless.send_signal(signal.SIGINT)
    errors = endless.communicate(timeout=60)[1]
    assert endless.returncode == 1 and errors.endswith("mfrec: Stopped.\n")
    until(lambda: shop.runs()[-1]["status"] == "interrupted", 1)


def test_a_client_that_writes_to_the_published_file_does_no_lasting_harm(plain_shop):
    mfrec.run()
    assert plain_shop.published.stat().st_mode & 0o222 == 0
    plain_shop.published.chmod(0o644)
    with holding(plain_shop.published, "DELETE FROM recommendations") as delete_everything:
        delete_everything()
        assert plain_shop.published.with_suffix(".duckdb.wal").exists()
        mfrec.update(top_n=4)
        assert plain_shop.value("SELECT count(*) FROM recommendations") == 1000


def test_someone_who_has_the_warehouse_open_gets_a_message_at_once(shop, prefect_server):
    mfrec.run()
    with holding(shop.workspace / "warehouse.duckdb"):
        refused, history = shop.command("update", "--json"), shop.command("runs")
    assert refused.returncode == 1 and "Another program has" in refused.stderr
    [flow] = post(prefect_server, "/flow_runs/filter", sort="START_TIME_DESC", limit=1)
    [task] = until(lambda: post(prefect_server, "/task_runs/filter", flow_runs={"id": {"any_": [flow["id"]]}}))
    assert task["empirical_policy"]["retries"] == 0
    assert "published" in history.stdout


def test_kernels_run_with_no_folder_to_cache_them_in(tmp_path):
    """Root can write anywhere, so Numba is left one place to try, and that place cannot be made."""
    (tmp_path / "file").touch()
    (tmp_path / "own.py").write_text("from mfcore.kernels.simd import kernel\nprint(kernel(lambda x: x + 1)(1))")
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": str(tmp_path / "file/x")}
    assert subprocess.check_output([sys.executable, tmp_path / "own.py"], env=os.environ | nowhere) == b"2\n"


@pytest.mark.services
def test_a_local_dask_worker_that_needs_all_the_ratings_gets_all_the_memory(tmp_path):
    from distributed.system import MEMORY_LIMIT

    with open_cluster("local", threads=2, has_shards=False, scratch=tmp_path) as cluster:
        [worker] = cluster.client.scheduler_info()["workers"].values()
    assert worker["nthreads"] == 2 and worker["memory_limit"] == MEMORY_LIMIT


def test_version(tmp_path):
    assert command("--version", cwd=tmp_path).stdout == f"mfrec {version('mfrec')}\n"


def test_all_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = {re.split(r"[^\w-]", each)[0] for each in project["dependencies"] + extras["dask"] + extras["databases"]}
    imported = set()
    for file in (*ROOT.glob("mfcore/**/*.py"), *ROOT.glob("flows/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    packages = {
        name.split(".")[0].replace("_", "-") for name in imported if name.split(".")[0] not in sys.stdlib_module_names
    }
    assert packages - declared == {"mfcore", "mfrec"}
    assert not [name for name in imported if "._" in name]
