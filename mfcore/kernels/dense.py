"""Products of tall matrices on the thread budget. The pieces are of fixed size, so sums never depend on threads."""

import numpy as np

from mfcore.threads import map_slices

ROWS_PER_JOB = 2048


def matmul(
    tall: np.ndarray, small: np.ndarray, out: np.ndarray | None = None, rows_per_job: int = ROWS_PER_JOB
) -> np.ndarray:
    """tall @ small, in float32."""
    small = small.astype(np.float32, copy=False)
    result = np.empty((len(tall), small.shape[1]), np.float32) if out is None else out
    map_slices(lambda rows: np.matmul(tall[rows], small, out=result[rows]), len(tall), rows_per_job)
    return result


def gram(left: np.ndarray, right: np.ndarray | None = None, *, weights: np.ndarray | None = None) -> np.ndarray:
    """left.T @ right or, with no right, left.T @ diag(weights) @ left. In float64."""

    def part(rows: slice) -> np.ndarray:
        # The same array on both sides lets BLAS do half the work.
        scaled = left[rows] if weights is None else left[rows] * np.sqrt(weights[rows, None], dtype=np.float32)
        return scaled.T @ (scaled if right is None else right[rows])

    return np.array(map_slices(part, len(left), ROWS_PER_JOB), np.float64).sum(axis=0)


def whitener(gram_matrix: np.ndarray) -> np.ndarray:
    """W with W.T @ gram @ W = I, strongest direction first. Directions lost in rounding become columns of zeros."""
    strengths, directions = np.linalg.eigh(gram_matrix)
    is_real = strengths > 1e-6 * strengths[-1]
    return (directions * is_real / np.sqrt(np.where(is_real, strengths, 1)))[:, ::-1]


def principal_factors(
    left: np.ndarray, right: np.ndarray, rank: int, weights: tuple[np.ndarray | None, np.ndarray | None] = (None, None)
) -> tuple[np.ndarray, np.ndarray]:
    """The best approximation of left @ right.T at this rank, with rows and columns weighted, as two factors.

    Their columns are orthogonal under the weights, equally long on both sides, and in falling order of strength.
    """
    grams = [gram(side, weights=weight) for side, weight in zip((left, right), weights, strict=True)]
    to_left, to_right = map(whitener, grams)
    u, strengths, vt = np.linalg.svd((grams[0] @ to_left).T @ (grams[1] @ to_right))
    root = np.sqrt(strengths[:rank])
    return matmul(left, to_left @ u[:, :rank] * root), matmul(right, to_right @ vt[:rank].T * root)


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Turn a positive definite float32 matrix, in place, into the inverse R of its lower Cholesky factor.

    The matrix's inverse is R' R. LAPACK's own routine is one long call on one thread that holds the GIL, while this
    works by halves and is nearly all products, which the budget shares out. Inverting the halves themselves would be
    shorter, but loses all precision in float32 on ordinary data.
    """
    half = len(matrix) // 2
    if half < 64:
        matrix[:] = np.tril(np.linalg.inv(np.linalg.cholesky(matrix)))
        return matrix
    top, corner, bottom = matrix[:half, :half], matrix[half:, :half], matrix[half:, half:]
    factor = matmul(corner, inverse_root(top).T, rows_per_job=512)
    bottom -= matmul(factor, factor.T, rows_per_job=512)
    corner[:] = -matmul(inverse_root(bottom), matmul(factor, top, rows_per_job=512), rows_per_job=512)
    matrix[:half, half:] = 0
    return matrix


def inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse of a positive definite float32 matrix, which is overwritten."""
    root, result = inverse_root(matrix), np.empty_like(matrix)

    def fill(rows: slice) -> None:
        # R is 0 above its diagonal and the result is symmetric, which spares five sixths of the work.
        part = root[rows.start :, rows].T @ root[rows.start :, : rows.stop]
        result[rows, : rows.stop], result[: rows.stop, rows] = part, part.T

    map_slices(fill, len(root), 256)
    return result
