"""The floor that other models must beat."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from mfcore.data.centring import BIAS_SHRINKAGE, mean_square, shrunken_biases, without_biases
from mfcore.kernels.simd import padded_zeros
from mfcore.models.ridge import Penalty, Side
from mfcore.models.trainer import Amount, Problem, RatingTrainer, State


class Baseline(RatingTrainer):
    """Minimises sum (r - offset - b_u - b_i)^2 + shrinkage (sum b_u^2 + sum b_i^2). Its one factor is 0."""

    name: ClassVar[str] = "baseline"
    takes_shards: ClassVar[bool] = True

    shrinkage: Amount = BIAS_SHRINKAGE
    """The number of imagined average ratings that pull each bias towards 0."""

    def rounds(self, problem: Problem) -> Iterator[State]:
        rows = problem.centred.by_user
        users, items = (Side(padded_zeros(len(bias), 1), bias) for bias in shrunken_biases(rows, self.shrinkage))
        yield State(users, items, 1, mean_square(without_biases(rows, users.bias, items.bias)), 1.0)

    def prior(self, problem: Problem, loss: float, side: Side, counts: np.ndarray) -> Penalty:
        return Penalty(1.0, bias_constant=self.shrinkage)
