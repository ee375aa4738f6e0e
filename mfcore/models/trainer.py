"""What all rating trainers share: centring, the training loop with early stopping, and the way back to a model."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from mfcore.data.centring import BIAS_SHRINKAGE, Centred, Centring, centre
from mfcore.data.ratings import Ratings
from mfcore.errors import InputError, TrainingError
from mfcore.kernels.dense import gram
from mfcore.models.factor_model import FactorModel, Round
from mfcore.models.ridge import HELD, Penalty, Prior, Side
from mfcore.options import Options
from mfcore.threads import Progress, thread_budget

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1)]
Factors = Annotated[int, Field(ge=1, le=512)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Seed = SkipJsonSchema[Annotated[int, Field(ge=0, lt=2**31)]]

# Early stopping watches at most about this many validation ratings.
WATCHED_RATINGS = 200_000
# Predicting nothing at all has a loss of 1.
DIVERGED_LOSS = 4.0


@dataclass(frozen=True, eq=False)
class Problem:
    """What a trainer is given."""

    ratings: Ratings
    centred: Centred
    random: np.random.Generator
    strength: float  # Multiplies an automatic penalty, or divides an automatic rank.
    # For each of its users and items, what fold-in later compares with. They cover unrated entries too.
    user_fingerprints: np.ndarray
    item_counts: np.ndarray
    is_trial: bool = False  # Whether the model is trained to be validated.

    def random_sides(self, factors: int, size: float) -> tuple[Side, Side]:
        users, items = (
            Side.random(len(ids), factors, size, self.random) for ids in (self.ratings.users, self.ratings.items)
        )
        return users, items


@dataclass(frozen=True, eq=False)
class State:
    """A trainer's model after a round, in the units of `Centred`. Its arrays may change in the next round."""

    users: Side
    items: Side
    factors: int
    loss: float
    done: float
    offset: float = 0.0


class RatingTrainer(Options):
    """Settings that can `fit`. A subclass yields its state after each round; the rest is done here."""

    name: ClassVar[str]
    needs_times: ClassVar[bool] = False
    can_overfit: ClassVar[bool] = True  # Whether more rounds can make it worse, so that it should stop early.
    takes_shards: ClassVar[bool] = False  # Whether it reads entries only through `Rows.gather` and `transform`.

    centring: Centring = "global"
    """What is subtracted before training, and added back in the model."""
    seed: Seed = 0

    @abstractmethod
    def rounds(self, problem: Problem) -> Iterator[State]: ...

    @property
    def is_tunable(self) -> bool:
        """Whether `strength` has an effect."""
        return False

    def patience(self, problem: Problem) -> float:
        """How many rounds in a row may fail to lower the validation error."""
        return 2

    def prior(self, problem: Problem, loss: float, side: Side, counts: np.ndarray) -> Penalty | Prior:
        """What fold-in assumes of a new row, in the ratings' units. By default: that it is like the others."""
        spread, weights = problem.centred.spread, np.sqrt(counts) / np.sqrt(counts).sum()
        rows = np.column_stack([side.factors, side.bias])
        mean = weights.astype(np.float32) @ rows
        covariance = gram(rows - mean, weights=weights)
        covariance += np.diag([1e-4 * spread] * side.factors.shape[1] + [1e-2 * spread**2])
        return Prior(max(loss, 0.05 * spread**2) * np.linalg.inv(covariance), mean)

    def fit(
        self,
        ratings: Ratings,
        validation: Ratings | None = None,
        *,
        strength: float = 1.0,
        stop_at: int | None = None,
        progress: Progress | None = None,
    ) -> FactorModel:
        """Train. With `validation`, stop when its error stops falling and return the best round's model.

        `strength` and `stop_at` repeat what a search chose: the multiplier of the automatic penalty, and the round.
        """
        with thread_budget(), np.errstate(all="ignore"):
            problem = replace(self._problem(ratings, strength), is_trial=validation is not None)
            error_of = None if validation is None else _watcher(problem.ratings, validation)
            history: list[Round] = []
            best, best_error, spare = None, np.inf, None
            for number, state in enumerate(self.rounds(problem), 1):
                self._check(np.isfinite(state.loss), number)
                model = self._model(problem, state, number, spare) if error_of else None
                error = error_of(model) if error_of and model else None
                history.append(Round(number, state.loss * problem.centred.spread**2, error))
                if progress:
                    progress(state.done)
                spare = model
                if error is not None and (error < best_error or not self.can_overfit):
                    best, best_error, spare = model, error, best
                if number == stop_at or (best and number - best.rounds >= self.patience(problem)):
                    break
            model = best or self._model(problem, state, number)
            parts = (model.user_factors, model.item_factors, model.user_bias, model.item_bias)
            is_finite = all(np.isfinite(part).all() for part in parts)
            self._check(is_finite and state.loss < DIVERGED_LOSS, number)
            return self._with_priors(replace(model, history=tuple(history)), problem)

    def _problem(self, ratings: Ratings, strength: float) -> Problem:
        rated = ratings.rated()
        if ratings.implicit or not len(rated):
            raise InputError(f"{self.name} needs ratings, and this data has none.")
        if self.needs_times and not rated.by_user.has_times:
            raise InputError(f"{self.name} needs timestamps, and the ratings have none.")
        fingerprints = ratings.fingerprints[ratings.users.find(rated.users.values)]
        counts = ratings.by_user.column_counts[ratings.items.find(rated.items.values)]
        random = np.random.default_rng(self.seed)
        return Problem(rated, centre(rated, self.centring), random, strength, fingerprints, counts)

    def _check(self, is_sound: bool, number: int) -> None:
        if not is_sound:
            raise TrainingError(
                f"{self.name} diverged in round {number}: lower its learning rate or raise its penalty."
            )

    def _model(self, problem: Problem, state: State, number: int, spare: FactorModel | None = None) -> FactorModel:
        """Put the state into the ratings' units. It overwrites the factors of `spare`, as fresh memory is slow."""
        centred, ratings = problem.centred, problem.ratings
        root = np.float32(np.sqrt(centred.spread))
        fits = spare and spare.user_factors.shape[1] == state.factors
        for_users, for_items = (spare.user_factors, spare.item_factors) if spare and fits else (None, None)
        return FactorModel(
            ratings.users,
            ratings.items,
            centred.offset + centred.spread * state.offset,
            (centred.user_shift + centred.spread * state.users.bias).astype(np.float32),
            (centred.item_shift + centred.spread * state.items.bias).astype(np.float32),
            np.multiply(root, state.users.factors[:, : state.factors], out=for_users),
            np.multiply(root, state.items.factors[:, : state.factors], out=for_items),
            ratings.mean,
            ratings.scale,
            Penalty(0.0),
            Penalty(0.0),
            rounds=number,
            user_fingerprints=problem.user_fingerprints,
            item_counts=problem.item_counts,
        )

    def _with_priors(self, model: FactorModel, problem: Problem) -> FactorModel:
        rows, loss = problem.centred.by_user, model.history[model.rounds - 1].loss
        return replace(
            model,
            user_prior=self.prior(problem, loss, Side(model.user_factors, model.user_bias), rows.counts),
            item_prior=self.prior(problem, loss, Side(model.item_factors, model.item_bias), rows.column_counts),
        )


