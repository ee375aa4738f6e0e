"""Each kernel against a plain NumPy twin."""

import threading
from contextvars import copy_context

import numpy as np
import pytest
from support import dense

from mfcore.data.lists import Eligible
from mfcore.data.rows import Rows, products
from mfcore.errors import Cancelled
from mfcore.kernels import sgd, svdpp, top
from mfcore.kernels.dense import gram, inverse, principal_factors
from mfcore.kernels.simd import lanes_of, padded
from mfcore.kernels.sparse import add_cooccurrences
from mfcore.kernels.topics import topic_counts
from mfcore.models import top_products
from mfcore.models.ridge import Effort, Penalty, Prior, Side, solve
from mfcore.threads import available_cores, parallel_map, thread_budget
from mfcore.training import locally


@pytest.fixture
def random():
    return np.random.default_rng(0)


def sparse(random, shape=(40, 150), density=0.5):
    is_present = random.random(shape) < density
    is_present[3] = False
    rows, columns = (index.astype(np.uint32) for index in np.nonzero(is_present))
    return Rows.group(rows, columns, random.normal(size=len(rows)).astype(np.float32), shape)


def normal(random, *shape, size=0.3):
    return random.normal(0, size, shape).astype(np.float32)


def test_the_inverse_is_accurate_where_a_few_directions_dominate(random):
    """So they do in the Gram matrix of popular items, on which inverting by halves alone gave lists of noise."""
    picks = random.random((3000, 1200)) < random.lognormal(0, 0.7, (3000, 1)) * random.uniform(0.1, 0.5, 1200)
    system = 100 * (picks.T.astype(float) @ picks) + 200 * np.eye(1200)
    exact = np.linalg.inv(system)
    assert np.linalg.norm(inverse(system.astype(np.float32)) - exact) < 1e-2 * np.linalg.norm(exact)


def entries(rows, r):
    span = slice(*rows.indptr[r : r + 2])
    return rows.indices[span], rows.values[span]


def test_grouping_is_a_stable_sort(random):
    keys = random.integers(50, size=200_000).astype(np.uint32)
    grouped = Rows.group(keys, np.arange(len(keys), dtype=np.uint32), normal(random, len(keys)), (51, len(keys)))
    assert np.array_equal(grouped.indices, np.argsort(keys, kind="stable"))
    assert np.array_equal(grouped.counts, np.bincount(keys, minlength=51))


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_selecting_entries_keeps_their_places(random, share):
    rows = sparse(random)
    keep = random.random(rows.size) < share
    selected = rows.select(keep)
    assert selected.size == keep.sum()
    assert np.array_equal(dense(selected), dense(rows.with_values(rows.values * keep)))


def test_sparse_products(random):
    rows, left, right = sparse(random), normal(random, 40, 5), normal(random, 150, 5)
    matrix, pattern = dense(rows), dense(rows) != 0
    assert np.array_equal(dense(rows.transposed()), matrix.T)
    assert np.allclose(rows @ right, matrix @ right, atol=1e-5)
    assert np.allclose(products(rows.row_of_entries(), rows.indices, left, right), (left @ right.T)[pattern], atol=1e-6)
    assert np.allclose(rows.line_fits(right[:, 0]), [matrix @ right[:, 0], pattern @ right[:, 0] ** 2], atol=1e-5)
    lower = np.zeros((150, 150), np.float32)
    add_cooccurrences(
        0, 150, *(array for r in (rows.transposed(), rows) for array in (r.indptr, r.indices, r.values)), lower
    )
    assert np.allclose(lower, np.tril(matrix.T @ matrix), atol=1e-4)


def test_dense_helpers(random):
    tall, weights = normal(random, 5000, 300), random.random(5000)
    square = gram(tall, weights=weights)
    assert np.allclose(square, tall.T @ (weights[:, None] * tall), atol=1e-3)
    assert np.allclose(inverse(square.astype(np.float32)) @ square, np.eye(300), atol=1e-4)
    left, right = normal(random, 30, 12), normal(random, 20, 12)
    u, strengths, vt = np.linalg.svd(left @ right.T)
    p, q = principal_factors(left, right, 4)
    assert np.allclose(p @ q.T, u[:, :4] * strengths[:4] @ vt[:4], atol=1e-4)


