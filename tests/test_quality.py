"""Live quality, backtests, and figures that must not outlive what they measured."""

import json
from dataclasses import asdict
from datetime import datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest
from rich.console import Console
from support import code_blocks

import mfrec
from mfcore import Dataset, InputError, Ratings
from mfcore.backtest import choose_periods
from mfcore.data.timeline import DAY
from mfcore.evaluation.comparison import Comparison
from mfcore.evaluation.list_quality import Quality
from mfcore.evaluation.live import arrivals
from mfcore.sql import query_frame
from mfcore.warehouse import live_pools
from mfcore.warehouse.workspace import Workspace
from mfrec import layout, verdict
from mfrec.cli import terminal


def ndcg_by_hand(lists, picks, n=10):
    """Both map a user to items."""
    discounts = 1 / np.log2(np.arange(n) + 2)
    gains = [
        sum(discount for discount, item in zip(discounts, lists.get(user, []), strict=False) if item in items)
        / discounts[: len(items)].sum()
        for user, items in picks.items()
    ]
    return np.mean(gains)


def by_user(frame):
    grouped = frame.group_by("user_id", maintain_order=True).agg(pl.col("item_id").cast(str))
    return {str(user): items for user, items in grouped.rows()}


def latest_and_rest(ratings, count):
    """Each user's latest ratings, and the others."""
    is_late = pl.col("timestamp").rank("ordinal", descending=True).over("user_id") <= count
    return ratings.filter(is_late), ratings.filter(~is_late)


def test_live_lists_are_judged_once_on_what_came_after(plain_shop, capsys):
    shop = plain_shop
    late, early = latest_and_rest(shop.ratings, 3)
    early.write_csv("ratings.csv")
    mfrec.run(lists={"short": {"top_n": 3}, "void": {"item_condition": "false"}})
    assert shop.sql("FROM live_quality").is_empty()
    first_lists = by_user(shop.lists())
    mfrec.sent("short")

    first, second = (late.filter(pl.col("user_id").cast(int) % 2 == parity) for parity in (0, 1))
    pl.concat([early, first]).write_csv("ratings.csv")  # The whole file is read again.
    mfrec.update()
    picks = by_user(first.filter(pl.col("rating") > early["rating"].mean()))
    row = shop.sql("FROM live_quality WHERE list = 'main'").row(0, named=True)
    assert (row["run_id"], row["judged_in_run_id"], row["users"]) == (1, 2, len(picks))
    assert row["ndcg"] == pytest.approx(ndcg_by_hand(first_lists, picks)) and row["ndcg"] > row["floor_ndcg"] > 0

    second_lists = by_user(shop.lists())
    shop.ratings.write_csv("ratings.csv")
    mfrec.update()
    mfrec.update(force=True)
    picks = by_user(second.filter(pl.col("rating") > early["rating"].mean()))
    rows = shop.sql("SELECT run_id, list, sent, users, ndcg FROM live_quality WHERE judged_in_run_id > 2").rows()
    assert [row[:4] for row in rows] == [
        (2, "main", False, len(picks)),
        (2, "short", False, len(picks)),
        (1, "short", True, len(picks)),
        (2, "void", False, len(picks)),
    ]
    assert rows[0][4] == pytest.approx(ndcg_by_hand(second_lists, picks))
    assert rows[2][4] == pytest.approx(ndcg_by_hand(first_lists, picks, 3))

    [weekly] = code_blocks("docs/quality.md", "sql")
    assert shop.sql(weekly).filter(list="main")["judged"].sum() == row["users"] + len(picks)
    terminal.show_runs(live_pools.with_live_quality(Workspace(shop.workspace), shop.runs()))
    shown = capsys.readouterr().out
    assert "short (as sent)" in shown and "A/B test" in shown
    assert "In use since run 1" in (shop.workspace / "report.html").read_text()

    # Figures for lists of ten say nothing of lists of twenty, but the history stays.
    mfrec.update(top_n=20)
    assert shop.sql("SELECT DISTINCT list FROM live_quality WHERE is_current").rows() == [("short",)]
    page = (shop.workspace / "report.html").read_text()
    assert "In use since" not in page and "tested with another top_n" in page


