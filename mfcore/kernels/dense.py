"""Products of tall matrices on the thread budget. The pieces are of fixed size, so sums never depend on threads."""

import numpy as np

from mfcore.threads import map_slices

ROWS_PER_JOB = 2048


def times(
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
    return times(left, to_left @ u[:, :rank] * root), times(right, to_right @ vt[:rank].T * root)


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Invert a positive definite float32 matrix in place, by halves.

    LAPACK's own routine is one long call on one thread. This is nearly all products, which the budget shares out.
    """
    half = len(matrix) // 2
    if half < 64:
        matrix[:] = np.linalg.inv(matrix)
        return matrix
    top, corner, bottom = matrix[:half, :half], matrix[:half, half:], matrix[half:, half:]
    solved = times(inverse(top), corner, rows_per_job=512)
    bottom -= times(corner.T, solved, rows_per_job=512)
    corner[:] = -times(solved, inverse(bottom), rows_per_job=512)
    top -= times(corner, solved.T, rows_per_job=512)
    matrix[half:, :half] = corner.T
    return matrix
