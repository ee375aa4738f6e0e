"""The error and the lists of whole runs, on a tenth of the ratings that mfrec never sees.

    python benchmarks/accuracy.py RATINGS... [--seed 0] [--implicit] [--each] [--peers] [--fold-in]

--each also runs every rating model alone, and every scorer with only those that a run always adds.
--peers also runs the peers, whose settings are picked on the held-out ratings.
--fold-in scores a fifth of the users twice: trained on, and only folded in by an update.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import holdout
import numpy as np
import peer_models as peer
import polars as pl
import scipy.linalg

import mfrec
from mfcore import Dataset, Ratings
from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.sql import query_frame
from mfcore.warehouse.workspace import Workspace


def score_run(train, test, implicit, later=None, **settings):
    with tempfile.TemporaryDirectory() as folder:
        mfrec.run(train, dir=folder, implicit=implicit, **settings)
        if later is not None:
            mfrec.update({"later": later}, dir=folder)
            train = pl.concat([train, later])
        with Workspace(folder).read() as published:
            query = "SELECT rating, predict_rating(user_id, item_id) AS predicted FROM frame"
            pairs = query_frame(published, query, test)
            lists = pl.DataFrame(published.sql("SELECT user_id, rank, item_id FROM recommendations"))
    error = None if implicit else holdout.rmse(pairs["predicted"].to_numpy(), pairs["rating"])
    return error, holdout.ndcg(lists, train, test, implicit)


def each_model(train, implicit):
    """The settings that run each model alone. One that the data does not allow has none, as a stand-in would run."""
    dataset = Dataset(Ratings.from_frame(train, implicit=implicit))
    raters = [] if implicit else [name for name, trainer in RATING_TRAINERS.items() if not trainer.needs_times]
    scorers = [name for name, trainer in INTEREST_TRAINERS.items() if not trainer().missing(dataset)]
    by_rating = {name: {"models": name, "ranking": "predicted_rating"} for name in raters}
    return by_rating | {name: {"models": "als", "interest_models": name} for name in scorers}


def score_fold_in(train, test, implicit):
    is_late = pl.col("user_id").is_in(train["user_id"].unique().sort()[::5].implode())
    yield "A fifth of the users, trained on", *score_run(train, test.filter(is_late), implicit)
    folded = score_run(train.filter(~is_late), test.filter(is_late), implicit, later=train.filter(is_late))
    yield "The same users, folded in", *folded


def best_lists(scores, seen):
    scores[seen.nonzero()] = -np.inf
    top = np.argpartition(-scores, 10, axis=1)[:, :10]
    return np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1), axis=1), 1)


def ease_lists(seen, penalty):
    gram = (seen.T @ seen).toarray() + penalty * np.eye(seen.shape[1], dtype=np.float32)
    weights = scipy.linalg.inv(gram, assume_a="pos")
    return best_lists(seen @ (weights / -weights.diagonal()), seen)  # The diagonal scores only seen items.


def score_peers(train, test, implicit):
    known, held, (users, items) = holdout.numbered(train, test)
    seen = peer.matrix((*known[:2], np.ones(len(train), np.float32))).tocsr()

    def error(predict):
        return holdout.rmse(predict(*held[:2]), held[2])

    def gain(lists):
        columns = {"user_id": users.gather(np.arange(lists.size) // 10), "item_id": items.gather(lists.ravel())}
        return holdout.ndcg(pl.DataFrame(columns | {"rank": np.arange(lists.size) % 10 + 1}), train, test, implicit)

    if not implicit:
        yield "Surprise SVD, defaults", error(peer.fit_surprise(known, "SVD")), None
        settings = {"k": 50, "add_implicit_features": True, "w_implicit": 0.5}
        # The first two penalties are on the biases.
        fits = (peer.fit_cmfrec(known, lambda_=(3, 3, *[penalty] * 4), **settings) for penalty in (12, 15, 20, 30))
        yield "cmfrec with implicit features, tuned", min(map(error, fits)), None
        yield "myFM, Bayesian SVD++", error(peer.fit_myfm(known)), None
    yield "Most popular", None, gain(best_lists(np.tile(seen.sum(axis=0).A, (len(users), 1)), seen))
    grid = product((32, 64), (10, 30, 90), (2, 6))
    lists = (
        peer.implicit_lists(seen, factors=size, regularization=penalty, alpha=alpha) for size, penalty, alpha in grid
    )
    yield "implicit ALS, tuned", None, max(map(gain, lists))
    yield "EASE, tuned", None, max(gain(ease_lists(seen, penalty)) for penalty in (100, 250, 600))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    for flag in ("--implicit", "--each", "--peers", "--fold-in"):
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args()
    print("| Data | Model | RMSE | NDCG@10 |\n|---|---|---|---|")
    for path in arguments.ratings:
        sides = (*holdout.read_split(path, arguments.seed, arguments.implicit), arguments.implicit)
        runs = {"mfrec, defaults": {}} | (each_model(sides[0], arguments.implicit) if arguments.each else {})
        rows = [(name, *score_run(*sides, **settings)) for name, settings in runs.items()]
        rows += score_fold_in(*sides) if arguments.fold_in else ()
        rows += score_peers(*sides) if arguments.peers else ()
        for name, *figures in rows:
            print(
                "",
                path.parent.name,
                name,
                *("" if x is None else f"{x:.4f}" for x in figures),
                "",
                sep=" | ",
                flush=True,
            )


if __name__ == "__main__":
    main()
