"""Whole trainings in the engine, on small worlds that each reward one kind of scorer."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import mfrec
from mfcore import EASE, Dataset, InputError, Plan, Ratings, Rules, thread_budget, train
from mfcore.data.ids import Ids
from mfcore.data.rows import Rows
from mfcore.data.timeline import DAY
from mfcore.evaluation import order_choice
from mfcore.models.catalogue import INTEREST_TRAINERS
from mfcore.models.interest import InterestTrainer, Scorer
from mfcore.ranking.blend import LIKING
from mfcore.ranking.candidates import Candidates
from mfcore.ranking.ranker import Ranker
from mfcore.training_options import TrainingOptions
from mfcore.warehouse.models import from_bytes, to_bytes


def plan(scorers=None, keep_seen=False, **sections):
    options = TrainingOptions(models="baseline", **({"interest_models": scorers} if scorers else {}))
    return Plan(options, sections, keep_seen=keep_seen)


def events(users, items, times=None):
    return Ratings.from_arrays(np.ravel(users), np.ravel(items), None, None if times is None else np.ravel(times))


def figures(scores):
    return {row["model"]: row["ndcg"] for row in scores["list_quality"]}


@pytest.fixture(scope="module")
def episodes():
    """Each of 400 viewers watches 4 runs of 5 episodes in a row, one a day, and is in the middle of the last."""
    starts = np.random.default_rng(0).integers(300, size=(400, 4, 1))
    items = ((starts + np.arange(5)) % 300).reshape(400, 20)[:, :18]
    return pl.DataFrame(
        {"user_id": np.repeat(np.arange(400), 18), "item_id": items.ravel(), "at": np.tile(np.arange(18) * DAY, 400)}
    )


@pytest.fixture(scope="module")
def watched(episodes):
    ratings = Ratings.from_frame(episodes, rating=None, time="at")
    return ratings, *train(ratings, plan())


def test_the_next_episode_leads_and_the_figures_say_why(watched, episodes):
    ratings, recommender, scores = watched
    ndcg = figures(scores)
    assert (scores["ranking"], scores["list_split"]) == ("ranker", "time")
    assert (
        min(ndcg[name] for name in ("ranker", "transitions", "sequence_knn", "next_item")) > 5 * ndcg["recent_popular"]
    )
    assert ndcg["ranker"] > 1.2 * ndcg["implicit_als"] and sum(
        row["share"] for row in scores["drivers"]
    ) == pytest.approx(1)
    following = (episodes.group_by("user_id", maintain_order=True).last()["item_id"] + 1) % 300
    assert (recommender.top_n(ratings, 1)["item_id"] == following).mean() > 0.8


def test_the_same_items_in_another_order_give_another_list(watched):
    first, second = (
        watched[1].for_visitor([10, 11, 200, 201], n=1, times=DAY * np.array(days))
        for days in ([0, 1, 2, 3], [2, 3, 0, 1])
    )
    assert (first["item_id"].item(), second["item_id"].item()) == (202, 12)


def test_a_list_is_the_same_alone_as_a_visitor_and_in_a_batch(films):
    frame = films[0].filter(pl.col("user_id") <= 400)
    dataset = Dataset(Ratings.from_frame(frame, time="timestamp"), films[1])
    recommender, _ = train(dataset, Plan(TrainingOptions(models="als")))
    assert isinstance(recommender.order, Ranker)
    batch = recommender.top_n(dataset)
    for user in (1, 333):
        own = frame.filter(user_id=user)
        alone = recommender.top_n(Ratings.from_frame(own, time="timestamp"))
        visitor = recommender.for_visitor(own["item_id"], own["rating"], times=own["timestamp"])
        assert (
            batch.filter(user_id=user)["item_id", "score"].rows()
            == alone["item_id", "score"].rows()
            == visitor["item_id", "score"].rows()
        )


def test_an_update_brings_the_newest_events_into_a_stored_models_lists(watched, episodes):
    news = pl.DataFrame({"user_id": [0, 0, 999, 999], "item_id": [150, 151, 70, 71], "at": [20 * DAY, 21 * DAY] * 2})
    today = Ratings.from_frame(pl.concat([episodes, news]), rating=None, time="at")
    lists = from_bytes(to_bytes(watched[1])).fold_in(today).top_n(today, 1)
    assert lists.filter(pl.col("user_id").is_in([0, 999]))["item_id"].to_list() == [152, 72]


def test_threads_and_row_order_change_nothing(watched, episodes):
    with thread_budget(1):
        shuffled = Ratings.from_frame(episodes.sample(fraction=1, shuffle=True, seed=1), rating=None, time="at")
        assert train(shuffled, plan())[0].top_n(shuffled).equals(watched[1].top_n(watched[0]))


def test_equal_times_give_the_lists_of_no_times(episodes):
    untimed, same = (
        events(episodes["user_id"], episodes["item_id"], times) for times in (None, np.full(len(episodes), 1e9))
    )
    assert train(untimed, plan())[0].top_n(untimed).equals(train(same, plan())[0].top_n(same))


def test_items_of_one_day_follow_each_other_in_neither_direction():
    baskets = Dataset(events([1, 1, 1, 2, 2, 2], [1, 2, 3, 1, 2, 3], DAY * np.array([0, 0, 1, 0, 0, 1])))
    later = INTEREST_TRAINERS["transitions"]().fit(baskets).scorer.links["later"]
    assert list(zip(later.row_of_entries(), later.indices, strict=True)) == [(0, 2), (1, 2)]


def test_held_back_events_reach_no_scorer_and_judged_users_reach_no_ranker(episodes, monkeypatch):
    latest_learnt, sizes = [], []
    real_learn, real_fit = EASE.learn, order_choice.fit_ranker
    monkeypatch.setattr(
        EASE, "learn", lambda self, data: (latest_learnt.append(data.events.times.max()), real_learn(self, data))[1]
    )
    monkeypatch.setattr(
        order_choice,
        "fit_ranker",
        lambda examples, users, *more: (sizes.append(len(users)), real_fit(examples, users, *more))[1],
    )
    _, scores = train(Ratings.from_frame(episodes, rating=None, time="at"), plan("ease"))
    assert latest_learnt == [16 * DAY, 17 * DAY]
    assert sizes[0] + scores["list_quality"][0]["users"] < sizes[1]


def test_this_weeks_fashion_leads_and_one_bot_makes_no_trend():
    random = np.random.default_rng(0)
    users, days = random.integers(600, size=9000), random.uniform(0, 300, 9000)
    items = (days / 2 + random.normal(0, 3, 9000)).astype(int)
    bot = np.full(6000, 9999), 1000 + np.arange(6000) % 3, 299.5 + np.arange(6000) / 12_000
    ratings = events(np.append(users, bot[0]), np.append(items, bot[1]), DAY * np.append(days, bot[2]))
    recommender, scores = train(ratings, plan("ease"))
    ndcg = figures(scores)
    assert 0.9 > scores["ndcg"] > 0.95 * ndcg["recent_popular"] > 3 * max(ndcg["most_popular"], ndcg["ease"])
    assert recommender.top_n(ratings, 3).filter(pl.col("user_id") < 600)["item_id"].is_between(138, 160).mean() > 0.97


def test_staples_are_bought_again_when_they_are_due():
    """Each customer buys five of their ten staples in even weeks, and the other five in odd ones."""
    random = np.random.default_rng(0)
    staples = np.array([random.permutation(200)[:10].reshape(2, 5) for _ in range(300)])
    users, weeks, _ = np.indices((300, 20, 5))
    ratings = events(users, staples[:, np.arange(20) % 2], weeks * 7 * DAY)
    last_week = TrainingOptions(interest_models="repeats", validation_share=0.05)
    recommender, scores = train(ratings, Plan(last_week, top_n=5, keep_seen=True))
    assert scores["ndcg"] > 0.95 > figures(scores)["own_history"]
    lists = recommender.top_n(ratings, 5)
    assert np.array_equal(np.sort(lists["item_id"].to_numpy().reshape(300, 5)), np.sort(staples[:, 0]))
    assert (
        replace(recommender, rules=Rules())
        .top_n(ratings, 5)
        .join(ratings.to_frame(), on=["user_id", "item_id"])
        .is_empty()
    )


def test_what_is_in_the_cart_leads_and_what_was_bought_stays_out():
    """A round is a view of one item, then another's cart and purchase. Odd users' last purchase is still to come."""
    random = np.random.default_rng(0)
    items = np.array([random.permutation(300)[:8] for _ in range(400)], np.uint32)
    items = items.reshape(400, 4, 2)[:, :, [0, 1, 1]].reshape(400, 12)
    users, steps = np.indices(items.shape, np.uint32)
    has_happened = steps + users % 2 < 12
    times, types = (steps + users % 2) * DAY, np.array([2, 0, 1], np.uint8)[steps % 3]
    columns = (column[has_happened] for column in (users, items, np.ones(items.shape, "f"), times))
    rows = Rows.sorted(*columns, (400, 300), types[has_happened])
    ratings = Ratings(Ids(pl.Series(range(400))), Ids(pl.Series(range(300))), rows, implicit=True).merged()
    dataset = Dataset(ratings, None, ("cart", "purchase", "view"), ("purchase",))
    recommender, _ = train(dataset, plan("repeats"))
    lists = recommender.top_n(dataset)["item_id"].to_numpy().reshape(400, 10)
    assert not (lists[:, :, None] == items[:, None, 2:11:3]).any()
    assert (lists[1::2, 0] == items[1::2, -1]).mean() > 0.9
    assert recommender.for_visitor([5, 6, 7], events=["view", "cart", "purchase"])["item_id"][0] == 6


def test_links_reach_the_whole_catalogue():
    """Users keep to one of 700 small towns, so most items lie beyond the reach of dense EASE."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(3000), 6)
    ratings = events(users, users % 700 * 10 + random.integers(10, size=len(users)))
    recommender, scores = train(ratings, plan(ease=EASE(items=100)))
    assert min(figures(scores)[name] for name in ("local_ease", "cooccurrence", "user_knn")) > 0.3
    lists = recommender.top_n(ratings, 1)
    assert (lists["item_id"] // 10 == lists["user_id"] % 700).mean() > 0.95


def test_new_items_go_to_the_fans_of_those_that_they_resemble(films):
    known = films[1].filter(pl.col("item_id") % 8 > 0)
    ratings = Ratings.from_frame(films[0].join(known, on="item_id", how="semi"))
    recommender, _ = train(Dataset(ratings, films[1]), plan("cooccurrence,content"))
    only_new = replace(recommender, rules=Rules(block=known["item_id"]))
    for genre in ("Horror", "Western"):
        picks = known.filter(genre=genre)["item_id"][:12]
        shown = only_new.for_visitor(picks, [5] * 12, n=5).join(films[1].cast({"item_id": pl.Int64}), on="item_id")
        assert shown["genre"].to_list() == [genre] * 5 and (shown["item_id"] % 8 == 0).all()


def test_a_floor_that_truly_wins_is_published(episodes, monkeypatch):
    real_apply = Ranker.apply
    monkeypatch.setattr(Ranker, "apply", lambda ranker, signals: -real_apply(ranker, signals))
    users = np.repeat(np.arange(1000), 12)
    ratings = events(users, np.random.default_rng(0).geometric(0.03, len(users)))
    recommender, scores = train(ratings, plan("ease"))
    assert scores["ranking"] == "most_popular" and scores["ndcg"] == figures(scores)["most_popular"]
    counts = dict(zip(ratings.items.values, ratings.by_user.column_counts, strict=True))
    listed = [counts[item] for item in recommender.top_n(ratings).filter(user_id=0)["item_id"]]
    assert listed == sorted(listed, reverse=True)


def test_with_no_list_to_judge_the_fixed_order_is_published(plain_shop):
    (plain_shop.folder / "mfrec.toml").unlink()
    result = mfrec.run(pl.DataFrame({"user": range(30), "item": np.arange(30) % 7, "rating": np.arange(30) % 5 + 1}))
    assert (result["status"], result["ranking"], result["ndcg"]) == ("published", "fixed_order", None)
    assert plain_shop.value("SELECT count(*) FROM recommendations") == 30 * 6


def test_an_item_that_all_its_many_voters_disliked_is_not_listed(plain_shop):
    (plain_shop.folder / "mfrec.toml").unlink()
    random = np.random.default_rng(0)
    usual = pl.DataFrame(
        {
            "user": np.repeat(np.arange(120), 8),
            "item": random.integers(40, size=960),
            "rating": random.integers(1, 6, 960),
        }
    )
    mfrec.run(
        pl.concat([usual, pl.DataFrame({"user": np.arange(90), "item": 99, "rating": 1})], how="vertical_relaxed")
    )
    assert (
        plain_shop.sql("SELECT item_id FROM popular_items UNION SELECT item_id FROM recommendations")
        .filter(item_id="99")
        .is_empty()
    )


def test_strangers_get_an_order_even_where_ratings_are_predicted_exactly(plain_shop):
    (plain_shop.folder / "mfrec.toml").unlink()
    users, items = np.repeat(np.arange(120), 8), np.random.default_rng(0).integers(40, size=960)
    usual = pl.DataFrame({"user": users, "item": items, "rating": np.where(users % 5, 1, -1)})
    mfrec.run(
        pl.concat([usual, pl.DataFrame({"user": np.arange(90), "item": 99, "rating": -1})], how="vertical_relaxed")
    )
    popular = plain_shop.sql("FROM popular_items")
    assert "99" not in popular["item_id"] and popular["score"].n_unique() > 5


def test_a_visitors_events_weigh_as_a_known_users_do(plain_shop):
    types = pl.when(pl.col("rating") == 5).then(pl.lit("purchase")).otherwise(pl.lit("view"))
    log = plain_shop.ratings.select("user_id", "item_id", "timestamp", event=types)
    log.write_csv("ratings.csv")
    mfrec.run(events={"view": 1, "purchase": 10}, seen_events=["purchase"])
    own, recommender = log.filter(user_id=7), mfrec.load()
    visitor = recommender.for_visitor(own["item_id"], times=own["timestamp"], events=own["event"])
    assert visitor["item_id", "score"].equals(plain_shop.sql("FROM recommend(7)")["item_id", "score"])
    for arguments in ({"events": ["wish"]}, {"times": ["soon"]}, {"values": [1, 2]}, {"n": 2.5}):
        with pytest.raises(InputError):
            recommender.for_visitor(["1"], **arguments)


def test_of_two_items_that_the_ranker_holds_equal_the_better_liked_one_leads():
    nothing = np.zeros((1, 2), np.float32)
    ranker = Ranker(("x",), np.ones(1), np.zeros(1), np.ones(1), nothing, nothing[0, :1], nothing[0])
    candidates = Candidates(np.array([[0, 1]]), {LIKING: np.array([[0.2, 0.8]])}, {})
    [[doubtful, liked]] = np.exp(ranker.scores(candidates))
    assert 3 < liked / doubtful <= 4


def test_a_models_section_takes_effect_where_it_joins_unnamed(plain_shop):
    mfrec.run(
        plain_shop.ratings.select("user_id", "item_id"),
        sources=[],
        dir="other",
        implicit=True,
        implicit_als={"factors": 5},
    )
    assert plain_shop.value("SELECT max(len(factors)) FROM items", "../other/recommendations.duckdb") == 5


@dataclass(frozen=True, eq=False)
class EvenScorer(Scorer):
    is_even: np.ndarray

    def score(self, users, candidates):
        return {"is even": self.is_even[candidates]}


class Even(InterestTrainer):
    name = "even"

    def learn(self, dataset):
        return EvenScorer(dataset.items.values.cast(int).to_numpy() % 2 == 0)


def test_a_scorer_from_outside_the_package_is_trained_stored_and_updated(plain_shop, monkeypatch):
    monkeypatch.setitem(INTEREST_TRAINERS, "even", Even)
    (plain_shop.folder / "mfrec.toml").unlink()
    random = np.random.default_rng(0)
    days = np.tile(np.arange(20), 300)
    items = 2 * random.integers(50, size=6000) + (days < 19) * random.integers(2, size=6000)  # The last day's are even.
    picks = pl.DataFrame({"user": np.repeat(np.arange(300), 20), "item": items, "timestamp": 1.7e9 + days * DAY})
    mfrec.run({"picks": picks}, interest_models="even,popular")
    mfrec.update({"more": picks.head(5).with_columns(user=999)})
    assert plain_shop.value("SELECT avg(item_id::INT % 2) FROM recommendations") < 0.02
