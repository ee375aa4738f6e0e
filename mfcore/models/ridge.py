"""Solving one side of a factorisation while the other is held: the step of ALS, Gibbs sampling and fold-in."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg

from mfcore.data.rows import Rows
from mfcore.kernels import ridge
from mfcore.kernels.dense import gram, times
from mfcore.kernels.simd import lanes_of, padded_zeros
from mfcore.threads import map_rows

HELD = -1.0  # As a bias constant: the bias does not move.
_NONE, _NO_MEAN = np.empty(0, np.float32), np.empty((0, 0), np.float32)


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


@dataclass(frozen=True)
class Penalty:
    """On a row with n ratings: (constant + n per_rating) |factors|^2 + (bias_constant + n bias_per_rating) bias^2."""

    constant: float
    per_rating: float = 0.0
    bias_constant: float = HELD
    bias_per_rating: float = 0.0


@dataclass(frozen=True, eq=False)
class Prior:
    """The penalty (x - mean)' precision (x - mean), where x is a row's factors, and last its bias if it has one.

    There is one mean for all rows, or one for each.
    """

    precision: np.ndarray
    mean: np.ndarray | None = None
    has_bias: bool = True


def solve(
    rows: Rows,
    side: Side,
    other: Side,
    prior: Penalty | Prior,
    steps: int,
    tolerance: float = 1e-12,
    confidence: float = 0.0,
    random: np.random.Generator | None = None,
) -> np.ndarray:
    """Take conjugate-gradient steps on `side`, in place, towards its best fit or, with `random`, a posterior draw.

    With `confidence`, the values are signals of implicit ALS, and the prior must hold the other side's Gram matrix.
    Returns each row's sum of squared errors from before the steps.
    """
    popularity = rows.column_counts / max(rows.size, 1)

    def run(own: Side, design: np.ndarray, squares: np.ndarray, mean: np.ndarray, penalty: Penalty) -> np.ndarray:
        terms = padded_zeros(4, design.shape[1])
        terms[ridge.CONSTANT], terms[ridge.ROOT_CONSTANT] = penalty.constant, np.sqrt(penalty.constant)
        terms[ridge.PER_RATING], terms[ridge.TYPICAL_SQUARE, : len(squares)] = penalty.per_rating, squares
        noise = _NONE if random is None else random.standard_normal(_pool_size(rows) + design.shape[1], np.float32)
        settings = (terms, np.float32(penalty.bias_constant), np.float32(penalty.bias_per_rating), noise, steps)
        work = partial(_solve_block, (design, other.bias, other.weights()), settings, tolerance, confidence)
        own.factors[:], own.bias[:], squared_error = rows.stacked(work, own.factors, own.bias, side.weights(), mean)
        return squared_error

    if isinstance(prior, Penalty):
        sample = slice(None, None, len(other.bias) // 4096 + 1)
        squares = np.average(np.square(other.factors[sample]), axis=0, weights=popularity[sample] + 1e-12)
        return run(side, other.factors, squares, _NO_MEAN, prior)

    # In this basis the prior is the identity and the average row's system is diagonal, so few steps suffice.
    k = len(prior.precision) - prior.has_bias
    design, current = other.factors[:, :k], side.factors[:, :k]
    if prior.has_bias:
        design, current = np.column_stack([design, np.ones_like(other.bias)]), np.column_stack([current, side.bias])
    squares, basis = scipy.linalg.eigh(gram(design, weights=popularity), prior.precision, check_finite=False)
    into_basis = prior.precision @ basis
    own = Side(_rotated(current, into_basis), np.zeros_like(side.bias) if prior.has_bias else side.bias)
    mean = _NO_MEAN if prior.mean is None else _rotated(np.broadcast_to(prior.mean, current.shape), into_basis)
    squared_error = run(own, _rotated(design, basis), np.maximum(squares, 0), mean, Penalty(1.0))
    solution = times(own.factors[:, : len(basis)], basis.T)
    side.factors[:, :k] = solution[:, :k]
    if prior.has_bias:
        side.bias[:] = solution[:, k]
    return squared_error


def _solve_block(
    other: tuple, settings: tuple, tolerance: float, confidence: float,
    rows: Rows, factors: np.ndarray, bias: np.ndarray, weight: np.ndarray, mean: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    targets, extra = rows.values, _NONE
    if confidence:
        # (1 + c) (1 - s)^2 is s^2, which the Gram matrix has, plus c (1 + 1 / c - s)^2 and a constant.
        extra = np.float32(confidence) * rows.values
        targets = 1 + 1 / extra
    squared_error = np.empty(len(rows), np.float32)
    arguments = (
        *(rows.indptr, rows.indices, targets, extra, *other),
        *(factors, bias, weight, squared_error, mean, *settings, np.float32(tolerance)),
    )
    map_rows(lambda start, stop: ridge.solve_rows(lanes_of(factors), start, stop, *arguments), rows.indptr)
    return factors, bias, squared_error


def _rotated(matrix: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    out = padded_zeros(len(matrix), len(rotation))
    times(matrix, rotation, out=out[:, : len(rotation)])
    return out


def _pool_size(rows: Rows) -> int:
    """Rows read their noise from one pool, each at its own offset: far cheaper than a draw for each rating."""
    return 2 ** int(np.clip(np.log2(rows.size + 1), 10, 16))
