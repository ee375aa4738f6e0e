"""Checking the written tables against the stored events and the rules, not against the code that made them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from mfcore.ranking import MAIN
from mfcore.ranking.rules import ListPlan, Rules
from mfcore.sql import Connection, count_rows, query_frame, quoted_name, quoted_text, spilling
from mfcore.warehouse.event_types import UNTYPED

SAMPLED_RATINGS, SAMPLED_USERS = 20_000, 200
# The shortest lists are compared with every allowed item, so many of them that the pairs stay within this.
MOST_PAIRS = 10_000_000
# For each table, an expression that is finite only if all the row's numbers are.
NUMBERS = {
    "recommendations": "score + coalesce(predicted_rating, 0)",
    "lists": "score + coalesce(predicted_rating, 0)",
    "popular_items": "score + coalesce(predicted_rating, 0)",
    "list_fallbacks": "score + coalesce(predicted_rating, 0)",
    "similar_items": "similarity",
    "visitor_links": "weight + redundancy",
    "users": "list_sum(factors) + coalesce(bias, 0)",
    "items": "list_sum(factors) + coalesce(bias, 0)",
}
_EVENTS_WITH_IDS = """keyed_events
    JOIN user_keys AS users ON users.key = user_key
    JOIN item_keys AS items ON items.key = item_key"""
# The pairs that may have been sent back. One that nets to 0 with no negative event may be listed, or not.
_UNDONE = f"""
    WITH weighted AS (
        SELECT user_key, item_key, time, value * coalesce(weight, 1)::FLOAT AS amount
        FROM keyed_events LEFT JOIN type_keys ON key = type_key
        LEFT JOIN event_weights ON event_type = coalesce(id, '{UNTYPED}')
        WHERE (SELECT bool_or(implicit) FROM sources) AND NOT is_superseded
    )
    SELECT user_key, item_key, min(amount) < 0 AS is_returned
    FROM weighted SEMI JOIN (SELECT user_key, item_key FROM weighted WHERE amount <= 0) USING (user_key, item_key)
    GROUP BY user_key, item_key
    HAVING sum(amount) <= 0 OR max(time) FILTER (amount < 0) >= max(time) FILTER (amount > 0)"""
_LISTED_KEYS = """(
    SELECT u.key AS user_key, i.key AS item_key
    FROM listed JOIN user_keys AS u ON u.id = user_id JOIN item_keys AS i ON i.id = item_id
)"""


def audit_tables(
    warehouse: Connection,
    staged: Path,
    plan: ListPlan,
    *,
    seen_query: str,
    name: str = MAIN,
    new_items: Sequence[str] | pl.Series = (),
) -> list[str]:
    """Return the faults of one list. They name no user. The main list's audit also covers the shared tables.

    The plan is from `load_lists`, and `seen_query` is from `seen_events_sql`.
    """
    rules = plan.rules
    no_pairs = pl.DataFrame(schema={"user_id": pl.String, "item_id": pl.String})
    frames = {
        "allowed": rules.allow.to_frame("item_id"),
        "blocked": pl.Series("item_id", rules.block, pl.String).to_frame(),
        "new_items": pl.Series("item_id", new_items, pl.String).to_frame(),
        "excluded": no_pairs if rules.exclude is None else rules.exclude,
    }
    views = {
        "listed": _entries([name]),
        "elsewhere": _entries(plan.apart_from),
        "seen": seen_query,
        "capped_groups": _capped_groups(warehouse, rules),
    }
    checks = _shared_checks() if name == MAIN else {}
    checks |= _shape_checks("A user's list or the fallback", "listed") | _rule_checks(rules, plan.n)
    with _attached(warehouse, staged), spilling(warehouse):
        for table, frame in frames.items():
            query_frame(warehouse, f"CREATE OR REPLACE TEMP TABLE {table} AS FROM frame", frame)
        warehouse.execute(f"CREATE OR REPLACE TEMP TABLE undone AS {_UNDONE}")
        common = ", ".join(f"{view} AS NOT MATERIALIZED ({query})" for view, query in views.items())
        counts = {fault: count_rows(warehouse, f"(WITH {common} FROM ({query}))") for fault, query in checks.items()}
    warehouse.execute("".join(f"DROP TABLE temp.{table};" for table in (*frames, "undone")))
    prefix = "" if name == MAIN else f"In the list {name}: "
    return [prefix + fault.format(count) for fault, count in counts.items() if count]


def sample_lists(warehouse: Connection, staged: Path, names: Sequence[str]) -> pl.DataFrame:
    """Return the user_id, rank and item_id of these lists, for the same few users whichever they are."""
    users = f"SELECT user_id FROM staged.users ORDER BY hash(user_id) LIMIT {SAMPLED_USERS}"
    with _attached(warehouse, staged):
        return pl.DataFrame(
            warehouse.sql(f"SELECT user_id, rank, item_id FROM ({_entries(names)}) WHERE user_id IN ({users})")
        )


@contextmanager
def _attached(warehouse: Connection, staged: Path) -> Iterator[None]:
    warehouse.execute(f"ATTACH {quoted_text(staged)} AS staged (READ_ONLY)")
    yield
    warehouse.execute("DETACH staged")


def new_source_digests(warehouse: Connection) -> set[str]:
    """Return a digest of the events of each source that the open transaction has added or changed."""
    query = f"SELECT sum(hash(users.id, items.id, value, time))::VARCHAR FROM {_EVENTS_WITH_IDS} GROUP BY load"
    with warehouse.cursor() as outside:  # It sees only what was committed.
        committed = {digest for (digest,) in outside.sql(query).fetchall()}
    return {digest for (digest,) in warehouse.sql(query).fetchall()} - committed


def sample_ratings(warehouse: Connection) -> pl.DataFrame:
    """Return the user_id, item_id and rating of some pairs, which are the same for the same data."""
    one_in = count_rows(warehouse, "keyed_events") // SAMPLED_RATINGS + 1
    query = f"""
        SELECT users.id AS user_id, items.id AS item_id, value AS rating FROM {_EVENTS_WITH_IDS}
        WHERE value NOT NULL AND NOT is_superseded AND hash(user_key, item_key) % {one_in:d} = 0"""
    return pl.DataFrame(warehouse.sql(query))


def _entries(names: Sequence[str]) -> str:
    """Return a query for the entries of these lists. Their fallback stands among them as the list of the user ''."""
    return f"""
        SELECT user_id, rank, item_id, because_item_id FROM (
            SELECT '{MAIN}' AS list, * FROM staged.recommendations
            UNION ALL BY NAME SELECT '{MAIN}' AS list, '' AS user_id, * FROM staged.popular_items
            UNION ALL BY NAME FROM staged.lists
            UNION ALL BY NAME SELECT '' AS user_id, * FROM staged.list_fallbacks
        ) WHERE list IN ({", ".join(map(quoted_text, names)) or "NULL"})"""


def _capped_groups(warehouse: Connection, rules: Rules) -> str:
    """Return a query for each item's values in the columns of `max_per`, with their caps."""
    items = warehouse.table("items")
    parts = ["SELECT '' AS item_id, 0 AS capped_column, '' AS value, 0 AS cap"]
    for number, (name, cap) in enumerate(rules.max_per.items()):
        is_list = items.types[items.columns.index(name)].id == "list"
        values = f"{quoted_name(name)}::VARCHAR[]" if is_list else f"string_split({quoted_name(name)}::VARCHAR, '|')"
        parts.append(f"SELECT item_id, {number}, trim(unnest({values}), ' '), {cap:d} FROM items")
    return f"SELECT DISTINCT * FROM ({' UNION ALL '.join(parts)}) WHERE value <> ''"


