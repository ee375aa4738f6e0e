"""Matrix factorisation with orthogonal columns."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from mfcore.data.centring import BASELINE_SWEEPS, mean_square, without_biases
from mfcore.data.rows import Rows
from mfcore.kernels.dense import gram
from mfcore.models.als import SMALL_PROBLEM
from mfcore.models.ridge import Effort, Penalty, Side, solve
from mfcore.models.trainer import Auto, Count, Factors, PenalisedTrainer, Problem, State


class Orthogonal(PenalisedTrainer):
    """Minimises the objective of `als`, with the columns of P mutually orthogonal, and those of Q too.

    After the biases, each round learns one pair of columns on what the earlier ones left. A step follows the gradient,
    scaled by each row's curvature and projected off the earlier columns.
    """

    name: ClassVar[str] = "orthogonal"

    factors: Factors = 16
    """The most pairs of columns."""
    steps: Count | Auto = "auto"
    """The steps on each side for each pair. "auto" is 12, and 200 for fewer than 10,000 ratings."""

    def patience(self, problem: Problem) -> float:
        return 3

    def rounds(self, problem: Problem) -> Iterator[State]:
        centred, penalty = problem.centred, self.penalty(problem)
        users, items = (Side.zeros(len(rows), self.factors) for rows in (centred.by_user, centred.by_item))
        for _ in range(BASELINE_SWEEPS // 2):  # With all factors at 0, only the biases move.
            solve(centred.by_item, items, users, penalty, Effort(steps=1))
            solve(centred.by_user, users, items, penalty, Effort(steps=1))
        by_user = without_biases(centred.by_user, users.bias, items.bias)
        by_item = without_biases(centred.by_item, items.bias, users.bias)
        usual_steps = 200 if len(problem.ratings) < SMALL_PROBLEM else 12
        steps = usual_steps if self.steps == "auto" else self.steps
        for k in range(self.factors):
            if k < min(len(by_user), len(by_item)):
                q = _projected(problem.random.normal(0, 1, len(by_item)), np.ones(len(by_item)), items.factors[:, :k])
                for _ in range(steps):
                    p = _step(by_user, q, penalty, users.factors[:, :k])
                    q = _step(by_item, p, penalty, items.factors[:, :k])
                users.factors[:, k], items.factors[:, k] = p, q
                by_user = by_user.residuals(p[:, None], q[:, None])
                by_item = by_item.residuals(q[:, None], p[:, None])
            yield State(users, items, self.factors, mean_square(by_user), (k + 1) / self.factors)


def _step(residuals: Rows, other: np.ndarray, penalty: Penalty, earlier: np.ndarray) -> np.ndarray:
    """With the other column held, each row's objective is a parabola, so one scaled step reaches the best column."""
    pull, curvature = residuals.line_fits(other)
    curvature += penalty.constant + penalty.per_rating * residuals.counts + 1e-12
    return _projected(pull / curvature, 1 / curvature, earlier)


def _projected(column: np.ndarray, freedom: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The nearest column that is orthogonal to the earlier ones, where a row moves in proportion to its freedom."""
    lengths = np.linalg.norm(earlier, axis=0)
    basis = earlier[:, lengths > 0] / lengths[lengths > 0].astype(np.float64)
    if basis.size:
        column = column - freedom * (basis @ np.linalg.lstsq(gram(basis, weights=freedom), column @ basis)[0])
        column -= basis @ (column @ basis)  # What rounding left.
    return column * (np.abs(column).max() > 1e-6)