class PenalisedTrainer(RatingTrainer):
    """A trainer that minimises the squared error plus an L2 penalty."""

    # On standardised ratings. The constant keeps rows with few ratings from overfitting.
    auto_per_rating: ClassVar[float] = 0.03
    auto_constant: ClassVar[float] = 8.0

    factors: Factors = 64
    """The length of each user's and item's vector."""
    regularization: Amount | Auto = "auto"
    """The penalty's weight per rating, in the ratings' own units. "auto" adds a constant, and is tuned by a run."""
    biases: bool = True
    """Learn a bias for each user and item."""

    @property
    def is_tunable(self) -> bool:
        return self.regularization == "auto"

    def penalty(self, problem: Problem) -> Penalty:
        """In the units of `Centred`."""
        if self.regularization == "auto":
            constant, per_rating = problem.strength * self.auto_constant, problem.strength * self.auto_per_rating
            penalty = Penalty(constant, per_rating, BIAS_SHRINKAGE)
        else:
            # Factors scale with the root of the spread, but biases with the spread itself, as the errors do.
            penalty = Penalty(0.0, self.regularization / problem.centred.spread, 0.0, self.regularization)
        return penalty if self.biases else replace(penalty, bias_constant=HELD, bias_per_rating=0.0)

    def prior(self, problem: Problem, loss: float, side: Side, counts: np.ndarray) -> Penalty | Prior:
        penalty, spread = self.penalty(problem), problem.centred.spread
        if not self.biases and side.bias.any():  # Centring gave these rows a bias, so new ones need one too.
            penalty = replace(penalty, bias_constant=BIAS_SHRINKAGE)
        return replace(penalty, constant=penalty.constant * spread, per_rating=penalty.per_rating * spread)


def _watcher(ratings: Ratings, validation: Ratings) -> Callable[[FactorModel], float]:
    """A function from a model of `ratings` to its RMSE on the validation ratings."""
    held = validation.rated()
    sample = slice(None, None, len(held) // WATCHED_RATINGS + 1)
    users = ratings.users.find(held.users.values)[held.by_user.row_of_entries()[sample]]
    items = ratings.items.find(held.items.values)[held.by_user.indices[sample]]
    return lambda model: float(np.sqrt(np.square(model.predict_rows(users, items) - held.values[sample]).mean()))
