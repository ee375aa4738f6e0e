"""Alternating least squares."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from mfcore.kernels.dense import gram, matmul
from mfcore.models.ridge import Effort, Side, solve
from mfcore.models.trainer import Amount, Count, PenalisedTrainer, Problem, State

# The fewer the ratings, the less a sweep costs, so the more exactly each row is solved.
SMALL_PROBLEM, LARGE_PROBLEM = 10_000, 300_000
# Each row steps past its own optimum, because the other side will move next. This is successive over-relaxation.
RELAXATION = 1.5


class ALS(PenalisedTrainer):
    """Minimises sum (r - offset - b_u - b_i - p_u . q_i)^2 + penalty.

    With the items held, each user's (p_u, b_u) is a ridge regression, and the other way round. Each sweep improves the
    last sweep's solutions by conjugate-gradient steps.
    """

    name: ClassVar[str] = "als"
    takes_shards: ClassVar[bool] = True

    iterations: Count = 15
    """The most sweeps over both sides."""
    tolerance: Amount = 1e-4
    """Stop once a sweep changes the loss by less than this share."""

    def rounds(self, problem: Problem) -> Iterator[State]:
        centred, penalty = problem.centred, self.penalty(problem)
        users = Side.zeros(len(centred.by_user), self.factors)
        items = Side.random(centred.by_user.columns, self.factors, 1.0, problem.random)
        previous = np.inf
        for sweep in range(1, self.iterations + 1):
            effort = _effort(len(problem.ratings), sweep)
            solve(centred.by_user, users, items, penalty, effort)
            item_losses = solve(centred.by_item, items, users, penalty, effort)
            loss = item_losses.sum(dtype=np.float64) / len(problem.ratings)
            yield State(users, items, self.factors, float(loss), sweep / self.iterations)
            if abs(previous - loss) < self.tolerance * loss:
                return
            previous = loss
            if effort.steps == 1 and sweep.bit_count() == 1:  # The axes settle, so sweeps 1, 2, 4, ... suffice.
                self._decorrelate(users, items, centred.by_item.counts)

    def _decorrelate(self, users: Side, items: Side, item_counts: np.ndarray) -> None:
        """Rotate the factors onto their principal axes, which changes no prediction and no penalty.

        A typical row's system is then diagonal, and one preconditioned step does what two would otherwise.
        """
        _, axes = np.linalg.eigh(gram(items.factors[:, : self.factors], weights=item_counts))
        for side in (users, items):
            factors = side.factors[:, : self.factors]
            matmul(factors, axes, out=factors)


def _effort(ratings: int, sweep: int) -> Effort:
    if ratings < LARGE_PROBLEM:
        return Effort(steps=10 if ratings < SMALL_PROBLEM else 2)
    return Effort(steps=1, relaxation=RELAXATION if sweep > 1 else 1.0)
