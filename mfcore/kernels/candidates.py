"""Choosing each user's candidates, and scoring them by vectors."""

import numpy as np

from mfcore.kernels import shortlist
from mfcore.kernels.simd import kernel

Array = np.ndarray


@kernel
def fuse_ranks(proposals: Array, credits: Array, item_count: int, scores: Array, items: Array) -> None:
    """Each user's best items by the sum of their credits.

    proposals: (users, places), with EMPTY for none. credits: (places,). scores, items: (users, n), best first.
    """
    sums, ones = np.zeros(item_count, np.float32), np.ones(item_count, np.float32)
    proposed = np.empty(proposals.shape[1], np.uint32)
    keys = np.empty(shortlist.capacity(scores.shape[1]), np.int64)
    for u in range(len(proposals)):
        count = 0
        for place, item in enumerate(proposals[u]):
            if item != shortlist.EMPTY:
                proposed[count] = item
                count += sums[item] == 0
                sums[item] += credits[place]
        shortlist.best_of_sums(sums, ones, proposed[:count], keys, scores[u], items[u])


@kernel
def candidate_products(user_vectors: Array, item_vectors: Array, candidates: Array, out: Array) -> None:
    """out[v, u, c] = user_vectors[v, u] . item_vectors[candidates[u, c]], for each of a user's vectors v."""
    for u in range(candidates.shape[0]):
        for slot in range(candidates.shape[1]):
            item = np.uint64(candidates[u, slot])
            for v in range(len(user_vectors)):
                total = np.float32(0)
                for k in range(item_vectors.shape[1]):
                    total += user_vectors[v, u, k] * item_vectors[item, k]
                out[v, u, slot] = total
