"""The whole run, and what it publishes."""

import json
import subprocess
import sys
import threading

import duckdb
import numpy as np
import polars as pl
import pytest
from support import Shop, code_blocks, post, until

import mfrec
from mfcore import ALS, FunkSVD, InputError, TrainingError
from mfcore.models.catalogue import RATING_TRAINERS

HOSTILE = "<script>alert(1)</script> [red]x[/] ';DROP TABLE items;-- \x1b[2J"


@pytest.fixture(scope="module")
def done(tmp_path_factory, films, prefect_server):
    """A run with default models, which the tests only read."""
    titles = films[1].with_columns(title=pl.lit(HOSTILE) + pl.col("title"), Bias=pl.lit("mine"), rank=1)
    shop = Shop(
        tmp_path_factory.mktemp("it's a [shop]"),
        films[0].with_columns(pl.format("0{}", "user_id").alias("user_id")),
        titles,
    )
    shop.result = mfrec.run(shop.folder / "ratings.csv", items=shop.folder / "items.csv", dir=shop.workspace)
    return shop


def test_the_best_candidate_is_published(done):
    board = done.sql("SELECT model, winner FROM leaderboard ORDER BY rmse").rows()
    assert board[0] == ("bayesian_als", True) and board[-1] == ("baseline", False) and len(board) == 4
    ndcg = dict(done.sql("SELECT model, ndcg FROM list_quality").rows())
    assert done.value("SELECT ndcg FROM list_quality WHERE winner") > max(
        2 * ndcg["most_popular"], ndcg["predicted_rating"]
    )
    assert done.sql("SELECT run_id, winner, ratings, format_version FROM run_info").rows() == [
        (1, "bayesian_als", len(done.ratings), 2)
    ]


def test_every_user_has_a_full_list_of_unseen_items(done):
    lists = done.lists()
    assert lists["rank"].to_list() == list(range(1, 11)) * 250
    assert lists.join(done.ratings.cast({"item_id": pl.String}), on=["user_id", "item_id"]).is_empty()
    assert lists.select((pl.col("score").diff().over("user_id") <= 0).all()).item()


def test_the_macros(done):
    assert (
        done.value("SELECT max(abs(predicted_rating - predict_rating(user_id, item_id))) FROM recommendations") < 1e-5
    )
    strangers = done.sql(
        "SELECT predict_rating('nobody', 1), predict_rating('01', 'nothing'), predict_rating(NULL, NULL)"
    )
    assert all(1 <= rating <= 5 for rating in strangers.row(0))
    own = done.sql("FROM recommend('07')")
    assert own["item_id"].equals(done.lists().filter(user_id="07")["item_id"]) and own["title"][0].startswith(HOSTILE)
    assert done.sql("FROM recommend(7)")["item_id"].equals(done.sql("FROM popular_items ORDER BY rank")["item_id"])
    assert done.value("SELECT count(*) FROM users, recommend(user_id)") == 2500
    clashing = "(SELECT '07' AS item_id, 1 AS rank)"
    assert done.value(f"SELECT count(because_title) FROM {clashing}, recommend(item_id)") == 10


def test_attached_macros_never_read_the_callers_tables(done):
    with duckdb.connect() as own:
        own.execute("CREATE TABLE users AS SELECT '07' AS user_id, 100.0 AS bias, [0.0] AS factors")
        own.execute("ATTACH '{}' AS recs (READ_ONLY)".format(str(done.published).replace("'", "''")))
        try:
            found = own.sql("SELECT recs.predict_rating('07', 1)").fetchall()[0][0]
        except duckdb.CatalogException:
            own.execute("SET search_path = 'memory,recs'")
            found = own.sql("SELECT predict_rating('07', 1)").fetchall()[0][0]
    assert found == done.value("SELECT predict_rating('07', 1)")


def test_comments_parquet_and_the_users_own_columns(done):
    tables = done.sql("SELECT table_name, comment FROM duckdb_tables()")
    assert tables["comment"].null_count() == 0
    columns = done.sql("SELECT comment FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)")
    assert len(columns) > 50 and columns["comment"].null_count() == 0
    for name in tables["table_name"]:
        assert len(pl.read_parquet((done.workspace / "parquet" / f"{name}.parquet").read_bytes())) == done.value(
            f"SELECT count(*) FROM {name}"
        )
    empty = {name for name in tables["table_name"] if not done.value(f"SELECT count(*) FROM {name}")}
    assert empty <= {
        "lists",
        "list_fallbacks",
        "live_quality",
        "list_rules",
        "visitor_items",
        "visitor_links",
    }  # This run has no named list, and no predecessor.
    assert done.sql("SELECT DISTINCT Bias_, rank, genre NOT NULL FROM items").rows() == [("mine", 1, True)]
    assert done.value("SELECT tags['storage_version'] FROM duckdb_databases() WHERE NOT internal") == "v1.4.0+"


