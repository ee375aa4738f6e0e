"""Judging the lists that a run is about to replace, and keeping the history of that."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import UNKNOWN, Ids
from mfcore.data.ratings import Ratings
from mfcore.evaluation.comparison import Comparison
from mfcore.evaluation.list_quality import Outcomes, Quality
from mfcore.evaluation.live import judge_floors
from mfcore.models.interest import InterestModel
from mfcore.models.scorers.popular import Popular, PopularityScorer
from mfcore.ranking.rules import Rules
from mfcore.sql import Connection, query_frame, quoted_text
from mfcore.warehouse.queries import list_rows, run_id_of, select
from mfcore.warehouse.runs import now

KEPT = timedelta(days=400)
# A sending is judged until the list is sent again, and for no longer than this.
SENT_JUDGED_FOR = timedelta(days=28)
_SETUP_COLUMNS = "list, top_n, keep_seen, only_seen"


@dataclass(frozen=True)
class ListSetup:
    """The settings that a list is judged under. Its figures can be pooled only while these stay the same."""

    list: str
    top_n: int
    keep_seen: bool
    only_seen: bool

    @property
    def condition(self) -> str:
        return f"({_SETUP_COLUMNS}) = ({quoted_text(self.list)}, {self.top_n}, {self.keep_seen}, {self.only_seen})"


@dataclass(frozen=True, eq=False)
class ServedList:
    """One list, as users have had it."""

    run_id: int
    setup: ListSetup
    sent: bool
    entries: pl.DataFrame  # user_id, rank and item_id


def remember_lists(connection: Connection, run_id: int, popular: InterestModel, rules: dict[ListSetup, Rules]) -> None:
    """Store what the floors of this run's lists will need, and drop that of lists that are no longer in use."""
    # A new table frees the space of the old one at once, and deleting rows does not.
    connection.execute(
        f"CREATE OR REPLACE TABLE live_lists AS FROM live_lists SEMI JOIN ({_sendings()}) USING (run_id, list)"
    )
    scorer = popular.scorer
    assert isinstance(scorer, PopularityScorer)
    approval = np.ones_like(scorer.counts) if scorer.approval is None else scorer.approval
    for setup, its_rules in rules.items():
        allowed = its_rules.allowed(popular.items)
        arrays = {
            "item_ids": popular.items[allowed].values,
            "users": pl.Series(scorer.counts[allowed]),
            "recent_users": pl.Series(scorer.recent_counts[allowed].ravel()),
            "approval": pl.Series(approval[allowed]),
        }
        columns = {name: values.implode() for name, values in arrays.items()}
        row = pl.DataFrame([{"run_id": run_id} | asdict(setup)]).with_columns(**columns)
        query_frame(connection, "INSERT INTO live_lists BY NAME FROM frame", row)


def published_lists(connection: Connection, published: Connection, users: Ids) -> Iterator[ServedList]:
    """Yield these users' rows of each published list."""
    run_id = run_id_of(published)
    for row in select(connection, f"SELECT {_SETUP_COLUMNS} FROM live_lists WHERE run_id = {run_id}"):
        setup = ListSetup(**row)
        yield ServedList(run_id, setup, sent=False, entries=_entries(published, list_rows(setup.list), users))


def sent_lists(connection: Connection, users: Ids) -> Iterator[ServedList]:
    """Yield these users' rows of each list's latest sending."""
    query = f"SELECT run_id, {_SETUP_COLUMNS} FROM live_lists SEMI JOIN ({_sendings()}) USING (run_id, list)"
    for row in select(connection, query):
        run_id = row.pop("run_id")
        setup = ListSetup(**row)
        rows = f"(FROM sent WHERE list = {quoted_text(setup.list)} AND run_id = {run_id})"
        yield ServedList(run_id, setup, sent=True, entries=_entries(connection, rows, users))


