"""Updates, the audit, rollback, pruning and forgetting."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import duckdb
import polars as pl
import pytest
from support import ROOT, code_blocks

import mfrec
from mfcore import InputError, Rules
from mfcore.errors import AuditError
from mfcore.evaluation.audit import audit_training
from mfcore.ranking.rules import ListPlan
from mfcore.warehouse.audit import audit_tables


@pytest.fixture
def shop(plain_shop):
    return plain_shop


def newcomer(shop, name="newcomer"):
    horror = shop.titles.filter(genre="Horror")["item_id"][:30]
    pl.DataFrame({"user_id": name, "item_id": horror, "rating": 5}).write_csv(f"{len(name)}.csv")
    return f"{len(name)}.csv"


def test_update_folds_in_and_keeps_the_runs_settings(shop):
    (shop.folder / "block.txt").write_text("200\n")
    mfrec.run(top_n=5, block="block.txt")
    before = shop.sql("FROM users")
    assert mfrec.update()["status"] == "unchanged"
    result = mfrec.update(newcomer(shop))
    assert (result["status"], result["model_run_id"]) == ("published", 1)
    assert shop.sql("FROM users WHERE user_id <> 'newcomer'").equals(before)
    genres = shop.sql("SELECT genre FROM recommend('newcomer') JOIN items USING (item_id)")["genre"].to_list()
    assert len(genres) == 5 and genres.count("Horror") >= 4
    assert shop.value("SELECT count(*) FROM similar_items WHERE similar_item_id = '200'") == 0


def test_refresh_trains_only_on_change_and_an_update_hides_nothing(shop):
    def refresh(**settings):
        result = mfrec.run(retrain=False, **settings)
        return result["kind"], result["status"]

    assert refresh() == ("train", "published")
    assert refresh() == ("update", "unchanged")
    assert refresh(item_condition="genre = 'Crime'") == ("update", "published")
    mfrec.update(newcomer(shop))
    assert refresh() == ("train", "published")
    assert refresh(seed=1) == ("train", "published")


def test_a_change_of_what_the_events_mean_retrains_and_lasts(shop):
    kind = pl.when(pl.col("rating") > 4).then(pl.lit("purchase")).otherwise(pl.lit("view"))
    shop.ratings.select("user_id", "item_id", event=kind).write_csv("ratings.csv")
    mfrec.run()
    for change in ({"events": {"view": 1, "purchase": 7}}, {"seen_events": ["purchase"]}):
        assert mfrec.run(retrain=False, **change)["kind"] == "train"
        assert mfrec.run(retrain=False)["status"] == "unchanged"


def test_update_needs_a_model_and_changes_nothing_without_one(shop):
    (shop.folder / "mfrec.toml").write_text('models = ["baseline"]\ninterest_models = ["popular"]')
    with pytest.raises(InputError, match="no workspace"):
        mfrec.update("ratings.csv")
    assert mfrec.run()["is_sample"]
    with pytest.raises(InputError, match="no model of these ratings"):
        mfrec.update("ratings.csv")
    assert mfrec.run("ratings.csv")["ratings"] == len(shop.ratings)
    with pytest.raises(InputError, match="Run 1 has no kept model"):
        mfrec.rollback(1)


def test_a_failed_audit_leaves_the_live_tables_and_force_overrides_it(shop, films):
    films[0].write_csv("ratings.csv")
    mfrec.run()
    live = shop.digest()
    films[0].with_columns(pl.col("rating").shuffle(0), pl.col("item_id").shuffle(0)).write_csv("ratings.csv")
    with pytest.raises(AuditError, match="The NDCG fell"):
        mfrec.run(changed_source="replace")
    assert shop.digest() == live and shop.runs()[-1]["status"] == "refused"
    assert "The audit failed" in (shop.workspace / "report.html").read_text()
    assert "forced" in mfrec.run(force=True, changed_source="replace")["note"] and shop.digest() != live


def test_the_audit_finds_damage_in_the_written_tables(shop):
    mfrec.run()
    seen, listed = shop.ratings.filter(user_id=1)["item_id"][0], shop.lists()["item_id"][0]
    first = "WHERE user_id = '1' AND rank = 1"
    rules = Rules(allow=shop.sql("FROM items")["item_id"])
    excluding = replace(rules, exclude=pl.DataFrame({"user_id": ["1", "stranger"], "item_id": listed}))
    cases = [
        ("SELECT 1", rules, []),
        ("DELETE FROM recommendations WHERE user_id = '5' OR (user_id, rank) = ('6', 10)", rules, ["2 users have no"]),
        (f"UPDATE recommendations SET rank = 2 {first}", rules, ["ranks"]),
        (f"UPDATE recommendations SET item_id = '{seen}' {first}", rules, ["has seen"]),
        (f"UPDATE recommendations SET item_id = '{seen}' {first}", replace(rules, keep_seen=True), []),
        ("SELECT 1", excluding, ["excluded", "1 users have no"]),
        ("UPDATE similar_items SET similar_item_id = '1'", rules, ["repeated"]),
        ("UPDATE popular_items SET item_id = 'nothing' WHERE rank = 3", rules, ["bar"]),
        (f"UPDATE recommendations SET because_item_id = 'x' {first}", replace(rules, block=["x"]), ["reasons"]),
        ("UPDATE users SET factors = ['nan'] WHERE user_id = '9'", rules, ["not finite"]),
    ]
    with duckdb.connect(shop.workspace / "warehouse.duckdb") as warehouse:
        for damage, its_rules, findings in cases:
            with duckdb.connect(shutil.copyfile(shop.published, "damaged.duckdb")) as damaged:
                damaged.execute(damage)
            plan = ListPlan(its_rules, 10)
            faults = audit_tables(warehouse, shop.folder / "damaged.duckdb", plan, seen_query="FROM keyed_events")
            assert all(finding in fault for finding, fault in zip(findings, faults, strict=True)), damage


def summary(gap=0.05, lift=0.1, ndcg=0.3):
    floor = {"model": "baseline", "winner": False, "rmse": 0.9 + gap, "rmse_gap": gap, "rmse_gap_se": 0.005}
    return {
        "leaderboard": [{"model": "als", "winner": True, "rmse": 0.9, "rmse_se": 0.01}, floor],
        "list_quality": [
            {"model": "ease", "winner": True, "ndcg": ndcg, "ndcg_se": 0.005, "ndcg_lift": lift, "ndcg_lift_se": 0.005}
        ],
        "judged_by": [],
    }


@pytest.mark.parametrize(
    ("new", "finding"),
    [
        (summary(gap=-0.01, lift=-0.01, ndcg=0.2), None),
        (summary(gap=-0.03), "worse than the baseline"),
        (summary(lift=-0.03), 'worse than "most popular"'),
        (summary(ndcg=0.1), "The NDCG fell"),
    ],
)
def test_what_counts_as_worse(new, finding):
    assert [finding in fault for fault in audit_training(new, summary())] == ([True] if finding else [])


def test_rollback_stays_live_through_updates_and_refreshes(shop):
    mfrec.run()
    first = shop.lists()
    mfrec.run(models="baseline")
    assert mfrec.rollback()["model_run_id"] == 1 and shop.lists().equals(first)
    assert mfrec.run(models="baseline", retrain=False)["model_run_id"] == 1
    top = first.row(0, named=True)
    pl.DataFrame({"user_id": top["user_id"], "item_id": top["item_id"], "rating": 2}).write_csv("more.csv")
    mfrec.update("more.csv")
    assert shop.sql("SELECT winner, model_run_id FROM run_info").row(0) == ("als", 1)
    mfrec.rollback(2)
    assert shop.value("SELECT winner FROM run_info") == "baseline"
    assert top["item_id"] not in shop.sql(f"FROM recommend('{top['user_id']}')")["item_id"]


def test_old_runs_are_pruned_and_disk_use_levels_off(shop, monkeypatch):
    monkeypatch.setattr("mfcore.warehouse.runs.KEPT_RUNS", 4)
    sizes = []
    for night in range(12):
        shop.ratings.slice(night).write_csv("ratings.csv")
        mfrec.run(keep_models=2, ranking="predicted_rating")
        sizes.append(sum(file.lstat().st_size for file in shop.workspace.rglob("*")))
    assert [(run["run_id"], run["kept"]) for run in shop.runs()] == [(9, False), (10, False), (11, True), (12, True)]
    assert max(sizes[8:]) < 1.1 * max(sizes[:8])


def test_forget_leaves_no_byte_and_nothing_brings_the_user_back(shop):
    person = "zq8_private_person"
    file = shop.folder / newcomer(shop, person)
    file.write_text(file.read_text() + f"{person},3,not a number\n")
    (shop.folder / "sent.csv").write_text(f"user_id,item_id\n{person},1\n")
    for seed in (0, 1):
        mfrec.run("ratings.csv", file, seed=seed, exclude="sent.csv")

    assert "warehouse.duckdb" in shop.holders(person)
    assert mfrec.forget(person) == 30
    assert shop.holders(person) == set()
    assert (
        len(shop.sql("FROM recommend(1)")) == 10 and "Published run 2" in (shop.workspace / "report.html").read_text()
    )
    assert shop.value("SELECT count(comment) = count(*) AND count(*) > 10 FROM duckdb_tables()")
    assert person not in mfrec.load().users.values
    mfrec.rollback(1)
    shutil.copy(file, "again.csv")
    mfrec.run("ratings.csv", file, "again.csv", exclude="sent.csv")
    assert shop.holders(person) == set()
    assert (
        shop.value("SELECT count(*) FROM users")
        == 250
        == shop.value("SELECT count(DISTINCT user_id) FROM ratings", "warehouse.duckdb")
    )
    assert pl.read_parquet(shop.workspace / "parquet/users.parquet").height == 250


def test_a_pool_on_the_documented_views_always_sees_one_whole_publish(shop):
    mfrec.run()
    [views] = [block for block in code_blocks("docs/sql.md", "sql") if "CREATE VIEW" in block]
    pool = duckdb.connect()
    pool.execute(views)
    seen, is_done = set(), False

    def read(connection):
        while not is_done:
            seen.add(connection.sql("SELECT count(*), max(rank) FROM recommendations").fetchall()[0])

    with ThreadPoolExecutor(1) as threads:
        reader, idle = threads.submit(read, pool.cursor()), pool.cursor()
        try:
            for top_n in (3, 20):
                mfrec.update(top_n=top_n)
                assert idle.sql("SELECT max(rank) FROM recommendations").fetchall() == [(top_n,)]
        finally:
            is_done = True
        reader.result()
    assert {(2500, 10), (750, 3)} <= seen <= {(2500, 10), (750, 3), (5000, 20)}


def test_a_workspace_of_format_1_opens_whole(shop):
    """The archive is a real workspace, made from invented ratings. It must never be made again."""
    shutil.unpack_archive(ROOT / "tests/workspace-format-1.tar.xz", shop.folder)
    (shop.folder / "mfrec.toml").unlink()
    before = shop.lists()
    assert mfrec.rollback(1, force=True)["status"] == "published"
    # The ratings are predicted as before. Each user is solved anew for their list, so near ties can swap.
    both = shop.lists().join(before, on=["user_id", "item_id"])
    assert len(both) > 0.95 * len(before) and both["predicted_rating"].equals(both["predicted_rating_right"])
    assert mfrec.run()["ratings"] == shop.value("SELECT count(*) FROM ratings", "warehouse.duckdb") > 500


def test_a_newer_format_is_refused(shop):
    mfrec.run()
    with duckdb.connect(shop.workspace / "warehouse.duckdb") as warehouse:
        warehouse.execute("UPDATE format SET version = 99")
    with pytest.raises(InputError, match="format 99"):
        mfrec.run()
