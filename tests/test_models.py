"""What is particular to each model."""

import numpy as np
import polars as pl
import pytest
from support import all_predictions, dense, rmse

from mfcore import (
    ALS,
    EASE,
    LDA,
    PLSA,
    SVD,
    BayesianALS,
    Dataset,
    FunkSVD,
    ImplicitALS,
    IterativeSVD,
    Orthogonal,
    Ratings,
    SVDpp,
    TimeSVDpp,
    TrainingError,
    split,
    thread_budget,
)
from mfcore.data.sample import synthetic
from mfcore.kernels.top import as_panels

WORKED_EXAMPLES = ["53.1 4..1 11.5 1..4 .154", "4.2.1 .23.. 1.24. 5..31 ..151 .3241"]
PLAIN = {"centring": "none", "biases": False}


def from_dense(matrix):
    users, items = np.nonzero(~np.isnan(matrix))
    return Ratings.from_arrays(users, items, matrix[users, items])


@pytest.mark.parametrize("example", WORKED_EXAMPLES)
@pytest.mark.parametrize("trainer", [FunkSVD, ALS])
@pytest.mark.parametrize("form", [{}, PLAIN, {"centring": "user"}, {"centring": "baseline"}])
def test_worked_examples(example, trainer, form):
    matrix = np.array([[np.nan if cell == "." else int(cell) for cell in row] for row in example.split()])
    model = trainer(factors=5, regularization=0.01, **form).fit(from_dense(matrix))
    assert np.nanmax(np.abs(all_predictions(model) - matrix)) < 0.1
    assert (form == PLAIN) == (model.offset == 0 and not model.user_bias.any() and not model.item_bias.any())


@pytest.mark.parametrize("trainer", [ALS(iterations=300, tolerance=0), FunkSVD(epochs=1500)])
def test_regularization_is_the_weight_per_rating_in_the_ratings_units(trainer):
    random = np.random.default_rng(0)
    matrix = 10 * random.normal(size=(30, 2)) @ random.normal(size=(2, 20)) + random.normal(0, 5, (30, 1))
    matrix[random.random(matrix.shape) < 0.3] = np.nan
    model = trainer.model_copy(update={"factors": 3, "regularization": 0.8}).fit(from_dense(matrix))
    errors, counts = np.nan_to_num(matrix - all_predictions(model)), (~np.isnan(matrix)).sum(axis=1)
    # At the minimum, the pull of the errors equals that of the penalty.
    for pull, penalty in (
        (errors @ model.item_factors, counts[:, None] * model.user_factors),
        (errors.sum(axis=1), counts * model.user_bias),
    ):
        assert np.linalg.norm(pull - 0.8 * penalty) < 0.03 * np.linalg.norm(pull)


def test_equal_loss_on_a_complete_matrix():
    random = np.random.default_rng(1)
    matrix = random.normal(size=(25, 6)) * [5, 3, 2, 1, 0.5, 0.2] @ random.normal(size=(6, 15))
    best = np.square(np.linalg.svd(matrix)[1][3:]).sum()
    free = {"factors": 3, "regularization": 0, **PLAIN}
    for trainer in (SVD(factors=3, centring="none"), Orthogonal(**free), ALS(iterations=200, tolerance=0, **free)):
        assert np.square(all_predictions(trainer.fit(from_dense(matrix))) - matrix).sum() == pytest.approx(
            best, rel=1e-3
        )


def test_orthogonal_columns(ratings):
    model = Orthogonal(factors=6, regularization=0.02).fit(ratings)
    for factors in (model.user_factors, model.item_factors):
        unit = factors / np.linalg.norm(factors, axis=0)
        assert np.allclose(unit.T @ unit, np.eye(6), atol=1e-4)


def truncated(matrix, rank):
    u, strengths, vt = np.linalg.svd(matrix, full_matrices=False)
    return u[:, :rank] * strengths[:rank] @ vt[:rank]


def test_svd_equals_the_dense_svd_and_is_the_first_step_of_iterative_svd(ratings):
    matrix = dense(ratings.rated().by_user, np.nan)
    means = np.nanmean(matrix, axis=1, keepdims=True)
    expected = truncated(np.nan_to_num(matrix - means), 5)
    assert np.allclose(all_predictions(SVD(factors=5).fit(ratings)), means + expected, atol=1e-3)
    assert np.allclose(
        all_predictions(IterativeSVD(factors=5, iterations=1, centring="user").fit(ratings)),
        means + expected,
        atol=1e-3,
    )
    for _ in range(9):
        expected = truncated(np.where(np.isnan(matrix), expected, matrix - means), 5)
    found = all_predictions(IterativeSVD(factors=5, iterations=10, centring="user").fit(ratings)) - means
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


def test_early_stopping_returns_the_best_round(ratings):
    sides = split(ratings)
    model = FunkSVD(epochs=60, regularization=0).fit(sides.train, sides.validation)
    errors = [each.validation_rmse for each in model.history]
    assert model.rounds == np.argmin(errors) + 1 < len(errors) < 60
    assert model.history[-1].loss < model.history[0].loss


def test_divergence_is_an_error(ratings):
    with pytest.raises(TrainingError, match="funk_svd diverged"):
        FunkSVD(learning_rate=50).fit(ratings)


