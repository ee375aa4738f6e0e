from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from support import all_predictions, dense, rmse

from mfcore import (
    ALS,
    Baseline,
    BayesianALS,
    FunkSVD,
    ImplicitALS,
    Plan,
    Popular,
    Ratings,
    Recommender,
    Rules,
    split,
    train,
)
from mfcore.data.dataset import Dataset
from mfcore.errors import TrainingError
from mfcore.evaluation.contest import Contest, train_candidate
from mfcore.evaluation.list_quality import Outcomes
from mfcore.evaluation.search import climb
from mfcore.evaluation.soundness import audit_model
from mfcore.ranking.tables import make_tables
from mfcore.training_options import TrainingOptions


@pytest.fixture(scope="module")
def recommender(ratings):
    return Recommender(BayesianALS().fit(ratings), ImplicitALS(penalty=10).fit(ratings)).aligned(ratings)


@pytest.fixture(scope="module")
def tables(recommender, ratings):
    return make_tables(recommender, Dataset(ratings), 10)


def test_lists_are_ranked_unclipped_and_show_clipped_ratings(ratings):
    model = replace(ALS().fit(ratings), offset=9.0)
    lists = model.top_n(ratings, 5)
    scores = np.where(dense(ratings.by_user) > 0, -np.inf, all_predictions(model))
    assert lists["item_id"].to_list() == ratings.items.values.gather(np.argsort(-scores)[:, :5].ravel()).to_list()
    assert lists["predicted_rating"].unique().to_list() == [5] and lists["score"].min() > 5


def test_top_n_takes_ratings_with_other_ids(ratings):
    model = ALS().fit(ratings)
    best = model.top_n(Ratings.from_arrays(["1"], ["nothing"], [3]), 2)["item_id"]
    lists = model.top_n(Ratings.from_arrays(["1", "new"], [str(best[0]), "nothing"], [3, 3]), 1)
    assert lists["user_id"].to_list() == ["1", "new"] and lists["item_id"][0] == best[1]


def test_similar_items_and_reasons_keep_to_a_genre(tables, films):
    genre = dict(films[1].select("item_id", "genre").rows())
    for table, one, other in (
        ("similar_items", "item_id", "similar_item_id"),
        ("recommendations", "item_id", "because_item_id"),
    ):
        assert np.mean([genre[a] == genre[b] for a, b in tables[table].select(one, other).rows()]) > 0.55
    reasons = tables["recommendations"].join(
        films[0], left_on=["user_id", "because_item_id"], right_on=["user_id", "item_id"]
    )
    best = dict(films[0].group_by("user_id").agg(pl.max("rating")).rows())
    assert len(reasons) == len(tables["recommendations"])
    assert all(
        rating > films[0]["rating"].mean() or rating == best[user]
        for user, rating in reasons.select("user_id", "rating").rows()
    )


def test_rare_items_do_not_crowd_the_neighbours(films):
    ratings = Ratings.from_frame(films[0].filter(pl.col("user_id") <= 250))
    tables = make_tables(Recommender(ALS().fit(ratings), ImplicitALS().fit(ratings)), Dataset(ratings), 10)
    rare = tables["items"].filter(pl.col("rating_count") <= 2)["item_id"]
    assert len(rare) > 20
    assert tables["similar_items"]["similar_item_id"].is_in(rare.implode()).mean() < 0.005


def test_the_audit_finds_an_interest_model_that_is_not_finite(recommender):
    broken = recommender.models["implicit_als"]
    broken = replace(broken, scorer=replace(broken.scorer, factors=broken.scorer.factors * np.nan))
    assert audit_model(recommender) == [] != audit_model(replace(recommender, interest=broken))


def test_users_folded_in_are_close_to_a_retraining(ratings):
    sides = split(ratings, share=0.2)
    is_new = np.arange(len(ratings.users)) % 5 == 0
    old = sides.train.select(~is_new[sides.train.by_user.row_of_entries()])
    held = sides.validation.select(is_new[sides.validation.by_user.row_of_entries()])
    folded = Recommender(ALS().fit(old)).aligned(old).fold_in(sides.train).rating
    assert rmse(folded, held) < rmse(ALS().fit(sides.train), held) + 0.02


