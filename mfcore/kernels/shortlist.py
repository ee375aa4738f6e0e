"""Keeping the n best while scores stream past.

Scores that beat a floor are appended to a buffer of keys. When it is full, it is cut back and the floor rises. Cutting
and sorting only count, which vectorises and seldom branches, so this is several times quicker than a heap.
"""

import numpy as np

from mfcore.kernels.simd import inlined, kernel

Array = np.ndarray

EMPTY = -1
# Above this many keys, sorting by counting costs more than an ordinary sort.
MOST_COUNTED = 600
_LOW_HALF, _MAGNITUDE = 0xFFFFFFFF, 0x7FFFFFFF


@inlined
def capacity(n):  # type: ignore[no-untyped-def]
    return 2 * n + 8


@inlined
def key_of(score, place):  # type: ignore[no-untyped-def]
    """A whole number that is larger for a higher score, and of equal scores for the earlier place."""
    bits = np.int64(np.float32(score).view(np.int32))
    return (bits ^ (bits >> 31) & _MAGNITUDE) << 32 | _LOW_HALF - np.int64(place)


@inlined
def _score_of(key):  # type: ignore[no-untyped-def]
    return np.int32((key >> 32) ^ (key >> 63) & _MAGNITUDE).view(np.float32)


@kernel
def cut_back(keys: Array, count: int, n: int) -> tuple[int, np.float32]:
    """Move the best of keys[:count], n or a few more, to the front. Returns their number and their lowest score."""
    low = high = keys[0]
    for at in range(count):
        low, high = min(low, keys[at]), max(high, keys[at])
    kept = count
    while kept > n + n // 4:  # A bisection: at least n keys reach `low`, and fewer are over `high`.
        middle = (low | high) - ((low ^ high) >> 1)  # The mean, rounded up and with no overflow.
        reaching = 0
        for at in range(count):
            reaching += keys[at] >= middle
        if reaching >= n:
            low, kept = middle, reaching
        else:
            high = middle - 1
    kept, lowest = 0, np.iinfo(np.int64).max
    for at in range(count):
        key = keys[kept] = keys[at]
        kept += key >= low
    for at in range(kept):
        lowest = min(lowest, keys[at])
    return kept, _score_of(lowest)


@kernel
def write_best(keys: Array, count: int, scores: Array, places: Array) -> None:
    """Fill scores and places (n,) from keys[:count], best first, and with EMPTY where those run out."""
    n = len(scores)
    if count > n:
        count, _ = cut_back(keys, count, n)
    if count > MOST_COUNTED:
        keys[:count].sort()
    for at in range(count):
        key, rank = keys[at], count - 1 - at
        if count <= MOST_COUNTED:
            rank = 0
            for other in range(count):
                rank += keys[other] > key
        if rank < n:
            scores[rank], places[rank] = _score_of(key), _LOW_HALF - (key & _LOW_HALF)
    for rank in range(count, n):
        scores[rank], places[rank] = -np.inf, EMPTY


@inlined
def drain(sums, scale, columns, keys, count, floor, n):  # type: ignore[no-untyped-def]
    """Offer sums[c] x scale[c] for each of the columns, and set those sums back to 0. Returns the count and floor."""
    for column in columns:
        score = sums[column] * scale[column]
        sums[column] = 0
        if score > floor:
            keys[count] = key_of(score, column)
            count += 1
            if count == len(keys):
                count, floor = cut_back(keys, count, n)
    return count, floor


@inlined
def best_of_sums(sums, scale, columns, keys, scores, places):  # type: ignore[no-untyped-def]
    """Drain these columns, and write the best positive ones."""
    count, _ = drain(sums, scale, columns, keys, 0, np.float32(0), len(scores))
    write_best(keys, count, scores, places)
