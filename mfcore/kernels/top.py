"""Scoring every item for a block of users and keeping the best, without ever storing the scores."""

import numpy as np

from mfcore.kernels import shortlist
from mfcore.kernels.shortlist import EMPTY
from mfcore.kernels.simd import LANE, above, filled, kernel, load, lowest_bit, padded, store

Array = np.ndarray

PANEL = 64  # Items scored at once, in registers.
_LANES = (0,) * (PANEL // LANE)
_ONE = np.uint64(1)


def as_panels(matrix: Array) -> Array:
    """(items, k) as (panels x k, PANEL), where row p k + j holds column j of the items of panel p."""
    whole = np.zeros((-(-len(matrix) // PANEL) * PANEL, matrix.shape[1]), np.float32)
    whole[: len(matrix)] = matrix
    by_panel = whole.reshape(len(whole) // PANEL, PANEL, matrix.shape[1]).transpose(0, 2, 1)
    return padded(by_panel.reshape(-1, PANEL))


@kernel
def keep_best(
    vectors: Array, panels: Array, allowed: Array, barred: tuple[Array, Array, Array], place_of: Array,
    exact: tuple[Array, Array, Array], scores: Array, places: Array,
) -> int:  # fmt: skip
    """Fill scores and places (users, n) with each user's best items, best first, and EMPTY where they run out.

    Items stand in places, PANEL to a panel. A score is vectors[user] . the place's column of `panels`.
    allowed: (panels,) bits. barred: a sparse matrix of users by items, which place_of (items,) places.
    exact: user factors, and item factors and biases by place. Unless they are empty, the score above is only an upper
    bound of bias + user factors . item factors, which counts in its place. Returns how many scores got a closer look.
    """
    users, n = scores.shape
    k = vectors.shape[1]
    user_factors, item_factors, item_bias = exact
    barred_indptr, barred_items, _ = barred
    barred_bits = np.zeros((len(allowed), users), np.uint64)
    keys, counts = np.empty((users, shortlist.capacity(n)), np.int64), np.zeros(users, np.int64)
    worst = np.full(users, -np.inf, np.float32)
    for r in range(users):
        for entry in range(barred_indptr[r], barred_indptr[r + 1]):
            place = place_of[barred_items[entry]]
            barred_bits[place // PANEL, r] |= _ONE << np.uint64(place % PANEL)
    spilled, promising = np.empty((2, PANEL), np.float32), np.empty(2, np.uint64)
    looked_at = 0

    for panel in range(len(allowed)):
        if not allowed[panel]:
            continue
        # Two users share each load of the panel, and each one's additions run while the other's wait.
        for first in range(0, users, 2):
            second = min(first + 1, users - 1)
            of_first = of_second = filled(0, _LANES)
            for j in range(k):
                column = load(panels, panel * k + j, _LANES)
                of_first, of_second = of_first + vectors[first, j] * column, of_second + vectors[second, j] * column
            first_bits, second_bits = above(of_first, worst[first]), above(of_second, worst[second])
            if not first_bits | second_bits:
                continue
            store(spilled, 0, of_first)
            store(spilled, 1, of_second)
            promising[0], promising[1] = first_bits, second_bits
            for r in range(first, second + 1):
                bits = promising[r - first] & allowed[panel] & ~barred_bits[panel, r]
                while bits:
                    lane = lowest_bit(bits)
                    bits &= bits - _ONE
                    score, place = spilled[r - first, lane], panel * PANEL + lane
                    if len(item_bias) and score > worst[r]:
                        looked_at += 1
                        score = np.float32(0)
                        for j in range(user_factors.shape[1]):
                            score += user_factors[r, j] * item_factors[np.uint64(place), j]
                        score += item_bias[place]
                    if score > worst[r]:
                        keys[r, counts[r]] = shortlist.key_of(score, place)
                        counts[r] += 1
                        if counts[r] == keys.shape[1] or counts[r] == n:
                            counts[r], worst[r] = shortlist.cut_back(keys[r], counts[r], n)

    for r in range(users):
        shortlist.write_best(keys[r], counts[r], scores[r], places[r])
    return looked_at


@kernel
def closest_in_history(
    start: int, stop: int, lists: Array, indptr: Array, indices: Array, vectors: Array, out: Array
) -> None:
    """out[u, slot] = the item of row u, and not of list u, whose vector has the largest product with lists[u, slot]'s.

    lists, out: (users, n), with EMPTY for none. vectors: (items, k).
    """
    best = np.empty(lists.shape[1], np.float32)
    for u in range(start, stop):
        for slot in range(len(best)):
            best[slot], out[u, slot] = -np.inf, EMPTY
        for entry in range(indptr[u], indptr[u + 1]):
            known = indices[entry]
            if known in lists[u]:
                continue
            for slot in range(len(best)):
                if lists[u, slot] == EMPTY:
                    break
                listed = np.uint32(lists[u, slot])
                closeness = np.float32(0)
                for j in range(vectors.shape[1]):
                    closeness += vectors[known, j] * vectors[listed, j]
                if closeness > best[slot]:
                    best[slot], out[u, slot] = closeness, known
