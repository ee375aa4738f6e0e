"""Scoring every item for a block of users and keeping the best, without ever storing the scores."""

import math

import numpy as np

from mfcore.kernels.simd import LANE, above, filled, inlined, kernel, load, lowest_bit, padded, store

Array = np.ndarray

PANEL = 64  # Items scored at once, in registers.
_LANES = (0,) * (PANEL // LANE)
_ONE = np.uint64(1)
EMPTY = -1

# What becomes of a panel's score s, given the exact value z = item_bias + user_factors . item_factors.
AS_IS = 0  # s
REPLACED = 1  # z, which s only bounds from above
DISCOUNTED = 2  # s x the normal probability of (z + user_bias) / spread


def as_panels(matrix: Array) -> Array:
    """(items, k) as (panels x k, PANEL), where row p k + j holds column j of the items of panel p."""
    whole = np.zeros((-(-len(matrix) // PANEL) * PANEL, matrix.shape[1]), np.float32)
    whole[: len(matrix)] = matrix
    by_panel = whole.reshape(len(whole) // PANEL, PANEL, matrix.shape[1]).transpose(0, 2, 1)
    return padded(by_panel.reshape(-1, PANEL))


@inlined
def _sink(scores, places, r, size, score, place):  # type: ignore[no-untyped-def]
    """Replace the root of row r's heap, which is its worst entry: the lowest score, and of equals the last place."""
    at = 0
    while 2 * at + 1 < size:
        child = np.uint64(2 * at + 1)
        other = np.uint64(min(2 * at + 2, size - 1))
        a, b = scores[r, child], scores[r, other]
        child = other if (b < a) | ((b == a) & (places[r, other] > places[r, child])) else child
        if (scores[r, child] > score) | ((scores[r, child] == score) & (places[r, child] < place)):
            break
        scores[r, np.uint64(at)], places[r, np.uint64(at)] = scores[r, child], places[r, child]
        at = np.int64(child)
    scores[r, np.uint64(at)], places[r, np.uint64(at)] = score, place


@kernel
def keep_best(
    vectors: Array, panels: Array, link_indptr: Array, link_indices: Array, link_values: Array, links: Array,
    linked: int, gain: Array, floor: Array, allowed: Array, barred_indptr: Array, barred_indices: Array,
    place_of: Array, mode: int, user_factors: Array, user_bias: Array, item_factors: Array, item_bias: Array,
    spread: float, scores: Array, places: Array,
) -> int:  # fmt: skip
    """Fill scores and places (users, n) with each user's best items, best first, and EMPTY where they run out.

    Items stand in places, PANEL to a panel. A user's score for a place, before `mode` has its say, is

        max(floor, gain x (vectors[user] . the place's column of panels + sum of link_values x links[link_indices]))

    vectors: (users, k). panels: from `as_panels`. links: the same, with `linked` for k and for the number of places.
    gain, floor: (panels, PANEL). allowed: (panels,) bits. Barred entries are items; place_of (items,) places them.
    item_factors, item_bias: by place. Returns how many scores needed a closer look.
    """
    users, n = scores.shape
    k = vectors.shape[1]
    barred = np.zeros((len(allowed), users), np.uint64)
    worst = np.empty(users, np.float32)
    for r in range(users):
        worst[r] = -np.inf
        for slot in range(n):
            scores[r, slot], places[r, slot] = -np.inf, EMPTY
        for entry in range(barred_indptr[r], barred_indptr[r + 1]):
            place = place_of[barred_indices[entry]]
            barred[place // PANEL, r] |= _ONE << np.uint64(place % PANEL)
    spilled = np.empty((1, PANEL), np.float32)
    looked_at = 0

    for panel in range(len(allowed)):
        if not allowed[panel]:
            continue
        highest_floor = np.float32(-np.inf)
        for lane in range(PANEL):
            highest_floor = max(highest_floor, floor[panel, lane])
        for r in range(users):
            total = filled(0, _LANES)
            for j in range(k):
                total = total + vectors[r, j] * load(panels, panel * k + j, _LANES)
            if panel * PANEL < linked:
                for entry in range(link_indptr[r], link_indptr[r + 1]):
                    link = load(links, panel * linked + link_indices[np.uint64(entry)], _LANES)
                    total = total + link_values[np.uint64(entry)] * link
            total = total * load(gain, panel, _LANES)
            promising = allowed[panel] if highest_floor > worst[r] else above(total, worst[r]) & allowed[panel]
            if not promising:
                continue
            promising &= ~barred[panel, r]
            store(spilled, 0, total)
            while promising:
                lane = lowest_bit(promising)
                promising &= promising - _ONE
                score = max(spilled[0, lane], floor[panel, lane])
                if score <= worst[r]:
                    continue
                looked_at += 1
                place = panel * PANEL + lane
                if mode != AS_IS:
                    z = np.float32(0)
                    for j in range(user_factors.shape[1]):
                        z += user_factors[r, j] * item_factors[np.uint64(place), j]
                    z += item_bias[place]
                    if mode == DISCOUNTED:
                        z = score * np.float32(0.5 * math.erfc(-(z + user_bias[r]) / (spread * math.sqrt(2))))
                    score = z
                if score > worst[r]:
                    _sink(scores, places, r, n, score, place)
                    worst[r] = scores[r, 0]

    for r in range(users):
        for last in range(n - 1, 0, -1):
            score, place = scores[r, last], places[r, last]
            scores[r, last], places[r, last] = scores[r, 0], places[r, 0]
            _sink(scores, places, r, last, score, place)
    return looked_at


@kernel
def closest_in_history(
    start: int, stop: int, lists: Array, indptr: Array, indices: Array, vectors: Array, out: Array
) -> None:
    """out[u, slot] = the item of row u, other than itself, whose vector has the largest product with lists[u, slot]'s.

    lists, out: (users, n), with EMPTY for none. vectors: (items, k).
    """
    best = np.empty(lists.shape[1], np.float32)
    for u in range(start, stop):
        for slot in range(len(best)):
            best[slot], out[u, slot] = -np.inf, EMPTY
        for entry in range(indptr[u], indptr[u + 1]):
            known = indices[entry]
            for slot in range(len(best)):
                if lists[u, slot] == EMPTY:
                    break
                listed = np.uint32(lists[u, slot])
                closeness = np.float32(0)
                for j in range(vectors.shape[1]):
                    closeness += vectors[known, j] * vectors[listed, j]
                if closeness > best[slot] and known != listed:
                    best[slot], out[u, slot] = closeness, known
