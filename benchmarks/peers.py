"""mfrec beside the fastest peers, in one run, with the quality of each result next to its time.

    python benchmarks/peers.py [--libmf LIBRARY] [--ml-1m RATINGS] [--ml-100k RATINGS]

Times start from arrays of ids in memory, leave out compilation, and are the best of three (of one, for slow peers).
"""

import argparse
from time import perf_counter

import holdout
import numpy as np
import peer_models as peer

from mfcore import ALS, BayesianALS, FunkSVD, Ratings, SVDpp, thread_budget
from mfcore.data.sample import synthetic

RATINGS, USERS, ITEMS, FACTORS, REGULARIZATION = 8_500_000, 70_000, 10_700, 64, 0.05
EQUAL_RMSE = 0.002


def timed(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = perf_counter()
        result = work()
        times.append(perf_counter() - started)
    return min(times), result


def report(job, name, theirs, ours, their_quality, our_quality, is_equal):
    ratio = f"{theirs / ours:.1f}x" if is_equal else "not at equal quality"
    print(f"| {job} | {name} | {theirs:.2f} s, {their_quality} | {ours:.2f} s, {our_quality} | {ratio} |", flush=True)


def compare(job, name, fit_peer, trainer, train, test, repeats=3):
    theirs, predict = timed(fit_peer, repeats)
    trainer.fit(Ratings.from_arrays(*(column[:20_000] for column in train)))
    ours, model = timed(lambda: trainer.fit(Ratings.from_arrays(*train)))
    their_rmse, our_rmse = (holdout.rmse(function(*test[:2]), test[2]) for function in (predict, model.predict))
    report(
        job, name, theirs, ours, f"RMSE {their_rmse:.4f}", f"RMSE {our_rmse:.4f}", our_rmse <= their_rmse + EQUAL_RMSE
    )


def compare_lists(trainer, train):
    ratings = Ratings.from_arrays(*train)
    model = trainer.fit(ratings)
    factors = np.c_[model.user_factors, np.ones(len(model.users))], np.c_[model.item_factors, model.item_bias]
    seen = peer.scipy.sparse.csr_matrix(ratings.by_user.to_scipy())
    theirs, their_lists = timed(lambda: peer.implicit_lists(seen, factors))
    ours, lists = timed(lambda: model.top_n(ratings, 10))
    # Rounding may swap two items whose scores agree to six digits.
    same = np.mean(model.items.find(lists["item_id"]) == their_lists.ravel())
    report(
        f"Top-10, factors of {trainer.name}", "implicit", theirs, ours, "exact", f"{same:.3%} the same", same > 0.999
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libmf", help="LIBMF's shared library, built with AVX")
    parser.add_argument("--ml-1m", help="the ratings file of MovieLens 1M, for myFM")
    parser.add_argument("--ml-100k", help="the ratings file of MovieLens 100K, for Surprise")
    arguments = parser.parse_args()
    data = synthetic(RATINGS * 10 // 9, USERS, ITEMS)
    train, test = [column[:RATINGS] for column in data], [column[RATINGS:] for column in data]
    funk = FunkSVD(factors=FACTORS, epochs=20, regularization=REGULARIZATION)
    als = ALS(factors=FACTORS, iterations=10, regularization=REGULARIZATION, tolerance=0)

    print("| Job | Peer | Peer's time | mfrec's time | Ratio |\n|---|---|---|---|---|")
    if arguments.libmf:
        compare(
            "Funk-SVD, 20 epochs",
            "LIBMF",
            lambda: peer.fit_libmf(train, arguments.libmf, FACTORS, 20, REGULARIZATION),
            funk,
            train,
            test,
        )
    else:
        print("| Funk-SVD, 20 epochs | LIBMF | not measured | | |")
    settings = {"k": FACTORS, "niter": 10, "lambda_": REGULARIZATION, "scale_lam": True}
    compare("ALS, 10 iterations", "cmfrec", lambda: peer.fit_cmfrec(train, **settings), als, train, test)
    for trainer in (funk, als):
        compare_lists(trainer, train)
    for job, name, path, fit, trainer in (
        ("Bayesian, ml-1m", "myFM", arguments.ml_1m, peer.fit_myfm, BayesianALS()),
        ("SVD++, ml-100k", "Surprise", arguments.ml_100k, lambda data: peer.fit_surprise(data, "SVDpp"), SVDpp()),
    ):
        if path:
            real, held, _ = holdout.numbered(*holdout.read_split(path))
            compare(job, name, lambda fit=fit, real=real: fit(real), trainer, real, held, repeats=1)
        else:
            print(f"| {job} | {name} | not measured | | |")


if __name__ == "__main__":
    with thread_budget(peer.THREADS):
        main()
