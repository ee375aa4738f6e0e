"""Learning and following sparse item-to-item links. A `Sparse` is a matrix's (indptr, indices, values)."""

import numpy as np

from mfcore.kernels import shortlist
from mfcore.kernels.simd import LANE, ONE_LANE, Lanes, filled, inlined, kernel, load, prefetch_span, store
from mfcore.kernels.top import PANEL

Array = np.ndarray
Sparse = tuple[Array, Array, Array]

# Links to items that are not candidates add into this many spare rows. With one, each addition would wait for the last.
SPARE_ROWS = 32
# Occurrences lie all over the timelines, so the stretch around each is prefetched this many occurrences early.
LOOK_AHEAD = 6
_PANEL_LANES = (0,) * (PANEL // LANE)


@kernel
def best_of_product(
    start: int, stop: int, left: Sparse, right: Sparse, scale: Array, barred: Sparse, scores: Array, columns: Array
) -> None:
    """For rows start..stop of (left @ right) x scale, the largest positive entries that are not in `barred`.

    scale: (columns of right,). scores, columns: (rows, n), best first and EMPTY where they run out.
    """
    left_indptr, left_indices, left_values = left
    indptr, indices, values = right
    barred_indptr, barred_indices, _ = barred
    sums, every_column = np.zeros(len(scale), np.float32), np.arange(len(scale)).astype(np.uint32)
    keys = np.empty(shortlist.capacity(scores.shape[1]), np.int64)
    for r in range(start, stop):
        visited = 0
        for entry in range(left_indptr[r], left_indptr[r + 1]):
            middle, weight = left_indices[entry], left_values[entry]
            visited += indptr[middle + 1] - indptr[middle]
            for link in range(np.uint64(indptr[middle]), np.uint64(indptr[middle + 1])):
                sums[indices[link]] += weight * values[link]
        for entry in range(barred_indptr[r], barred_indptr[r + 1]):
            sums[barred_indices[entry]] = 0
        if visited > len(sums):
            shortlist.best_of_sums(sums, scale, every_column, keys, scores[r], columns[r])
            continue
        count, floor = 0, np.float32(0)
        for middle in left_indices[left_indptr[r] : left_indptr[r + 1]]:
            touched = indices[indptr[middle] : indptr[middle + 1]]
            count, floor = shortlist.drain(sums, scale, touched, keys, count, floor, scores.shape[1])
        shortlist.write_best(keys, count, scores[r], columns[r])


@inlined
def _stretch(items, places, positions, occurrence, window):  # type: ignore[no-untyped-def]
    """The first and one past the last position whose place is within the window of this occurrence's."""
    coming = np.int64(positions[min(occurrence + LOOK_AHEAD, len(positions) - 1)])
    prefetch_span(items, coming - window, coming + window)
    prefetch_span(places, coming - window, coming + window)
    first = last = np.int64(positions[occurrence])
    place = places[np.uint64(first)]
    while first > 0 and place - places[np.uint64(first - 1)] <= window:
        first -= 1
    while last < len(places) and places[np.uint64(last)] - place <= window:
        last += 1
    return np.uint64(first), np.uint64(last)


@kernel
def best_transitions(
    start: int, stop: int, occurrences: Sparse, items: Array, places: Array, weights: Array, scale: Array,
    scores: Array, columns: Array,
) -> None:  # fmt: skip
    """For items start..stop and for each table, the other items that come most often near them in users' timelines.

    items, places: (entries,), all timelines end to end. Entries of one moment share a place, and two users' places are
    far apart. occurrences: each item's positions in those. weights: (2 window + 1, LANE), each table's weight for the
    gaps from -window to window. scores, columns: (tables, items, n).
    """
    indptr, positions, _ = occurrences
    window = len(weights) // 2
    sums, touched = np.zeros((len(scale), LANE), np.float32), np.empty(len(scale) + 1, np.uint32)
    last_source = np.full(len(scale), -1, np.int32)  # This keeps an item from entering `touched` twice.
    keys = np.empty(shortlist.capacity(scores.shape[2]), np.int64)
    for item in range(start, stop):
        count = 0
        for occurrence in range(indptr[item], indptr[item + 1]):
            first, last = _stretch(items, places, positions, occurrence, window)
            origin = places[positions[occurrence]] - window
            for position in range(first, last):
                other = touched[np.uint64(count)] = items[position]
                count += last_source[other] != item
                last_source[other] = item
                store(sums, other, load(sums, other, ONE_LANE) + load(weights, places[position] - origin, ONE_LANE))
        sums[item] = 0
        for table in range(len(scores)):
            shortlist.best_of_sums(
                sums[:, table], scale, touched[:count], keys, scores[table, item], columns[table, item]
            )


@kernel
def vote_by_context(
    anchors: Sparse, contexts: Sparse, occurrences: Sparse, items: Array, places: Array, weights: Array, power: int,
    scores: Array, columns: Array,
) -> None:  # fmt: skip
    """Each user's best items by the votes of the stretches of timelines around their anchors' occurrences.

    A stretch's vote is weighted by its match with the user's context, raised to `power`. weights: (2, 2 window + 1),
    what an item counts at each gap in the match and in the vote. The timelines are as in `best_transitions`.
    """
    anchor_indptr, anchor_items, anchor_weights = anchors
    context_indptr, context_items, context_weights = contexts
    indptr, positions, _ = occurrences
    window, item_count = weights.shape[1] // 2, len(indptr) - 1
    marks, sums, ones = (
        np.zeros(item_count, np.float32),
        np.zeros(item_count, np.float32),
        np.ones(item_count, np.float32),
    )
    touched, keys = np.empty(item_count + 1, np.uint32), np.empty(shortlist.capacity(scores.shape[1]), np.int64)
    for u in range(len(scores)):
        for entry in range(context_indptr[u], context_indptr[u + 1]):
            marks[context_items[entry]] = context_weights[entry]
        count = 0
        for entry in range(anchor_indptr[u], anchor_indptr[u + 1]):
            for occurrence in range(indptr[anchor_items[entry]], indptr[anchor_items[entry] + 1]):
                first, last = _stretch(items, places, positions, occurrence, window)
                origin, match = places[positions[occurrence]] - window, np.float32(0)
                for other in range(first, last):
                    match += marks[items[other]] * weights[0, np.uint64(places[other] - origin)]
                say = anchor_weights[entry] * match**power
                for other in range(first, last):
                    touched[np.uint64(count)] = items[other]
                    count += sums[items[other]] == 0
                    # A sum of 0 marks an untouched item, so no vote may be 0.
                    sums[items[other]] += max(say * weights[1, np.uint64(places[other] - origin)], np.float32(1e-30))
        for entry in range(context_indptr[u], context_indptr[u + 1]):
            marks[context_items[entry]] = 0
        shortlist.best_of_sums(sums, ones, touched[:count], keys, scores[u], columns[u])


@kernel
def local_regressions(start: int, stop: int, gram: Sparse, diagonal: Array, steps: int, weights: Array) -> None:
    """Regress each of items start..stop on the first neighbours in its row of `gram`, by conjugate gradients.

    gram: the largest entries of X' X off its diagonal. diagonal: (items,), with the penalty. weights: (items, n).
    """
    indptr, indices, values = gram
    n = weights.shape[1]
    slot_of = np.full(len(diagonal), n, np.uint16)
    # Rows are padded by LANE, so that the entries of a column do not all map to one cache set.
    system, shared = np.empty((n, n + LANE), np.float32), np.empty(len(diagonal) + 1, np.uint64)
    work = np.empty((4, n), np.float32)
    residual, scaling, direction, image = work[0], work[1], work[2], work[3]
    for item in range(start, stop):
        neighbours = indices[indptr[item] : min(indptr[item] + n, indptr[item + 1])]
        count = len(neighbours)
        system[:] = 0
        for a in range(count):
            slot_of[neighbours[a]] = a
        size = np.float32(0)
        for a in range(count):
            coming = neighbours[min(a + 1, count - 1)]
            prefetch_span(indices, indptr[coming], indptr[coming + 1])
            prefetch_span(values, indptr[coming], indptr[coming + 1])
            # Few of a neighbour's links lead to another neighbour. Those are collected first, with no branch.
            found = np.uint64(0)
            for link in range(np.uint64(indptr[neighbours[a]]), np.uint64(indptr[neighbours[a] + 1])):
                shared[found] = link
                found += np.uint64(slot_of[indices[link]] < n)
            for link in shared[:found]:
                b = slot_of[indices[link]]
                system[a, b] = system[b, a] = values[link]
            system[a, a] = diagonal[neighbours[a]]
            residual[a], scaling[a] = values[indptr[item] + a], 1 / diagonal[neighbours[a]]
            direction[a] = residual[a] * scaling[a]
            size += residual[a] * direction[a]
        for neighbour in neighbours:
            slot_of[neighbour] = n
        weights[item] = 0
        negligible = np.float32(1e-6) * size
        for _ in range(steps):
            curvature = np.float32(0)
            for a in range(count):
                total = np.float32(0)
                for b in range(count):
                    total += system[a, b] * direction[b]
                image[a] = total
                curvature += total * direction[a]
            if size <= negligible or curvature <= 0:  # With entries missing, the system can be indefinite.
                break
            length, previous, size = size / curvature, size, np.float32(0)
            for a in range(count):
                weights[item, a] += length * direction[a]
                residual[a] -= length * image[a]
                size += residual[a] * residual[a] * scaling[a]
            for a in range(count):
                direction[a] = residual[a] * scaling[a] + size / previous * direction[a]


@kernel
def follow_links(
    lanes: Lanes, history: Sparse, weightings: Array, links: Sparse, item_count: int, candidates: Array, out: Array
) -> None:
    """out[w, u, c] = the sum, over user u's history, of its weighting w times the link to candidates[u, c].

    weightings: (history entries, width). candidates: (users, n), in which only the first of equal items is scored.
    """
    history_indptr, history_items, _ = history
    indptr, indices, values = links
    users, n = candidates.shape
    spare_of = (n + np.arange(item_count) % SPARE_ROWS).astype(np.uint16)
    slot_of = spare_of.copy()
    sums = np.empty((n + SPARE_ROWS, weightings.shape[1]), np.float32)
    for u in range(users):
        sums[:] = 0
        for slot in range(n - 1, -1, -1):
            slot_of[candidates[u, slot]] = slot
        for entry in range(history_indptr[u], history_indptr[u + 1]):
            source, weights = history_items[entry], load(weightings, entry, lanes)
            for link in range(np.uint64(indptr[source]), np.uint64(indptr[source + 1])):
                row = slot_of[indices[link]]
                store(sums, row, load(sums, row, lanes) + values[link] * weights)
        for slot in range(n):
            slot_of[candidates[u, slot]] = spare_of[candidates[u, slot]]
            for weighting in range(len(out)):
                out[weighting, u, slot] = sums[slot, weighting]


@kernel
def follow_dense_links(histories: tuple[Sparse, ...], panels: Array, size: int, out: Array) -> None:
    """out[h] = histories[h] @ a dense matrix of this size, given as panels.

    The matrix is far larger than the cache, so each panel is used for all users and histories before the next.
    """
    _, users, width = out.shape
    for panel in range(len(panels) // size):
        for h, (indptr, indices, values) in enumerate(histories):
            for u in range(users):
                total = filled(0, _PANEL_LANES)
                for entry in range(np.uint64(indptr[u]), np.uint64(indptr[u + 1])):
                    total = total + values[entry] * load(panels, panel * size + indices[entry], _PANEL_LANES)
                store(out, (h * users + u) * (width // PANEL) + panel, total)


@kernel
def best_of_dense(dense: Array, scale: Array, barred: Sparse, scores: Array, columns: Array) -> None:
    """As `best_of_product`, for a product that is there already."""
    barred_indptr, barred_indices, _ = barred
    every_column = np.arange(len(scale)).astype(np.uint32)
    keys = np.empty(shortlist.capacity(scores.shape[1]), np.int64)
    for r in range(len(dense)):
        sums = dense[r].copy()
        for entry in range(barred_indptr[r], barred_indptr[r + 1]):
            sums[barred_indices[entry]] = 0
        shortlist.best_of_sums(sums, scale, every_column, keys, scores[r], columns[r])
