"""What each feature of lists costs, on 300K events with times and an items file.

An update after a change of rules makes and publishes the lists with no training. So a feature's cost is its row less
that of the plain update.
"""

from measuring import apart, mfrec, timed_warm, update, whole_run
from shop import history_lengths
from workload import write_shop

from mfcore.warehouse.workspace import Workspace
from mfrec import api

RESTING_LIST = "[lists.email]\nrest_days = 28\n"


def lists(load):
    """Lengths, named lists, variety, `sent`, visitors and, with --postgres, delivery."""
    config = _trained_shop(load)

    def update_with(name, settings):
        config.write_text(f'items = "items.csv"\n{settings}\n')
        update(name, "--config", config)

    for n in (500, 100, 10):
        update_with(f"An update that makes the list again, N = {n}", f"top_n = {n}")
    update_with("With `variety = 0.5`", "variety = 0.5")
    update_with("With ten named lists", "\n".join(map(_list_without_category, range(10))))
    update_with("With one named list", RESTING_LIST)
    mfrec("`mfrec sent`", "sent", "email", "--config", config)
    update("The next update, which leaves out what was sent", "--config", config)
    apart(_visitors, load.folder / "mfrec-data")
    if load.postgres:
        settings = "--config", config, "--publish-to", load.postgres
        update("An update that also delivers both lists to PostgreSQL", *settings, "--top-n", 11)


def quality(load):
    """Live quality and a backtest."""
    config = _trained_shop(load)
    mfrec("`mfrec backtest`, 4 dates", "backtest", "--config", config, quality=lambda result: _lift(result["overall"]))

    def live_figures(result):
        with Workspace(load.folder / "mfrec-data").read() as published:
            ndcg, floor_ndcg = published.sql("SELECT ndcg, floor_ndcg FROM live_quality").fetchall()[0]
        return _lift({"ndcg": ndcg, "floor_ndcg": floor_ndcg})

    name = "`mfrec update`, 2% more, judging the live list"
    mfrec(name, "update", load.folder / "later.csv", "--config", config, quality=live_figures)


def _trained_shop(load):
    """Returns its settings file."""
    events, users, items = load.shape("300K")
    apart(write_shop, load.folder, history_lengths(events, users), items, 0, 0.02)
    config = load.folder / "mfrec.toml"
    config.write_text('items = "items.csv"\n')
    whole_run("`mfrec run`, 300K events", load.folder / "events.csv", "--config", config)
    return config


def _list_without_category(number):
    """No two of these lists allow the same items."""
    return f'[lists.page{number}]\nitem_condition = "CAST(item_id AS INTEGER) % 20 != {number}"'


def _lift(figures):
    return f"NDCG {figures['ndcg']:.4f}, floor {figures['floor_ndcg']:.4f}"


def _visitors(workspace):
    picks = ["1", "2", "3", "21", "22"]
    with Workspace(workspace).read() as published:
        timed_warm("SQL `recommend_for`", lambda: published.execute("FROM recommend_for(?)", [picks]).fetchall())
    recommender = timed_warm("`mfrec.load`", lambda: api.load(dir=workspace))
    timed_warm("`for_visitor`", lambda: recommender.for_visitor(picks))
