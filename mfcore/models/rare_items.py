"""Training on a long tail: the rarest items share a few rows, and get their own once the users are fitted.

Their ratings still say how generous each user is. They are too few to say anything of the users' tastes.
"""

from dataclasses import dataclass, replace

import numpy as np

from mfcore.data.centring import without_biases
from mfcore.data.rows import Rows
from mfcore.kernels.simd import padded
from mfcore.models.ridge import Effort, Penalty, Side, solve
from mfcore.models.trainer import State

# An item is rare with at most this many ratings. Rare items are pooled only if there are at least this many.
RARE, FEWEST_POOLED = 2, 50_000
# The penalty on how far a rare item's factors move from its pool's, in standardised units.
FACTOR_PENALTY = 12.0


@dataclass(frozen=True, eq=False)
class ItemPools:
    """Rare items with the same number of ratings form a pool. Every other item is a pool of its own."""

    by_item: Rows
    pool_of: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, by_item: Rows) -> "ItemPools":
        is_rare = by_item.counts <= RARE
        is_pooled = is_rare & (np.count_nonzero(is_rare) >= FEWEST_POOLED)
        keys = np.where(is_pooled, -by_item.counts, np.arange(len(by_item)))
        _, pool_of, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        return cls(by_item, pool_of, sizes)

    @property
    def has_shared_rows(self) -> bool:
        return len(self.sizes) < len(self.pool_of)

    def pooled(self, by_user: Rows) -> tuple[Rows, Rows]:
        """Return the same ratings by user and by pool."""
        if not self.has_shared_rows:
            return by_user, self.by_item
        by_user = by_user.renumbered(self.pool_of, len(self.sizes))
        return by_user, by_user.transposed()

    def unpooled(self, state: State) -> State:
        """Give each item a copy of its pool's row. At the end of training, fit that to the item's own ratings."""
        if not self.has_shared_rows:
            return state
        items = Side(state.items.factors[self.pool_of], state.items.bias[self.pool_of])
        if state.done == 1:
            moves = self._moves(state, items)
            items.factors += moves.factors[:, : state.factors]
            items.bias += moves.bias
        return replace(state, items=items)

    def _moves(self, state: State, items: Side) -> Side:
        """Regress the errors that each rare item's copy leaves on the factors of its users."""
        users, counts = state.users, self.by_item.counts
        theirs = self.by_item.select(np.repeat(self.sizes[self.pool_of] > 1, counts))
        errors = without_biases(theirs, items.bias + state.offset, users.bias).residuals(items.factors, users.factors)
        # The more the biases of known items differ, the less a rare item's bias is shrunk towards its pool's.
        bias_variance = float(np.cov(items.bias, aweights=counts)) + 0.01
        penalty = Penalty(FACTOR_PENALTY, bias_constant=max(state.loss / bias_variance, 1.0))
        moves = Side.zeros(len(errors), state.factors)
        held = Side(padded(users.factors), np.zeros(len(users.bias), np.float32))
        solve(errors, moves, held, penalty, Effort(steps=RARE))
        return moves
