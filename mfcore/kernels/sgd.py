"""Stochastic gradient descent over one cell of a grid of user and item blocks."""

import numpy as np

from mfcore.kernels.simd import Lanes, dot, kernel, load, prefetch, prefetch_span, store

Array = np.ndarray

# Columns of a side's `scalars`, kept together so that they share a cache line.
BIAS, FACTOR_PENALTY, BIAS_PENALTY = 0, 1, 2
# Errors are clipped to this many standard deviations, so that a wild rating cannot throw the factors off.
LARGEST_ERROR = np.float32(8)
# A user's ratings form mini-batches of this size. Taken one by one, each error would wait for the step before it.
BATCH = 16


@kernel
def cut_rows(start: int, stop: int, indptr: Array, indices: Array, item_edges: Array, cuts: Array) -> None:
    """cuts[b, u] = the first entry of row u whose item is item_edges[b] or later, for rows start..stop."""
    for u in range(start, stop):
        entry = indptr[u]
        for block in range(len(item_edges)):
            while entry < indptr[u + 1] and indices[entry] < item_edges[block]:
                entry += 1
            cuts[block, u] = entry


@kernel
def descend(
    lanes: Lanes, users: Array, firsts: Array, stops: Array, indices: Array, targets: Array,
    user_factors: Array, user_scalars: Array, item_factors: Array, item_scalars: Array,
    step: np.float32, bias_step: np.float32,
) -> float:  # fmt: skip
    """For each u of users in turn, take gradient steps on the entries firsts[u]..stops[u], in mini-batches.

    indices, targets: (ratings,). Factors: (rows, width). Scalars: (rows, 3 or more). Returns the summed squared error.
    """
    one, last = np.float32(1), len(users) - 1
    errors = np.empty(BATCH, np.float32)
    total = 0.0
    for turn in range(len(users)):
        u, following, ahead = users[turn], users[min(turn + 1, last)], users[min(turn + 2, last)]
        prefetch(user_factors, ahead, lanes)
        early_stop = min(stops[ahead], firsts[ahead] + 64)
        prefetch_span(indices, firsts[ahead], early_stop)
        prefetch_span(targets, firsts[ahead], early_stop)
        p, bias = load(user_factors, u, lanes), user_scalars[u, BIAS]
        decay, bias_decay = step * user_scalars[u, FACTOR_PENALTY], user_scalars[u, BIAS_PENALTY]
        squares = np.float32(0)
        for first in range(firsts[u], stops[u], BATCH):
            count = min(BATCH, stops[u] - first)
            # Prefetching stays within this cell, or it would take cache lines from the thread that writes another.
            owner = u if first + BATCH < stops[u] else following
            coming, coming_stop = (first + BATCH if owner == u else firsts[owner]), stops[owner]
            for t in range(count):
                entry = np.uint64(first + t)
                i = indices[entry]
                error = targets[entry] - bias - item_scalars[i, BIAS] - dot(p, load(item_factors, i, lanes))
                squares += error * error
                errors[t] = min(max(error, -LARGEST_ERROR), LARGEST_ERROR)
            moved = (one / (one + decay * np.float32(count))) * p
            pull = -np.float32(count) * bias_decay * bias
            for t in range(count):
                i, error = indices[np.uint64(first + t)], errors[t]
                if coming + t < coming_stop:
                    prefetch(item_factors, indices[np.uint64(coming + t)], lanes)
                keep = max(one - step * item_scalars[i, FACTOR_PENALTY], np.float32(0))
                q = load(item_factors, i, lanes)
                moved = moved + (step * error) * q
                store(item_factors, i, keep * q + (step * error) * p)
                item_scalars[i, BIAS] += bias_step * (error - item_scalars[i, BIAS_PENALTY] * item_scalars[i, BIAS])
                pull += error
            p = moved
            # A batch must not carry the bias past its best value, or a large step or penalty would make it swing.
            bias += min(bias_step, one / (np.float32(count) * (one + bias_decay))) * pull
        store(user_factors, u, p)
        user_scalars[u, BIAS] = bias
        total += float(squares)
    return total
