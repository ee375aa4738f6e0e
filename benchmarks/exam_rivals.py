"""The floors and the peers of an exam. Each takes a Task, and gives a row of item numbers for each user asked for."""

import warnings
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

from mfcore import Dataset
from mfcore.data.timeline import DAY
from mfcore.kernels.shortlist import EMPTY


@dataclass(frozen=True)
class Task:
    data: Dataset
    n: int
    keep_seen: bool
    allowed: np.ndarray | None = None  # The only item numbers that may be listed. None means all.

    def counts(self):
        """Users x items: the number of events, or 1 for a rating."""
        matrix = scipy.sparse.csr_matrix(self.data.ratings.by_user.to_scipy(), dtype=np.float32, copy=True)
        if not self.data.ratings.implicit:
            matrix.data[:] = 1
        return matrix

    def best_first(self, scores):
        items = np.arange(len(scores)) if self.allowed is None else self.allowed
        return items[np.argsort(-scores[items], kind="stable")]

    def lists(self, users, order_for):
        """The first n of each user's order of items, less those that they have unless these are kept."""
        counts, lists = self.counts(), np.full((len(users), self.n), EMPTY)
        for row, user in zip(lists, users, strict=True):
            barred = [] if self.keep_seen else counts.indices[counts.indptr[user] : counts.indptr[user + 1]]
            head = order_for(user)[: self.n + len(barred)]
            chosen = head[~np.isin(head, barred)][: self.n]
            row[: len(chosen)] = chosen
        return lists


def floors(task):
    """Those that apply, by name, each with the variants that tuning chooses from."""
    found = {"Most popular": [partial(most_popular)]}
    if task.data.events.has_times:
        found["Recent bestsellers"] = [partial(recent_bestsellers, days=days) for days in (1, 7, 30, 90)]
    if task.keep_seen:
        found["Own purchases"] = [partial(own_purchases)]
    if task.allowed is not None and task.data.catalogue is not None:
        found["TF-IDF cosine"] = [partial(text_cosine)]
    return found


def peers():
    als = product((32, 128), (5, 50), (2, 10))
    return {
        "implicit ALS": [partial(implicit_als, factors=k, regularization=l2, alpha=alpha) for k, l2, alpha in als],
        "implicit BM25": [
            partial(bm25_knn, K=k, K1=k1, B=b) for k, k1, b in product((50, 300), (1.2, 100), (0.4, 0.8))
        ],
        "implicit cosine": [partial(cosine_knn, K=k) for k in (20, 100, 500)],
    }


def most_popular(task, users):
    order = task.best_first(task.counts().getnnz(axis=0))
    return task.lists(users, lambda _: order)


def recent_bestsellers(task, users, days):
    events = task.data.events
    is_recent = events.times > np.nanmax(events.times) - days * DAY
    order = task.best_first(np.bincount(events.indices[is_recent], minlength=len(task.data.items)))
    return task.lists(users, lambda _: order)


def own_purchases(task, users):
    """What the user bought most often. Popularity breaks ties, and fills the list up."""
    counts = task.counts()
    popularity = counts.getnnz(axis=0) / (counts.shape[0] + 1)
    return task.lists(users, lambda user: task.best_first(counts[user].toarray()[0] + popularity))


def text_cosine(task, users):
    features = scipy.sparse.csr_matrix(task.data.item_features().to_scipy())
    profiles = task.counts() @ features
    return task.lists(users, lambda user: task.best_first(features @ profiles[user].toarray()[0]))


def implicit_als(task, users, **settings):
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # It has threads of its own.
        return _peer_lists(AlternatingLeastSquares(random_state=0, **settings), task, users, np.float32)


def bm25_knn(task, users, **settings):
    from implicit.nearest_neighbours import BM25Recommender

    return _peer_lists(BM25Recommender(**settings), task, users, np.float64)


def cosine_knn(task, users, **settings):
    from implicit.nearest_neighbours import CosineRecommender

    return _peer_lists(CosineRecommender(**settings), task, users, np.float64)


def _peer_lists(model, task, users, dtype):
    weights = task.counts().astype(dtype)
    weights.data = np.log2(1 + weights.data)  # One event weighs 1, and repeats add ever less.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Method expects CSR")  # It warns of a matrix that it made itself.
        model.fit(weights, show_progress=False)
    rules = {"filter_already_liked_items": not task.keep_seen, "items": task.allowed}
    return model.recommend(users, weights[users], N=task.n, **rules)[0]