def test_repeat_purchases_with_no_times_and_a_floor_that_knows_no_more_than_the_lists(plain_shop):
    shop, random = plain_shop, np.random.default_rng(0)
    orders = pl.DataFrame({"user_id": np.repeat(np.arange(120), 20), "item_id": random.integers(1, 40, 2400)})
    orders.write_csv("orders.csv")
    mfrec.run("orders.csv", keep_seen=True)
    lists = by_user(shop.lists())
    assert shop.value("SELECT repeat_share FROM list_quality WHERE winner") > 0

    again = orders.unique("user_id", keep="first", maintain_order=True).head(30)
    pl.concat([orders, again]).write_csv("orders.csv")
    mfrec.update("orders.csv")
    assert shop.sql("SELECT users, ndcg FROM live_quality").rows() == [
        (30, pytest.approx(ndcg_by_hand(lists, by_user(again))))
    ]

    craze = pl.DataFrame({"user_id": np.arange(60), "item_id": [99] * 60})
    pl.concat([orders, again, craze]).write_csv("orders.csv")
    mfrec.update("orders.csv", keep_seen=False)
    assert shop.sql("SELECT users, ndcg, floor_ndcg FROM live_quality WHERE run_id = 2").rows() == [(60, 0, 0)]
    assert shop.sql("SELECT winner, ndcg, repeat_share FROM list_quality").rows() == [(True, None, None)]
    mfrec.update("orders.csv", keep_seen=True)
    assert shop.value("SELECT repeat_share FROM list_quality WHERE winner") > 0


def test_history_that_comes_late_and_returns_are_no_new_picks():
    def purchases(*events):
        items, weights, times = zip(*events, strict=True)
        return Ratings.from_arrays(["ann"] * len(events), items, weights, times, implicit=True)

    known = [("tea", 1, 100), ("mug", 1, 200), ("pot", 1, 200)]
    now = purchases(*known, ("old", 1, 50), ("mug", -1, 300), ("tea", 2, 300), ("jam", 1, 200))
    arrived = arrivals(purchases(*known).reindexed(now.users, now.items), now)
    assert arrived.to_frame().select("item_id", "rating").rows() == [("jam", 1), ("tea", 2)]


def compared(ndcgs, floor_ndcgs):
    lists, floor = (
        Quality(values, {"ndcg": values.mean(), "hit_rate": (values > 0).mean()}) for values in (ndcgs, floor_ndcgs)
    )
    return Comparison.of(lists, {"most_popular": floor}, "most_popular")


def test_pooling_is_exact_and_three_orders_make_no_trend():
    ndcgs, floor_ndcgs = np.random.default_rng(0).random((2, 600))
    hours = [compared(ndcgs[start : start + 3], floor_ndcgs[start : start + 3]) for start in range(0, 600, 3)]
    pooled = Comparison.pooled(hours)
    assert asdict(pooled) == pytest.approx(asdict(compared(ndcgs, floor_ndcgs)))
    assert pooled.lift_se == pytest.approx(np.std(ndcgs - floor_ndcgs, ddof=1) / np.sqrt(600))
    assert {hour.standing for hour in hours} == {"unknown"} and pooled.standing == "level"
    assert compared(ndcgs / 2, floor_ndcgs).standing == "worse"

    about = {"list": "main", "sent": False, "top_n": 10, "is_current": True}
    rows = [
        about
        | asdict(hour)
        | {"run_id": run, "judged_in_run_id": run + 1, "judged_at": datetime(2026, 1, 1) + timedelta(run)}
        for run, hour in enumerate(hours, 1)
    ]
    with duckdb.connect() as published:
        query_frame(published, "CREATE TABLE live_quality AS FROM frame", pl.DataFrame(rows))
        [points], [latest] = live_pools.trends(published), live_pools.latest_pools(published)
    assert [point["users"] for point in points] == [201, 201] and points[-1]["judged_in_run_id"] == 201
    assert latest["users"] == 600


