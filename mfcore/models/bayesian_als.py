"""Bayesian matrix factorisation by Gibbs sampling."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from mfcore.data.rows import Rows
from mfcore.kernels.dense import gram, matmul, principal_factors, whitener
from mfcore.models.ridge import Prior, Side, solve
from mfcore.models.trainer import Auto, Count, Factors, Problem, RatingTrainer, State

FEATURES = 48
NOISE_SHAPE = 10.0
BURN_IN = 10
DRAWS_PER_ROUND = 6
# Conjugate gradients that stop early make draws too timid, most of all for rows with few ratings.
STEPS, TOLERANCE = 12, 1e-5
# The scatter that the prior on each side's covariance adds, in standardised units.
PRIOR_SCATTER = 0.5


class BayesianALS(RatingTrainer):
    """ALS whose rows are drawn from their posteriors, as are the priors and the noise, so that nothing needs tuning.

        r ~ Normal(offset + b_u + b_i + p_u . q_i, 1 / (t t_u t_i)),   t_u, t_i ~ Gamma(10, 10)
        (p_u, b_u) ~ Normal(features_u B, inverse(L)),   and likewise for items

    The features are the leading singular vectors of who rated what, and the log of the rating count. The model is the
    average of the draws' predictions, compressed to twice the rank as they arrive.
    """

    name: ClassVar[str] = "bayesian_als"
    can_overfit: ClassVar[bool] = False  # More draws only make the average better.

    factors: Factors = 31
    """The length of each draw's vectors: one less than a multiple of 8 is fastest. The model has twice as many."""
    sweeps: Count | Auto = "auto"
    """The draws. "auto" falls from 100 to 40 as the data grows, and is halved to validate large, dense data."""

    def sweep_count(self, problem: Problem) -> int:
        if self.sweeps != "auto":
            return self.sweeps
        rows = problem.centred.by_user
        work = len(rows.indices) + 40 * (len(rows) + rows.columns)
        sweeps = int(np.clip(100 * (3e6 / work) ** 0.35, 40, 100))
        # Where rows have many ratings, later draws lower the error only a little. A large trial does without them.
        is_large_and_dense = rows.size > max(500_000, 40 * (len(rows) + rows.columns))
        return sweeps // 2 if problem.is_trial and is_large_and_dense else sweeps

    def rounds(self, problem: Problem) -> Iterator[State]:
        centred, random = problem.centred, problem.random
        both_rows = centred.by_user, centred.by_item
        features = _features(*both_rows, random)
        sides = problem.random_sides(self.factors, 0.3)
        users, items = (_Chain(*parts, self.factors) for parts in zip(both_rows, sides, features, strict=True))
        sweeps = self.sweep_count(problem)
        burn_in = min(sweeps // 4, BURN_IN)
        average = _Average(2 * self.factors, both_rows)
        precision = 1.0
        for sweep in range(1, sweeps + 1):
            users.draw(items, precision, random)
            loss = items.draw(users, precision, random)
            precision = random.gamma(1 + len(problem.ratings) / 2) / (1 + loss * len(problem.ratings) / 2)
            if sweep > burn_in:
                average.add(users.side, items.side, self.factors)
                if (sweeps - sweep) % DRAWS_PER_ROUND == 0:
                    yield average.state(loss, sweep / sweeps)


class _Chain:
    """One side's current draw, and the draw of its prior."""

    def __init__(self, rows: Rows, side: Side, features: np.ndarray, factors: int) -> None:
        self.rows, self.side, self.features, self.k = rows, side, features, factors
        self.feature_gram = gram(features)
        self.reliability = np.ones(len(rows), np.float32)
        self.shrinkage = 10.0
        self.sweeps = 0

    def draw(self, other: "_Chain", precision: float, random: np.random.Generator) -> float:
        """Draw the prior, the rows and their reliabilities. Returns the weighted mean squared error."""
        prior = self._draw_prior(random)
        self.side.weight, other.side.weight = self.reliability * np.float32(precision), other.reliability
        errors = solve(self.rows, self.side, other.side, prior, STEPS, TOLERANCE, random=random)
        shapes = NOISE_SHAPE + self.rows.counts / 2
        self.reliability = (random.standard_gamma(shapes) / (NOISE_SHAPE + precision * errors / 2)).astype(np.float32)
        return float(self.reliability.astype(np.float64) @ errors / len(self.rows.indices))

    def _draw_prior(self, random: np.random.Generator) -> Prior:
        """From the Normal-Wishart posterior of the regression of the rows on the features."""
        self.sweeps += 1
        if self.sweeps <= 2:  # The random start says nothing about the prior.
            return Prior(np.diag([15.0] * self.k + [5.0]))
        values = np.column_stack([self.side.factors[:, : self.k], self.side.bias])
        count, k = self.features.shape[1], values.shape[1]
        covariance = np.linalg.inv(self.feature_gram + self.shrinkage * np.eye(count))
        moments = gram(self.features, values)
        weights = covariance @ moments
        scatter = np.linalg.cholesky(PRIOR_SCATTER * np.eye(k) + gram(values) - moments.T @ weights)
        # Bartlett's construction of a Wishart draw.
        bartlett = np.tril(random.standard_normal((k, k)), -1)
        bartlett += np.diag(np.sqrt(random.chisquare(len(values) + k - np.arange(k))))
        root = np.linalg.solve(scatter.T, bartlett)
        weights += np.linalg.cholesky(covariance) @ random.standard_normal((count, k)) @ np.linalg.inv(root)
        self.shrinkage = random.gamma(1 + count * k / 2) / (0.01 + np.square(weights @ root).sum() / 2)
        return Prior(root @ root.T, matmul(self.features, weights))


class _Average:
    """The running mean of the draws' predictions. Factors cannot be averaged: each draw has its own rotation."""

    def __init__(self, rank: int, both_rows: tuple[Rows, Rows]) -> None:
        self.rank, self.draws = rank, 0
        self.counts = both_rows[0].counts, both_rows[1].counts
        self.bias_sums = [np.zeros(len(rows)) for rows in both_rows]
        self.pieces: list[list[np.ndarray]] = [[], []]

    def add(self, users: Side, items: Side, factors: int) -> None:
        self.draws += 1
        for side, pieces, bias_sum in zip((users, items), self.pieces, self.bias_sums, strict=True):
            pieces.append(side.factors[:, :factors].copy())
            bias_sum += side.bias

    def state(self, loss: float, done: float) -> State:
        left, right = (np.hstack(pieces) for pieces in self.pieces)
        self.pieces = [[], []]
        sums = principal_factors(left, right, self.rank, self.counts)
        self.pieces = [[side] for side in sums]
        p, q = (side / np.float32(np.sqrt(self.draws)) for side in sums)
        user_bias, item_bias = (bias_sum / self.draws for bias_sum in self.bias_sums)
        # An unknown id is most like the rarest known ones. Move their average to 0, which is what it will be given.
        rare_users, rare_items = (counts <= np.quantile(counts, 0.1) for counts in self.counts)
        p0, q0 = p[rare_users].mean(axis=0), q[rare_items].mean(axis=0)
        b0, c0 = user_bias[rare_users].mean(), item_bias[rare_items].mean()
        p -= p0
        q -= q0
        users, items = Side(p, user_bias - b0 + p @ q0), Side(q, item_bias - c0 + q @ p0)
        return State(users, items, p.shape[1], loss, done, float(b0 + c0 + p0 @ q0))


def _features(by_user: Rows, by_item: Rows, random: np.random.Generator) -> list[np.ndarray]:
    """For both sides: a constant, the log of the rating count, and a randomised SVD of who rated what."""
    forward, backward = (
        rows.with_values((np.repeat(rows.counts, rows.counts) * other.counts[rows.indices]).astype(np.float32) ** -0.25)
        for rows, other in ((by_user, by_item), (by_item, by_user))
    )
    basis = random.standard_normal((len(by_item), FEATURES + 16), np.float32)
    for _ in range(3):
        basis = backward @ (forward @ basis)
        basis = matmul(basis, whitener(gram(basis)))
    of_users = forward @ basis
    of_users = matmul(of_users, np.linalg.eigh(gram(of_users))[1][:, ::-1][:, :FEATURES])
    of_items = backward @ matmul(of_users, whitener(gram(of_users)))

    def scaled(columns: np.ndarray) -> np.ndarray:
        centred = columns - columns.mean(axis=0)
        return centred / np.float32(
            np.sqrt(np.square(centred).sum(axis=1).mean()) + 1e-4 * np.abs(columns).max() + 1e-12
        )

    return [
        np.hstack(
            [np.ones((len(rows), 1)), 1.5 * scaled(np.log(rows.counts[:, None])), scaled(leading)], dtype=np.float32
        )
        for rows, leading in ((by_user, of_users), (by_item, of_items))
    ]
