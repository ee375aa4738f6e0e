"""Building and reading sparse matrices."""

import numpy as np

from mfcore.data.ids import scramble
from mfcore.kernels.simd import Lanes, filled, inlined, kernel, load, store

Array = np.ndarray

_scramble = inlined(scramble)
_INFINITY_BITS = np.uint32(0x7F800000)


@kernel
def tally(keys: Array, counts: Array) -> None:
    """Add to counts[key] for each of keys (entries,)."""
    for key in keys:
        counts[key] += 1


@kernel
def scatter(keys: Array, indices: Array, payload: Array, cursor: Array, out_indices: Array, out_payload: Array) -> None:
    """Copy each entry to cursor[its key], and advance that cursor: the second half of a stable counting sort."""
    for entry in range(len(keys)):
        place = np.uint64(cursor[keys[entry]])
        cursor[keys[entry]] += 1
        out_indices[place] = indices[entry]
        out_payload[place] = payload[entry]


@kernel
def count_kept(indptr: Array, keep: Array, new_indptr: Array) -> None:
    """Fill in the row pointers of the matrix that has only the entries where `keep` is true."""
    kept = new_indptr[0] = 0
    for r in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[r]), np.uint64(indptr[r + 1])):
            kept += keep[entry]
        new_indptr[r + 1] = kept


@kernel
def compact(keep: Array, source: Array, out: Array) -> None:
    """out[:] = source[keep]. With no branch on the mask, this is several times quicker than NumPy."""
    entry = place = np.uint64(0)
    while place < len(out):
        out[place] = source[entry]
        place += np.uint64(keep[entry])
        entry += np.uint64(1)


@kernel
def pair_products(rows: Array, columns: Array, left: Array, right: Array, out: Array) -> None:
    """out[n] = left[rows[n]] . right[columns[n]], for matrices of any one width."""
    for pair in range(len(rows)):
        u, i = rows[pair], columns[pair]
        total = np.float32(0)
        for k in range(left.shape[1]):
            total += left[u, k] * right[i, k]
        out[pair] = total


@kernel
def multiply(
    lanes: Lanes, start: int, stop: int, indptr: Array, indices: Array, values: Array, dense: Array, out: Array
) -> None:
    """Rows start..stop of sparse @ dense, into out (stop - start, width). dense: (columns, width)."""
    for r in range(start, stop):
        total = filled(0, lanes)
        for entry in range(indptr[r], indptr[r + 1]):
            total = total + values[np.uint64(entry)] * load(dense, indices[np.uint64(entry)], lanes)
        store(out, r - start, total)


@kernel
def add_cooccurrences(
    start: int, stop: int, item_indptr: Array, item_users: Array, item_values: Array,
    user_indptr: Array, user_items: Array, user_values: Array, out: Array,
) -> None:  # fmt: skip
    """Add rows start..stop of the lower triangle of X' X to out (items, items). X's rows by user are sorted."""
    for i in range(start, stop):
        for entry in range(item_indptr[i], item_indptr[i + 1]):
            u, value = item_users[entry], item_values[entry]
            for other in range(user_indptr[u], user_indptr[u + 1]):
                j = user_items[np.uint64(other)]
                if j > i:
                    break
                out[np.uint64(i), j] += value * user_values[np.uint64(other)]


@kernel
def line_fits(start: int, stop: int, indptr: Array, indices: Array, values: Array, x: Array, out: Array) -> None:
    """out[0, r] = the sum of value x[index] over row r's entries, and out[1, r] that of x[index] squared."""
    for r in range(start, stop):
        product = square = np.float32(0)
        for entry in range(indptr[r], indptr[r + 1]):
            at = x[indices[np.uint64(entry)]]
            product += values[np.uint64(entry)] * at
            square += at * at
        out[0, r], out[1, r] = product, square


@kernel
def order_by_time(start: int, stop: int, indptr: Array, times: Array, order: Array, moments_back: Array) -> None:
    """For rows start..stop: the entries' positions, oldest first, and each entry's number of later distinct times."""
    for r in range(start, stop):
        first, last = indptr[r], indptr[r + 1] - 1
        for place, entry in enumerate(np.argsort(times[first : last + 1], kind="mergesort")):
            order[first + place] = first + entry
        later = 0
        for place in range(last, first - 1, -1):
            later += place < last and times[order[place]] != times[order[place + 1]]
            moments_back[order[place]] = later


@kernel
def fingerprint_rows(
    start: int, stop: int, indptr: Array, indices: Array, value_bits: Array, column_hashes: Array, out: Array
) -> None:
    """out[r] = a sum of hashes of row r's columns and float32 values. Every NaN counts as one value."""
    for r in range(start, stop):
        total = np.uint64(0)
        for entry in range(np.uint64(indptr[r]), np.uint64(indptr[r + 1])):
            bits = value_bits[entry]
            bits = _INFINITY_BITS if bits & _INFINITY_BITS == _INFINITY_BITS else bits
            total += _scramble(column_hashes[indices[entry]] << np.uint64(32) | np.uint64(bits))
        out[r] = total
