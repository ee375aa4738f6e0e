"""What every model promises."""

from dataclasses import replace
from typing import Literal, get_args, get_origin

import numpy as np
import polars as pl
import pytest
from support import rmse

from mfcore import Baseline, Dataset, Popular, Ratings, Recommender, split, thread_budget
from mfcore.evaluation.list_quality import Outcomes
from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.warehouse.models import from_bytes, to_bytes

# These two learn from more than ratings, and tests/test_scorers.py has data for them.
TRAINERS = {
    name: cls for name, cls in (RATING_TRAINERS | INTEREST_TRAINERS).items() if name not in ("content", "repeats")
}
every_model = pytest.mark.parametrize("name", TRAINERS)
rating_models = pytest.mark.parametrize("name", RATING_TRAINERS)
SHORT = {"sweeps": 24, "epochs": 12}
SEEDED = (
    "funk_svd",
    "als",
    "bayesian_als",
    "orthogonal",
    "svdpp",
    "time_svdpp",
    "implicit_als",
    "plsa",
    "lda",
    "next_item",
)


def trainer(name, **settings):
    short = {setting: value for setting, value in SHORT.items() if setting in TRAINERS[name].model_fields}
    return TRAINERS[name](**({} if name == "next_item" else short) | settings)


def recommender(name, ratings, **settings):
    model = trainer(name, **settings).fit(ratings)
    return (Recommender(model) if name in RATING_TRAINERS else Recommender(interest=model)).aligned(ratings)


@rating_models
def test_unknown_ids_get_a_rating_on_the_scale(name, ratings):
    model = trainer(name).fit(ratings)
    predicted = model.predict(["1", "nobody", "nobody", "1"], [1, 1, "nothing", "nothing"])
    assert ((predicted >= 1) & (predicted <= 5)).all()
    assert predicted[0] == model.predict(1, "1")[0]
    assert predicted[2] == pytest.approx(ratings.mean, abs=0.7)
    assert [each.number for each in model.history] == list(range(1, model.rounds + 1))


@every_model
def test_empty_rows_and_more_factors_than_items(name):
    users, items = np.divmod(np.arange(24), 4)
    whole = Ratings.from_arrays(users, items, (users * items) % 5, np.arange(24))
    ratings = whole.select((users != 2) & (items != 3) & (users != items))
    size = {setting: 7 for setting in ("factors", "topics", "items") if setting in TRAINERS[name].model_fields}
    lists = recommender(name, ratings, **size).top_n(ratings, 10)
    assert lists["score"].is_finite().all()
    assert len(lists) == 24 - len(ratings)
    assert lists.join(ratings.to_frame(), on=["user_id", "item_id"]).is_empty()


@every_model
def test_one_rating_and_equal_ratings(name):
    for users, items in (([1], [1]), np.divmod(np.arange(1, 30), 5)):
        ratings = Ratings.from_arrays(users, items, [3] * len(users), [0] * len(users))
        model = recommender(name, ratings)
        assert model.top_n(ratings)["score"].is_finite().all()
        assert model.rating is None or np.allclose(model.rating.predict(users, items), 3)


@rating_models
def test_zero_is_a_rating_and_the_scale_does_not_matter(name, films):
    def predictions(rating):
        frame = films[0].with_columns(rating=rating)
        many_draws = {"sweeps": 400, "factors": 7} if name == "bayesian_als" else {}  # Rounding diverts a chain.
        model = trainer(name, **many_draws).fit(Ratings.from_frame(frame, time="timestamp"))
        return model.predict(frame["user_id"], frame["item_id"])

    plain, stars = predictions(pl.col("rating")), pl.col("rating")
    for shift, stretch in ((1, 250), (3, 5)):
        assert np.abs(predictions((stars - shift) * stretch) / stretch + shift - plain).mean() < 0.03


