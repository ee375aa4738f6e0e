"""Named lists, from the settings file to the published tables."""

import shutil
from dataclasses import replace

import duckdb
import polars as pl
import pytest
from support import QUICK, Shop

import mfrec
from mfcore import InputError, Rules
from mfcore.ranking.rules import ListPlan
from mfcore.warehouse import sent
from mfcore.warehouse.audit import audit_tables

LISTS = """
max_per = { genre = 4 }
variety = 0.3
[lists.corner]
item_condition = "item_id::INTEGER <= 30"
top_n = 4
max_per = {}
apart_from = ["main"]
[lists.again]
only_seen = true
[lists.fresh]
min_ratings = 0
new_slots = 2
top_n = 3
[lists.nothing]
item_condition = "false"
"""


@pytest.fixture(scope="module")
def done(tmp_path_factory, films):
    """A finished run, whose catalogue has three films that nobody has seen."""
    unseen = pl.DataFrame({"item_id": [9001, 9002, 9003], "title": films[1]["title"][:3] + " II", "genre": "new"})
    shop = Shop(tmp_path_factory.mktemp("lists"), films[0], pl.concat([films[1], unseen], how="vertical_relaxed"))
    (shop.folder / "mfrec.toml").write_text(QUICK + LISTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mfrec.server.client._configured_server", lambda: "")
        shop.result = mfrec.run(config=shop.folder / "mfrec.toml")
    return shop


def test_each_list_follows_its_own_rules_and_has_its_own_fallback(done):
    assert "audit" not in done.result["note"] and any("nothing leave no item" in note for note in done.result["notes"])
    assert done.sql("SELECT count(*), max(item_id::INT) FROM lists WHERE list = 'corner'").row(0) == (4 * 250, 30)
    assert (
        done.value("SELECT count(*) FROM lists JOIN recommendations USING (user_id, item_id) WHERE list = 'corner'")
        == 0
    )
    assert done.value("SELECT max(item_id::INT) FROM recommend('nobody', list := 'corner') HAVING count(*) = 4") <= 30
    again = done.sql("SELECT item_id::INT AS item_id, because_item_id::INT FROM recommend(7, list := 'again')")
    assert set(again["item_id"]) <= set(done.ratings.filter(user_id=7)["item_id"]) and len(again) > 4
    assert not set(again["item_id"]) & set(again[:, 1])
    assert done.sql("FROM recommend('nobody', list := 'again')").is_empty()
    assert done.sql("FROM recommend(7, list := 'nothing')").is_empty()
    with pytest.raises(duckdb.Error, match="No list named typo"):
        done.sql("FROM recommend(7, list := 'typo')")


def test_an_untouched_item_is_published_and_listed_only_where_it_is_admitted(done):
    assert done.value("SELECT rating_count FROM items WHERE item_id = '9001'") == 0
    assert done.sql(
        "SELECT list, count(DISTINCT item_id) FROM lists WHERE item_id::INT > 9000 GROUP BY list"
    ).rows() == [("fresh", 3)]
    assert done.value("SELECT count(*) FROM recommendations WHERE item_id::INT > 9000") == 0
    assert done.value("SELECT similar_item_id FROM similar_items WHERE item_id = '9001' AND rank = 1") == "1"


def test_a_visitor_gets_a_full_list_in_sql_under_the_main_rules(done):
    for picks in ([1, 2, 3], [], [9001], ["unknown"]):
        listed = done.sql(f"SELECT r.*, genre FROM recommend_for({picks}) AS r JOIN items USING (item_id) ORDER BY 1")
        assert listed["rank"].to_list() == [*range(1, 11)] and listed["item_id"].is_unique().all()
        assert listed["genre"].value_counts()["count"].max() <= 4
        assert not set(listed["item_id"]) & {"9001", "9002", "9003", *map(str, picks)}
    for item in ("1", "300"):
        genres = done.sql(f"SELECT genre FROM recommend_for([{item}]) AS r JOIN items USING (item_id) WHERE r.rank = 1")
        assert genres.item() == done.value(f"SELECT genre FROM items WHERE item_id = '{item}'")


def test_the_audit_finds_each_broken_rule(done, tmp_path):
    everything = Rules(allow=done.sql("FROM items")["item_id"])
    again = replace(everything, only_seen=True, max_per={"genre": 4})
    fresh = {"n": 3, "name": "fresh", "new_items": ["9001", "9002", "9003"]}
    cases = [
        ("SELECT 1", again, {"name": "again"}, []),
        ("UPDATE lists SET item_id = '9001' WHERE user_id = '7' AND rank = 1", again, {"name": "again"}, ["not seen"]),
        ("DELETE FROM lists WHERE user_id = '7'", again, {"name": "again"}, ["list again: 1 users have no"]),
        ("SELECT 1", replace(again, max_per={"genre": 3}), {"name": "again"}, ["max_per"]),
        ("DELETE FROM list_fallbacks", everything, fresh, ["1 users have no"]),
        (
            "DELETE FROM lists WHERE rank > 1",
            replace(everything, new_slots=2),
            fresh,
            ["wrong length", "few new items"],
        ),
        ("SELECT 1", everything, fresh | {"apart_from": ["main"]}, ["keep apart"]),
    ]

    def audit(rules, n=10, apart_from=(), **options):
        plan = ListPlan(rules, n, apart_from)
        return audit_tables(warehouse, tmp_path / "damaged.duckdb", plan, seen_query="FROM keyed_events", **options)

    with duckdb.connect(done.workspace / "warehouse.duckdb") as warehouse:
        for damage, rules, plan, findings in cases:
            with duckdb.connect(shutil.copyfile(done.published, tmp_path / "damaged.duckdb")) as damaged:
                damaged.execute(damage)
            faults = audit(rules, **plan)
            assert len(faults) == len(findings) and all(map(str.__contains__, faults, findings)), (damage, faults)
        warehouse.execute("BEGIN; UPDATE sources SET implicit = true; UPDATE keyed_events SET value = -1")
        [fault] = audit(again, name="again")
        warehouse.rollback()
    assert "sent back" in fault


def test_what_was_sent_rests_levels_off_and_is_forgotten(plain_shop):
    def email():
        return set(plain_shop.sql("SELECT user_id, item_id FROM lists").rows())

    def stored():
        return plain_shop.value("SELECT count(*) FROM sent", "warehouse.duckdb")

    def wait(days):
        with duckdb.connect(plain_shop.workspace / "warehouse.duckdb") as warehouse:
            warehouse.execute(f"UPDATE sent SET sent_at = sent_at - INTERVAL {days} DAYS")

    mfrec.run(lists={"email": {"top_n": 3, "rest_days": 10}})
    first, main = email(), plain_shop.lists()
    with pytest.raises(InputError, match="The lists are: email, main"):
        mfrec.sent("e-mail")
    assert mfrec.sent("email")["users"] == mfrec.sent("email")["users"] == 250 and stored() == 750
    mfrec.update()
    assert len(email()) == 750 and not email() & first and plain_shop.lists().equals(main)
    wait(11)
    mfrec.update()
    assert email() == first
    wait(sent.KEPT_DAYS + 1)
    mfrec.sent("main")
    assert stored() == 2500
    mfrec.forget(7)
    assert stored() == 2490 and len(email()) == 747


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lists": {"main": {}}}, "cannot name a list"),
        ({"lists": {"a": {"varety": 1}}}, "lists.a.varety: is not a setting; perhaps variety"),
        ({"lists": {"a": {"refresh_cron": ""}}}, "lists.a.refresh_cron: .* move it above the first"),
        ({"lists": {"a": {"variety": 2}}}, "lists.a.variety"),
        ({"lists": {"a": {"apart_from": "b"}}}, "no list 'b'"),
        ({"lists": {"a": {"apart_from": "main"}}, "apart_from": "a"}, "circle through a and main"),
        ({"lists": {"a": {"max_per": {"brand": 1}}}}, "The list a: max_per: the items have no column 'brand'"),
        ({"max_per": "genre=0"}, "max_per"),
    ],
)
def test_bad_rules_are_refused(plain_shop, settings, message):
    with pytest.raises(InputError, match=message):
        mfrec.run(**settings)


def test_a_lists_files_are_relative_to_the_settings_file(plain_shop, monkeypatch):
    (plain_shop.folder / "few.txt").write_text("1\n2\n")
    (plain_shop.folder / "mfrec.toml").write_text(QUICK + '[lists.few]\nallow = "few.txt"')
    monkeypatch.chdir(plain_shop.folder.parent)
    mfrec.run(config=plain_shop.folder / "mfrec.toml")
    assert set(plain_shop.sql("FROM lists")["item_id"]) == {"1", "2"}
