"""The rules that shape lists, on the engine alone."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from mfcore import InputError, Ratings, Recommender, Rules
from mfcore.data.dataset import Dataset
from mfcore.evaluation.variety import lacks_variety
from mfcore.models.scorers.content import Content
from mfcore.models.scorers.implicit_als import ImplicitALS
from mfcore.models.scorers.popular import Popular
from mfcore.ranking import chooser
from mfcore.ranking.rules import ListPlan, returned
from mfcore.ranking.tables import check_size, make_tables

USERS, KNOWN, NEW, COLOURS, TASTES = 240, 200, 120, 5, 4
DAY = 86_400


@pytest.fixture(scope="module")
def shop():
    """Each product comes in five colours, and each user keeps to one of four departments. The last items are unsold."""
    random = np.random.default_rng(0)
    items = np.arange(KNOWN + NEW)
    department = items // COLOURS % TASTES
    catalogue = pl.DataFrame({"item_id": items, "product": items // COLOURS, "department": department}).select(
        "item_id",
        "product",
        title=pl.format("dept{} model{} series{} colour{}", "department", "product", "product", pl.col("item_id") % 5),
        brand=pl.when(pl.col("item_id") < KNOWN - 8).then(0).otherwise(pl.col("item_id")),
        tags=pl.format("a{} | b{}", pl.col("item_id") % 7, pl.col("item_id") % 3),
    )
    fame = np.repeat(random.normal(size=KNOWN // COLOURS), COLOURS) - 3 * (items[:KNOWN] >= KNOWN - 8)
    appeal = fame + 4 * (department[:KNOWN] == np.arange(USERS)[:, None] % TASTES) + random.gumbel(size=(USERS, KNOWN))
    picked = np.argsort(-appeal, axis=1)[:, :15]
    ratings = Ratings.from_arrays(np.repeat(np.arange(USERS), 15), picked.ravel())
    return Dataset(ratings, catalogue).with_whole_catalogue()


@pytest.fixture(scope="module")
def model(shop):
    return Recommender(interest=[ImplicitALS(penalty=10).fit(shop), Content().fit(shop), Popular().fit(shop)])


@pytest.fixture
def lists(shop, model):
    def under(n=10, **rules):
        made = replace(model, rules=Rules(**rules)).top_n(shop, n)
        return made.join(shop.catalogue, on="item_id", maintain_order="left")

    return under


def most(frame, *columns):
    return frame.group_by("user_id", *columns).len()["len"].max()


def test_only_seen_lists_what_the_user_has_and_all_of_it(shop, lists, monkeypatch):
    had = shop.ratings.to_frame().select("user_id", "item_id")
    short = lists(only_seen=True)
    assert len(short) == len(short.join(had, on=had.columns)) == 10 * USERS
    assert lists(40, only_seen=True).select(had.columns).sort(pl.all()).equals(had)
    monkeypatch.setattr(chooser, "MOST_CELLS", 3000)
    assert lists(only_seen=True)["item_id"].equals(short["item_id"])


def test_caps_leave_lists_full_when_one_brand_has_nearly_everything(lists, monkeypatch):
    monkeypatch.setattr(chooser, "MOST_CELLS", 20_000)
    capped = lists(6, max_per={"brand": 2}, allow=range(KNOWN))
    assert len(capped) == 6 * USERS and most(capped, "brand") == 2
    assert capped.filter(rank=1)["item_id"].equals(lists(38, allow=range(KNOWN)).filter(rank=1)["item_id"])


def test_each_value_of_a_cell_is_capped_and_a_list_ends_when_all_are_used(lists):
    capped = lists(max_per={"tags": 1}).with_columns(pl.col("tags").str.split(" | ")).explode("tags")
    assert most(capped, "tags") == 1 and capped.select("user_id", "rank").n_unique() == 3 * USERS


def test_variety_pushes_down_other_colours_of_one_product(shop, model, lists):
    plain, varied = lists(5), lists(5, variety=0.5)
    repeats = [len(frame) - frame.select("user_id", "product").n_unique() for frame in (plain, varied)]
    assert repeats[0] > USERS and repeats[1] < repeats[0] / 10 and len(varied) == 5 * USERS
    assert varied.select((pl.col("score").diff().over("user_id") <= 0).all()).item()
    wanting = replace(model, rules=Rules(variety=0.5))
    assert lacks_variety(wanting, shop, 5, plain) and not lacks_variety(wanting, shop, 5, varied)


def test_the_last_places_go_to_new_items(shop, lists):
    made = lists(5, new_slots=2)
    user_counts = shop.ratings.by_user.column_counts[made["item_id"]].reshape(USERS, 5)
    assert (user_counts[:, 3:] < 5).all() and (user_counts[:, 0] >= 5).all()
    assert made.select("user_id", "item_id").is_unique().all()


def test_every_new_item_gets_about_the_same_audience_that_it_suits(lists):
    made = lists(2, new_slots=2, allow=range(KNOWN, KNOWN + NEW))
    audiences = made["item_id"].value_counts()["count"]
    assert len(audiences) == NEW and audiences.is_between(3, 5).all()
    assert made.select((pl.col("product") % TASTES == pl.col("user_id") % TASTES).mean()).item() > 0.7


def test_a_visitor_is_under_the_same_rules(shop, model):
    rules = Rules(max_per={"product": 1}, variety=0.3, new_slots=1, catalogue=shop.catalogue)
    listed = replace(model, rules=rules).for_visitor([0, 1, 20], n=6)["item_id"]
    assert (listed // COLOURS).n_unique() == 6 and shop.ratings.by_user.column_counts[listed[-1]] < 5
    assert set(replace(model, rules=Rules(only_seen=True)).for_visitor([0, 20])["item_id"]) == {0, 20}
    with pytest.raises(InputError, match="catalogue"):
        replace(model, rules=Rules(max_per={"brand": 1})).for_visitor([0])


def test_what_was_sent_back_is_never_listed_nor_a_reason():
    histories = {
        "kept": [(2, 1)],
        "all back": [(2, 1), (-2, 2)],
        "some back": [(5, 1), (-1, 2)],
        "bought again": [(1, 1), (-1, 2), (3, 3)],
        "bought elsewhere": [(-1, 1)],
    }
    events = [("ann", item, amount, day * DAY) for item, history in histories.items() for amount, day in history]
    events += [("bob", item, 1, DAY) for item in (*histories, "other")]
    data = Dataset(Ratings.from_arrays(*zip(*events, strict=True), implicit=True))
    assert set(data.items.values.gather(returned(data).indices)) == {"all back", "some back", "bought elsewhere"}
    plans = {"main": ListPlan(Rules(), 5), "again": ListPlan(Rules(keep_seen=True), 9)}
    tables = make_tables(Recommender(interest=Popular().fit(data)), data, plans)
    assert set(tables["lists"].filter(user_id="ann")["item_id"]) == {"kept", "bought again", "other"}
    assert tables["recommendations"].filter(user_id="ann")["because_item_id"].item() in ("kept", "bought again")


def test_new_items_have_neighbours_are_neighbours_and_have_reasons(shop, model):
    plans = {"main": ListPlan(Rules(), 4), "new": ListPlan(Rules(allow=range(KNOWN, KNOWN + NEW)), 3)}
    tables = make_tables(model, shop, plans)
    similar = tables["similar_items"].filter(pl.col("item_id") >= KNOWN)
    assert len(similar) == 4 * NEW and (similar["item_id"] // COLOURS == similar["similar_item_id"] // COLOURS).all()
    listed, reasons = (tables["lists"][column] // COLOURS % TASTES for column in ("item_id", "because_item_id"))
    assert not reasons.has_nulls() and (listed == reasons).mean() > 0.9
    varied = make_tables(replace(model, rules=Rules(variety=0.7)), shop, 4)["similar_items"]
    assert varied.select("item_id", pl.col("similar_item_id") // COLOURS).n_unique() > 0.9 * len(varied)


def test_lists_that_are_too_large_to_make_are_refused():
    data = Dataset(Ratings.from_arrays(np.arange(20_000), np.arange(20_000) % 6000))
    check_size(data, {"main": ListPlan(Rules(), 1000), "again": ListPlan(Rules(only_seen=True), 10_000)})
    with pytest.raises(InputError, match="Lower top_n"):
        check_size(data, {"main": ListPlan(Rules(), 10_000)})


def test_lists_made_in_one_pass_equal_lists_made_alone(shop, model):
    plans = {
        "main": ListPlan(Rules(), 10),
        "even": ListPlan(Rules(allow=shop.items.values[::2]), 5),
        "again": ListPlan(Rules(keep_seen=True), 30),
    }
    together, columns = make_tables(model, shop, plans)["lists"], ["user_id", "rank", "item_id"]
    for name in ("even", "again"):
        alone = replace(model, rules=plans[name].rules).top_n(shop, plans[name].n)
        assert together.filter(list=name).select(columns).equals(alone.select(columns))