@every_model
def test_the_same_seed_gives_the_same_model_whatever_the_row_order_and_threads(name, films, ratings):
    first = recommender(name, ratings)
    with thread_budget(1):
        second = recommender(
            name, Ratings.from_frame(films[0].sample(fraction=1, shuffle=True, seed=2), time="timestamp")
        )
    assert first.top_n(ratings).equals(second.top_n(ratings))
    assert first.rating is None or np.array_equal(first.rating.item_factors, second.rating.item_factors)


@every_model
def test_save_and_load(name, films):
    ratings = Ratings.from_frame(films[0].cast({"user_id": pl.String, "item_id": pl.String}), time="timestamp")
    model = recommender(name, ratings).fold_in(ratings)
    loaded = from_bytes(to_bytes(model)).fold_in(ratings)
    assert loaded.top_n(ratings).equals(model.top_n(ratings))
    assert loaded.for_visitor(["1", "2"], [5, 4]).equals(model.for_visitor(["1", "2"], [5, 4]))


@every_model
def test_fold_in_helps_new_users_and_leaves_the_others(name, ratings):
    sides = split(ratings, share=0.3)
    is_new = np.arange(len(ratings.users)) % 4 == 0
    old, held = (
        side.select(is_new[side.by_user.row_of_entries()] == new)
        for side, new in ((sides.train, False), (sides.validation, True))
    )
    before = recommender(name, old)
    after = before.fold_in(sides.train)
    if name in RATING_TRAINERS:
        assert np.array_equal(before.rating.user_factors[~is_new], after.rating.user_factors[~is_new])
        assert rmse(after.rating, held) < rmse(before.rating, held) - 0.02
    elif name not in ("popular", "sequence_knn", "transitions"):  # These ratings have tastes, but no order.
        outcomes = Outcomes.of(Dataset(sides.train), held)
        popular = Recommender(interest=Popular().fit(sides.train))
        ours, floor = (outcomes.judge_frame(model.top_n(sides.train), 10).ndcg for model in (after, popular))
        assert ours > 1.2 * floor


def other_value(field, setting):
    if get_origin(field.annotation) is Literal:
        return next(
            choice for choice in ("user", "global") if choice != field.default and choice in get_args(field.annotation)
        )
    return {"biases": False, "tolerance": 0.5, "loss_threshold": 10.0, "learning_rate": 0.01, "epochs": 3}.get(
        setting, 5
    )


@pytest.mark.parametrize(
    ("name", "setting"),
    # The seed is left out for the models whose result does not depend on chance.
    [
        (name, setting)
        for name, cls in TRAINERS.items()
        for setting in cls.model_fields
        if setting != "seed" or name in SEEDED
    ],
)
def test_every_setting_has_an_effect(name, setting, ratings):
    changed = {setting: other_value(TRAINERS[name].model_fields[setting], setting)}
    usual, other = (recommender(name, ratings, **settings).top_n(ratings)["score"] for settings in ({}, changed))
    assert not np.allclose(usual, other, rtol=1e-4)


@rating_models
def test_validation_ratings_do_not_reach_the_model(name, ratings):
    sides = split(ratings)
    held = sides.validation.by_user.holds(ratings.by_user.row_of_entries(), ratings.by_user.indices)
    spoilt = split(replace(ratings, by_user=ratings.by_user.with_values(np.where(held, 99, ratings.values))))
    model = trainer(name).fit(sides.train, sides.validation)
    again = trainer(name).fit(spoilt.train, stop_at=model.rounds)
    assert (model.offset, model.scale) == (again.offset, again.scale)
    assert np.array_equal(model.user_factors, again.user_factors) and np.array_equal(model.item_bias, again.item_bias)
    assert model.history[model.rounds - 1].validation_rmse == pytest.approx(rmse(model, sides.validation))


@pytest.mark.parametrize("name", sorted(RATING_TRAINERS.keys() - {"baseline", "svd"}))
def test_it_beats_the_baseline(name, ratings):
    sides = split(ratings)
    model = RATING_TRAINERS[name]().fit(sides.train, sides.validation)
    assert rmse(model, sides.validation) < rmse(Baseline().fit(sides.train), sides.validation)
