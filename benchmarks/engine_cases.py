"""The engine's parts from Python: loading, each model's fit, and the calls of a recommender."""

import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import shop
from measuring import apart, timed, timed_warm
from workload import Shape, ratings_frame, write_more_ratings, write_ratings

from mfcore import ALS, EASE, Dataset, FunkSVD, Ratings, Recommender, Rules, split, thread_budget
from mfcore.data.sample import synthetic
from mfcore.evaluation.examples import Cut
from mfcore.evaluation.list_quality import Outcomes
from mfcore.evaluation.order_choice import quality
from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.ranking.blend import Blend
from mfcore.ranking.likeness import Likeness
from mfcore.ranking.similar import nearest
from mfcore.sources.settings import SourceSettings
from mfcore.sql import connect, query_frame
from mfcore.warehouse.ingest import ingest
from mfcore.warehouse.workspace import Workspace

WARM_UP = Shape(3000, 100, 100)


def formats(load):
    """Loading 1M rows from each format, and 10M from CSV."""
    apart(_write_formats, load)
    for path in sorted(load.folder.iterdir()):
        apart(_ingest, path, load.shape("10M"))


def _write_formats(load):
    folder, ratings = load.folder, ratings_frame(load.shape("1M"))
    ratings.write_csv(folder / "CSV")
    ratings.with_columns(pl.format("customer-{}@shop", "user_id").alias("user_id")).write_csv(folder / "CSV, text ids")
    ratings.write_csv(folder / "CSV, gzip", compression="gzip", check_extension=False)
    (folder / "Text with ::").write_text(ratings.write_csv().replace(",", "::"))
    ratings.write_parquet(folder / "Parquet")
    ratings.write_ndjson(folder / "JSON Lines")
    ratings.write_json(folder / "JSON")
    ratings.head(load.scaled(100_000)).write_excel(folder / "Excel, 100K.xlsx")
    with connect(folder / "DuckDB") as database:
        query_frame(database, "CREATE TABLE ratings AS FROM frame", ratings)
    with closing(sqlite3.connect(folder / "SQLite")) as database, database:
        database.execute("CREATE TABLE ratings (user_id, item_id, rating)")
        database.executemany("INSERT INTO ratings VALUES (?, ?, ?)", ratings.iter_rows())
    write_ratings(load.shape("10M"), folder / "CSV, 10M")


def _ingest(path, large_shape):
    with (
        tempfile.TemporaryDirectory() as folder,
        (workspace := Workspace(folder)).turn(),
        workspace.open() as warehouse,
    ):
        timed(f"Ingest {path.name}", lambda: ingest(warehouse, SourceSettings(sources=[path])))
        if "10M" in path.name:
            write_more_ratings(large_shape, later := Path(folder, "new.csv"))
            timed("Then 1% more", lambda: ingest(warehouse, SourceSettings(sources=[path, later])))


def models(load):
    """Each rating model's fit on 10M ratings."""
    path = load.folder / "ratings.npz"
    apart(_save_ratings, load.shape("10M"), path)
    for name in RATING_TRAINERS:
        apart(_fit_rating_model, name, path)


def _save_ratings(shape, path):
    np.savez(path, *synthetic(*shape))


def _fit_rating_model(name, path):
    trainer = RATING_TRAINERS[name]()

    def as_ratings(users, items, values):
        times = np.arange(len(users), dtype=float) if trainer.needs_times else None
        return Ratings.from_arrays(users, items, values, times)

    trainer.fit(as_ratings(*synthetic(*WARM_UP)))
    timed(f"`{name}`, 10M", partial(trainer.fit, as_ratings(*np.load(path).values())))


def scorers(load):
    """Each scorer's fit on 1M events with times and an items file, and its NDCG on the newest 5%, held back."""
    for name in INTEREST_TRAINERS:
        apart(_fit_scorer, name, load)


def _fit_scorer(name, load):
    """On the first shape for which a run would use it."""
    trainer = INTEREST_TRAINERS[name]()
    for shape in (load.shape("1M"), load.shape("1M, long tail")):
        if not (reason := trainer.missing(_shop_dataset(shape))):
            trainer.fit(_shop_dataset(WARM_UP))
            # The data is made anew, so that the time includes all that the scorer derives from it.
            dataset = _shop_dataset(shape)
            sides = split(dataset.ratings, "time", 0.05)
            before = dataset.with_ratings(sides.train)
            ndcg = partial(_ndcg_alone, before, sides.validation)
            timed(f"`{name}`, 1M events, {shape.items:,} items", partial(trainer.fit, before), quality=ndcg)
            return
    print(f"| `{name}` | Left out: {reason} | | |", flush=True)


def _ndcg_alone(before, later, model):
    """Lists may repeat a user's items, or `repeats` would have nothing to offer."""
    outcomes = Outcomes.of(before, later, keep_seen=True, most_users=3000)
    cut = Cut(Recommender(interest=model, rules=Rules(keep_seen=True)), before, outcomes)
    return f"NDCG {quality(cut, Blend(), 10).ndcg:.4f}"


def _shop_dataset(shape):
    events = shop.events(shop.history_lengths(shape.rows, shape.users), shape.items)
    return Dataset(Ratings.from_frame(events, rating=None, time="timestamp"), shop.catalogue(shape.items))


def calls(load):
    """Fits and lists from Python, on 2M ratings."""
    users, items, values = synthetic(*load.shape("2M"), seed=3)
    ratings, million = Ratings.from_arrays(users, items, values), load.scaled(1_000_000)
    for factors in (8, 50, 64, 256):
        for trainer in (FunkSVD(factors=factors), ALS(factors=factors)):
            timed_warm(f"`{trainer.name}`, {factors} factors", partial(trainer.fit, ratings))
    with thread_budget(1):
        timed_warm("`funk_svd`, 64 factors, one thread", lambda: FunkSVD().fit(ratings))
        model = timed_warm("`als`, 64 factors, one thread", lambda: ALS().fit(ratings))
    for n in (10, 100, 500):
        timed_warm(f"`top_n`, N = {n}", partial(model.top_n, ratings, n))

    both = Recommender(model, EASE().fit(ratings))
    lists = timed_warm("Likely liked, N = 10", lambda: both.top_n(ratings, 10))
    ruled = Recommender(model, both.interest, Rules(allow=ratings.items.values[::2], exclude=lists))
    timed_warm("The same with half the items barred and 10 exclusions each", lambda: ruled.top_n(ratings))
    every_item = np.ones(len(ratings.items), bool)
    timed_warm("Similar items", lambda: nearest(Likeness.of(both, Dataset(ratings)), every_item, 10))
    timed_warm("A list for a visitor", lambda: both.for_visitor(items[:20], values[:20]))
    timed_warm("`predict`, a million pairs", lambda: model.predict(users[:million], items[:million]))
    text_ids = [pl.Series(column).cast(pl.String) for column in (users, items)]
    timed_warm("`from_arrays`, text ids", lambda: Ratings.from_arrays(*text_ids, values))

    giant = np.zeros(million, np.int32), np.arange(million, dtype=np.int32), values[:million]
    lopsided = Ratings.from_arrays(*map(np.append, (users, items, values), giant))
    for trainer in (FunkSVD(), ALS()):
        name = f"`{trainer.name}`, and one user who rated a million items"
        timed(name, partial(trainer.fit, lopsided), with_memory=False)
