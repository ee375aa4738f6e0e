"""What a run's load has brought, found by comparing its open transaction with the last commit.

A commit that changes the events also publishes, so the last commit holds just what the live lists knew. No event can
be counted twice, and nothing about users has to be stored.
"""

from contextlib import closing
from dataclasses import replace

import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import Ids
from mfcore.data.ratings import Ratings
from mfcore.evaluation.live import arrivals
from mfcore.evaluation.order_choice import MOST_USERS
from mfcore.sources.settings import SourceSettings
from mfcore.sql import Connection, query_frame
from mfcore.warehouse.ratings import load_dataset

_FINGERPRINTS = """
    SELECT user_key, sum(hash(item_key, type_key, value) >> 32)::UBIGINT AS fingerprint
    FROM keyed_events WHERE NOT is_superseded GROUP BY user_key"""


def load_arrivals(connection: Connection, settings: SourceSettings, now: Dataset) -> tuple[Dataset, Ratings] | None:
    """Return the earlier history and the new events of the known users whose events have changed, if there are any.

    Of very many users, a sample is taken. `now` is the data as the transaction has it.
    """
    with closing(connection.cursor()) as committed:  # A second connection does not see the open transaction.
        old, new = (pl.DataFrame(each.sql(_FINGERPRINTS)) for each in (committed, connection))
        changed = old.join(new, on="user_key").filter(pl.col("fingerprint") != pl.col("fingerprint_right"))
        if changed.is_empty():
            return None
        # A fingerprint is as good as a random number, and its last digits do not grow with the user's history.
        keys = changed.sort(pl.col("fingerprint_right") % 2**20, "user_key").head(MOST_USERS).select("user_key")
        earlier = load_dataset(committed, settings, user_keys=keys["user_key"].to_list())
    ids = query_frame(connection, "SELECT id FROM user_keys SEMI JOIN frame ON key = user_key", keys)["id"]
    users = Ids(ids.sort())
    before = earlier.reindexed(users, now.items).under(replace(now.norms, event_types=earlier.event_types))
    return before, arrivals(before.ratings, now.ratings.reindexed(users, now.items).collected())
