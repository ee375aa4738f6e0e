import hashlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import httpx
import numpy as np
import polars as pl

ROOT = Path(__file__).parents[1]
MFREC = [sys.executable, "-m", "mfrec"]
PASSWORD = "hunter2hunter2"  # Of the tests' PostgreSQL server.
QUICK = """sources = ["ratings.csv"]
items = "items.csv"
models = ["als"]
interest_models = ["ease"]
als = {regularization = 0.12, iterations = 4}
ease = {penalty = 50}
implicit_als = {penalty = 10}
"""


class Shop:
    """The first 250 users of the ratings, as files."""

    def __init__(self, folder, ratings, titles):
        ratings = ratings.filter(pl.col("user_id").cast(int) <= 250)
        self.folder, self.ratings, self.titles = folder, ratings, titles
        self.workspace = folder / "mfrec-data"
        self.published = self.workspace / "recommendations.duckdb"
        ratings.write_csv(folder / "ratings.csv")
        titles.write_csv(folder / "items.csv")
        (folder / "mfrec.toml").write_text(QUICK)

    def add_settings(self, lines):
        with (self.folder / "mfrec.toml").open("a") as file:
            print(lines, file=file)

    def make_tiny(self):
        """Thirty users, whose ids are plain to see, and the quickest settings."""
        few = self.ratings.filter(pl.col("user_id") <= 30)
        self.ratings = few.with_columns(user_id=pl.format("person{}", "user_id"))
        self.ratings.write_csv(self.folder / "ratings.csv")
        (self.folder / "mfrec.toml").write_text(
            'sources = ["ratings.csv"]\nitems = "items.csv"\nmodels = ["baseline"]\nranking = "predicted_rating"\n'
        )
        return self

    def sql(self, query, file="recommendations.duckdb"):
        with duckdb.connect(str(self.workspace / file), read_only=True) as connection:
            return pl.DataFrame(connection.sql(query))

    def value(self, query, file="recommendations.duckdb"):
        return self.sql(query, file).item()

    def lists(self):
        return self.sql("FROM recommendations ORDER BY user_id, rank")

    def digest(self):
        return hashlib.sha256(self.published.read_bytes()).hexdigest()

    def runs(self):
        """The history, as `mfrec runs` gets it."""
        from mfcore.warehouse.recovery import finish_last_run, read_history
        from mfcore.warehouse.workspace import Workspace

        finish_last_run(workspace := Workspace(self.workspace))
        return read_history(workspace)["runs"]

    def holders(self, text):
        """The names of the workspace's files that hold the text. Parquet is compressed, so it is read."""
        files = [path for path in self.workspace.rglob("*") if path.is_file()]
        tables = {file: pl.read_parquet(file.read_bytes()) for file in files if file.suffix == ".parquet"}
        listed = {file.name for file, table in tables.items() if text in table.get_column("user_id", default=[])}
        return listed | {file.name for file in files if text.encode() in file.read_bytes()}

    def command(self, *words, **environment):
        return command(*words, cwd=self.folder, **environment)

    def start(self, *words, **options):
        return subprocess.Popen(
            [*MFREC, *words], cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )


def command(*words, cwd, **environment):
    return subprocess.run(
        [*MFREC, *map(str, words)], cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=240
    )


def post(api, path, **body):
    """Again on 503, which is how the server says that its SQLite file is busy."""
    return (
        until(lambda: (reply := httpx.post(api + path, json=body, timeout=60)).status_code != 503 and reply)
        .raise_for_status()
        .json()
    )


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def rmse(model, ratings):
    frame = ratings.to_frame()
    return float(
        np.sqrt(np.mean((model.predict(frame["user_id"], frame["item_id"]) - frame["rating"].to_numpy()) ** 2))
    )


def dense(rows, missing=0.0):
    matrix = np.full((len(rows), rows.columns), missing)
    matrix[rows.row_of_entries(), rows.indices] = rows.values
    return matrix


def all_predictions(model):
    """Unclipped."""
    return (
        model.offset
        + model.user_bias[:, None]
        + model.item_bias
        + model.user_factors.astype(float) @ model.item_factors.T
    )
