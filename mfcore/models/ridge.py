"""Solving one side of a factorisation while the other is held: the step of ALS, Gibbs sampling and fold-in."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg

from mfcore.data.rows import Rows
from mfcore.kernels import ridge
from mfcore.kernels.dense import gram, matmul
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


@dataclass(frozen=True)
class Effort:
    """How far each row is solved by conjugate gradients, and for implicit ALS how much a picked pair weighs."""

    steps: int
    tolerance: float = 1e-12  # A row stops early once its squared residual has fallen to this share.
    confidence: float = 0.0
    relaxation: float = 1.0  # Multiplies each row's move. Below 2, the move still lowers the loss.


def solve(
    rows: Rows,
    side: Side,
    other: Side,
    prior: Penalty | Prior,
    effort: Effort,
    random: np.random.Generator | None = None,
) -> np.ndarray:
    """Move `side`, in place, towards its best fit or, with `random`, towards a posterior draw.

    With a confidence, the values are signals of implicit ALS, and the prior must hold the other side's Gram matrix.
    Returns each row's sum of squared errors from before the move.
    """
    regression = Regression.on(other, prior, rows.column_counts)
    if isinstance(prior, Penalty):
        return regression.improve(rows, side, effort, random)

    k, to_basis = len(prior.precision) - prior.has_bias, prior.precision @ regression.basis
    factors = side.factors[:, :k]
    if not prior.has_bias:  # The basis can be changed in place, which spares two copies of the side.
        matmul(factors, to_basis, out=factors)
        squared_error = regression.improve(rows, side, effort, random)
        matmul(factors, regression.basis.T, out=factors)
        return squared_error

    own = Side(_rotated(np.column_stack([factors, side.bias]), to_basis), np.zeros_like(side.bias), side.weight)
    squared_error = regression.improve(rows, own, effort, random)
    solution = matmul(own.factors[:, : k + 1], regression.basis.T)
    factors[:], side.bias[:] = solution[:, :k], solution[:, k]
    return squared_error


@dataclass(frozen=True, eq=False)
class Regression:
    """The fixed side of an alternating step, made ready for rows to be fitted to it.

    For a `Prior`, it is expressed in a basis in which the prior is the identity and the average row's system is
    diagonal, so that few steps suffice. In any basis, a prediction is both biases plus the product of the factors.
    """

    other: Side
    typical_squares: np.ndarray  # The mean square of each factor over the entries, which is the preconditioner.
    penalty: Penalty
    basis: np.ndarray
    mean: np.ndarray  # The prior's mean is empty, or has one row for all, or one for each.

    @classmethod
    def on(cls, other: Side, prior: Penalty | Prior, counts: np.ndarray) -> "Regression":
        """`counts` is the number of ratings of each row of the fixed side."""
        shares = counts / max(counts.sum(), 1)
        if isinstance(prior, Penalty):
            sample = slice(None, None, len(other.bias) // 4096 + 1)
            squares = np.average(np.square(other.factors[sample]), axis=0, weights=shares[sample] + 1e-12)
            return cls(other, squares, prior, _NO_MEAN, _NO_MEAN)
        design = other.factors[:, : len(prior.precision) - prior.has_bias]
        if prior.has_bias:
            design = np.column_stack([design, np.ones_like(other.bias)])
        squares, basis = scipy.linalg.eigh(gram(design, weights=shares), prior.precision, check_finite=False)
        mean = _NO_MEAN if prior.mean is None else _rotated(np.atleast_2d(prior.mean), prior.precision @ basis)
        return cls(Side(_rotated(design, basis), other.bias, other.weight), squares.clip(0), Penalty(1.0), basis, mean)

    def solved(self, rows: Rows, effort: Effort) -> Side:
        """Fit these rows, starting at the prior's mean. Each depends on its own entries alone."""
        own = Side.zeros(len(rows), self.other.factors.shape[1])
        own.factors[:] = self.mean if len(self.mean) else 0
        self.improve(rows, own, effort)
        return own

    def improve(self, rows: Rows, own: Side, effort: Effort, random: np.random.Generator | None = None) -> np.ndarray:
        """Move `own`, which is in this basis. Returns each row's sum of squared errors from before the move."""
        other, penalty, width = self.other, self.penalty, self.other.factors.shape[1]
        terms = padded_zeros(4, width)
        terms[ridge.CONSTANT], terms[ridge.ROOT_CONSTANT] = penalty.constant, np.sqrt(penalty.constant)
        terms[ridge.PER_RATING] = penalty.per_rating
        terms[ridge.TYPICAL_SQUARE, : len(self.typical_squares)] = self.typical_squares
        noise = _NONE if random is None else random.standard_normal(_pool_size(rows) + width, np.float32)
        # Scaling the noise down keeps an over-relaxed move a draw from the posterior. This is Adler's over-relaxation.
        noise = noise * np.float32(np.sqrt(2 / effort.relaxation - 1))
        prior = terms, np.float32(penalty.bias_constant), np.float32(penalty.bias_per_rating)
        work = partial(_solve_block, (other.factors, other.bias, other.weights()), prior, noise, effort)
        mean = np.repeat(self.mean, len(rows), axis=0) if len(self.mean) == 1 else self.mean
        own.factors[:], own.bias[:], squared_error = rows.stacked(work, own.factors, own.bias, own.weights(), mean)
        return squared_error


def _solve_block(
    other: tuple, prior: tuple, noise: np.ndarray, effort: Effort,
    rows: Rows, factors: np.ndarray, bias: np.ndarray, weight: np.ndarray, mean: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    squared_error = np.empty(len(rows), np.float32)
    entries, own = (*rows.arrays, np.float32(effort.confidence)), (factors, bias, weight)
    limits = effort.steps, np.float32(effort.tolerance), np.float32(effort.relaxation)
    arguments = entries, other, own, (mean, *prior), noise, limits, squared_error
    map_rows(lambda start, stop: ridge.solve_rows(lanes_of(factors), start, stop, *arguments), rows.indptr)
    return factors, bias, squared_error


def _rotated(matrix: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    out = padded_zeros(len(matrix), len(rotation))
    matmul(matrix, rotation, out=out[:, : len(rotation)])
    return out


def _pool_size(rows: Rows) -> int:
    """Rows read their noise from one pool, each at its own offset: far cheaper than a draw for each rating."""
    return 2 ** int(np.clip(np.log2(rows.size + 1), 10, 16))
