"""The truncated SVD of the centred ratings."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from scipy.sparse.linalg import LinearOperator, svds

from mfcore.data.centring import Centring
from mfcore.data.rows import Rows
from mfcore.kernels.dense import principal_factors
from mfcore.models.ridge import Side
from mfcore.models.trainer import Auto, Factors, Problem, RatingTrainer, State

USUAL_RANK = 10


class SVD(RatingTrainer):
    """The best approximation at this rank of the centred matrix, whose missing entries count as 0."""

    name: ClassVar[str] = "svd"

    factors: Factors | Auto = "auto"
    """The rank. "auto" starts from 10, and is tuned by a run."""
    centring: Centring = "user"
    """What is subtracted before training, and added back in the model."""

    @property
    def is_tunable(self) -> bool:
        return self.factors == "auto"

    def rank(self, problem: Problem) -> int:
        return round(USUAL_RANK / problem.strength) if self.factors == "auto" else self.factors

    def rounds(self, problem: Problem) -> Iterator[State]:
        rows = problem.centred.by_user
        left, right = self.truncated(problem)
        yield state_of(left, right, rows.residuals(left, right), 1.0)

    def truncated(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """The user and item factors whose product is the truncated SVD."""
        by_user, by_item = problem.centred.by_user, problem.centred.by_item
        shape, rank = (len(by_user), len(by_item)), self.rank(problem)
        if min(shape) <= rank or not by_user.values.any():
            # ARPACK takes neither. With so few rows or columns, the matrix is its own factor.
            identity = np.eye(min(shape), min(*shape, rank), dtype=np.float32)
            left, right = (by_user @ identity, identity) if shape[1] <= shape[0] else (identity, by_item @ identity)
            return principal_factors(left, right, rank)

        def forward(vectors: np.ndarray) -> np.ndarray:
            return by_user @ vectors.reshape(len(vectors), -1)

        def backward(vectors: np.ndarray) -> np.ndarray:
            return by_item @ vectors.reshape(len(vectors), -1)

        matrix = LinearOperator(
            shape, matvec=forward, rmatvec=backward, matmat=forward, rmatmat=backward, dtype=np.float32
        )
        u, singular_values, vt = svds(matrix, rank, tol=1e-3, rng=problem.random)
        return principal_factors(u * singular_values, vt.T, rank)


def state_of(left: np.ndarray, right: np.ndarray, residuals: Rows, done: float) -> State:
    users, items = (Side(factors, np.zeros(len(factors), np.float32)) for factors in (left, right))
    loss = float(np.square(residuals.values).mean(dtype=np.float64))
    return State(users, items, left.shape[1], loss, done)
