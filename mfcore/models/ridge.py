"""Solving one side of a factorisation while the other is held: the step of ALS, Gibbs sampling and fold-in."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from mfcore.data.rows import Rows
from mfcore.kernels import ridge
from mfcore.kernels.dense import gram, times
from mfcore.kernels.simd import lanes_of, padded, padded_zeros
from mfcore.threads import map_rows

HELD = -1.0  # As a bias precision: the bias does not move.
_NONE = np.empty(0, np.float32)


@dataclass(eq=False)
class Side:
    """The users' or the items' half of a model in training."""

    factors: np.ndarray  # float32 (rows, width), padded with zeros to whole lanes
    bias: np.ndarray  # float32 (rows,)
    weight: np.ndarray | None = None  # float32 (rows,): how much each row's ratings count, if not all alike

    @classmethod
    def zeros(cls, rows: int, factors: int) -> "Side":
        return cls(padded_zeros(rows, factors), np.zeros(rows, np.float32))

    @classmethod
    def random(cls, rows: int, factors: int, size: float, random: np.random.Generator) -> "Side":
        """Factors of about this length in all."""
        side = cls.zeros(rows, factors)
        draws = random.integers(-127, 128, (rows, factors), np.int8)
        np.multiply(draws, np.float32(size / 73.6 / np.sqrt(factors)), out=side.factors[:, :factors])
        return side

    def weights(self) -> np.ndarray:
        return np.ones_like(self.bias) if self.weight is None else self.weight


@dataclass(frozen=True, eq=False)
class Prior:
    """The penalty on a row with n ratings, factors x and bias b, beside its sum of squared errors:

        (x - mean)' (precision + n per_rating) (x - mean) + (bias_precision + n bias_per_rating) (b - bias_mean)^2

    precision is a number or a matrix; per_rating goes only with a number. Means are for all rows, or one for each.
    """

    precision: float | np.ndarray
    per_rating: float = 0.0
    bias_precision: float = HELD
    bias_per_rating: float = 0.0
    mean: np.ndarray | None = None
    bias_mean: float | np.ndarray = 0.0


def solve(
    rows: Rows,
    side: Side,
    other: Side,
    prior: Prior,
    steps: int,
    confidence: np.ndarray = _NONE,
    random: np.random.Generator | None = None,
) -> np.ndarray:
    """Take conjugate-gradient steps on `side`, in place, towards its best fit or, with `random`, a posterior draw.

    Returns each row's sum of squared errors from before the steps.
    """
    width = side.factors.shape[1]
    factors, design, mean = side.factors, other.factors, prior.mean
    terms = padded_zeros(4, width)
    popularity = rows.column_counts / max(len(rows.indices), 1)
    basis = None
    if isinstance(prior.precision, np.ndarray):
        # In this basis the prior is the identity and the average row's system is diagonal, so few steps suffice.
        k = len(prior.precision)
        squares, basis = scipy.linalg.eigh(gram(design[:, :k], weights=popularity), prior.precision)
        into_basis = prior.precision @ basis
        factors, design = _rotated(factors, into_basis), _rotated(design, basis)
        mean = None if mean is None else _rotated(np.atleast_2d(mean), into_basis)
        terms[ridge.CONSTANT], terms[ridge.TYPICAL_SQUARE, :k] = 1, np.maximum(squares, 0)
    else:
        sample = slice(None, None, len(design) // 4096 + 1)
        terms[ridge.CONSTANT], terms[ridge.PER_RATING] = prior.precision, prior.per_rating
        terms[ridge.TYPICAL_SQUARE] = np.average(np.square(design[sample]), axis=0, weights=popularity[sample] + 1e-12)
        mean = None if mean is None else padded(np.atleast_2d(mean))
    terms[ridge.ROOT_CONSTANT] = np.sqrt(terms[ridge.CONSTANT])

    squared_error = np.empty(len(rows), np.float32)
    if mean is not None and len(mean) != len(rows):
        mean = np.repeat(mean, len(rows), axis=0)
    arguments = (
        *(rows.indptr, rows.indices, rows.values, confidence, design, other.bias, other.weights()),
        *(factors, side.bias, side.weights(), squared_error, terms[:0] if mean is None else mean),
        *(np.full(len(rows), prior.bias_mean, np.float32), terms),
        *(np.float32(prior.bias_precision), np.float32(prior.bias_per_rating)),
        _NONE if random is None else random.standard_normal(_pool_size(rows) + width, np.float32),
        steps,
    )
    map_rows(lambda start, stop: ridge.solve_rows(lanes_of(design), start, stop, *arguments), rows.indptr)
    if basis is not None:
        times(factors[:, :k], basis.T, out=side.factors[:, :k])
    return squared_error


def _rotated(matrix: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    out = padded_zeros(len(matrix), len(rotation))
    times(matrix[:, : len(rotation)], rotation, out=out[:, : len(rotation)])
    return out


def _pool_size(rows: Rows) -> int:
    """Rows read their noise from one pool, each at its own offset: far cheaper than a draw for each rating."""
    return 2 ** int(np.clip(np.log2(len(rows.indices) + 1), 10, 16))