def test_a_new_item_is_folded_in_and_a_visitor_gets_their_genre(recommender, films):
    original = films[0]["item_id"].mode()[0]
    copy = films[0].filter(item_id=original).with_columns(item_id=pl.lit(9999, pl.Int64))
    folded = recommender.fold_in(Ratings.from_frame(pl.concat([films[0], copy])))
    guesses = [folded.rating.predict(copy["user_id"], item) for item in (original, 9999)]
    assert np.abs(guesses[0] - guesses[1]).mean() < 0.2
    horror = films[1].filter(genre="Horror")["item_id"]
    shown = recommender.for_visitor(horror[:25], [5] * 25)["item_id"]
    assert shown.is_in(horror[25:].cast(shown.dtype).implode()).sum() >= 7
    assert len(recommender.for_visitor([])) == len(recommender.for_visitor(["nothing"])) == 10


def test_list_figures_by_hand():
    train = Ratings.from_arrays(list("aabbbcccc"), list("wxwxywxyz"), [3] * 9)
    order = train.users, train.items
    held = Ratings.from_arrays(list("aab"), list("yzz"), [1, 5, 5]).reindexed(*order)

    def judged(keep_seen):
        lists = Recommender(interest=Popular().fit(train), rules=Rules(keep_seen=keep_seen)).top_n(train, 2)
        return Outcomes.of(Dataset(train), held, keep_seen).judge_frame(lists, 2).figures

    # a is shown y, which they dislike, then z. b is shown only z.
    expected = {
        "ndcg": (1 / np.log2(3) + 1) / 2,
        "hit_rate": 1,
        "recall": 1,
        "precision": 0.5,
        "coverage": 0.5,
        "disliked_share": 1 / 3,
    }
    assert judged(False) == pytest.approx(expected | {"repeat_share": 0, "users": 2})
    assert judged(True)["repeat_share"] == 1


@pytest.mark.parametrize(("optimum", "found"), [(1, 1), (2.2, 2), (20, 16), (0.2, 0.25)])
def test_the_search_climbs_either_way(optimum, found):
    assert climb(lambda x: x, lambda x: abs(np.log(x / optimum)), 2) == found


def test_a_failed_candidate_cannot_win_and_a_near_tie_shows(ratings):
    sides = split(ratings)
    trainers = FunkSVD(learning_rate=50), ALS(regularization=0.1), ALS(regularization=0.1, seed=1), Baseline()
    *candidates, floor = (train_candidate(trainer, sides) for trainer in trainers)
    board = Contest.judge(candidates, floor).leaderboard()
    assert [(row["model"], row["winner"], row["note"][:17]) for row in board] == [
        ("als", True, ""),
        ("als", False, "near tie"),
        ("baseline", False, "floor"),
        ("funk_svd", False, "funk_svd diverged"),
    ]
    assert board[2]["rmse_gap_se"] < board[2]["rmse_se"]
    with pytest.raises(TrainingError, match="No candidate is left"):
        Contest.judge(candidates[:1], floor)


def test_on_large_data_only_a_candidate_within_reach_is_tuned(ratings, monkeypatch):
    monkeypatch.setattr("mfcore.evaluation.contest.ALWAYS_TUNED", 0)

    def notes(models):
        _, scores = train(ratings, Plan(TrainingOptions(models=models, ranking="predicted_rating")))
        return {row["model"]: row["note"] for row in scores["leaderboard"]}

    assert notes("als,bayesian_als")["als"] == "too far behind to be tuned" and notes("als")["als"] == ""


def test_fold_in_needs_no_note_of_what_was_trained_on(ratings, films):
    changed = films[0].with_columns(rating=pl.when(user_id=1).then(6 - pl.col("rating")).otherwise("rating"))
    trained = ALS().fit(ratings)
    folded = Recommender(trained).fold_in(Ratings.from_frame(changed)).rating
    assert np.flatnonzero((folded.user_factors != trained.user_factors).any(axis=1)).tolist() == [0]
