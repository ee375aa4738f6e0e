"""The time and peak memory of each feature, through each interface, on generated data.

    python benchmarks/features.py [GROUP...] [--libmf LIBRARY]

The groups are runs, formats, models and shapes, and huge (100M ratings) when it is named. Each case has a process of
its own. Runs use one Prefect server that is already up, so its start is a row of its own.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl

from mfcore import ALS, FunkSVD, Ratings, Recommender, Rules, thread_budget
from mfcore.data.dataset import Dataset
from mfcore.data.sample import synthetic
from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.ranking.likeness import Likeness
from mfcore.ranking.similar import nearest
from mfcore.sources.settings import SourceSettings
from mfcore.sql import connect, query_frame
from mfcore.warehouse.ingest import ingest
from mfcore.warehouse.workspace import Workspace
from mfrec.server import Server

SHAPES = {
    "100K": (100_000, 1000, 1700),
    "100K sparse": (100_000, 16_000, 10_000),
    "1M": (1_000_000, 6000, 3700),
    "1M, 100 items": (1_000_000, 30_000, 100),
    "1M, 300,000 items": (1_000_000, 22_000, 620_000),  # Half of the items that can be drawn never are.
    "10M": (10_000_000, 70_000, 10_700),
    "100M": (100_000_000, 480_000, 17_700),
}
FIXED = """models = ["funk_svd", "als"]
ranking = "predicted_rating"
funk_svd = {epochs = 20, regularization = 0.05}
als = {iterations = 10, regularization = 0.05}
"""


def frame(shape, seed=0):
    return pl.DataFrame(list(synthetic(*shape, seed)), ["user_id", "item_id", "rating"])


def write_csv(shape, path, seed=0):
    frame(shape, seed).write_csv(path)


def row(name, seconds, kilobytes=0):
    print(f"| {name} | {seconds:.2f} s | {f'{kilobytes / 2**20:.1f} GB' if kilobytes else ''} |", flush=True)


def apart(function, *arguments):
    """Call it in a new process, whose peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_kilobytes():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def timed(name, work, with_memory=True):
    started = perf_counter()
    result = work()
    seconds = perf_counter() - started
    row(name, seconds, peak_kilobytes() * with_memory)
    return result


def command(name, *words, **environment):
    started = perf_counter()
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            list(map(str, words)), stdout=subprocess.DEVNULL, stderr=errors, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            raise SystemExit(f"{name} failed: {errors.read().decode()}")
    if name:
        row(name, perf_counter() - started, usage.ru_maxrss)


def mfrec(name, *words, **environment):
    command(name, Path(sys.executable).with_name("mfrec"), *words, **environment)


def whole_run(shape, folder):
    apart(write_csv, SHAPES[shape], folder / "ratings.csv")
    mfrec(f"`mfrec run`, {shape}", "run", folder / "ratings.csv", "--dir", folder / shape)


def runs(folder, libmf):
    mfrec("", "run", "--dir", folder / "warm")
    mfrec("`mfrec run`, the sample", "run", "--dir", folder / "sample")
    mfrec("The same with no server", "run", "--dir", folder / "alone", PREFECT_API_URL="")
    mfrec("The same with a server, compiling", "run", "--dir", folder / "cold", NUMBA_CACHE_DIR=str(folder / "cache"))
    deployment(folder)
    for shape in list(SHAPES)[:-1]:
        whole_run(shape, folder)
    workspace = folder / "10M"
    apart(write_csv, (100_000, *SHAPES["10M"][1:]), folder / "new.csv", 1)
    mfrec("`mfrec update`, 1% more at 10M", "update", folder / "new.csv", "--dir", workspace)
    mfrec("`mfrec update`, nothing new at 10M", "update", folder / "new.csv", "--dir", workspace)
    mfrec("`mfrec --help`", "--help")
    mfrec("`mfrec recommend`, 10M", "recommend", 7, "--dir", workspace)
    mfrec("`mfrec similar`, 10M", "similar", 7, "--dir", workspace)
    apart(queries, workspace)
    mfrec("`mfrec forget`, 10M", "forget", 7, "--dir", workspace)
    (folder / "fixed.toml").write_text(FIXED)
    mfrec("`mfrec run`, 10M, fixed settings", "run", folder / "ratings.csv", "--config", folder / "fixed.toml")
    if libmf:
        script = Path(__file__).with_name("scripted_job.py")
        command(
            "The same job from DuckDB, LIBMF, cmfrec and implicit",
            sys.executable,
            script,
            folder / "ratings.csv",
            folder,
            libmf,
        )


