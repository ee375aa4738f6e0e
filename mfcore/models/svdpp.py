"""SVD++: Funk-SVD that also learns from which items a user rated."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from mfcore.kernels import svdpp
from mfcore.kernels.sgd import BIAS
from mfcore.kernels.simd import lanes_of, padded_zeros
from mfcore.models.funk_svd import GradientTrainer, bias_step, scalar_table
from mfcore.models.ridge import Side
from mfcore.models.trainer import Factors, Problem, State
from mfcore.threads import LARGEST_JOB, parallel_map


@dataclass(frozen=True)
class Clock:
    """Where each rating lies in its user's time and in everyone's, and where the model freezes.

    The defaults mean that nothing drifts.
    """

    of_user: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    of_item: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    users_last: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))
    latest: float = 0.0


class SVDpp(GradientTrainer):
    """Funk-SVD with the user vector p_u + (sum of y_j over the n items j that u rated) / sqrt(n).

    Each y_j is a second item vector: the item's implicit factors, which the kernel calls its echo. The model holds the
    whole sum as the user's factors.
    """

    name: ClassVar[str] = "svdpp"

    factors: Factors = 32
    """The length of each user's and item's vector."""

    def clock(self, problem: Problem) -> Clock:
        return Clock()

    def rounds(self, problem: Problem) -> Iterator[State]:
        rows, penalty, clock = problem.centred.by_user, self.penalty(problem), self.clock(problem)
        users, items = problem.random_sides(self.factors, 0.1)
        drift, echoes = padded_zeros(len(rows), self.factors), padded_zeros(rows.columns, self.factors)
        user_scalars, item_scalars = scalar_table(penalty, rows.counts), scalar_table(penalty, rows.column_counts)
        shares = rows.with_values(np.repeat(rows.counts**-0.5, rows.counts))
        arrays = (
            *(rows.indptr, rows.indices, rows.values, clock.of_user, clock.of_item),
            *(users.factors, drift, user_scalars, items.factors, echoes, item_scalars),
        )
        for step, done in self.steps(problem):
            rates = step, bias_step(penalty, step)
            order = problem.random.permutation(len(rows)).astype(np.uint32)
            loss = 0.0
            # One job after another: a user moves the echoes of all their items, so no two users are independent.
            for batch in np.array_split(order, len(rows.indices) // LARGEST_JOB + 1):
                [errors] = parallel_map(lambda job: svdpp.descend(*job), [(lanes_of(echoes), batch, *arrays, *rates)])
                loss += errors / len(rows.indices)
            vectors = users.factors + shares @ echoes + clock.users_last[:, None] * drift
            user_bias = user_scalars[:, BIAS] + clock.users_last * user_scalars[:, svdpp.BIAS_DRIFT]
            item_bias = item_scalars[:, BIAS] + clock.latest * item_scalars[:, svdpp.BIAS_DRIFT]
            yield State(Side(vectors, user_bias), Side(items.factors, item_bias), self.factors, loss, done)
            if self.is_close_enough(problem, loss):
                return
