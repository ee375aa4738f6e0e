"""The published `live_quality`, pooled, so that an hour with three orders does not look like a trend."""

from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from itertools import groupby

import duckdb

from mfcore.errors import MfrecError
from mfcore.evaluation.comparison import Comparison
from mfcore.ranking import MAIN
from mfcore.sql import Connection
from mfcore.warehouse.queries import Row, select
from mfcore.warehouse.workspace import Workspace

# The latest pool reaches back until it has both this time and these users.
RECENT, RECENT_USERS = timedelta(days=28), 1000
# Each point of a trend has at least this many users.
POINT_USERS, MOST_POINTS = 200, 24


def latest_pools(published: Connection) -> list[Row]:
    """Return how each list has done lately."""
    pools = []
    for rows in _histories(published):
        recent: list[Row] = []
        users = 0
        for row in reversed(rows):
            if users >= RECENT_USERS and row["judged_at"] < rows[-1]["judged_at"] - RECENT:
                break
            recent.append(row)
            users += row["users"]
        pools.append(_pool(recent[::-1]))
    return pools


def trends(published: Connection) -> list[list[Row]]:
    """Return each list's consecutive rows in pools, oldest first, if it has enough users for two pools."""
    found = []
    for rows in _histories(published):
        enough = max(POINT_USERS, sum(row["users"] for row in rows) / MOST_POINTS)
        points: list[Row] = []
        waiting: list[Row] = []
        users = 0
        for row in reversed(rows):  # From the latest back, so that what is left over is the oldest.
            waiting.append(row)
            users += row["users"]
            if users >= enough:
                points.append(_pool(waiting[::-1]))
                waiting, users = [], 0
        if len(points) > 1:
            found.append(points[::-1])
    return found


def with_live_quality(workspace: Workspace, runs: list[Row]) -> list[Row]:
    """Return the history of runs, where the live one also has the latest pools."""
    pools = []
    with suppress(MfrecError, duckdb.Error), workspace.read() as published:  # The history is needed most after damage.
        pools = latest_pools(published)
    return [run | {"live_quality": pools if run["live"] else []} for run in runs]


def _histories(published: Connection) -> list[list[Row]]:
    """Return the rows of each list, oldest first. A list's sendings have a history of their own."""
    query = f"FROM live_quality WHERE is_current ORDER BY list <> '{MAIN}', list, sent, judged_in_run_id"
    rows = select(published, query)
    return [list(history) for _, history in groupby(rows, lambda row: (row["list"], row["sent"]))]


def _pool(rows: list[Row]) -> Row:
    pooled = Comparison.pooled([Comparison.of_row(row) for row in rows])
    about = {name: rows[-1][name] for name in ("list", "sent", "top_n", "judged_in_run_id")}
    return about | {"first_run_id": rows[0]["run_id"], "standing": pooled.standing} | asdict(pooled)
