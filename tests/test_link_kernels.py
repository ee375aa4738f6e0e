"""The kernels behind the scorers, and the ranker's gradients, each against a plain NumPy twin."""

import numpy as np
import pytest
from support import dense
from test_kernels import assert_best, normal, sparse

from mfcore.data.lists import Lists
from mfcore.data.rows import Rows
from mfcore.kernels import links, sequence, shortlist
from mfcore.kernels.candidates import fuse_ranks
from mfcore.kernels.simd import lanes_of, padded
from mfcore.models.scorers.links import best_of_product, follow_links
from mfcore.models.scorers.transitions import Timelines
from mfcore.models.scorers.vectors import products
from mfcore.ranking.ranker import loss_gradients


def assert_best_positive(lists, scores, barred):
    assert_best(lists, np.where(scores > 1e-9, scores, -np.inf), True, barred)


@pytest.mark.parametrize(("count", "n"), [(3, 5), (300, 10), (3000, 900)])
def test_a_shortlist_is_a_stable_sort(count, n):
    scores = np.random.default_rng(0).integers(-20, 20, count).astype(np.float32) / 4
    bits = scores.view(np.int32).astype(np.int64)
    keys = (bits ^ (bits >> 31) & 0x7FFFFFFF) << 32 | 0xFFFFFFFF - np.arange(count)
    best = Lists.blank(1, n)
    shortlist.write_best(keys, count, best.scores[0], best.items[0])
    assert best.items[0].tolist() == [*np.argsort(-scores, kind="stable"), *[-1] * n][:n]
    assert best.scores[0, :count].tolist() == sorted(scores, reverse=True)[:n]


@pytest.mark.parametrize("density", [0.02, 0.5])
def test_the_best_of_a_sparse_product(density):
    generator = np.random.default_rng(0)
    left, right, barred = sparse(generator, (40, 60), density), sparse(generator, (60, 150), density), sparse(generator)
    scale = generator.random(150) * (generator.random(150) < 0.8)
    assert_best_positive(best_of_product(left, right, scale, 7, barred), dense(left) @ dense(right) * scale, barred)


def test_candidates_are_scored_by_links_and_by_vectors():
    generator = np.random.default_rng(0)
    history, table = sparse(generator), sparse(generator, (150, 150), 0.2)
    weights = normal(generator, history.size, 3)
    candidates = np.array([generator.permutation(150)[:20] for _ in range(40)], np.int32)
    for found, column in zip(follow_links(history, padded(weights), 3, table, candidates), weights.T, strict=True):
        assert np.allclose(
            found, np.take_along_axis(dense(history.with_values(column)) @ dense(table), candidates, 1), atol=1e-5
        )
    users, items = normal(generator, 2, 40, 9), normal(generator, 150, 9)
    assert np.allclose(
        products(users, items, candidates), np.take_along_axis(users @ items.T, candidates[None], 2), atol=1e-6
    )


def test_ranks_are_fused():
    fused = Lists.blank(1, 4)
    fuse_ranks(
        np.array([[4, 2, 2, 0, -1]], np.int32), np.array([3, 2, 2, 1, 9], np.float32), 5, fused.scores, fused.items
    )
    assert fused.items.tolist() == [[2, 4, 0, -1]] and fused.scores[0, :3].tolist() == [4, 3, 1]


def test_local_regressions_with_every_neighbour_are_the_ridge_regressions():
    picks = (np.random.default_rng(0).random((200, 12)) < 0.4).astype(np.float32)
    gram = picks.T @ picks
    others = np.array([np.delete(np.arange(12), item) for item in range(12)])
    rows, weights = Rows.from_table(others, np.take_along_axis(gram, others, 1), 12), np.empty((12, 11), np.float32)
    links.local_regressions(0, 12, rows.arrays, gram.diagonal() + 5, 30, weights)
    for item, near in enumerate(others):
        assert np.allclose(
            weights[item], np.linalg.solve(gram[np.ix_(near, near)] + 5 * np.eye(11), gram[near, item]), atol=2e-3
        )


