"""The whole run, and what it publishes."""

import json
import subprocess
import sys
import threading

import duckdb
import polars as pl
import pytest
from support import Shop, code_blocks, post, until

import mfrec
from mfcore import ALS, FunkSVD, TrainingError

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


def test_with_no_candidate_left_nothing_is_published(shop):
    with pytest.raises(TrainingError, match="diverged"):
        mfrec.run(models="funk_svd", funk_svd={"learning_rate": 50})
    assert not shop.published.exists()
