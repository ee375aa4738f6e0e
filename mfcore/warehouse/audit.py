"""Checking the written tables against the stored events and the rules, not against the code that made them."""

from pathlib import Path

import polars as pl

from mfcore.ranking.rules import Rules
from mfcore.sql import Connection, count_rows, query_frame, quoted_text
from mfcore.warehouse.workspace import spilling

SAMPLED_RATINGS = 20_000
NUMBERS = {
    "recommendations": "score + coalesce(predicted_rating, 0)",
    "popular_items": "score + coalesce(predicted_rating, 0)",
    "similar_items": "similarity",
    "users": "list_sum(factors) + coalesce(bias, 0)",
    "items": "list_sum(factors) + coalesce(bias, 0)",
}
# Each table of lists, with the owner of a list and its entry.
LISTS = {
    "recommendations": ("user_id", "item_id"),
    "similar_items": ("item_id", "similar_item_id"),
    "popular_items": ("true", "item_id"),
}
_EVENTS_WITH_IDS = """keyed_events
    JOIN user_keys AS users ON users.key = user_key
    JOIN item_keys AS items ON items.key = item_key"""


def audit_tables(warehouse: Connection, staged: Path, rules: Rules, seen_events: str, n: int) -> list[str]:
    """What is wrong, with no user's id. The rules are from `load_rules`, and the query from `seen_events_sql`."""
    nobody = pl.DataFrame(schema={"user_id": pl.String, "item_id": pl.String})
    rule_tables = {
        "allowed": rules.allow.to_frame("item_id"),
        "blocked": pl.Series("item_id", rules.block, pl.String).to_frame(),
        "excluded": nobody if rules.exclude is None else rules.exclude,
    }
    for name, frame in rule_tables.items():
        query_frame(warehouse, f"CREATE OR REPLACE TEMP TABLE {name} AS FROM frame", frame)
    warehouse.execute(f"ATTACH {quoted_text(staged)} AS staged (READ_ONLY)")
    checks = _checks(f"(FROM ({seen_events}) WHERE NOT {rules.keep_seen})", n)
    with spilling(warehouse):
        counts = {fault: count_rows(warehouse, f"({query})") for fault, query in checks.items()}
    warehouse.execute("DETACH staged; " + "".join(f"DROP TABLE temp.{name};" for name in rule_tables))
    return [fault.format(count) for fault, count in counts.items() if count]


def new_source_digests(warehouse: Connection) -> set[str]:
    """A digest of the events of each source that the open transaction has added or changed."""
    query = f"SELECT sum(hash(users.id, items.id, value, time))::VARCHAR FROM {_EVENTS_WITH_IDS} GROUP BY load"
    with warehouse.cursor() as outside:  # It sees only what was committed.
        new, old = ({digest for (digest,) in side.sql(query).fetchall()} for side in (warehouse, outside))
    return new - old


def sample_ratings(warehouse: Connection) -> pl.DataFrame:
    """The user_id, item_id and rating of some pairs, which are the same for the same data."""
    one_in = count_rows(warehouse, "keyed_events") // SAMPLED_RATINGS + 1
    query = f"""
        SELECT users.id AS user_id, items.id AS item_id, value AS rating FROM {_EVENTS_WITH_IDS}
        WHERE value NOT NULL AND NOT is_superseded AND hash(user_key, item_key) % {one_in:d} = 0"""
    return pl.DataFrame(warehouse.sql(query))


def _checks(seen: str, n: int) -> dict[str, str]:
    """Each fault, and a query for the rows that have it."""
    checks = {
        f"{table} has factors or scores that are not finite.": f"FROM staged.{table} WHERE NOT isfinite({number})"
        for table, number in NUMBERS.items()
    }
    for table, (owner, entry) in LISTS.items():
        checks[f"{table} has lists with repeated items, or ranks that are not 1, 2, 3 and so on."] = f"""
            SELECT 1 FROM staged.{table} GROUP BY {owner}
            HAVING list_sort(list(rank)) <> range(1, count(*) + 1) OR list_unique(list({entry})) < count(*)"""
        checks[f"{table} holds items that the rules bar."] = f"FROM staged.{table} WHERE {entry} NOT IN (FROM allowed)"
    checks["Some reasons are blocked items."] = "FROM staged.recommendations WHERE because_item_id IN (FROM blocked)"
    checks["Some lists hold items that their user has seen, or that are excluded for them."] = f"""
        SELECT 1 FROM staged.recommendations SEMI JOIN excluded USING (user_id, item_id)
        UNION ALL
        SELECT 1 FROM {seen} SEMI JOIN (
            SELECT u.key AS user_key, i.key AS item_key
            FROM staged.recommendations JOIN user_keys AS u ON u.id = user_id JOIN item_keys AS i ON i.id = item_id
        ) USING (user_key, item_key)"""
    checks["{:,} users have no list, or one of the wrong length."] = f"""
        WITH unusual AS MATERIALIZED (
            SELECT user_id, count(rank) AS length
            FROM (SELECT id AS user_id FROM user_keys UNION SELECT user_id FROM excluded)
            LEFT JOIN staged.recommendations USING (user_id) GROUP BY user_id HAVING length <> {n:d}
        ), barred AS (
            SELECT u.id AS user_id, i.id AS item_id FROM {seen}
            JOIN (FROM user_keys WHERE id IN (SELECT user_id FROM unusual)) AS u ON u.key = user_key
            JOIN item_keys AS i ON i.key = item_key
            UNION FROM excluded
        )
        SELECT 1 FROM unusual LEFT JOIN (FROM barred SEMI JOIN allowed USING (item_id)) USING (user_id)
        GROUP BY user_id, length HAVING length <> least({n:d}, (SELECT count(*) FROM allowed) - count(item_id))"""
    return checks
