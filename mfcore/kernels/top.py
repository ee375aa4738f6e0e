"""Scoring every item for a block of users and keeping the best, without ever storing the scores."""

import numpy as np

from mfcore.kernels import shortlist
from mfcore.kernels.shortlist import EMPTY
from mfcore.kernels.simd import (
    LANE,
    above,
    add_pair_products,
    filled,
    inlined,
    kernel,
    load,
    lowest_bit,
    padded_zeros,
    totals_as_floats,
)

Array = np.ndarray

PANEL = 64  # Items scored at once, in registers.
_LANES = (0,) * (PANEL // LANE)
# Vectors are quantised to at most this Euclidean length, so each element fits int16 and each dot product fits int32.
QUANTISED_NORM = 32_000
# The product of two units must stay in the normal range of float32.
SMALLEST_UNIT = 1e-18
_ONE = np.uint64(1)


def as_panels(matrix: Array) -> Array:
    """(items, k) as (panels x k, PANEL), where row p k + j holds column j of the items of panel p."""
    (items, k), whole_panels = matrix.shape, len(matrix) // PANEL
    panels = padded_zeros(-(-items // PANEL) * k, PANEL)
    by_item = panels.reshape(-1, k, PANEL).transpose(0, 2, 1)
    by_item[:whole_panels] = matrix[: whole_panels * PANEL].reshape(whole_panels, PANEL, k)
    by_item[whole_panels:, : items % PANEL] = matrix[whole_panels * PANEL :]
    return panels


def quantised(vectors: Array, order: Array, group: int) -> tuple[Array, Array]:
    """Quantise vectors[order] to int16. Each `group` consecutive vectors share one scale, their unit.

    Returns the int16 values and the groups' units. Two values are packed into the bits of each float32, as `load` reads
    only that type. Each group is laid out as `as_panels` lays out a panel.
    """
    groups, pairs = -(-len(order) // group), -(-vectors.shape[1] // 2)
    packed, units = padded_zeros(1, groups * pairs * group)[0, : groups * pairs * group], np.empty(groups, np.float32)
    _quantise(vectors, order, packed.view(np.int16).reshape(groups, pairs, group, 2), units)
    return packed.reshape(groups * pairs, group), units


@kernel
def _quantise(vectors: Array, order: Array, multiples: Array, units: Array) -> None:
    size = multiples.shape[2]
    for group in range(len(units)):
        members = order[group * size : (group + 1) * size]
        longest = 0.0
        for row in members:
            square = 0.0
            for j in range(vectors.shape[1]):
                square += np.float64(vectors[row, j]) ** 2
            if square > longest:
                longest = square
        units[group] = max(np.sqrt(longest) / QUANTISED_NORM, SMALLEST_UNIT) if longest else 0
        scale = 1 / np.float64(units[group]) if units[group] else 0.0
        for member, row in enumerate(members):
            for j in range(vectors.shape[1]):
                multiples[group, j // 2, member, j % 2] = np.rint(vectors[row, j] * scale)


@inlined
def _passing(totals, rounding, unit, worst):  # type: ignore[no-untyped-def]
    """A bit for each item of a panel whose score may be over the worst that is kept."""
    return above(unit * totals_as_floats(totals) + unit * rounding, worst)


@kernel
def keep_best(
    user_bounds: tuple[Array, Array], item_bounds: tuple[Array, Array], allowed: Array,
    barred: tuple[Array, Array, Array], order: Array, place_of: Array, exact: tuple[Array, Array, Array],
    scores: Array, places: Array,
) -> int:  # fmt: skip
    """Fill scores and places (users, n) with each user's best items, best first, and EMPTY where they run out.

    A score is bias + user factors . item factors. It is computed only where a cheap upper bound says that it may be
    among the best. Returns how many scores were computed.

    user_bounds, item_bounds: what `quantised` gives for groups of 1 and of PANEL. Their product is the upper bound.
    allowed: (panels,), with a bit for each item. barred: a sparse matrix of the items that each user may not get.
    order: the item at each place, which is a position in the panels. place_of: each item's place.
    exact: the user factors, the item factors and the item biases.
    """
    users, n = scores.shape
    (vectors, units), (panels, panel_units) = user_bounds, item_bounds
    pairs = len(vectors) // users if users else 0
    user_factors, item_factors, item_bias = exact
    barred_indptr, barred_items, _ = barred
    barred_bits = np.zeros((len(allowed), users), np.uint64)
    keys, counts = np.empty((users, shortlist.capacity(n)), np.int64), np.zeros(users, np.int64)
    worst = np.full(users, -np.inf, np.float32)
    for r in range(users):
        for entry in range(barred_indptr[r], barred_indptr[r + 1]):
            place = place_of[barred_items[entry]]
            barred_bits[place // PANEL, r] |= _ONE << np.uint64(place % PANEL)
    # Each element is rounded by up to a half, so a dot product moves by up to QUANTISED_NORM sqrt(elements).
    # The extra tenth leaves room for float32's own error.
    rounding = np.float32(1.1 * QUANTISED_NORM * np.sqrt(2 * pairs))
    promising = np.empty(2, np.uint64)
    exact_scores = 0

    for panel in range(len(allowed)):
        if not allowed[panel]:
            continue
        # Two users share each load of the panel, and each one's additions run while the other's wait.
        for first in range(0, users, 2):
            second = min(first + 1, users - 1)
            of_first = of_second = filled(0, _LANES)
            for j in range(pairs):
                column = load(panels, panel * pairs + j, _LANES)
                of_first = add_pair_products(of_first, vectors[first * pairs + j, 0], column)
                of_second = add_pair_products(of_second, vectors[second * pairs + j, 0], column)
            first_bits = _passing(of_first, rounding, units[first] * panel_units[panel], worst[first])
            second_bits = _passing(of_second, rounding, units[second] * panel_units[panel], worst[second])
            if not first_bits | second_bits:
                continue
            promising[0], promising[1] = first_bits, second_bits
            for r in range(first, second + 1):
                bits = promising[r - first] & allowed[panel] & ~barred_bits[panel, r]
                while bits:
                    place = panel * PANEL + lowest_bit(bits)
                    bits &= bits - _ONE
                    exact_scores += 1
                    item, score = np.uint64(order[place]), np.float32(0)
                    for j in range(user_factors.shape[1]):
                        score += user_factors[r, j] * item_factors[item, j]
                    score += item_bias[item]
                    if score > worst[r]:
                        keys[r, counts[r]] = shortlist.key_of(score, place)
                        counts[r] += 1
                        if counts[r] == keys.shape[1] or counts[r] == n:
                            counts[r], worst[r] = shortlist.cut_back(keys[r], counts[r], n)

    for r in range(users):
        shortlist.write_best(keys[r], counts[r], scores[r], places[r])
    return exact_scores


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