def test_users_text_stays_text(done):
    page = (done.workspace / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "http" not in page.replace("http-equiv", "")
    shown = done.command("recommend", "07").stdout
    assert "[red]x[/]" in shown and "\x1b" not in shown
    assert "unknown" in done.command("recommend", "'; DROP TABLE users; --").stdout
    assert done.command("sql", "--csv", "SELECT '=1+1' AS a, '-3' AS a").stdout.split() == ["a,a_1", "'=1+1,-3"]


def test_the_reading_commands(done):
    assert [row["item_id"] for row in json.loads(done.command("recommend", "07", "--json").stdout)] == done.sql(
        "FROM recommend('07')"
    )["item_id"].to_list()
    assert len(json.loads(done.command("similar", 1, "--json", "--top-n", 3).stdout)) == 3
    assert "bayesian_als (kept)" in done.command("runs").stdout
    for words in (
        ["similar", "nothing"],
        ["sql", "DROP TABLE users"],
        ["sql", "SELEC"],
        ["runs", "--dir", "elsewhere"],
    ):
        failed = done.command(*words)
        assert (failed.returncode, failed.stdout) == (2, "") and "Traceback" not in failed.stderr
    script = "import sys, mfrec.cli; mfrec.cli.main(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script, "recommend", "07"], cwd=done.folder, text=True)
    assert {"duckdb", "prefect", "numba", "polars", "pydantic"} & set(imported.split()) == {"duckdb"}


def test_the_documented_sql_runs(done, monkeypatch):
    monkeypatch.chdir(done.folder)
    for block in code_blocks("docs/sql.md", "sql"):
        with (
            duckdb.connect()
            if "ATTACH" in block or "parquet" in block
            else duckdb.connect(done.published, read_only=True) as connection
        ):
            assert connection.execute(block.replace("'196'", "'07'")).fetchall(), block


def test_the_ui_gets_artifacts_and_no_user_id(shop, prefect_server):
    shop.ratings.with_columns(pl.format("person{}", "user_id").alias("user_id")).write_csv("ratings.csv")
    mfrec.run()
    [flow] = post(prefect_server, "/flow_runs/filter", sort="START_TIME_DESC", limit=1)
    only = {"flow_run_id": {"any_": [flow["id"]]}}
    artifacts = post(prefect_server, "/artifacts/filter", artifacts=only)
    logs = until(
        lambda: (text := str(post(prefect_server, "/logs/filter", logs=only))).count("Published run 1") and text
    )
    cards = {each["key"]: each["data"] for each in artifacts}
    assert cards.keys() == {"summary", "learning-curves"} and flow["name"] == "run 1 · als"
    for part in ("Run 1: published", "Leaderboard", "als ★", "250 users", "1 ★ live"):
        assert part in cards["summary"]
    assert "The winner is als" in logs and str(shop.published) in logs
    assert "person" not in logs + str(artifacts) + str(flow)


def test_the_candidates_really_overlap(shop, monkeypatch):
    both_training = threading.Barrier(2, timeout=30)
    for trainer in (ALS, FunkSVD):

        def rounds(self, problem, real=trainer.rounds):
            if len(problem.ratings) < len(shop.ratings):
                both_training.wait()
            yield from real(self, problem)

        monkeypatch.setattr(trainer, "rounds", rounds)
    board = mfrec.run(models="als,funk_svd", funk_svd={"regularization": 0.1})["leaderboard"]
    assert [row.get("rmse") is not None for row in board] == [True] * 3


def test_row_order_and_threads_do_not_change_what_is_published(shop):
    mfrec.run(models="funk_svd,bayesian_als")
    shop.ratings.sample(fraction=1, shuffle=True, seed=1).write_csv("ratings.csv")
    mfrec.run(models="funk_svd,bayesian_als", dir="again", threads=1)
    for table in ("recommendations", "users", "items", "similar_items"):
        assert shop.sql(f"FROM {table}").equals(shop.sql(f"FROM {table}", "../again/recommendations.duckdb"))


def test_all_models_enter_unless_the_data_forbids(shop):
    shop.ratings.drop("timestamp").write_csv("ratings.csv")
    mfrec.run(models="all", interest_models="all")
    assert set(shop.sql("FROM leaderboard")["model"]) == set(RATING_TRAINERS)
    assert shop.sql("SELECT model, note FROM leaderboard WHERE rmse IS NULL").rows() == [
        ("time_svdpp", "left out: needs timestamps")
    ]
    assert set(shop.sql("FROM list_quality")["model"]) > {"ease", "implicit_als", "plsa", "lda", "content", "user_knn"}
    with pytest.raises(InputError, match="needs timestamps"):
        mfrec.run(models="time_svdpp")


def test_with_no_candidate_left_nothing_is_published(shop):
    with pytest.raises(TrainingError, match="diverged"):
        mfrec.run(models="funk_svd", funk_svd={"learning_rate": 50})
    assert not shop.published.exists()


def test_predicted_rating_gives_the_plain_order(shop):
    mfrec.run(ranking="predicted_rating")
    best = shop.sql("""SELECT item_id FROM items
        WHERE item_id::INT NOT IN (SELECT item_id FROM 'ratings.csv' WHERE user_id = 9)
        ORDER BY predict_rating(9, item_id) DESC LIMIT 10""")
    assert best["item_id"].equals(shop.sql("FROM recommend(9)")["item_id"])


def test_implicit_data_publishes_the_same_tables_with_no_ratings(shop):
    (shop.folder / "mfrec.toml").unlink()
    result = mfrec.run(shop.ratings.select("user_id", "item_id"), interest_models="ease,popular")
    assert result["implicit"] and shop.sql("SELECT model, rmse FROM leaderboard WHERE winner").rows() == [
        ("ranker", None)
    ]
    assert shop.sql(
        "SELECT count(*), count(predicted_rating), count(predict_rating(user_id, item_id)) FROM recommendations"
    ).row(0) == (2500, 0, 0)
    assert shop.value("SELECT rating_count FROM popular_items JOIN items USING (item_id) WHERE rank = 1") == shop.value(
        "SELECT max(rating_count) FROM items"
    )


def test_rules_hold_on_every_path_and_lists_stay_full(shop):
    mfrec.run()
    popular, own = shop.sql("FROM recommend('stranger')")["item_id"], shop.sql("FROM recommend(1)")["item_id"]
    (shop.folder / "block.txt").write_text("\n".join(popular[:3]))
    (shop.folder / "sent.csv").write_text(
        "user_id,item_id\n" + "".join(f"1,{a}\nstranger,{b}\n" for a, b in zip(own, popular, strict=True))
    )
    mfrec.update(block="block.txt", exclude="sent.csv", item_condition="genre <> 'Horror'", min_ratings=5)
    listed = """SELECT item_id FROM recommendations UNION SELECT item_id FROM popular_items
        UNION SELECT similar_item_id FROM similar_items"""
    shown = shop.sql(f"FROM items WHERE item_id IN ({listed})")
    assert (
        shown["rating_count"].min() >= 5
        and "Horror" not in shown["genre"]
        and not set(shown["item_id"]) & set(popular[:3])
    )
    for user, sent in ((1, own), ("stranger", popular)):
        assert len(set(shop.sql(f"FROM recommend('{user}')")["item_id"]) - set(sent)) == 10
    assert shop.value("SELECT count(*) FROM recommendations") == 2510
    assert shop.value("SELECT count(*) FROM similar_items") == 10 * shop.value("SELECT count(*) FROM items")


def test_lists_are_short_or_empty_when_items_run_out(shop):
    rated = shop.ratings.filter(user_id=1)["item_id"][:3]
    (shop.folder / "allow.txt").write_text("\n".join(map(str, rated)))
    mfrec.run(allow="allow.txt")
    assert [len(shop.sql(f"FROM recommend('{user}')")) for user in (1, "stranger")] == [0, 3]
    mfrec.update(keep_seen=True)
    assert len(shop.sql("FROM recommend(1)")) == 3


@pytest.mark.parametrize("scale", [(-10, 10), (0, 1000)])
def test_a_first_run_on_a_little_noise_still_publishes(shop, scale):
    random = np.random.default_rng(0)
    noise = pl.DataFrame({"user": np.arange(14) % 4, "item": np.arange(14) // 2, "rating": random.uniform(*scale, 14)})
    (shop.folder / "mfrec.toml").unlink()
    assert mfrec.run(noise)["status"] == "published"
    assert shop.value("SELECT count(*) FROM recommendations") == 14


def test_the_python_examples_run(shop):
    for block in code_blocks("docs/python.md", "python"):
        exec(block, names := {})
        assert len(names["lists"]) > 0