def _sendings() -> str:
    """Return a query for the run that each list was last sent from, if that was lately."""
    return f"SELECT list, max(run_id) AS run_id FROM sent WHERE sent_at > '{now() - SENT_JUDGED_FOR}' GROUP BY list"


def _entries(connection: Connection, rows: str, users: Ids) -> pl.DataFrame:
    query = f"SELECT user_id, rank, item_id FROM {rows} SEMI JOIN frame ON id = user_id"
    return query_frame(connection, query, users.values.to_frame())


def judge(connection: Connection, run_id: int, served: ServedList, before: Dataset, later: Ratings) -> None:
    """Add a row to the history, unless nobody can be judged. `run_id` is the run that brought the later events."""
    setup = served.setup
    outcomes = Outcomes.of(before, later, setup.keep_seen)
    if served.sent:  # Whoever joined since was sent nothing.
        recipients = outcomes.users.find(served.entries["user_id"])
        outcomes = outcomes.take(np.unique(recipients[recipients != UNKNOWN]))
    if not len(outcomes):
        return
    popular = _popularity_then(connection, served, before)
    rules = Rules(allow=popular.items.values, keep_seen=setup.keep_seen)
    floors = judge_floors(popular.reindexed(before.items), rules, before, outcomes, setup.top_n)
    lists = outcomes.judge_frame(served.entries, setup.top_n)
    comparison = Comparison.of(lists, floors, _best_floor(connection, served, floors))
    row = asdict(comparison) | asdict(setup)
    row |= {"run_id": served.run_id, "sent": served.sent, "judged_in_run_id": run_id, "judged_at": now()}
    row["floor_ndcgs"] = [{"name": name, "ndcg": floor.ndcg} for name, floor in floors.items()]
    query_frame(connection, "INSERT INTO live_quality BY NAME FROM frame", pl.DataFrame([row]))


def _popularity_then(connection: Connection, served: ServedList, before: Dataset) -> InterestModel:
    """Return the popularity of the items that the list could choose from, as it was when the list was published."""
    query = f"SELECT item_ids, users, recent_users, approval FROM live_lists WHERE run_id = {served.run_id}"
    stored = pl.DataFrame(connection.sql(f"{query} AND {served.setup.condition}"))
    item_ids, *arrays = (column[0] for column in stored)
    users, recent_users, approval = (array.to_numpy(writable=True) for array in arrays)
    recent_users = recent_users.reshape(len(users), len(recent_users) // max(len(users), 1))
    scorer = PopularityScorer(users, recent_users, np.empty((len(users), 0), np.float32), approval)
    return InterestModel(Popular(), Ids(item_ids), before.norms, users, scorer)


def _best_floor(connection: Connection, served: ServedList, floors: dict[str, Quality]) -> str:
    """Return the best floor over the whole history.

    Taking the best of each hour would credit the floors with their luck.
    """
    rows = f"FROM live_quality WHERE {served.setup.condition} AND sent = {served.sent}"
    query = f"""
        SELECT name, sum(users * ndcg), sum(users)
        FROM (SELECT users, unnest(floor_ndcgs, recursive := true) {rows}) GROUP BY name"""
    earlier = {name: (total, users) for name, total, users in connection.sql(query).fetchall()}

    def pooled_ndcg(name: str) -> float:
        total, users = earlier.get(name, (0, 0))
        return (total + floors[name].ndcg_by_user.sum()) / (users + len(floors[name].ndcg_by_user))

    return max(floors, key=pooled_ndcg)


def live_quality_table(connection: Connection, current: list[ListSetup]) -> pl.DataFrame:
    """Return the history as it is published, after dropping what is too old."""
    connection.execute(f"DELETE FROM live_quality WHERE judged_at < '{now() - KEPT}'")
    is_current = " OR ".join(setup.condition for setup in current)
    query = f"""
        SELECT * EXCLUDE (keep_seen, only_seen, floor_ndcgs), ({is_current}) AS is_current
        FROM live_quality ORDER BY judged_in_run_id, list, sent"""
    return pl.DataFrame(connection.sql(query))
