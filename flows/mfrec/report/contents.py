"""What the report shows of the published tables: each list, a few users, and the factors."""

import json
from itertools import groupby

from mfcore.ranking import MAIN
from mfcore.sql import Connection, quoted_text
from mfcore.warehouse import queries
from mfrec.layout import Row

SAMPLE_USERS, HISTORY_ITEMS, LIST_ITEMS = 3, 8, 5


def describe_lists(tables: Connection, settings: Row, user_ids: list[str]) -> list[Row]:
    """Describe each list's rules and reach.

    A named list's example is one of these users, so that the page names no others.
    """
    described = [{"name": MAIN, "rules": "", "example": None} | _reach(tables, MAIN)]
    for name, rules in settings.get("lists", {}).items():
        example = _example(tables, name, user_ids)
        described.append({"name": name, "rules": _rules_text(rules), "example": example} | _reach(tables, name))
    return described


def _example(tables: Connection, name: str, user_ids: list[str]) -> Row | None:
    """Return the top of this list for the first of these users who has one."""
    for user_id in user_ids:
        rows, _ = queries.user_list(tables, user_id, name)
        if rows:
            return {"user_id": user_id, "rows": rows[:LIST_ITEMS]}
    return None


def _rules_text(rules: Row) -> str:
    given = {rule: value for rule, value in rules.items() if value is not None}
    return "; ".join(f"{rule} = {json.dumps(value, ensure_ascii=False)}" for rule, value in given.items())


def _reach(tables: Connection, name: str) -> Row:
    """Count the users and items that a list covers, and find its most listed items."""
    rows = queries.list_rows(name)
    [counts] = queries.select(
        tables,
        f"""SELECT count(*) FILTER (rank = 1) AS users, count(DISTINCT item_id) AS distinct_items,
            coalesce(max(rank), 0) AS longest
        FROM {rows}""",
    )
    commonest = queries.select(
        tables,
        f"""SELECT coalesce(title, item_id) AS name, listings / {counts["users"]} AS share
        FROM (SELECT item_id, count(*) AS listings FROM {rows} GROUP BY item_id)
        JOIN (SELECT item_id, title FROM items) USING (item_id)
        ORDER BY listings DESC, item_id LIMIT {LIST_ITEMS}""",
    )
    return counts | {"commonest": commonest}


def describe_user(warehouse: Connection, tables: Connection, user_id: str) -> Row:
    history = queries.select(
        warehouse,
        f"""SELECT coalesce(title, item_id) AS item, rating, count(*) OVER () AS count
        FROM (SELECT item_id, rating FROM ratings WHERE user_id = {quoted_text(user_id)})
        LEFT JOIN (SELECT item_id, title FROM items) USING (item_id)
        ORDER BY rating DESC NULLS LAST, item_id LIMIT {HISTORY_ITEMS}""",
    )
    listed, _ = queries.user_list(tables, user_id)
    return {
        "id": user_id,
        "count": history[0]["count"] if history else 0,
        "history": history,
        "list": listed[:LIST_ITEMS],
    }


def describe_factors(tables: Connection) -> list[Row]:
    poles = queries.select(
        tables,
        """SELECT factor, string_agg(coalesce(title, item_id), ' · ' ORDER BY rank) AS names
        FROM factor_items JOIN (SELECT item_id, title FROM items) USING (item_id)
        WHERE rank <= 3 GROUP BY factor, pole ORDER BY factor, pole""",
    )
    return [
        {"contrast": factor, "one end": high["names"], "the other end": low["names"]}
        for factor, (high, low) in groupby(poles, lambda pole: pole["factor"])
    ]
