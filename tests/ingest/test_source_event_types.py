"""Views, carts and purchases in one table."""

import tomllib

from ingest_helpers import csv, rows

from mfcore.sources.settings import SourceSettings
from mfcore.warehouse.ratings import seen_events_sql

HEADER = "user_id,item_id,event_type,quantity,timestamp"
VIEWS = [(user, item, "view", "", 1_700_000_000) for user, item, _ in rows()]
PURCHASES = [(user, item, "Purchase", 2, 1_700_000_000) for user, item, _ in rows()[::6]]


def test_weights_and_seen_types(site):
    path = site.write(csv(VIEWS + PURCHASES, HEADER))
    options = {"events": {"purchase": 10}, "seen_events": ["purchase"]}
    loaded = site.load(path, **options)
    dataset, events = loaded.dataset, loaded.dataset.ratings.events.by_user
    assert (dataset.event_types, dataset.seen_types) == (("purchase", "view"), ("purchase",))
    assert sorted(zip(events.types, events.values, strict=True)) == [(0, 20)] * 4 + [(1, 1)] * 24
    assert dataset.ratings.to_frame()[:, :3].rows() == site.ratings()
    assert len(site.sql(seen_events_sql(SourceSettings(**options)))) == 4
    others = site.load(path, events="purchase=10"), site.load(path, events="purchase=9", seen_events="purchase")
    assert len({loaded.ratings_key, *(other.ratings_key for other in others)}) == 3


def test_without_weights_the_lines_to_add_are_shown(site):
    misaligned = [(5, 101, "ann@example.test", 1, 1_700_000_000)]
    notes = site.load(site.write(csv(VIEWS + PURCHASES + misaligned, HEADER)), implicit=True).notes
    assert tomllib.loads(notes[-1].partition("\n")[2]) == {"events": {"view": 1, "purchase": 1}}
    assert "ann" not in str(notes[1:])


def test_a_misspelt_type_is_refused_and_one_to_come_is_not(site):
    path = site.write(csv(VIEWS + PURCHASES, HEADER))
    assert "'purchse'" in site.refusal(path, events={"view": 1, "purchse": 10})
    assert "view, purchase" in site.refusal(path, seen_events=["bought"])
    assert site.load(path, events={"view": 1, "refund": -10}).added == 28


def test_events_without_a_type_are_other(site):
    typed, plain = site.write(csv(VIEWS, HEADER)), site.write("user,item\n1,101\n2,101\n", "orders.csv")
    loaded = site.load(typed, plain, events={"other": 5}, seen_events="other")
    assert (loaded.dataset.event_types, site.ratings()[0]) == (("other", "view"), ("1", "101", 6))
    assert len(site.sql(seen_events_sql(SourceSettings(seen_events="other")))) == 2


def test_ratings_have_no_types(site):
    loaded = site.load(site.write(csv([(*row, "rate") for row in rows()], "user,item,rating,action")))
    assert (loaded.dataset.ratings.implicit, loaded.dataset.event_types) == (False, ())
