"""The items file, and the files of ids that rules name."""

import hashlib
from pathlib import Path

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.columns import ask, filled_columns, pick
from mfcore.sources.find import one_source
from mfcore.sources.names import count_usual, plain, usual
from mfcore.sources.readers import Hints, read_table
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import HEAD_ROWS, Table, distinct_names
from mfcore.sources.values import as_numbers, as_text, id_text, typed, without_float_mark
from mfcore.sql import Connection, query_frame

MIN_MATCH = 0.2


def read_items(settings: SourceSettings, head_only: bool = False) -> Table:
    hints = Hints(settings.items_encoding, "", (settings.items_id_column, settings.items_title_column), "--items-")
    return read_table(one_source(settings.items, settings.items_table), hints, head_only)


def item_columns(table: Table, settings: SourceSettings) -> tuple[str, str | None]:
    """The id column and the title column."""
    if table.rows.is_empty():
        raise InputError(f"The items file {table.name} has no rows.")
    names = filled_columns(table)
    plain_id = [name for name in names if plain(name) == "id"]
    id_column = pick(table, settings.items_id_column, "item", "--items-id-column")
    if plain_id and not settings.items_id_column and not plain(id_column or "").endswith("id"):
        id_column = plain_id[0]
    id_column = id_column or names[0]
    others = [name for name in names if name != id_column]
    if settings.items_title_column:
        return id_column, pick(table, settings.items_title_column, "title", "--items-title-column")
    title = next(iter(usual(others, "title")), None)  # A tie is not worth stopping for: titles are only shown.
    if not title and others and count_usual(others) == 0:
        cells = as_text(table.rows[others[0]].head(HEAD_ROWS))  # The next column, if it is words that seldom repeat.
        is_title = as_numbers(cells).count() < len(cells) / 2 and cells.n_unique() > 0.8 * len(cells)
        title = others[0] if is_title else None
    return id_column, title


def store_items(connection: Connection, table: Table, settings: SourceSettings) -> str:
    """Replace the items table, and say what was read."""
    id_column, title = item_columns(table, settings)
    _refuse_faults(table)
    ids = without_float_mark(id_text(table.rows[id_column]))
    # Types are found without the rows that have no id, such as a line of totals.
    table, ids, without_id = table.filter(ids.is_not_null()), ids.drop_nulls(), ids.null_count()
    others = [name for name in filled_columns(table) if name not in (id_column, title)]
    titles = as_text(table.rows[title]) if title else pl.repeat(None, len(ids), dtype=pl.String, eager=True)
    columns = [ids, titles, *(typed(table.rows[name], settings.date_format) for name in others)]
    items = pl.DataFrame(dict(zip(distinct_names(["item_id", "title", *others]), columns, strict=True)))
    # Of an id's rows the last counts, as in a list that grows by corrections.
    items = items.unique("item_id", keep="last").sort("item_id")
    query_frame(connection, "CREATE OR REPLACE TABLE items AS FROM frame", items)
    [(matched, rated)] = connection.sql(
        "SELECT count(item_id), count(*) FROM item_keys LEFT JOIN items ON id = item_id"
    ).fetchall()
    if matched < max(1, MIN_MATCH * min(rated, len(items))):
        ask(
            table,
            f"only {matched:,} of the {len(items):,} ids in {id_column} are among the {rated:,} items of the ratings",
            "Choose the id column with --items-id-column, and check that both spell ids alike: 007 is not 7",
        )
    note = f"Items: {len(items):,} (id = {id_column}, title = {title or 'none'}), "
    note += f"covering {matched:,} of the {rated:,} in the data."
    if skipped := len(ids) - len(items) + without_id:
        note += f" Left out {skipped:,} row(s) with no id, or with an id that a later row repeats."
    return note


def items_digest(connection: Connection) -> str:
    content = connection.sql(
        "SELECT sum(md5_number_lower(to_json(row_of_items))) FROM items AS row_of_items"
    ).fetchall()
    return hashlib.sha256(repr(content).encode()).hexdigest()


def read_id_columns(path: str | Path, encoding: str, roles: tuple[str, ...]) -> pl.DataFrame:
    """The distinct rows of a rule file, as text. `roles` is ("item_id",) or ("user_id", "item_id")."""
    table = read_table(one_source(path), Hints(encoding, is_id_list=len(roles) == 1))
    if table.rows.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(roles, pl.String))
    _refuse_faults(table)
    names, ids = filled_columns(table), {}
    found = [pick(table, "", role.removesuffix("_id"), f"a header that names only one {role}") for role in roles]
    spare = [name for name in names if name not in found]
    for role, name in zip(roles, found, strict=True):
        is_clear = len(names) == len(roles) or (len(roles) == 1 and plain(names[0]) == "id")
        if not name and not (is_clear and spare):
            ask(table, f"it is not clear which column holds the {role}", f"Give it a header with {' and '.join(roles)}")
        ids[role] = without_float_mark(id_text(table.rows[name or spare.pop(0)]))
    return pl.DataFrame(ids).drop_nulls().unique().sort(roles)


def _refuse_faults(table: Table) -> None:
    if len(at := table.faults.is_not_null().arg_true()):
        place = f"{table.name}, line {table.lines[at[0]]}"
        raise InputError(f"{place}: {table.faults[at[0]]}. Text that holds the delimiter needs quotes.")
