"""The time and NDCG of whole runs, judged by events that they never saw, beside floors and peers.

    python benchmarks/exams.py FOLDER... [--peers]

A folder has train.parquet and test.parquet (user_id, item_id, and perhaps rating and timestamp), and an mfrec.toml that
names train.parquet as its source. Floors and peers follow its top_n, keep_seen, allow and items (a Parquet file).

A test pair counts if its user is in the training file, it is rated above the training mean (where there are ratings),
and it is new to the user (unless keep_seen is set). Every item is a candidate. Floors and peers are tuned on a tenth
of the training file, and then fitted on all of it.

mfrec's time is that of the whole command, from files to published tables. A peer's is from arrays in memory, for one
fit and all users' lists, with its tuning apart.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from time import perf_counter

import exam_rivals
import numpy as np
import polars as pl
from exam_rivals import Task
from run_cases import compile_kernels

from mfcore import Dataset, Ratings, split
from mfcore.data.split import method_for_lists
from mfcore.evaluation.list_quality import Outcomes
from mfcore.warehouse.workspace import Workspace

VALIDATION_SHARE, VALIDATION_USERS = 0.1, 3000


def read_ratings(path):
    frame = pl.read_parquet(path)
    rating, time = (name if name in frame.columns else None for name in ("rating", "timestamp"))
    return Ratings.from_frame(frame, rating=rating, time=time)


def read_exam(folder):
    """What the rivals may know, and the answers."""
    settings = tomllib.loads((folder / "mfrec.toml").read_text())
    train, test = read_ratings(folder / "train.parquet"), read_ratings(folder / "test.parquet")
    catalogue = pl.read_parquet(folder / settings["items"]) if "items" in settings else None
    data = Dataset(train, catalogue).with_whole_catalogue()
    # An item that only the test file has can never be listed, but it still counts as a miss.
    data = data.reindexed(data.users, data.items.including(test.items.values))
    allowed = None
    if "allow" in settings:
        numbers = data.items.find((folder / settings["allow"]).read_text().splitlines())
        allowed = np.unique(numbers[numbers >= 0])
    task = Task(data, settings.get("top_n", 10), settings.get("keep_seen", False), allowed)
    return task, Outcomes.of(data, test.reindexed(data.users, data.items), task.keep_seen)


def run_mfrec(folder):
    """The seconds and the lists of a run on a copy of the folder that lacks the test file."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "exam"), ignore=shutil.ignore_patterns("test.parquet"))
        workspace = Path(scratch, "workspace")
        words = [sys.executable, "-m", "mfrec", "run", "--config", copy / "mfrec.toml", "--dir", workspace]
        started = perf_counter()
        done = subprocess.run(words, capture_output=True, text=True)
        seconds = perf_counter() - started
        if done.returncode:
            raise SystemExit(f"{folder.name} failed: {done.stderr}")
        with Workspace(workspace).read() as published:
            return seconds, pl.DataFrame(published.sql("SELECT user_id, rank, item_id FROM recommendations"))


def validation_of(task):
    """The same task within the training file. It allows every item, as the allowed ones may have no events there."""
    ratings = task.data.ratings
    sides = split(ratings, method_for_lists(ratings, VALIDATION_SHARE), VALIDATION_SHARE)
    before = task.data.with_ratings(sides.train)
    return Task(before, task.n, task.keep_seen), Outcomes.of(before, sides.validation, task.keep_seen, VALIDATION_USERS)


def tuned(variants, task, outcomes):
    if len(variants) == 1:
        return variants[0]
    users = task.data.users.find(outcomes.users.values)
    return max(variants, key=lambda variant: outcomes.judge(variant(task, users), task.n).ndcg)


def examine(folder, with_peers):
    task, outcomes = read_exam(folder)
    seconds, lists = run_mfrec(folder)
    ours = outcomes.judge_frame(lists, task.n)
    exam = f"{folder.resolve().name}, NDCG@{task.n}"
    print(f"| {exam} | mfrec | {ours.ndcg:.4f} | | {seconds:.1f} s | |", flush=True)

    validation = validation_of(task)
    everyone, judged = np.arange(len(task.data.users)), task.data.users.find(outcomes.users.values)
    peers = exam_rivals.peers() if with_peers else {}
    for name, variants in (exam_rivals.floors(task) | peers).items():
        started = perf_counter()
        best = tuned(variants, *validation)
        chosen = perf_counter()
        listed = best(task, everyone)[judged] if name in peers else best(task, judged)
        times = f"{perf_counter() - chosen:.1f} s | {chosen - started:.1f} s" if name in peers else "|"
        theirs = outcomes.judge(listed, task.n)
        label = ", ".join([name, *(f"{key} = {value}" for key, value in best.keywords.items())])
        lead, error = ours.lift_over(theirs)
        print(f"| {exam} | {label} | {theirs.ndcg:.4f} | {lead:+.4f} ± {error:.4f} | {times} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--peers", action="store_true", help="also implicit's ALS, BM25 and cosine models")
    arguments = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    compile_kernels()
    print("| Exam | Lists | NDCG | mfrec's lead, with its standard error | Time | Tuning |\n|---|---|---|---|---|---|")
    for folder in arguments.folders:
        if not folder.is_file():  # A wildcard may also match a README.
            examine(folder, arguments.peers)


if __name__ == "__main__":
    main()
