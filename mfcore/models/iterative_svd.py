"""The SVD, repeated on a matrix whose gaps it fills itself."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from mfcore.data.centring import Centring
from mfcore.kernels.dense import gram, matmul, principal_factors, whitener
from mfcore.models.svd import SVD, state_of
from mfcore.models.trainer import Amount, Count, Problem, State


class IterativeSVD(SVD):
    """Starts as `svd`. Each round fills the missing entries from the last approximation, and approximates again.

    The filled matrix is that approximation plus its sparse errors, so it is never formed. Its SVD comes from a step of
    subspace iteration, which starts from the last round's subspace and so is close already.
    """

    name: ClassVar[str] = "iterative_svd"

    centring: Centring = "baseline"
    """What is subtracted before training, and added back in the model. It is also the first filling."""
    iterations: Count = 20
    """The most rounds."""
    tolerance: Amount = 1e-4
    """Stop once a round changes the loss by less than this share."""

    def rounds(self, problem: Problem) -> Iterator[State]:
        centred = problem.centred
        left, right = self.truncated(problem)
        previous = np.inf
        for number in range(1, self.iterations + 1):
            errors = centred.by_user.residuals(left, right)
            state = state_of(left, right, errors, number / self.iterations)
            yield state
            if previous - state.loss < self.tolerance * state.loss or number == self.iterations:
                return
            previous = state.loss
            # The filled matrix is errors + left @ right.T. Find a basis of its product with `right`, and project on it.
            basis = errors @ right + matmul(left, gram(right))
            basis = matmul(basis, whitener(gram(basis)))
            projected = centred.by_item.residuals(right, left) @ basis + matmul(right, gram(left, basis))
            left, right = principal_factors(basis, projected, self.rank(problem))
