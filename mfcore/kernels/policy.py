"""Comparing items, and choosing lists from ranked candidates under caps and with variety."""

import numpy as np

from mfcore.kernels.shortlist import EMPTY
from mfcore.kernels.simd import kernel

Array = np.ndarray
Sparse = tuple[Array, Array, Array]
Traits = tuple[Sparse, int, Array]  # The items' text features, how many columns those have, and behaviour vectors.

# Two items start to count as near-duplicates at the first cosine, and count in full from the second.
TEXT_RAMP, BEHAVIOUR_RAMP = (0.2, 0.7), (0.6, 1.0)
# At a variety of 0.5, a full duplicate of an earlier item costs as much as falling from the first place to this one.
# The macro recommend_for has the same number.
PLACES_PER_DUPLICATE = 50
# Variety shapes only so many places of a list, as its cost grows with their square.
VARIED_PLACES = 100


@kernel
def _compare(item: int, others: Array, traits: Traits, spread: Array, text: Array, behaviour: Array) -> None:
    """Write both cosines of the item with each of the others. `spread` has a zero for each feature, and keeps it."""
    (indptr, tokens, weights), _, vectors = traits
    for entry in range(indptr[item], indptr[item + 1]):
        spread[tokens[entry]] = weights[entry]
    for slot, other in enumerate(others):
        by_text = by_behaviour = np.float32(0)
        if other != EMPTY:
            for entry in range(indptr[other], indptr[other + 1]):
                by_text += spread[tokens[entry]] * weights[entry]
            for k in range(vectors.shape[1]):
                by_behaviour += vectors[item, k] * vectors[other, k]
        text[slot], behaviour[slot] = by_text, by_behaviour
    for entry in range(indptr[item], indptr[item + 1]):
        spread[tokens[entry]] = 0


@kernel
def cosines(items: Array, others: Array, traits: Traits, text: Array, behaviour: Array) -> None:
    """Both cosines (rows, n) of items[r] with each of others[r]."""
    spread = np.zeros(traits[1], np.float32)
    for r in range(len(items)):
        _compare(items[r], others[r], traits, spread, text[r], behaviour[r])


@kernel
def closest_by_text(items: Array, users: Array, lists: Array, liked: Sparse, traits: Traits, out: Array) -> None:
    """out[r] = the item of liked[users[r]], and not of that user's list, whose text is most like items[r]'s.

    It stays as it was where no text is alike.
    """
    indptr, indices, _ = liked
    spread = np.zeros(traits[1], np.float32)
    for r, u in enumerate(users):
        known = indices[indptr[u] : indptr[u + 1]].astype(np.int32)
        text, behaviour = np.empty(len(known), np.float32), np.empty(len(known), np.float32)
        _compare(items[r], known, traits, spread, text, behaviour)
        best = np.float32(0)
        for slot in range(len(known)):
            if text[slot] > best and known[slot] not in lists[u]:
                best, out[r] = text[slot], known[slot]


@kernel
def raise_redundancy(text: Array, behaviour: Array, redundancy: Array) -> None:
    """Raise each redundancy to how far these cosines make a near-duplicate, from 0 to 1."""
    for slot in range(len(redundancy)):
        by_text = (text[slot] - TEXT_RAMP[0]) / (TEXT_RAMP[1] - TEXT_RAMP[0])
        by_behaviour = (behaviour[slot] - BEHAVIOUR_RAMP[0]) / (BEHAVIOUR_RAMP[1] - BEHAVIOUR_RAMP[0])
        redundancy[slot] = max(redundancy[slot], min(max(by_text, by_behaviour), 1))


@kernel
def choose(
    rows: Array, pool: tuple[Array, Array], lists: tuple[Array, Array], length: int,
    groups: Sparse, caps: Array, room: Array, traits: Traits, variety: float,
) -> None:  # fmt: skip
    """Extend lists[rows[r]] to `length` from pool[r], by maximal marginal relevance. Both are items and scores.

    groups: each item's groups, of which a list holds at most caps[group] items.
    room: how many more lists each item may join, which is counted down. If it is empty, there is no limit.
    """
    (candidates, candidate_scores), (items, scores), (indptr, group_of, _) = pool, lists, groups
    depth = candidates.shape[1]
    used, is_listed = np.zeros(len(caps), np.int64), np.zeros(len(indptr) - 1, np.bool_)
    spread, work = np.zeros(traits[1], np.float32), np.empty((3, depth), np.float32)
    text, behaviour, redundancy = work[0], work[1], work[2]
    # Relevance goes by position, as scores have no fixed scale.
    position_costs = (1 - variety) * np.log(np.arange(1, depth + 1)) / np.log(PLACES_PER_DUPLICATE)

    for r, u in enumerate(rows):
        redundancy[:] = 0
        first_open = 0
        for place in range(length):
            weight = variety if place < VARIED_PLACES else 0.0
            if items[u, place] == EMPTY:
                best, lowest_cost = EMPTY, np.inf
                for slot in range(first_open, depth):
                    item = candidates[r, slot]
                    if item == EMPTY or position_costs[slot] >= lowest_cost:
                        break
                    is_open = not is_listed[item] and (len(room) == 0 or room[item] > 0)
                    for entry in range(indptr[item], indptr[item + 1]):
                        is_open &= used[group_of[entry]] < caps[group_of[entry]]
                    first_open += slot == first_open and not is_open
                    cost = position_costs[slot] + weight * redundancy[slot]
                    if is_open and cost < lowest_cost:
                        best, lowest_cost = slot, cost
                if best == EMPTY:
                    break
                items[u, place], scores[u, place] = candidates[r, best], candidate_scores[r, best]
                if len(room):
                    room[items[u, place]] -= 1
            item = items[u, place]
            is_listed[item] = True
            for entry in range(indptr[item], indptr[item + 1]):
                used[group_of[entry]] += 1
            if weight > 0:
                _compare(item, candidates[r], traits, spread, text, behaviour)
                raise_redundancy(text, behaviour, redundancy)

        for item in items[u]:
            if item != EMPTY:
                is_listed[item] = False
                for entry in range(indptr[item], indptr[item + 1]):
                    used[group_of[entry]] = 0