def test_a_narrow_terminal_hides_no_column(capsys, monkeypatch):
    monkeypatch.setattr(terminal, "_console", lambda: Console(width=80))
    pool = asdict(compared(np.ones(30), np.zeros(30))) | {"list": "buy_again", "sent": True, "first_run_id": 7}
    terminal.show_figures(rows := layout.live_quality([pool]), "Live quality")
    shown = capsys.readouterr().out
    assert [value for value in (*rows[0], *rows[0].values()) if layout.cell(value) not in shown] == []


def test_the_verdict_goes_by_the_best_floor():
    def row(model, ndcg):
        errors = {"ndcg_se": 0.005, "ndcg_lift_se": 0.005 * (model != "most_popular")}
        return {"model": model, "winner": model == "ranker", "ndcg": ndcg, "hit_rate": 2 * ndcg, "users": 900} | errors

    def judged(ndcg):
        rows = [row("ranker", ndcg), row("most_popular", 0.1), row("recent_popular", 0.2), row("ease", 0.4)]
        return verdict.of_validation({"list_quality": rows, "ranking": "ranker"})

    assert [judged(ndcg).standing for ndcg in (0.15, 0.205, 0.3)] == ["worse", "level", "better"]
    assert judged(0.15).headline == "The lists do worse than recent bestsellers."
    assert "30.0% of 900 returning users" in judged(0.15).evidence and "against 40.0%" in judged(0.15).evidence


def test_a_backtest_agrees_with_living_through_the_period_and_stores_nothing(plain_shop, capsys):
    shop = plain_shop
    result = mfrec.backtest(dates=1)
    assert {path.name for path in shop.workspace.rglob("*") if path.is_file()} == {"backtest.html"}
    terminal.show_backtest(json.loads(json.dumps(result)))
    assert "█" in capsys.readouterr().out and result["verdict"].startswith("The lists beat")

    [date] = result["dates"]
    start, end = (datetime.fromisoformat(date[name]).timestamp() for name in ("as_of", "until"))
    shop.ratings.filter(pl.col("timestamp") <= start).write_csv("ratings.csv")
    mfrec.run()
    shop.ratings.filter(pl.col("timestamp") <= end).write_csv("ratings.csv")
    state = shop.digest(), shop.runs(), shop.value("SELECT count(*) FROM events", "warehouse.duckdb")
    with pytest.raises(InputError, match="Lower --dates or --days"):  # After it has loaded the longer file.
        mfrec.backtest(days=10_000)
    assert state == (shop.digest(), shop.runs(), shop.value("SELECT count(*) FROM events", "warehouse.duckdb"))

    mfrec.update()
    live = shop.sql("FROM live_quality").row(0, named=True)
    assert (live["users"], live["floor"]) == (date["users"], date["floor"])
    assert live["floor_ndcg"] == pytest.approx(date["floor_ndcg"])
    assert live["ndcg"] == pytest.approx(date["ndcg"])


def test_a_backtest_replaces_no_file_of_the_users(plain_shop):
    plain_shop.workspace.mkdir()
    (page := plain_shop.workspace / "backtest.html").write_text("mine")
    with pytest.raises(InputError, match="did not make"):
        mfrec.backtest()
    assert page.read_text() == "mine"


def test_periods_follow_each_other_in_whole_days_and_need_times():
    users, times = np.arange(5000) % 50, np.linspace(0, 100 * DAY, 5000)
    times[-1] = 9000 * DAY  # A stray time.
    dataset = Dataset(Ratings.from_arrays(users, np.arange(5000) % 97, times=times))
    periods = choose_periods(dataset, 3)
    assert [period.end - period.start for period in periods] == pytest.approx([6 * DAY] * 3)
    assert periods[0].end == periods[1].start and 99 * DAY < periods[-1].end <= 100 * DAY
    with pytest.raises(InputError, match="--dates"):
        choose_periods(dataset, 0)
    with pytest.raises(InputError, match="--time-column"):
        choose_periods(Dataset(Ratings.from_arrays(users, np.arange(5000) % 97)), 3)
