"""The record of which lists were shown to their users."""

import json
from datetime import timedelta
from typing import Any

import polars as pl

from mfcore.sql import Connection, query_frame, quoted_text
from mfcore.warehouse.queries import check_list_name, list_rows
from mfcore.warehouse.runs import now
from mfcore.warehouse.workspace import Workspace

# Sendings are kept at least this long, so that a rest which is set later has a past to go by.
KEPT_DAYS = 90


def record_sent(workspace: Workspace, warehouse: Connection, name: str) -> dict[str, Any]:
    """Record a list, as it is published now, and drop what no rule needs any more. Hold `Workspace.turn` first."""
    with workspace.read() as published:
        check_list_name(published, name)
        entries = pl.DataFrame(published.sql(f"SELECT user_id, item_id, rank FROM {list_rows(name)}"))
        [(run_id, settings)] = published.sql("SELECT run_id, settings FROM run_info").fetchall()
    sending = entries.with_columns(list=pl.lit(name), run_id=run_id, sent_at=now())
    kept_days = max(KEPT_DAYS, _longest_rest(json.loads(settings)))
    # A new table frees the space of the old one at once, and deleting rows does not.
    query_frame(
        warehouse,
        f"""CREATE OR REPLACE TABLE sent AS
        WITH sending AS MATERIALIZED (FROM frame)
        FROM sent ANTI JOIN sending USING (list, user_id, item_id) WHERE sent_at > {_days_ago(kept_days)}
        UNION ALL BY NAME FROM sending""",
        sending,
    )
    return {"list": name, "run_id": run_id, "users": entries["user_id"].n_unique(), "entries": len(entries)}


def resting_pairs(warehouse: Connection, name: str, days: float) -> pl.DataFrame:
    """Return the user_id and item_id of what this list has sent in so many days, to users who still have events."""
    return pl.DataFrame(warehouse.sql(f"SELECT user_id, item_id FROM {_resting(name, days)}"))


def resting_stamp(warehouse: Connection, name: str, days: float) -> str:
    """Return text that changes whenever `resting_pairs` does, without fetching the pairs."""
    return repr(warehouse.sql(f"SELECT count(*), sum(hash(user_id, item_id)) FROM {_resting(name, days)}").fetchall())


def _resting(name: str, days: float) -> str:
    return f"sent SEMI JOIN user_keys ON id = user_id WHERE list = {quoted_text(name)} AND sent_at > {_days_ago(days)}"


def _longest_rest(settings: dict[str, Any]) -> float:
    return max(section.get("rest_days") or 0 for section in (settings, *settings.get("lists", {}).values()))


def _days_ago(days: float) -> str:
    return f"TIMESTAMP '{now() - timedelta(days=days)}'"
