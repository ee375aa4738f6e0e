"""Funk-SVD: matrix factorisation by stochastic gradient descent."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from mfcore.data.rows import Rows
from mfcore.kernels import sgd
from mfcore.kernels.simd import lanes_of
from mfcore.models.ridge import HELD, Penalty, Side
from mfcore.models.trainer import Amount, Auto, Count, PenalisedTrainer, Positive, Problem, State
from mfcore.threads import balanced_edges, map_rows, parallel_map

RATINGS_PER_CELL = 500_000
USUAL_EPOCHS = 30
FEWEST_STEPS, MOST_EPOCHS = 100_000, 2000


class GradientTrainer(PenalisedTrainer):
    """The settings and the step schedule of the trainers that follow gradients, rating by rating."""

    epochs: Count | Auto = "auto"
    """The most passes over the ratings. "auto" is 30, and more for a few thousand ratings or fewer."""
    learning_rate: Positive = 0.05
    """The first epoch's step, on ratings scaled to unit spread. It falls evenly towards 0."""
    loss_threshold: Amount = 0.0
    """Stop once the mean squared error on the training ratings is this low."""

    def epoch_limit(self, problem: Problem) -> int:
        if self.epochs == "auto":
            return int(np.clip(FEWEST_STEPS / len(problem.ratings), USUAL_EPOCHS, MOST_EPOCHS))
        return self.epochs

    def patience(self, problem: Problem) -> float:
        return max(3, self.epoch_limit(problem) // 3)  # While the step is large, the error wanders.

    def steps(self, problem: Problem) -> Iterator[tuple[np.float32, float]]:
        """Each epoch's step, and the share of the epochs that is done after it."""
        epochs = self.epoch_limit(problem)
        for epoch in range(epochs):
            yield np.float32(self.learning_rate * (1 - epoch / epochs)), (epoch + 1) / epochs

    def is_close_enough(self, problem: Problem, loss: float) -> bool:
        return loss * problem.centred.spread**2 <= self.loss_threshold


class FunkSVD(GradientTrainer):
    """Minimises sum (r - offset - b_u - b_i - p_u . q_i)^2 + penalty. Each rating, with error e, takes the step

        p_u += rate (e q_i - w_u p_u),  q_i += rate (e p_u - w_i q_i),  and likewise for the biases,

    where w is the row's penalty shared out over its ratings.
    """

    name: ClassVar[str] = "funk_svd"

    def rounds(self, problem: Problem) -> Iterator[State]:
        rows, penalty = problem.centred.by_user, self.penalty(problem)
        users, items = problem.random_sides(self.factors, 0.1)
        tables = scalar_table(penalty, rows.counts), scalar_table(penalty, rows.column_counts)
        users.bias, items.bias = (table[:, sgd.BIAS] for table in tables)
        grid = Grid(rows, problem.random)
        for step, done in self.steps(problem):
            loss = grid.epoch(users, items, tables, step, bias_step(penalty, step))
            yield State(users, items, self.factors, loss, done)
            if self.is_close_enough(problem, loss):
                return


def bias_step(penalty: Penalty, step: np.float32) -> np.float32:
    """The biases take the same step as the factors, unless the model has none."""
    return np.float32(0 if penalty.bias_constant == HELD else step)


def scalar_table(penalty: Penalty, counts: np.ndarray) -> np.ndarray:
    """A table with each row's bias, at 0, and the share of its penalties that each of its ratings bears."""
    table = np.zeros((len(counts), 4), np.float32)
    table[:, sgd.FACTOR_PENALTY] = penalty.per_rating + penalty.constant / counts
    table[:, sgd.BIAS_PENALTY] = penalty.bias_per_rating + penalty.bias_constant / counts
    return table


class Grid:
    """Ratings in cells, by user block and item block. Cells on a diagonal share no row, so threads never collide."""

    def __init__(self, rows: Rows, random: np.random.Generator) -> None:
        self.rows, self.random = rows, random
        ideal_size = np.sqrt(len(rows.indices) / RATINGS_PER_CELL)
        self.size = int(np.clip(2 * round(ideal_size / 2), 2, 32))  # An even number of blocks on each side.
        item_edges = balanced_edges(np.append(0, rows.column_counts.cumsum()), self.size)
        # For each item block and user, where that block starts among the user's ratings.
        self.cuts = np.empty((self.size + 1, len(rows)), np.int64)
        map_rows(lambda *span: sgd.cut_rows(*span, rows.indptr, rows.indices, item_edges, self.cuts), rows.indptr)
        user_edges = balanced_edges(rows.indptr, self.size)
        self.user_blocks = np.split(np.arange(len(rows), dtype=np.uint32), user_edges[1:-1])

    def epoch(self, users: Side, items: Side, scalars: tuple[np.ndarray, np.ndarray], *rates: np.float32) -> float:
        """Visit every diagonal once, in an order that the seed alone decides. Returns the mean squared error."""
        lanes, rows = lanes_of(users.factors), self.rows
        shared = (rows.indices, rows.values, users.factors, scalars[0], items.factors, scalars[1], *rates)

        def descend(cell: tuple[int, int]) -> float:
            user_block, item_block = cell
            starts, stops = self.cuts[item_block], self.cuts[item_block + 1]
            return sgd.descend(lanes, self.user_blocks[user_block], starts, stops, *shared)

        blocks = np.arange(self.size)
        diagonals = (enumerate(np.roll(blocks, shift).tolist()) for shift in self.random.permutation(blocks))
        squared_errors = [parallel_map(descend, cells) for cells in diagonals]
        return float(np.sum(squared_errors)) / len(rows.indices)
