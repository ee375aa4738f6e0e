"""What the scorers that give users and items vectors share."""

import numpy as np

from mfcore.kernels import candidates as kernels


def products(user_vectors: np.ndarray, item_vectors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The products (kinds, users, candidates) of user vectors (kinds, users, k) with their candidates' vectors."""
    out = np.empty((len(user_vectors), *candidates.shape), np.float32)
    user_vectors, item_vectors = (np.ascontiguousarray(array, np.float32) for array in (user_vectors, item_vectors))
    kernels.candidate_products(user_vectors, item_vectors, candidates, out)
    return out


def unit(vectors: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Scale each vector to length 1. One of zeros stays so."""
    lengths = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))[..., None]
    return np.divide(vectors, np.maximum(lengths, np.float32(1e-18)), out=out, order="C")
