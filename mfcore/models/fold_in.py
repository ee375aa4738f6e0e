"""New users, items and ratings in a trained rating model, with no training."""

from dataclasses import replace

import numpy as np

from mfcore.data.ids import UNKNOWN
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.kernels.simd import padded
from mfcore.models.factor_model import FactorModel
from mfcore.models.ridge import Effort, Penalty, Prior, Side, solve


def fold_in(model: FactorModel, ratings: Ratings, items_too: bool = True) -> FactorModel:
    """The model with the ids of `ratings`, and brought up to date with them.

    Users whose ratings have changed are solved anew, as are new items and those whose count has doubled. The rest stay.
    """
    model = model.reindexed(ratings.users, ratings.items)
    changed_users = np.flatnonzero(model.user_fingerprints != ratings.fingerprints)
    grown_items = grown(model.item_counts, ratings.by_user.column_counts)
    users = Side(padded(model.user_factors), model.user_bias.copy())
    items = Side(padded(model.item_factors), model.item_bias.copy())
    k, offset = model.user_factors.shape[1], model.offset
    exactly = Effort(steps=2 * k + 2, tolerance=1e-10)

    def refit(wanted: np.ndarray, rows: Rows, side: Side, other: Side, prior: Penalty | Prior) -> None:
        if len(wanted):
            new = Side.zeros(len(wanted), k)
            solve(rows.transform(lambda block: centred(block, offset)), new, other, prior, exactly)
            side.factors[wanted], side.bias[wanted] = new.factors, new.bias

    users_rows = ratings.by_user.take(changed_users)
    refit(changed_users, users_rows, users, items, model.user_prior)
    if items_too and len(grown_items):
        refit(grown_items, columns_as_rows(ratings.by_user, grown_items), items, users, model.item_prior)
        refit(changed_users, users_rows, users, items, model.user_prior)  # They may have rated those items.
    return replace(
        model,
        user_factors=users.factors[:, :k],
        item_factors=items.factors[:, :k],
        user_bias=users.bias,
        item_bias=items.bias,
        user_fingerprints=ratings.fingerprints,
    )


def centred(rows: Rows, offset: float) -> Rows:
    """The entries that have a rating, less the model's offset."""
    rows = Rows(rows.indptr, rows.indices, rows.values - np.float32(offset), rows.columns)
    return rows.select(~np.isnan(rows.values)) if np.isnan(rows.values).any() else rows


def grown(counts_then: np.ndarray, counts_now: np.ndarray) -> np.ndarray:
    """The items that are new, or have at least twice the users that they were fitted to."""
    return np.flatnonzero(counts_now >= np.maximum(2 * counts_then, 1))


def columns_as_rows(rows: Rows, columns: np.ndarray) -> Rows:
    place = np.full(rows.columns, UNKNOWN)
    place[columns] = np.arange(len(columns))
    return rows.renumbered(place, len(columns)).transposed()
