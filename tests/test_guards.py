"""What keeps the user's files, people and rules safe, and bad data out."""

import os
import shutil
import signal
import stat
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

import mfrec
from mfcore import InputError
from mfcore.errors import AuditError, DamageError
from mfcore.evaluation.audit import DataSummary, audit_data
from mfcore.sql import connect, spilling
from mfcore.threads import available_cores, cpu_quota
from mfcore.warehouse.publish import StagedFiles
from mfcore.warehouse.workspace import Workspace

PERSON = "zq8_private_person"


@pytest.fixture
def shop(plain_shop):
    """With the quickest ranking, as the lists' quality does not matter here."""
    configure(plain_shop, 'ranking = "predicted_rating"')
    return plain_shop


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def configure(shop, text):
    config = shop.folder / "mfrec.toml"
    config.write_text(f"{config.read_text()}{text}\n")


def with_person(shop):
    mine = shop.ratings.filter(user_id=1).with_columns(user_id=pl.lit(PERSON))
    pl.concat([shop.ratings.cast({"user_id": pl.String}), mine]).write_csv("ratings.csv")


def halve(path):
    path.chmod(0o644)
    os.truncate(path, path.stat().st_size // 2)


# The user's files


@pytest.mark.parametrize("name", ["parquet/ratings.csv", "report.html", "warehouse.duckdb", "recommendations.duckdb"])
@pytest.mark.parametrize("is_database", [False, True])
def test_a_file_of_the_users_is_refused_by_name_and_left_alone(shop, name, is_database):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    if is_database:
        with duckdb.connect(path) as own:
            own.execute("CREATE TABLE runs AS SELECT 1")
    else:
        path.write_text("mine")
    before = snapshot(shop.folder)
    with pytest.raises(InputError, match=f"did not make .*{path.parts[0]}"):
        mfrec.run(dir=".")
    assert snapshot(shop.folder) == before


def test_files_that_the_user_adds_to_a_workspace_are_safe_too(shop):
    mfrec.run(dir=".")
    for name in ("parquet/mine.parquet", "report.html"):
        Path(name).write_text("mine")
        for act in (lambda: mfrec.update(dir=".", force=True), lambda: mfrec.forget(1, dir=".")):
            with pytest.raises(InputError, match=f"did not make .*{name}"):
                act()
        assert Path(name).read_text() == "mine"
        Path(name).unlink()
    Path("parquet/.hidden").write_text("mine")
    mfrec.forget(1, dir=".")
    assert [path.read_text() for path in shop.folder.rglob(".hidden")] == ["mine"]


def test_a_copy_of_a_workspace_carries_on(shop):
    mfrec.run()
    shutil.copytree(shop.workspace, "copy", ignore=shutil.ignore_patterns(".mfrec"))
    assert mfrec.update(dir="copy", top_n=3)["run_id"] == 2
    assert len(pl.read_parquet("copy/parquet/recommendations.parquet")) == 750


# People


@pytest.mark.parametrize("loss", [Path.unlink, halve])
@pytest.mark.parametrize("has_parquet", [True, False])
def test_forget_reaches_what_is_left_of_a_damaged_publish(shop, loss, has_parquet):
    with_person(shop)
    mfrec.run()
    expected = shop.lists().filter(pl.col("user_id") != PERSON)
    loss(shop.published)
    if not has_parquet:
        loss(shop.workspace / "parquet/items.parquet")
    assert mfrec.forget(PERSON) > 0 and shop.holders(PERSON) == set()
    if has_parquet:
        assert shop.lists().equals(expected) and shop.value("SELECT count(genre) FROM items") > 0
    else:
        assert "`mfrec update` makes them again" in shop.runs()[-1]["note"]
    assert mfrec.update()["users"] == 250 == shop.value("SELECT count(*) FROM users")


def test_forget_reaches_an_error_that_quoted_the_person(shop):
    mfrec.run()
    with pytest.raises(InputError, match=PERSON):
        mfrec.update(item_condition=f"{PERSON} > 0")
    assert "runs.json" in shop.holders(PERSON)
    mfrec.forget(PERSON)
    assert shop.holders(PERSON) == set()


def test_the_warehouses_log_and_copies_are_as_private_as_itself(shop, monkeypatch):
    modes = {}

    def look():
        files = (*shop.workspace.glob("warehouse*"), *shop.workspace.glob(".mfrec/scratch/warehouse*"))
        for path in (*files, shop.workspace / ".mfrec/scratch"):
            name = str(path.relative_to(shop.workspace))
            modes[name] = modes.get(name, 0) | stat.S_IMODE(path.stat().st_mode) & 0o077

    for owner, name in ((StagedFiles, "promote"), (Workspace, "replace_warehouse")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, real=real, **options: (look(), real(*args, **options)))
    mfrec.run()
    mfrec.forget(1)
    private = ["warehouse.duckdb", "warehouse.duckdb.wal", ".mfrec/scratch", ".mfrec/scratch/warehouse.duckdb"]
    assert modes == dict.fromkeys(private, 0)


# One audit


def test_a_file_on_another_scale_stays_out_until_it_is_removed_or_forced(shop):
    Path("exports").mkdir()
    shop.ratings.write_csv("exports/a.csv")
    mfrec.run("exports")
    mfrec.run("exports", seed=1)
    live = shop.digest()
    doubled = shop.ratings.with_columns(pl.col("user_id") + 1000, pl.col("rating") * 2)
    doubled.write_csv("exports/b.csv")
    for act in (mfrec.update, mfrec.run, mfrec.update):
        with pytest.raises(AuditError, match="now run from 1 to 10"):
            act("exports")
    assert shop.digest() == live
    assert mfrec.rollback(1)["ratings"] == len(shop.ratings)
    Path("exports/b.csv").unlink()
    assert mfrec.update("exports")["ratings"] == len(shop.ratings)

    doubled.write_csv("exports/b.csv")
    assert "forced past" in mfrec.update("exports", force=True)["note"]
    assert mfrec.update("exports", top_n=3)["status"] == "published"
    with pytest.raises(AuditError, match="on today's ratings"):  # Nobody has said that this model suits them.
        mfrec.rollback(2)
    assert mfrec.run("exports")["status"] == "published"


def test_a_filter_that_drops_most_users_stays_out(shop):
    mfrec.run()
    for act in (mfrec.run, mfrec.update):
        with pytest.raises(AuditError, match="The users fell from 250 to 50"):
            act(where="user_id <= 50")
    assert mfrec.rollback(1)["users"] == mfrec.update()["users"] == 250


def test_an_update_refuses_ratings_that_the_model_cannot_explain(shop):
    mfrec.run()
    shop.ratings.with_columns(rating=6 - pl.col("rating")).write_csv("ratings.csv")
    with pytest.raises(AuditError, match="on today's ratings"):
        mfrec.update()


def test_what_only_a_training_can_refuse_stays_out_of_updates(plain_shop, films):
    clicks = films[0].select("user_id", "item_id")
    clicks.write_csv("ratings.csv")
    mfrec.run()
    noise = np.random.default_rng(0).choice(clicks["item_id"].unique().sort(), len(clicks))
    clicks.with_columns(item_id=noise).write_csv("ratings.csv")
    with pytest.raises(AuditError, match="The NDCG fell"):
        mfrec.run(changed_source="replace")
    with pytest.raises(AuditError, match="that run 2 was refused for"):
        mfrec.update(changed_source="replace")
    clicks.with_columns(pl.col("user_id").replace(1, 9999)).write_csv("ratings.csv")
    assert mfrec.update()["status"] == "published"


def test_losses_cannot_creep_through_updates(shop):
    mfrec.run()
    shuffled = shop.ratings.sample(fraction=1, shuffle=True, seed=0)
    shuffled.head(len(shuffled) * 6 // 10).write_csv("ratings.csv")
    mfrec.update(changed_source="replace")
    shuffled.head(len(shuffled) * 4 // 10).write_csv("ratings.csv")
    with pytest.raises(AuditError, match=f"The ratings fell from {len(shuffled):,}"):
        mfrec.update(changed_source="replace")


def test_a_few_first_ratings_set_no_standard(shop):
    few = pl.DataFrame({"user": np.arange(20) % 4, "item": np.arange(20) // 4, "rating": 4 + np.arange(20) // 16})
    Path("mfrec.toml").write_text('models = ["baseline"]\nranking = "predicted_rating"')
    mfrec.run({"first": few})
    more = few.with_columns(pl.col("user") + 4, rating=1 + np.arange(20) % 5)
    assert mfrec.update({"second": more})["status"] == "published"


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"ratings": 500, "scale": [0.5, 5]}, None),
        ({"ratings": 499}, "The ratings fell"),
        ({"catalogue_items": 11}, "The catalogue items fell"),
        ({"scale": [1, 10]}, "now run from 1 to 10"),
        ({"scale": [6, 10]}, "now run from 6 to 10"),
    ],
)
def test_what_counts_as_other_data(change, finding):
    old = {"ratings": 1000, "catalogue_items": 1700, "scale": [1, 5]}
    faults = audit_data(DataSummary(**old | change), DataSummary(**old))
    assert [finding in fault for fault in faults] == ([True] if finding else [])


# Rules


def test_rules_have_one_precedence_in_every_command(shop):
    mfrec.run()
    popular = shop.sql("FROM popular_items")["item_id"][:3].to_list()
    for name, item in zip("abc", popular, strict=True):
        Path(f"{name}.txt").write_text(item)

    def blocked(result):
        [item] = set(popular) - set(shop.sql("FROM popular_items")["item_id"])
        rule = result["rules"]["block"]
        assert f'Rules: block = "{rule["value"]}" ({rule["origin"]}).' in result["notes"]
        return "abc"[popular.index(item)], rule["origin"]

    assert blocked(mfrec.run(block="a.txt")) == ("a", "passed now")
    for act in (mfrec.run, lambda: mfrec.run(retrain=False), mfrec.update, mfrec.rollback):
        assert blocked(act()) == ("a", "passed to an earlier run")
    configure(shop, 'block = "b.txt"\ntop_n = 8')
    assert blocked(mfrec.update(block="c.txt", top_n=5)) == ("c", "passed now")
    assert blocked(mfrec.update()) == ("b", f"from {shop.folder / 'mfrec.toml'}")
    assert shop.value("SELECT max(rank) FROM recommendations") == 8
    Path("mfrec.toml").unlink()
    assert blocked(mfrec.update()) == ("b", "from the settings file of an earlier run")
    Path("b.txt").unlink()
    with pytest.raises(InputError, match=r"b\.txt.*earlier run.*pass it empty"):
        mfrec.update()
    mfrec.update(block="")
    assert mfrec.update()["rules"] == {}
    assert shop.sql("FROM popular_items")["item_id"][:3].to_list() == popular


def test_a_blocked_item_is_no_reason_and_a_rule_that_changed_nothing_still_lasts(shop):
    mfrec.run()
    reason = shop.lists()["because_item_id"].mode().sort()[0]
    Path("block.txt").write_text("no such item\n")
    result = mfrec.update(block="block.txt")
    assert result["status"] == "unchanged" and "matches an item" in result["notes"][-1]
    Path("block.txt").write_text(reason)
    mfrec.update()
    assert reason not in shop.lists()["because_item_id"] and reason not in shop.lists()["item_id"]


# Damage


@pytest.mark.parametrize("name", ["recommendations.duckdb", "parquet/users.parquet", "report.html"])
def test_a_damaged_output_is_published_again(shop, name):
    mfrec.run()
    before = shop.lists()
    halve(shop.workspace / name)
    if name == shop.published.name:
        with pytest.raises(DamageError, match="mfrec update"), Workspace(shop.workspace).read() as published:
            published.sql("FROM recommendations").fetchall()
    assert mfrec.update()["status"] == "published" and shop.lists().equals(before)
    assert mfrec.update()["status"] == "unchanged"


def scramble(path):
    """All but the headers."""
    content = path.read_bytes()
    path.write_bytes(content[:12288] + np.random.default_rng(0).bytes(len(content) - 12288))


@pytest.mark.parametrize("loss", [Path.unlink, scramble, *(partial(os.truncate, length=size) for size in (0, 300_000))])
def test_without_its_warehouse_a_workspace_says_what_to_restore(shop, loss):
    mfrec.run()
    live, warehouse = shop.digest(), shop.workspace / "warehouse.duckdb"
    backup = warehouse.read_bytes()
    loss(warehouse)
    for act in (mfrec.run, mfrec.update, mfrec.load, lambda: mfrec.forget(1)):
        with pytest.raises(DamageError, match=r"warehouse\.duckdb is (missing|damaged).*Restore it"):
            act()
    assert shop.digest() == live
    warehouse.write_bytes(backup)
    assert mfrec.update()["status"] == "unchanged"


def test_starting_again_needs_sources_and_force_and_never_publishes_the_sample(shop):
    mfrec.run()
    (shop.workspace / "warehouse.duckdb").unlink()
    with pytest.raises(InputError, match="stok"):  # Late enough to leave a new, empty warehouse.
        mfrec.run(item_condition="stok > 0", force=True)
    with pytest.raises(DamageError, match="no record of what is published"):
        mfrec.run(sources=[], items="", force=True)
    assert mfrec.run(force=True)["run_id"] == 3


def test_an_older_backup_of_the_warehouse_takes_the_published_files_back(shop):
    mfrec.run()
    backup = (warehouse := shop.workspace / "warehouse.duckdb").read_bytes()
    mfrec.update(top_n=3)
    warehouse.write_bytes(backup)
    assert mfrec.update()["run_id"] == 3 and shop.value("SELECT max(rank) FROM recommendations") == 10


@pytest.mark.parametrize("content", ["", '{"runs": [', "[]", None])
def test_a_damaged_history_is_made_again(shop, content):
    mfrec.run()
    copy = shop.workspace / ".mfrec/runs.json"
    copy.unlink() if content is None else copy.write_text(content)
    assert [run["status"] for run in shop.runs()] == ["published"]


def test_a_read_only_connection_in_the_same_process_stops_nothing(shop):
    mfrec.run()
    with duckdb.connect(shop.published, read_only=True) as notebook:
        mfrec.update(top_n=3)
        mfrec.forget(1)
        assert notebook.sql("SELECT count(*) FROM recommendations").fetchall() == [(2500,)]
    assert len(shop.lists()) == 249 * 3


def test_a_cancel_during_a_query_is_an_interruption(shop, monkeypatch):
    def endless_query(*_):
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        connect(threads=1).execute("SELECT max(md5(range::VARCHAR)) FROM range(1_000_000_000)")

    monkeypatch.setattr(StagedFiles, "write", endless_query)
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            mfrec.run()
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert shop.runs()[-1]["status"] == "interrupted"


# Containers


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, np.inf),
        ({"pod/cpu.max": "200000 100000\n", "pod/job/cpu.max": "max 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, np.inf),
    ],
)
def test_the_cpu_quota_is_read_from_either_kind_of_cgroup(tmp_path, files, quota):
    for name, text in (files | {"memberships": "0::/pod/job\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path, tmp_path / "memberships") == quota


def test_threads_keep_to_the_quota(monkeypatch):
    monkeypatch.setattr("mfcore.threads.cpu_quota", lambda: 0.5)
    assert available_cores() == 1


def test_spilling_never_raises_the_memory_limit():
    with connect(threads=64) as connection:
        connection.execute("SET memory_limit = '1GiB'")
        with spilling(connection):
            assert connection.sql("SELECT current_setting('memory_limit')").fetchall() == [("1.0 GiB",)]