def deployment(folder):
    words = [sys.executable, "-m", "mfrec", "serve", "--json", "--dir", folder / "served"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as serve:
        try:
            json.loads(serve.stdout.readline())
            apart(trigger)
        finally:
            serve.terminate()


def trigger():
    from prefect.deployments import run_deployment

    done = timed(
        "The sample as a deployment, from trigger to end",
        lambda: run_deployment("refresh/refresh", poll_interval=0.2),
        False,
    )
    assert done.state.is_completed()


def queries(workspace):
    with Workspace(workspace).read() as published:
        timed("SQL `recommend`, one user", lambda: published.sql("FROM recommend('7')").fetchall(), False)
        pairs = "SELECT sum(predict_rating(range % 70000, range % 10700)) FROM range(1000000)"
        timed("SQL `predict_rating`, a million pairs", lambda: published.sql(pairs).fetchall())


def write_formats(folder):
    ratings = frame(SHAPES["1M"])
    ratings.write_csv(folder / "CSV")
    ratings.with_columns(pl.format("customer-{}@shop", "user_id").alias("user_id")).write_csv(folder / "CSV, text ids")
    ratings.write_csv(folder / "CSV, gzip", compression="gzip", check_extension=False)
    (folder / "Text with ::").write_text(ratings.write_csv().replace(",", "::"))
    ratings.write_parquet(folder / "Parquet")
    ratings.write_ndjson(folder / "JSON Lines")
    ratings.write_json(folder / "JSON")
    ratings.head(100_000).write_excel(folder / "Excel, 100K.xlsx")
    with connect(folder / "DuckDB") as database:
        query_frame(database, "CREATE TABLE ratings AS FROM frame", ratings)
    with closing(sqlite3.connect(folder / "SQLite")) as database, database:
        database.execute("CREATE TABLE ratings (user_id, item_id, rating)")
        database.executemany("INSERT INTO ratings VALUES (?, ?, ?)", ratings.iter_rows())
    write_csv(SHAPES["10M"], folder / "CSV, 10M")


def load(path):
    with (
        tempfile.TemporaryDirectory() as folder,
        (workspace := Workspace(folder)).turn(),
        workspace.open() as warehouse,
    ):
        timed(f"Ingest {path.name}", lambda: ingest(warehouse, SourceSettings(sources=[path])))
        if "10M" in path.name:
            write_csv((100_000, *SHAPES["10M"][1:]), later := Path(folder, "new.csv"), 1)
            timed("Then 1% more", lambda: ingest(warehouse, SourceSettings(sources=[path, later])))


def formats(folder, _):
    apart(write_formats, folder)
    for path in sorted(folder.iterdir()):
        apart(load, path)


def fit(name, folder):
    users, items, values = np.load(folder / "10M.npz").values()
    times = np.arange(len(users), dtype=float) if name == "time_svdpp" else None
    trainer = (RATING_TRAINERS | INTEREST_TRAINERS)[name]()
    trainer.fit(Ratings.from_arrays(users[:3000], items[:3000], values[:3000], np.arange(3000.0)))
    ratings = Ratings.from_arrays(users, items, values, times)
    timed(f"`{name}`, 10M", lambda: trainer.fit(ratings))


def save_arrays(path):
    np.savez(path, *synthetic(*SHAPES["10M"]))


def models(folder, _):
    apart(save_arrays, folder / "10M.npz")
    for name in RATING_TRAINERS | INTEREST_TRAINERS:
        apart(fit, name, folder)


def shapes(*_):
    arrays = synthetic(2_000_000, 20_000, 8000, seed=3)
    ratings = Ratings.from_arrays(*arrays)

    def warm(name, work):
        work()
        return timed(name, work, with_memory=False)

    for factors in (8, 50, 64, 256):
        for trainer in (FunkSVD(factors=factors), ALS(factors=factors)):
            warm(f"`{trainer.name}`, {factors} factors", lambda trainer=trainer: trainer.fit(ratings))
    with thread_budget(1):
        warm("`funk_svd`, 64 factors, one thread", lambda: FunkSVD().fit(ratings))
        model = warm("`als`, 64 factors, one thread", lambda: ALS().fit(ratings))
    for n in (10, 100, 500):
        warm(f"`top_n`, N = {n}", lambda n=n: model.top_n(ratings, n))
    both = Recommender(model, INTEREST_TRAINERS["ease"]().fit(ratings))
    rules = Rules(allow=ratings.items.values[::2], exclude=both.top_n(ratings, 10))
    warm("Likely liked, N = 10", lambda: both.top_n(ratings, 10))
    warm(
        "The same with half the items barred and 10 exclusions each",
        lambda: Recommender(model, both.interest, rules).top_n(ratings),
    )
    warm("Similar items", lambda: nearest(Likeness.of(both, Dataset(ratings)), np.ones(len(ratings.items), bool), 10))
    warm("A list for a visitor", lambda: both.for_visitor(arrays[1][:20], arrays[2][:20]))
    warm("`predict`, a million pairs", lambda: model.predict(arrays[0][:1_000_000], arrays[1][:1_000_000]))
    text_ids = [pl.Series(column).cast(pl.String) for column in arrays[:2]]
    warm("`from_arrays`, text ids", lambda: Ratings.from_arrays(*text_ids, arrays[2]))
    giant = np.zeros(1_000_000, np.int32), np.arange(1_000_000, dtype=np.int32), arrays[2][:1_000_000]
    lopsided = Ratings.from_arrays(*map(np.append, arrays, giant))
    for trainer in (FunkSVD(), ALS()):
        timed(
            f"`{trainer.name}`, and one user who rated a million items",
            lambda trainer=trainer: trainer.fit(lopsided),
            False,
        )


def huge(folder, _):
    whole_run("100M", folder)


def main():
    groups = {group.__name__: group for group in (runs, formats, models, shapes, huge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", default=list(groups)[:-1])
    parser.add_argument("--libmf", help="LIBMF's shared library, for the scripted job")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, closing(Server(Path(home))) as server:
        server.wait()
        os.environ.update(server.environment, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")
        for name in arguments.groups:
            print(f"\n| {name} | Time | Peak memory |\n|---|---|---|", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                groups[name](Path(folder), arguments.libmf)


if __name__ == "__main__":
    main()
