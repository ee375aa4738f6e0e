"""New users, items and ratings in a trained model, with no training."""

from dataclasses import replace
from functools import partial

import numpy as np

from mfcore.data.ids import UNKNOWN
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.data.signal import Signal
from mfcore.kernels.simd import padded
from mfcore.models.factor_model import FactorModel
from mfcore.models.interest import InterestModel
from mfcore.models.ridge import Penalty, Prior, Side, solve


def fold_ratings(model: FactorModel, ratings: Ratings, users: np.ndarray, items: np.ndarray) -> FactorModel:
    """Solve these rows anew against the rest. The model has the ids of `ratings`."""
    offset = model.offset
    rows = ratings.by_user.transform(
        lambda block: block.with_values(block.values - offset).select(~np.isnan(block.values))
    )
    sides = [
        Side(padded(model.user_factors), model.user_bias.copy()),
        Side(padded(model.item_factors), model.item_bias.copy()),
    ]
    k = model.user_factors.shape[1]

    def refit(wanted: np.ndarray, its_rows: Rows, side: Side, other: Side, prior: Penalty | Prior) -> None:
        new = Side.zeros(len(wanted), k)
        solve(its_rows, new, other, prior, 2 * k + 2, 1e-10)
        side.factors[wanted], side.bias[wanted] = new.factors, new.bias

    for wanted, its_rows, is_user in _turns(rows, users, items):
        refit(wanted, its_rows, sides[not is_user], sides[is_user], model.user_prior if is_user else model.item_prior)
    return replace(
        model,
        user_factors=sides[0].factors[:, :k],
        item_factors=sides[1].factors[:, :k],
        user_bias=sides[0].bias,
        item_bias=sides[1].bias,
    )


def fold_interest(model: InterestModel, ratings: Ratings, users: np.ndarray, items: np.ndarray) -> InterestModel:
    """The same for an interest model. Its links need nothing: they read each user's history as it is."""
    factors = [model.user_factors.copy(), model.item_factors.copy()]
    for wanted, its_rows, is_user in _turns(Signal.of(ratings, model.mix.history_days).by_user, users, items):
        fold = partial(model.trainer.fold, other_factors=factors[is_user], for_users=is_user)
        factors[not is_user][wanted] = its_rows.stacked(fold)
    return replace(model, user_factors=factors[0], item_factors=factors[1])


def _turns(rows: Rows, users: np.ndarray, items: np.ndarray) -> list[tuple[np.ndarray, Rows, bool]]:
    """Users, then items, then users again, who may have rated those items."""
    users_turn = [(users, rows.take(users), True)] if len(users) else []
    if not len(items):
        return users_turn
    place = np.full(rows.columns, UNKNOWN)
    place[items] = np.arange(len(items))
    return [*users_turn, (items, rows.renumbered(place, len(items)).transposed(), False), *users_turn]