def test_thrice_the_usual_learning_rate_still_learns(ratings):
    sides = split(ratings)
    hasty, usual = (rmse(FunkSVD(learning_rate=rate).fit(sides.train), sides.validation) for rate in (0.15, 0.05))
    assert hasty < usual + 0.03


def test_one_wild_rating_does_not_wreck_gradient_descent(ratings):
    frame = ratings.to_frame()
    frame[0, "rating"] = 10_000
    assert np.isfinite(all_predictions(FunkSVD().fit(Ratings.from_frame(frame)))).all()


@pytest.mark.parametrize(
    "trainer", [FunkSVD(epochs=3), ALS(iterations=2), BayesianALS(sweeps=6), ImplicitALS(iterations=1)]
)
def test_threads_do_not_change_a_model_that_is_large_enough_to_use_them(trainer):
    arrays = synthetic(300_000, 5000, 3000)
    with thread_budget(1):
        alone = trainer.fit(Ratings.from_arrays(*arrays))
    together = trainer.fit(Ratings.from_arrays(*arrays))
    assert np.array_equal(
        *(model.scorer.factors if hasattr(model, "scorer") else model.user_factors for model in (alone, together))
    )


def test_bayesian_als_beats_als_untuned(ratings):
    sides = split(ratings)
    bayesian, plain = (rmse(trainer.fit(sides.train), sides.validation) for trainer in (BayesianALS(), ALS()))
    assert bayesian < plain - 0.02


def test_pooling_rare_items_predicts_them_as_well_and_still_tells_them_apart(monkeypatch):
    sides = split(Ratings.from_arrays(*synthetic(30_000, 600, 20_000)))
    apart = BayesianALS(sweeps=30).fit(sides.train)
    monkeypatch.setattr("mfcore.models.rare_items.FEWEST_POOLED", 100)
    pooled = BayesianALS(sweeps=30).fit(sides.train)
    assert rmse(pooled, sides.validation) < rmse(apart, sides.validation) + 0.005

    once = sides.train.to_frame().filter(pl.col("item_id").is_unique())
    rated_once = pooled.items.find(once["item_id"])
    biases, only_ratings = pooled.item_bias[rated_once], once["rating"]
    assert not np.allclose(biases, apart.item_bias[rated_once])
    assert np.corrcoef(biases, only_ratings)[0, 1] > 0.5


def test_time_svdpp_follows_drifting_tastes():
    random = np.random.default_rng(0)
    users, items, _ = synthetic(40_000, 400, 500)
    times = random.random(len(users))
    early, late, traits = (random.normal(size=(count, 3)) for count in (400, 400, 500))
    tastes = early[users] * (1 - times[:, None]) + late[users] * times[:, None]
    values = (
        (tastes * traits[items]).sum(axis=1)
        + times * random.normal(size=400)[users]
        + random.normal(0, 0.3, len(users))
    )
    sides = split(Ratings.from_arrays(users, items, values, times * 1e8), "time")
    drifting, still = (rmse(trainer.fit(sides.train), sides.validation) for trainer in (TimeSVDpp(), SVDpp()))
    assert drifting < 0.85 * still


@pytest.mark.parametrize("trainer", [PLSA, LDA])
def test_topic_models_recover_planted_topics(trainer):
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(600), 12)
    topics = np.where(random.random(len(users)) < 0.8, users % 4, users // 4 % 4)
    model = trainer(topics=4).fit(Ratings.from_arrays(users, 30 * topics + random.integers(30, size=len(users))))
    mass = model.scorer.factors.reshape(4, 30, 4).sum(axis=1)
    assert np.allclose(mass.sum(axis=0), 1, atol=1e-4)
    assert (mass.max(axis=1) > 0.9).all()


def test_implicit_als_solves_the_weighted_problem_over_all_pairs(ratings):
    trainer = ImplicitALS(factors=5, penalty=4, confidence=2)
    items, picked = trainer.fit(ratings).scorer.factors, dense(ratings.by_user) > 0
    users = trainer.solve(ratings.by_user.with_values(np.ones(len(ratings))), items, for_users=True)
    for user, row in zip(users[:20], picked, strict=False):
        weighted = items.T * (1 + 2 * row)
        assert np.allclose(user, np.linalg.solve(weighted @ items + 4 * np.eye(5), weighted @ row), atol=1e-3)


def test_ease_regresses_each_item_on_the_others(ratings):
    scorer = EASE(items=30, penalty=20).fit(ratings).scorer
    linked = np.argsort(scorer.place_after)[-30:]
    picked, counts = dense(Dataset(ratings).picks)[:, linked], ratings.by_user.counts
    assert (picked > 0).sum(axis=0).min() == np.sort(ratings.by_user.column_counts)[-30]
    system = picked.T * (counts**-0.25 * counts.sum() / (counts**0.75).sum()) @ picked
    expected = np.zeros((30, 30))
    for item in range(30):
        others = np.arange(30) != item
        inner = system[others][:, others]
        expected[others, item] = np.linalg.solve(inner + np.diag(20 + inner.diagonal() / 2), system[others, item])
    assert np.allclose(scorer.weights.panels, as_panels(expected.T), atol=1e-4)
