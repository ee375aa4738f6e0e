"""Bayesian matrix factorisation by Gibbs sampling."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from mfcore.data.rows import Rows
from mfcore.kernels.dense import gram, matmul, principal_factors, whitener
from mfcore.models.rare_items import ItemPools
from mfcore.models.ridge import Effort, Prior, Side, solve
from mfcore.models.trainer import Auto, Count, Factors, Problem, RatingTrainer, State

Pair = tuple[np.ndarray, np.ndarray]  # The users' array comes first, and then the items'.

FEATURES = 48
# In a sweep, a row costs as much as this many ratings.
ROW_COST = 40
NOISE_SHAPE = 10.0
BURN_IN = 10
DRAWS_PER_ROUND = 6
# The first sweeps use a fixed prior, as the random start says nothing about the true one.
SWEEPS_WITH_FIXED_PRIOR = 2
# Over-relaxed draws land on alternate sides of the posterior, so their noise cancels in half the sweeps or fewer.
# Rows with few ratings want less of that, as it slows the learning of their prior. They also want exact solves:
# conjugate gradients that stop early give their draws too little variance.
USUAL_DRAW = Effort(steps=12, tolerance=1e-5, relaxation=1.45)
DRAW_FOR_DENSE_DATA = Effort(steps=12, tolerance=3e-3, relaxation=1.7)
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
    """The draws. "auto" falls from 100 to 24 as the data grows, and is cut by up to half to validate large data."""

    def sweep_count(self, rows: Rows, is_trial: bool) -> int:
        if self.sweeps != "auto":
            return self.sweeps
        work = rows.size + ROW_COST * (len(rows) + rows.columns)
        sweeps = int(np.clip(100 * (1.1e6 / work) ** 0.6, 24, 100))
        # Where rows have many ratings, later draws lower the error only a little. A large trial does without them.
        return max(sweeps // 2, 16) if is_trial and _is_dense(rows) and rows.size > 500_000 else sweeps

    def rounds(self, problem: Problem) -> Iterator[State]:
        random, pools = problem.random, ItemPools.of(problem.centred.by_item)
        by_user, by_item = pools.pooled(problem.centred.by_user)
        activities = by_user.counts, by_item.counts / pools.sizes
        user_features, item_features = map(_features, activities, _leading_vectors(by_user, by_item, random))
        users = _Chain(by_user, user_features, self.factors, random)
        items = _Chain(by_item, item_features, self.factors, random)
        average = _Average(2 * self.factors, (by_user.counts, by_item.counts), activities)

        sweeps = self.sweep_count(by_user, problem.is_trial)
        burn_in = min(sweeps // 4, BURN_IN)
        draw = DRAW_FOR_DENSE_DATA if _is_dense(by_user) and by_user.size > 2_000_000 else USUAL_DRAW
        precision = 1.0
        for sweep in range(1, sweeps + 1):
            is_early = sweep <= SWEEPS_WITH_FIXED_PRIOR
            effort = replace(draw, relaxation=1.0) if is_early else draw
            for own, other in ((users, items), (items, users)):
                prior = own.fixed_prior() if is_early else own.draw_prior()
                loss = own.draw_rows(other, prior, precision, effort)
            precision = random.gamma(1 + by_user.size / 2) / (1 + loss * by_user.size / 2)
            if sweep > burn_in:
                average.add(users.side, items.side, self.factors)
                if (sweeps - sweep) % DRAWS_PER_ROUND == 0:
                    yield pools.unpooled(average.state(loss, sweep / sweeps))


def _is_dense(rows: Rows) -> bool:
    return rows.size > ROW_COST * (len(rows) + rows.columns)


class _Chain:
    """One side's current draw, and the draw of its prior."""

    def __init__(self, rows: Rows, features: np.ndarray, factors: int, random: np.random.Generator) -> None:
        self.rows, self.features, self.k, self.random = rows, features, factors, random
        self.side = Side.random(len(rows), factors, 0.3, random)
        self.feature_gram = gram(features)
        self.reliability = np.ones(len(rows), np.float32)
        self.shrinkage = 10.0

    def draw_rows(self, other: "_Chain", prior: Prior, precision: float, effort: Effort) -> float:
        """Draw the rows and their reliabilities. Returns the weighted mean squared error."""
        self.side.weight, other.side.weight = self.reliability * np.float32(precision), other.reliability
        errors = solve(self.rows, self.side, other.side, prior, effort, self.random)
        gammas = self.random.standard_gamma(NOISE_SHAPE + self.rows.counts / 2)
        self.reliability = (gammas / (NOISE_SHAPE + precision * errors / 2)).astype(np.float32)
        return float(self.reliability.astype(np.float64) @ errors / self.rows.size)

    def fixed_prior(self) -> Prior:
        return Prior(np.diag([15.0] * self.k + [5.0]))

    def draw_prior(self) -> Prior:
        """Draw from the Normal-Wishart posterior of the regression of the rows on the features."""
        random = self.random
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

    def __init__(self, rank: int, weights: Pair, activities: Pair) -> None:
        self.rank, self.draws = rank, 0
        self.weights, self.activities = weights, activities
        self.bias_sums = [np.zeros(len(weight)) for weight in weights]
        self.pieces: list[list[np.ndarray]] = [[], []]

    def add(self, users: Side, items: Side, factors: int) -> None:
        self.draws += 1
        for side, pieces, bias_sum in zip((users, items), self.pieces, self.bias_sums, strict=True):
            pieces.append(side.factors[:, :factors].copy())
            bias_sum += side.bias

    def state(self, loss: float, done: float) -> State:
        left, right = (np.hstack(pieces) for pieces in self.pieces)
        self.pieces = [[], []]
        sums = principal_factors(left, right, self.rank, self.weights)
        self.pieces = [[side] for side in sums]
        p, q = (side / np.float32(np.sqrt(self.draws)) for side in sums)
        user_bias, item_bias = (bias_sum / self.draws for bias_sum in self.bias_sums)
        # An unknown id is most like the rarest known ones. Move their average to 0, which is what it will be given.
        rare_users, rare_items = (counts <= np.quantile(counts, 0.1) for counts in self.activities)
        p0, q0 = p[rare_users].mean(axis=0), q[rare_items].mean(axis=0)
        b0, c0 = user_bias[rare_users].mean(), item_bias[rare_items].mean()
        p -= p0
        q -= q0
        users, items = Side(p, user_bias - b0 + p @ q0), Side(q, item_bias - c0 + q @ p0)
        return State(users, items, p.shape[1], loss, done, float(b0 + c0 + p0 @ q0))


