"""Reading the published file. Values go in as quoted text: a bound parameter would make DuckDB import pandas."""

from typing import Any

import duckdb

from mfcore.errors import InputError
from mfcore.ranking import MAIN
from mfcore.sql import Connection, is_damage, quoted_text, table_names

Row = dict[str, Any]


def user_query(connection: Connection, query: str) -> tuple[list[str], list[tuple]]:
    """Run a user's query, and return its column names and rows. A mistake in the query is bad input."""
    try:
        result = connection.sql(query)
        if result is None:
            return [], []
        result = result.select("*")  # Numbers columns that share a name.
        return result.columns, result.fetchall()
    except duckdb.Error as error:
        if is_damage(error):
            raise
        raise InputError(str(error)) from None


def as_dicts(columns: list[str], rows: list[tuple]) -> list[Row]:
    return [dict(zip(columns, row, strict=True)) for row in rows]


def select(connection: Connection, query: str) -> list[Row]:
    result = connection.sql(query)
    return as_dicts(result.columns, result.fetchall())


def run_id_of(published: Connection) -> int:
    return published.sql("SELECT run_id FROM run_info").fetchall()[0][0]


def list_rows(name: str) -> str:
    """Return the table, or the query in brackets, that holds the users' entries of a published list."""
    return "recommendations" if name == MAIN else f"(FROM lists WHERE list = {quoted_text(name)})"


def check_list_name(connection: Connection, name: str) -> None:
    """Raise InputError unless a list of this name is published."""
    names = {MAIN}
    if "list_rules" in table_names(connection):  # A file of format 1 is live until the next publish.
        names |= {row["list"] for row in select(connection, "SELECT list FROM list_rules")}
    if name not in names:
        raise InputError(f"No list named {name!r} is published. The lists are: {', '.join(sorted(names))}.")


def user_list(connection: Connection, user_id: str, name: str = MAIN) -> tuple[list[Row], bool]:
    """Return a user's list, and whether the user is known."""
    user, arguments = quoted_text(user_id), ""
    if name != MAIN:
        check_list_name(connection, name)
        arguments = f", list := {quoted_text(name)}"
    is_known = bool(select(connection, f"SELECT 1 FROM users WHERE user_id = {user}"))
    return select(connection, f"FROM recommend({user}{arguments})"), is_known


def similar_items(connection: Connection, item_id: str) -> tuple[list[Row], str]:
    """Return an item's neighbours, and its own title."""
    item = quoted_text(item_id)
    if not (found := select(connection, f"SELECT coalesce(title, item_id) AS name FROM items WHERE item_id = {item}")):
        raise InputError(f"No published item has the id {item_id!r}.")
    query = f"""
        SELECT s.rank, s.similar_item_id, items.title, s.similarity
        FROM similar_items AS s JOIN items ON items.item_id = s.similar_item_id
        WHERE s.item_id = {item} ORDER BY s.rank"""
    return select(connection, query), found[0]["name"]


def typical_users(connection: Connection, count: int) -> list[str]:
    """Return users from across the range of activity: the middle of each of `count` equal groups."""
    query = f"""
        SELECT user_id
        FROM (SELECT user_id, rating_count, ntile({count:d}) OVER (ORDER BY rating_count, user_id) AS part FROM users)
        QUALIFY row_number() OVER (PARTITION BY part ORDER BY rating_count, user_id)
            = count(*) OVER (PARTITION BY part) // 2 + 1
        ORDER BY part"""
    return [row["user_id"] for row in select(connection, query)]