def ridge_twin(rows, r, other, precision, mean, weights):
    columns, targets = entries(rows, r)
    design = np.column_stack([other.factors[columns, : len(mean) - 1], np.ones(len(columns))])
    system = design.T @ (weights[columns, None] * design) + precision
    return np.linalg.solve(
        system, design.T @ (weights[columns] * (targets - other.bias[columns])) + precision @ mean
    ), system


@pytest.mark.parametrize("k", [5, 31, 64])
def test_ridge_reaches_the_exact_solution(random, k):
    rows = sparse(random)
    other = Side(padded(normal(random, 150, k)), normal(random, 150), 0.5 + random.random(150, np.float32))
    root, means = normal(random, k + 1, k + 1), normal(random, 40, k + 1)
    full = Prior(root @ root.T + np.eye(k + 1), means)
    for prior in (Penalty(2.0, 0.1, 3.0, 0.05), full):
        side = Side.zeros(40, k)
        errors = solve(rows, side, other, prior, Effort(3 * k))
        for r, n in enumerate(rows.counts):
            simple = np.diag([2 + 0.1 * n] * k + [3 + 0.05 * n]), np.zeros(k + 1)
            expected, _ = ridge_twin(
                rows, r, other, *((full.precision, means[r]) if prior is full else simple), other.weight
            )
            assert np.allclose([*side.factors[r, :k], side.bias[r]], expected, atol=2e-4)
            columns, targets = entries(rows, r)
            assert errors[r] == pytest.approx(other.weight[columns] @ (targets - other.bias[columns]) ** 2, rel=1e-4)


@pytest.mark.parametrize("relaxation, sweeps", [(1.0, 1), (1.45, 10), (1.7, 20)])
def test_ridge_draws_have_the_posterior_mean_and_covariance(random, relaxation, sweeps):
    """Over-relaxed draws remember the last one, so their chain needs some sweeps to forget its start."""
    one = sparse(random, (4, 30))
    rows, other = one.take(np.zeros(20_000, int)), Side(padded(normal(random, 30, 3, size=1)), normal(random, 30))
    prior, side = Prior(np.diag([2.0, 3, 4, 5]), normal(random, 4)), Side.zeros(20_000, 3)
    for _ in range(sweeps):
        solve(rows, side, other, prior, Effort(12, relaxation=relaxation), random)
    draws = np.column_stack([side.factors[:, :3], side.bias])
    mean, system = ridge_twin(one, 0, other, prior.precision, prior.mean, np.ones(30))
    standard = (draws - mean) @ np.linalg.cholesky(system)
    assert np.allclose(standard.mean(axis=0), 0, atol=0.05)
    assert np.allclose(np.cov(standard.T), np.eye(4), atol=0.05)


def descent_case(random, k):
    rows = sparse(random, density=0.2)
    tables = [np.abs(normal(random, count, 4, size=0.1)) for count in (40, 150)]
    return rows, padded(normal(random, 40, k)), tables[0], padded(normal(random, 150, k)), tables[1]


@pytest.mark.parametrize("k", [5, 64])
def test_sgd_follows_the_plain_update_rule(random, k):
    """The kernel takes a user's steps in batches, which agrees with one at a time to first order in the step."""
    rows, *model = descent_case(random, k)
    start, (p, of_users, q, of_items) = [a.copy() for a in model], [a.astype(float) for a in model]
    step, total = np.float32(1e-3), 0
    for u, i, target in zip(rows.row_of_entries(), rows.indices, rows.values, strict=True):
        error = target - of_users[u, 0] - of_items[i, 0] - p[u] @ q[i]
        total += error**2
        p[u], q[i] = (
            p[u] + step * (error * q[i] - of_users[u, 1] * p[u]),
            q[i] + step * (error * p[u] - of_items[i, 1] * q[i]),
        )
        for row in (of_users[u], of_items[i]):
            row[0] += step * (error - row[2] * row[0])
    users = np.arange(40, dtype=np.uint32)
    found = sgd.descend(
        lanes_of(model[0]), users, rows.indptr[:-1], rows.indptr[1:], rows.indices, rows.values, *model, step, step
    )
    assert found == pytest.approx(total, rel=2e-3)
    for before, after, expected in zip(start, model, (p, of_users, q, of_items), strict=True):
        assert np.linalg.norm(after - expected) < 0.02 * np.linalg.norm(expected - before)