def _leading_vectors(by_user: Rows, by_item: Rows, random: np.random.Generator) -> Pair:
    """Compute a randomised SVD of who rated what, in which active users and popular items are damped."""
    of_user, of_item = (rows.counts**-0.25 for rows in (by_user, by_item))
    forward = by_user.with_values(np.ones(by_user.size, np.float32)).scaled(of_user, of_item)
    backward = by_item.with_values(np.ones(by_item.size, np.float32)).scaled(of_item, of_user)
    basis = random.standard_normal((len(by_item), FEATURES + 16), np.float32)
    for _ in range(3):
        basis = backward @ (forward @ basis)
        basis = matmul(basis, whitener(gram(basis)))
    of_users = forward @ basis
    of_users = matmul(of_users, np.linalg.eigh(gram(of_users))[1][:, ::-1][:, :FEATURES])
    return of_users, backward @ matmul(of_users, whitener(gram(of_users)))


def _features(activity: np.ndarray, leading: np.ndarray) -> np.ndarray:
    """Join a constant, the log of each row's rating count, and its leading singular vectors."""
    constant, log_count = np.ones((len(activity), 1)), np.log(activity[:, None])
    return np.hstack([constant, 1.5 * _standardised(log_count), _standardised(leading)], dtype=np.float32)


def _standardised(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(axis=0)
    typical_length = np.sqrt(np.square(centred).sum(axis=1).mean())
    return centred / np.float32(typical_length + 1e-4 * np.abs(columns).max() + 1e-12)
