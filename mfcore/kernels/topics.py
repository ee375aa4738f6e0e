"""The expectation step of topic models."""

import numpy as np

from mfcore.kernels.simd import Lanes, dot, filled, kernel, load, store

Array = np.ndarray


@kernel
def topic_counts(
    lanes: Lanes, start: int, stop: int, indptr: Array, indices: Array, values: Array,
    own: Array, other: Array, out: Array,
) -> None:  # fmt: skip
    """Share each entry's value among the topics in proportion to own[row] x other[index], and sum the shares by row.

    own, out: (rows, width). other: (columns, width).
    """
    for r in range(start, stop):
        weights, total = load(own, r, lanes), filled(0, lanes)
        for entry in range(indptr[r], indptr[r + 1]):
            theirs = load(other, indices[np.uint64(entry)], lanes)
            total = total + (values[np.uint64(entry)] / (dot(weights, theirs) + np.float32(1e-30))) * theirs
        store(out, r, weights * total)
