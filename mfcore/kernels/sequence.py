"""Decayed sums along users' timelines, and their gradients: the steps of the next-item model.

A batch is several timelines end to end. `moments_back` counts each entry's later moments, so it falls along a timeline.
"""

import numpy as np

from mfcore.kernels.simd import Lanes, dot, filled, kernel, load, store
from mfcore.kernels.vector_math import square_root

Array = np.ndarray


@kernel
def read_timelines(
    lanes: Lanes, indptr: Array, moments_back: Array, inputs: Array, decay: Array, before: Array, scales: Array,
    after: Array,
) -> None:  # fmt: skip
    """Sum each timeline's inputs (entries, width), with every dimension fading by its decay from moment to moment.

    before[e] gets the sum of the moments before entry e, times scales[e], which gives each dimension a constant
    variance. after[u] gets the same for a whole timeline. decay: (1, width).
    """
    fade = load(decay, 0, lanes)
    for u in range(len(indptr) - 1):
        total, variance = filled(0, lanes), filled(1e-12, lanes)
        state, scale = total, total
        for entry in range(indptr[u], indptr[u + 1]):
            store(before, entry, state)
            store(scales, entry, scale)
            total, variance = total + load(inputs, entry, lanes), variance + 1
            if entry + 1 == indptr[u + 1] or moments_back[entry + 1] != moments_back[entry]:
                scale = 1 / square_root(variance)
                state = total * scale
                total, variance = total * fade, variance * fade * fade
        store(after, u, state)


@kernel
def backpropagate_timelines(
    lanes: Lanes, indptr: Array, moments_back: Array, decay: Array, scales: Array, gradients: Array
) -> None:
    """Turn the gradients with respect to `before` into those with respect to the inputs, in place."""
    fade = load(decay, 0, lanes)
    for u in range(len(indptr) - 1):
        of_later, of_moment = filled(0, lanes), filled(0, lanes)
        for entry in range(indptr[u + 1] - 1, indptr[u] - 1, -1):
            of_moment = of_moment + load(gradients, entry, lanes) * load(scales, entry, lanes)
            store(gradients, entry, of_later)
            if entry == indptr[u] or moments_back[entry - 1] != moments_back[entry]:
                of_later, of_moment = of_later * fade + of_moment, filled(0, lanes)


@kernel
def adagrad_rows(lanes: Lanes, rows: Array, gradients: Array, rate: float, table: Array, squares: Array) -> None:
    """Take a step on table[rows[n]] against gradients[n], for each n. squares (rows,) sums each row's mean square."""
    for n in range(len(rows)):
        row, gradient = rows[n], load(gradients, n, lanes)
        squares[row] += dot(gradient, gradient) / table.shape[1]
        store(table, row, load(table, row, lanes) - rate / np.sqrt(squares[row]) * gradient)


@kernel
def softmax_errors(indptr: Array, items: Array, negatives: Array, slot_of: Array, odds: Array, pulls: Array) -> None:
    """Turn each entry's odds (entries, negatives) against its own item into the gradients of the softmax loss.

    pulls (entries,) comes in as each entry's weight, and leaves as the gradient for its own item. An item that the user
    has by then is no rival, as it will be none in their list. slot_of (items,) is -1 throughout, before and after.
    """
    for slot in range(len(negatives)):
        slot_of[negatives[slot]] = slot
    is_rival = np.empty(len(negatives), np.float32)
    for u in range(len(indptr) - 1):
        is_rival[:] = 1
        for entry in range(indptr[u], indptr[u + 1]):
            if slot_of[items[entry]] >= 0:
                is_rival[slot_of[items[entry]]] = 0
            total = np.float32(0)
            for slot in range(len(negatives)):
                total += odds[entry, slot] * is_rival[slot]
            share = pulls[entry] / (1 + total)
            for slot in range(len(negatives)):
                odds[entry, slot] *= np.float32(share) * is_rival[slot]
            pulls[entry] = -total * share
    for negative in negatives:
        slot_of[negative] = -1