def test_rows_are_cut_at_the_item_edges(random):
    rows, edges, cuts = sparse(random), np.array([0, 40, 41, 150]), np.empty((4, 40), np.int64)
    sgd.cut_rows(0, 40, rows.indptr, rows.indices, edges, cuts)
    assert np.array_equal(cuts.T, [rows.indptr[r] + np.searchsorted(entries(rows, r)[0], edges) for r in range(40)])


def test_svdpp_follows_its_update_rule(random):
    rows, p0, users0, q0, items0 = descent_case(random, 5)
    model = [p0, padded(normal(random, 40, 5)), users0, q0, padded(normal(random, 150, 5)), items0]
    p, drift, of_users, q, echoes, of_items = expected = [array.astype(float) for array in model]
    s, t = normal(random, 2, len(rows.indices))
    step, slow, order = np.float32(0.05), 0.05 * 0.3, np.flatnonzero(rows.counts).astype(np.uint32)
    for u in order:
        rated = entries(rows, u)[0]
        echo, pull = echoes[rated].sum(axis=0) / np.sqrt(len(rated)), 0
        for n in range(*rows.indptr[u : u + 2]):
            i, x = rows.indices[n], p[u] + echo + s[n] * drift[u]
            error = (
                rows.values[n]
                - of_users[u, 0]
                - of_items[i, 0]
                - s[n] * of_users[u, 3]
                - t[n] * of_items[i, 3]
                - x @ q[i]
            )
            pull = pull + step * error * q[i]
            p[u] += step * (error * q[i] - of_users[u, 1] * p[u])
            drift[u] += slow * (error * s[n] * q[i] - 2 * of_users[u, 1] * drift[u])
            q[i] += step * (error * x - of_items[i, 1] * q[i])
            for row, time in ((of_users[u], s[n]), (of_items[i], t[n])):
                row[0] += step * (error - row[2] * row[0])
                row[3] += slow * (error * time - 2 * row[1] * row[3])
        echoes[rated] += pull / np.sqrt(len(rated)) - 4 * step * of_items[rated, 1:2] * echoes[rated]
    svdpp.descend(lanes_of(p0), order, rows.indptr, rows.indices, rows.values, s, t, *model, step, step)
    for found, wanted in zip(model, expected, strict=True):
        assert np.allclose(found, wanted, atol=1e-4)


def test_topic_counts(random):
    rows = sparse(random)
    rows = rows.with_values(np.abs(rows.values))
    own, other = (padded(random.random((count, 5))) for count in (40, 150))
    out = np.empty_like(own)
    topic_counts(lanes_of(own), 0, 40, rows.indptr, rows.indices, rows.values, own, other, out)
    assert np.allclose(out, own * ((dense(rows) / (own @ other.T)) @ other), rtol=1e-4)


def assert_best(lists, scores, allowed, barred):
    scores = np.where(allowed & (dense(barred) == 0), scores, -np.inf)
    expected = -np.sort(-scores, axis=1)[:, : lists.items.shape[1]]
    assert np.array_equal(lists.items == top.EMPTY, np.isinf(expected))
    assert np.allclose(lists.scores, expected, atol=1e-5)
    rows, slots = lists.entries()
    assert np.allclose(scores[rows, lists.items[rows, slots]], expected[rows, slots], atol=1e-5)


@pytest.mark.parametrize("n", [1, 10, 140])
@pytest.mark.parametrize("worth_bounding", [0, np.inf])
def test_top_n_by_products_is_exact(random, monkeypatch, n, worth_bounding):
    monkeypatch.setattr(top_products, "WORTH_BOUNDING", worth_bounding)
    monkeypatch.setattr(top_products, "EXACT_SCORE_COST", 1)  # So that the narrowest bound is taken.
    p, q = (normal(random, count, 30) / np.arange(1, 31, dtype=np.float32) for count in (300, 150))
    bias, allowed, barred = normal(random, 150, size=0.02), random.random(150) < 0.9, sparse(random, (300, 150))
    assert_best(top_products.best_products(p, q, bias, Eligible(allowed, barred), n), p @ q.T + bias, allowed, barred)


