"""mfrec beside the fastest peers, in one run, with the quality of each result next to its time.

    python benchmarks/peers.py [JOB...] [--libmf LIBRARY] [--shape RATINGS USERS ITEMS] [--factors N...]

The jobs are funk_svd, als and top_n, on generated ratings. --ml-1m and --ml-100k each add a row on real ones.
Times start from arrays of ids in memory, leave out compilation, and are the best of three (of one, for slow peers).
"""

import argparse
from functools import partial
from time import perf_counter

import holdout
import numpy as np
import peer_models as peer

from mfcore import ALS, BayesianALS, FunkSVD, Ratings, SVDpp, thread_budget
from mfcore.data.sample import synthetic

JOBS = ("funk_svd", "als", "top_n")
REGULARIZATION = 0.05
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
        f"Top-10, {trainer.factors} factors of {trainer.name}",
        "implicit",
        theirs,
        ours,
        "exact",
        f"{same:.3%} the same",
        same > 0.999,
    )


def compare_kernels(jobs, factors, train, test, library):
    funk = FunkSVD(factors=factors, epochs=20, regularization=REGULARIZATION)
    als = ALS(factors=factors, iterations=10, regularization=REGULARIZATION, tolerance=0)
    if "funk_svd" in jobs:
        job = f"Funk-SVD, 20 epochs, {factors} factors"
        if library:
            compare(
                job, "LIBMF", partial(peer.fit_libmf, train, library, factors, 20, REGULARIZATION), funk, train, test
            )
        else:
            print(f"| {job} | LIBMF | not measured: pass --libmf | | |")
    if "als" in jobs:
        fit = partial(peer.fit_cmfrec, train, k=factors, niter=10, lambda_=REGULARIZATION, scale_lam=True)
        compare(f"ALS, 10 iterations, {factors} factors", "cmfrec", fit, als, train, test)
    if "top_n" in jobs:
        for trainer in (funk, als):
            compare_lists(trainer, train)


def compare_on_file(path, job, name, fit_peer, trainer):
    train, test, _ = holdout.numbered(*holdout.read_split(path))
    compare(job, name, partial(fit_peer, train), trainer, train, test, repeats=1)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", default=JOBS)
    parser.add_argument(
        "--shape", nargs=3, type=int, default=(8_500_000, 70_000, 10_700), metavar=("RATINGS", "USERS", "ITEMS")
    )
    parser.add_argument("--factors", nargs="+", type=int, default=[64], metavar="N")
    parser.add_argument("--libmf", metavar="LIBRARY", help="LIBMF's shared library, built with AVX")
    parser.add_argument("--ml-1m", metavar="RATINGS", help="the ratings file of MovieLens 1M, for myFM")
    parser.add_argument("--ml-100k", metavar="RATINGS", help="the ratings file of MovieLens 100K, for Surprise")
    arguments = parser.parse_args()
    if unknown := [job for job in arguments.jobs if job not in JOBS]:
        parser.error(f"There is no job {unknown[0]}. The jobs are {', '.join(JOBS)}.")
    return arguments


def main():
    arguments = parse_arguments()
    ratings, users, items = arguments.shape
    data = synthetic(ratings * 10 // 9, users, items)
    cut = min(ratings, round(0.9 * len(data[0])))  # A dense shape gives fewer distinct pairs than were asked for.
    train = [column[:cut] for column in data]
    # The peers have no row for an id above those that they trained on.
    is_known = (data[0][cut:] <= train[0].max()) & (data[1][cut:] <= train[1].max())
    test = [column[cut:][is_known] for column in data]

    print(f"{cut:,} ratings, {users:,} users and {items:,} items\n")
    print("| Job | Peer | Peer's time | mfrec's time | Ratio |\n|---|---|---|---|---|")
    for factors in arguments.factors:
        compare_kernels(arguments.jobs, factors, train, test, arguments.libmf)
    if arguments.ml_1m:
        compare_on_file(arguments.ml_1m, "Bayesian, ml-1m", "myFM", peer.fit_myfm, BayesianALS())
    if arguments.ml_100k:
        fit = partial(peer.fit_surprise, name="SVDpp")
        compare_on_file(arguments.ml_100k, "SVD++, ml-100k", "Surprise", fit, SVDpp())


if __name__ == "__main__":
    with thread_budget(peer.THREADS):
        main()