def _shared_checks() -> dict[str, str]:
    """Return the checks of the tables that all lists share.

    A check is a fault's text, and a query for the rows with it.
    """
    checks = {
        f"{table} has factors or scores that are not finite.": f"FROM staged.{table} WHERE NOT isfinite({number})"
        for table, number in NUMBERS.items()
    }
    checks["Visitors could get items that the rules bar."] = (
        "FROM staged.visitor_items ANTI JOIN allowed USING (item_id)"
    )
    neighbours = "(SELECT item_id AS user_id, rank, similar_item_id AS item_id FROM staged.similar_items)"
    return checks | _shape_checks("similar_items", neighbours)


def _shape_checks(label: str, entries: str) -> dict[str, str]:
    """Return the checks that hold for users' lists and for items' neighbours alike."""
    return {
        f"{label} has repeated items, or ranks that are not 1, 2, 3 and so on.": f"""
            SELECT 1 FROM {entries} GROUP BY user_id
            HAVING list_sort(list(rank)) <> range(1, count(*) + 1) OR list_unique(list(item_id)) < count(*)""",
        f"{label} holds items that the rules bar.": f"FROM {entries} WHERE item_id NOT IN (FROM allowed)",
        f"{label} holds more items of one kind than max_per allows.": f"""
            SELECT 1 FROM {entries} JOIN capped_groups USING (item_id)
            GROUP BY user_id, capped_column, value, cap HAVING count(*) > cap""",
    }