@pytest.mark.parametrize("shape", ["near ties", "one huge item", "one huge factor", "zeros", "many equal factors"])
def test_rounding_the_bounds_loses_no_item(random, shape):
    p, q = normal(random, 40, 30), normal(random, 150, 30)
    match shape:
        case "near ties":
            q = q[0] + q * np.float32(1e-3)
        case "one huge item":
            q[7] = -1e5 * np.abs(q[7])
            p = np.abs(p)
        case "one huge factor":
            p[:, 0], q[:, 0] = p[:, 0] * 1e-4, q[:, 0] * 1e4
        case "zeros":
            p[::2], q[:100] = 0, 0
        case "many equal factors":  # The sums of the rounded products are as large as they can be.
            p, q = (0.04 + normal(random, count, 512, size=1e-4) for count in (40, 150))
    bias, allowed, barred = np.zeros(150, np.float32), np.ones(150, bool), sparse(random)
    lists = top_products.best_products(p, q, bias, Eligible(allowed, barred), 10)
    assert_best(lists, p.astype(float) @ q.T, allowed, barred)


@pytest.mark.parametrize(
    ("user_size", "item_size", "bias_size"), [(1, 1e-40, 1), (1e-40, 1e-40, 1), (3e-19, 3e-19, 0), (1e-37, 1, 0)]
)
def test_factors_that_have_shrunk_to_nearly_nothing_still_give_exact_lists(random, user_size, item_size, bias_size):
    p, q = normal(random, 40, 8, size=user_size), normal(random, 150, 8, size=item_size)
    bias, everything = normal(random, 150, size=bias_size), Eligible(np.ones(150, bool), Rows.empty(40, 150))
    lists = top_products.best_products(p, q, bias, everything, 5)
    assert np.array_equal(lists.items, np.argsort(-(p.astype(float) @ q.T + bias))[:, :5])


def test_a_row_that_is_not_finite_spoils_no_other(random):
    p, q, bias = normal(random, 40, 8), normal(random, 150, 8), normal(random, 150)
    q[3, 2] = np.nan
    lists = top_products.best_products(p, q, bias, Eligible(np.ones(150, bool), Rows.empty(40, 150)), 5)
    assert np.array_equal(lists.items, np.argsort(-(p @ q.T + bias))[:, :5])

    rows, side = sparse(random), Side.zeros(40, 8)
    longest = rows.counts.argmax()
    rows.values[rows.indptr[longest + 1] - 1] = np.inf
    solve(rows, side, Side(padded(normal(random, 150, 8)), bias), Penalty(1.0), Effort(5))
    assert np.isfinite(np.delete(side.factors, longest, axis=0)).all()


def test_closest_in_history(random):
    rows, vectors = sparse(random), normal(random, 150, 9)
    lists = random.integers(150, size=(40, 4)).astype(np.int32)
    top.closest_in_history(0, 40, lists, rows.indptr, rows.indices, vectors, out := np.empty_like(lists))
    for (r, slot), item in np.ndenumerate(lists):
        others = [known for known in entries(rows, r)[0] if known not in lists[r]]
        assert out[r, slot] == max(others, key=lambda known: vectors[known] @ vectors[item], default=top.EMPTY)


def test_tasks_share_one_budget():
    running, most, lock = 0, 0, threading.Lock()

    def job(_):
        nonlocal running, most
        with lock:
            running += 1
            most = max(most, running)
        threading.Event().wait(0.002)
        with lock:
            running -= 1

    with thread_budget(64) as budget:
        tasks = [threading.Thread(target=budget.map, args=(job, range(4 * budget.threads))) for _ in range(4)]
        [task.start() for task in tasks], [task.join() for task in tasks]
        assert most == budget.threads == min(64, available_cores())
        # Alone, one task gets every core: this barrier opens only if that many of its jobs run at once.
        barrier = threading.Barrier(budget.threads, timeout=30)
        assert sorted(parallel_map(lambda _: barrier.wait(), range(budget.threads))) == list(range(budget.threads))
    with pytest.raises(Cancelled):
        budget.map(job, [1])


def test_one_more_model_than_there_are_threads_trains_at_once():
    training, seen_together = [], []

    def fit(subject, data, progress):
        training.append(subject)
        seen_together.append(len(training))
        pair.wait()
        threading.Event().wait(0.02)
        training.remove(subject)

    pair = threading.Barrier(2, timeout=30)
    with thread_budget(1):
        works = [locally(fit, number, None) for number in range(6)]
        tasks = [threading.Thread(target=copy_context().run, args=(work, None)) for work in works]
        [task.start() for task in tasks], [task.join() for task in tasks]
    assert (len(seen_together), max(seen_together)) == (6, 2)