def test_transitions_and_votes_go_by_the_gaps_between_places():
    generator = np.random.default_rng(0)
    timelines = Timelines(
        generator.integers(15, size=200).astype(np.uint32), np.sort(generator.integers(150, size=200)).astype(np.int32)
    )
    items, gaps = timelines.items, timelines.places - timelines.places[:, None]
    weights, occurrences, one_hot = (
        generator.random((2, 7), np.float32),
        timelines.occurrences(15),
        np.eye(15)[timelines.items],
    )
    matching, voting = (np.where(abs(gaps) <= 3, row[(gaps + 3).clip(0, 6)], 0) @ one_hot for row in weights)

    scores, columns = np.empty((2, 15, 6), "f"), np.empty((2, 15, 6), np.int32)
    tables = padded(weights.T)
    links.best_transitions(
        0, 15, occurrences.arrays, items, timelines.places, tables, np.ones(15, "f"), scores, columns
    )
    for best, nearby in zip(scores, (matching, voting), strict=True):
        assert np.allclose(best, -np.sort(-(one_hot.T @ nearby * (1 - np.eye(15))))[:, :6], rtol=1e-4)

    anchors, contexts = (
        rows.with_values(abs(rows.values)) for rows in (sparse(generator, (9, 15), 0.2), sparse(generator, (9, 15)))
    )
    votes = Lists.blank(9, 6)
    links.vote_by_context(
        anchors.arrays,
        contexts.arrays,
        occurrences.arrays,
        items,
        timelines.places,
        weights,
        2,
        votes.scores,
        votes.items,
    )
    expected = (dense(anchors)[:, items] * (dense(contexts) @ matching.T) ** 2) @ voting
    assert np.allclose(votes.scores.clip(0), -np.sort(-expected)[:, :6], rtol=1e-4)


def test_decayed_sums_and_their_gradients():
    generator = np.random.default_rng(0)
    indptr, moments_back = np.array([0, 5, 5, 8]), np.array([2, 2, 1, 0, 0, 2, 1, 0], np.int32)
    inputs, decay, pulls = (
        normal(generator, 8, 8),
        generator.uniform(0.2, 1, (1, 8)).astype("f"),
        normal(generator, 8, 8),
    )
    user = np.repeat(np.arange(3), np.diff(indptr))
    later = (moments_back - moments_back[:, None])[:, :, None]
    mixing = np.where((later > 0) & (user == user[:, None])[:, :, None], decay ** (later - 1.0), 0)
    mixing /= np.sqrt(np.square(mixing).sum(axis=1, keepdims=True)) + 1e-12
    before, scales, after = np.empty((8, 8), "f"), np.empty((8, 8), "f"), np.empty((3, 8), "f")
    sequence.read_timelines(lanes_of(inputs), indptr, moments_back, inputs, decay, before, scales, after)
    assert np.allclose(before, np.einsum("ejk,jk->ek", mixing, inputs), atol=1e-5) and not after[1].any()
    expected = np.einsum("ejk,ek->jk", mixing, pulls)
    sequence.backpropagate_timelines(lanes_of(inputs), indptr, moments_back, decay, scales, pulls)
    assert np.allclose(pulls, expected, atol=1e-5)


def test_a_users_own_items_are_no_rivals_in_the_softmax():
    odds, pulls = np.ones((3, 2), np.float32), np.ones(3, np.float32)
    items, negatives = np.array([0, 1, 2], np.uint32), np.array([1, 3], np.uint32)
    sequence.softmax_errors(np.array([0, 3]), items, negatives, np.full(4, -1, np.int32), odds, pulls)
    assert np.allclose(odds, [[1 / 3, 1 / 3], [0, 0.5], [0, 0.5]]) and np.allclose(pulls, [-2 / 3, -0.5, -0.5])


def test_the_rankers_gradients_are_those_of_its_loss():
    generator = np.random.default_rng(0)
    inputs, gains, offsets = generator.normal(size=(6, 4, 9)), generator.random((6, 9)), generator.normal(size=(6, 9))
    weights = [generator.normal(size=shape) for shape in ((5, 4), 5, 4)]

    def loss(hidden, output, linear):
        scores = output @ np.maximum(hidden @ inputs, 0) + linear @ inputs + offsets
        return -(gains * (scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))).sum()

    steps = [1e-7 * generator.normal(size=each.shape) for each in weights]
    change = loss(*map(np.add, weights, steps)) - loss(*weights)
    gradients = loss_gradients(weights, inputs, offsets, gains)
    assert change == pytest.approx(sum((a * b).sum() for a, b in zip(gradients, steps, strict=True)), rel=1e-3)