def _rule_checks(rules: Rules, n: int) -> dict[str, str]:
    """Return the checks of the rules that depend on the user."""
    barred = "(FROM seen WHERE false)" if rules.keep_seen else "seen"
    checks = {
        "Some reasons are blocked items.": "FROM listed WHERE because_item_id IN (FROM blocked)",
        "Some lists hold items that their user has seen, or that are excluded or resting for them.": f"""
            SELECT 1 FROM listed SEMI JOIN excluded USING (user_id, item_id)
            UNION ALL
            SELECT 1 FROM {barred} SEMI JOIN {_LISTED_KEYS} USING (user_key, item_key)""",
        "Some lists hold items that their user sent back.": f"""
            FROM undone SEMI JOIN {_LISTED_KEYS} USING (user_key, item_key) WHERE is_returned""",
        "Some lists hold items of a list that they must keep apart from.": """
            FROM listed SEMI JOIN elsewhere USING (user_id, item_id)""",
        "{:,} users have no list, or one of the wrong length.": f"""
            SELECT user_id FROM listed GROUP BY user_id HAVING count(*) > {n:d}
            UNION FROM ({_needlessly_short(rules, "allowed", n)})""",
    }
    if rules.only_seen:
        checks["Some lists hold items that their user has not seen."] = f"""
            FROM listed ANTI JOIN ({_with_ids("seen")}) USING (user_id, item_id)"""
    if rules.new_slots:
        checks["{:,} users have too few new items."] = _needlessly_short(rules, "new_items", min(rules.new_slots, n))
    return checks


def _needlessly_short(rules: Rules, pool: str, wanted: int) -> str:
    """Return a query for users with fewer than `wanted` items of the pool, though the rules allow another."""
    if rules.only_seen:
        limit = ""
        pairs = f"FROM ({_with_ids('seen', 'short')}) SEMI JOIN {pool} USING (item_id)"
    else:
        limit = f"ORDER BY count(rank), user_id LIMIT (SELECT {MOST_PAIRS} // (count(*) + 1) + 1 FROM {pool})"
        pairs = f"FROM short CROSS JOIN {pool}"
    # An entry that the rules bar is another check's finding, and counts as a place here.
    counted = "listed" if pool == "allowed" else f"(FROM listed SEMI JOIN {pool} USING (item_id))"
    barred = (
        "undone"
        if rules.keep_seen
        else "(SELECT user_key, item_key FROM undone UNION ALL SELECT user_key, item_key FROM seen)"
    )
    return f"""
        WITH short AS MATERIALIZED (
            SELECT user_id
            FROM (SELECT id AS user_id FROM user_keys UNION SELECT user_id FROM excluded UNION SELECT '')
            LEFT JOIN {counted} USING (user_id)
            GROUP BY user_id HAVING count(rank) < {wanted:d} {limit}
        ), full_groups AS (
            SELECT user_id, capped_column, value
            FROM listed SEMI JOIN short USING (user_id) JOIN capped_groups USING (item_id)
            GROUP BY user_id, capped_column, value, cap HAVING count(*) >= cap
        )
        SELECT DISTINCT user_id FROM ({pairs})
        ANTI JOIN listed USING (user_id, item_id)
        ANTI JOIN excluded USING (user_id, item_id)
        ANTI JOIN elsewhere USING (user_id, item_id)
        ANTI JOIN ({_with_ids(barred, "short")}) USING (user_id, item_id)
        ANTI JOIN (FROM full_groups JOIN capped_groups USING (capped_column, value)) USING (user_id, item_id)"""


def _with_ids(pairs: str, users: str = "") -> str:
    """Return a query for the user_id and item_id of pairs of keys. If a table of users is named, only for those."""
    chosen = f"(FROM user_keys WHERE id IN (SELECT user_id FROM {users}))" if users else "user_keys"
    return f"""
        SELECT u.id AS user_id, i.id AS item_id
        FROM {pairs} JOIN {chosen} AS u ON u.key = user_key JOIN item_keys AS i ON i.key = item_key"""
