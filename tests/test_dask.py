"""A real Dask scheduler with worker processes, and a Prefect server, on loopback."""

import os
import signal

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from support import until

import mfrec
from mfcore import ALS, InputError
from mfcore.cluster import Cluster
from mfcore.data.shards import ShardedRows

pytestmark = pytest.mark.services
SHARDABLE = {"models": "als", "interest_models": "implicit_als,popular", "implicit_als": {"iterations": 2}}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path_factory.mktemp("w")}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def assert_same_publish(shop, other="one-machine"):
    """To the last bit or so: sums over blocks add in another order."""
    for table in ("recommendations", "similar_items", "popular_items", "users", "items", "error_by_activity"):
        ours, theirs = shop.sql(f"FROM {table}"), shop.sql(f"FROM {table}", f"../{other}/recommendations.duckdb")
        for column in ours:
            if column.dtype.is_float() or column.dtype == pl.List:
                numbers = (each.explode().to_numpy() for each in (column, theirs[column.name]))
                assert np.allclose(*numbers, atol=1e-4, equal_nan=True), (table, column.name)
            else:
                assert column.equals(theirs[column.name]), (table, column.name)


def test_candidates_train_on_the_workers(shop, client, monkeypatch):
    models = {"models": "funk_svd,als,bayesian_als", "bayesian_als": {"sweeps": 8}}
    mfrec.run(dir="one-machine", **models)
    monkeypatch.setattr(ALS, "rounds", None)  # Only in this process.
    result = mfrec.run(dask=client.scheduler.address, **models)
    assert all(row["rmse"] for row in result["leaderboard"])
    assert_same_publish(shop)


def test_shards_give_the_same_lists_through_a_training_and_an_update(shop, client, monkeypatch):
    sighting = pl.when(pl.col("item_id") % 9 == 0).then(0).otherwise("rating")
    shop.ratings.with_columns(rating=sighting).write_csv("ratings.csv")
    (shop.folder / "sent.csv").write_text("user_id,item_id\n0 stranger,1\n100 stranger,2\nstranger,3\n7,50\n")
    shop.ratings[::20].with_columns(pl.col("user_id", "item_id") * 2).write_csv("new.csv")
    collected = []

    def collect(rows, real=ShardedRows.collected):
        collected.append(rows.size)
        return real(rows)

    monkeypatch.setattr(ShardedRows, "collected", collect)
    settings = SHARDABLE | {"unrated": [0], "exclude": "sent.csv", "split": "user_latest"}
    monkeypatch.setattr("mfcore.data.rows.SAMPLED_ENTRIES", 1000)
    monkeypatch.setattr("mfcore.evaluation.order_choice.MOST_USERS", 50)
    mfrec.run(dir="one-machine", **settings)
    result = mfrec.run(dask=client.scheduler.address, shards=3, **settings | {"models": "funk_svd,als"})
    assert result["leaderboard"][-1] == {
        "model": "funk_svd",
        "winner": False,
        "note": "left out: cannot train on shards",
    }
    assert_same_publish(shop)
    for folder in ("one-machine", "mfrec-data"):
        mfrec.update("new.csv", dir=folder)
    assert_same_publish(shop)
    assert 0 < max(collected) < len(shop.ratings) / 2
    with pytest.raises(InputError, match="Name als or baseline too"):
        mfrec.run(dask=client.scheduler.address, shards=3, **settings | {"models": "svd"})


def test_a_worker_that_is_killed_changes_nothing(shop, client, monkeypatch):
    purchases = pl.concat([shop.ratings, shop.ratings[::3].with_columns(pl.col("timestamp") + 500_000)])
    purchases.write_csv("ratings.csv")
    settings = SHARDABLE | {"implicit": True, "keep_seen": True, "interest_models": "implicit_als"}
    assert mfrec.run(dir="one-machine", **settings)["split"] == "time"
    before, calls = client.run(os.getpid), iter(range(10**6))

    def results(cluster, futures, real=Cluster.results):
        if next(calls) == 20:
            holdings = client.has_what()
            os.kill(before[max(holdings, key=lambda worker: len(holdings[worker]))], signal.SIGKILL)
        return real(cluster, futures)

    monkeypatch.setattr(Cluster, "results", results)
    mfrec.run(dask=client.scheduler.address, shards=2, **settings)
    assert len(before.keys() - client.nthreads()) == 1
    assert_same_publish(shop)


def test_a_run_that_dies_frees_the_workers(shop, client):
    def is_training():
        return any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())

    (shop.folder / "mfrec.toml").write_text(
        'models = ["bayesian_als"]\nranking = "predicted_rating"\nbayesian_als = {sweeps = 10_000_000}'
    )
    started = len(client.get_events("mfrec-progress"))
    with shop.start("run", "ratings.csv", "--dask", client.scheduler.address) as endless:
        try:
            until(lambda: len(client.get_events("mfrec-progress")) > started, 40)
            assert is_training()
        finally:
            endless.kill()
    until(lambda: not is_training(), 20)
