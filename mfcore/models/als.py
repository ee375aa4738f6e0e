"""Alternating least squares."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from mfcore.models.ridge import Side, solve
from mfcore.models.trainer import Amount, Count, PenalisedTrainer, Problem, State

# Below this many ratings a sweep costs next to nothing, so each row is solved more exactly.
SMALL_PROBLEM = 10_000


class ALS(PenalisedTrainer):
    """Minimises sum (r - offset - b_u - b_i - p_u . q_i)^2 + penalty.

    With the items held, each user's (p_u, b_u) is a ridge regression, and the other way round. Each sweep improves the
    last sweep's solutions by a few conjugate-gradient steps.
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
        steps = 10 if len(problem.ratings) < SMALL_PROBLEM else 2
        previous = np.inf
        for sweep in range(1, self.iterations + 1):
            solve(centred.by_user, users, items, penalty, steps)
            item_losses = solve(centred.by_item, items, users, penalty, steps)
            loss = item_losses.sum(dtype=np.float64) / len(problem.ratings)
            yield State(users, items, self.factors, float(loss), sweep / self.iterations)
            if abs(previous - loss) < self.tolerance * loss:
                return
            previous = loss
