"""The items file, and the files of ids that rules name."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.columns import filled_columns, find_column, refuse_table
from mfcore.sources.find import Source, one_source
from mfcore.sources.inference import with_inferred_type
from mfcore.sources.names import count_usual_names, names_for_role, normalised
from mfcore.sources.readers import check_options, open_source, opens_quickly, read_table
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import HEAD_ROWS, Hints, Table, distinct_names
from mfcore.sources.values import as_ids, as_numbers, as_text, has_doubtful_mark


@dataclass(frozen=True)
class Catalogue:
    items: pl.DataFrame  # item_id, title and the other columns, in the order of the file.
    table: Table  # As it was read.
    id_column: str
    title_column: str | None
    is_file: bool  # A file may be cut short, which a database cannot.


def check_items(settings: SourceSettings) -> None:
    """Raise what the first rows already show to be wrong."""
    source, hints = _items_source(settings)
    if opens_quickly(source, hints):
        _item_columns(open_source(source, hints).head, settings)


def read_catalogue(settings: SourceSettings) -> Catalogue:
    source, hints = _items_source(settings)
    return as_catalogue(read_table(source, hints), settings, is_file=bool(source.stamp()))


def as_catalogue(table: Table, settings: SourceSettings, is_file: bool = False) -> Catalogue:
    id_column, title = _item_columns(table, settings)
    _refuse_faults(table)
    ids = as_ids(table.rows[id_column])
    # Types are found without the rows that have no id, such as a line of totals.
    rows, ids = table.rows.filter(ids.is_not_null()), ids.drop_nulls()
    titles = as_text(rows[title]) if title else pl.repeat(None, len(ids), dtype=pl.String, eager=True)
    others = {}
    for name in filled_columns(table):
        if name not in (id_column, title):
            is_doubtful = settings.decimal_mark == "auto" and has_doubtful_mark(rows[name], table.delimiter)
            others[name] = as_text(rows[name]) if is_doubtful else with_inferred_type(rows[name], settings)
    names = distinct_names(["item_id", "title", *others])
    items = pl.DataFrame(dict(zip(names, [ids, titles, *others.values()], strict=True)))
    # Of an id's rows the last counts, as in a list that grows by corrections.
    items = items.unique("item_id", keep="last", maintain_order=True)
    return Catalogue(items, table, id_column=id_column, title_column=title, is_file=is_file)


def _items_source(settings: SourceSettings) -> tuple[Source, Hints]:
    """Find the items file, and refuse options that do not apply to it."""
    source = one_source(settings.items, settings.items_table)
    columns = settings.items_id_column, settings.items_title_column
    hints = Hints(settings.items_encoding, columns=columns, option_prefix="--items-")
    check_options([source], hints, table=settings.items_table)
    return source, hints


def _item_columns(table: Table, settings: SourceSettings) -> tuple[str, str | None]:
    """Return the id column and the title column."""
    if table.rows.is_empty():
        raise InputError(f"The items file {table.name} has no rows.")
    names = filled_columns(table)
    named_id = [name for name in names if normalised(name) == "id"]
    id_column = find_column(table, settings.items_id_column, "item", "--items-id-column")
    if named_id and not settings.items_id_column and not normalised(id_column or "").endswith("id"):
        id_column = named_id[0]
    id_column = id_column or names[0]
    others = [name for name in names if name != id_column]
    if settings.items_title_column:
        return id_column, find_column(table, settings.items_title_column, "title", "--items-title-column")
    title = next(iter(names_for_role(others, "title")), None)  # A tie is not worth stopping for: titles are only shown.
    if not title and others and count_usual_names(others) == 0:
        cells = as_text(table.rows[others[0]].head(HEAD_ROWS))  # The next column, if it is words that seldom repeat.
        is_title = as_numbers(cells).count() < len(cells) / 2 and cells.n_unique() > 0.8 * len(cells)
        title = others[0] if is_title else None
    return id_column, title


def read_id_columns(path: str | Path, encoding: str, roles: tuple[str, ...]) -> pl.DataFrame:
    """Return the distinct rows of a rule file, as text. `roles` is ("item_id",) or ("user_id", "item_id")."""
    table = read_table(one_source(path), Hints(encoding, is_id_list=len(roles) == 1))
    if table.rows.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(roles, pl.String))
    _refuse_faults(table)
    names, ids = filled_columns(table), {}
    found = [find_column(table, "", role.removesuffix("_id"), f"a header that names only one {role}") for role in roles]
    spare = [name for name in names if name not in found]
    for role, name in zip(roles, found, strict=True):
        is_clear = len(names) == len(roles) or (len(roles) == 1 and normalised(names[0]) == "id")
        if not name and not (is_clear and spare):
            advice = f"Give it a header with {' and '.join(roles)}"
            refuse_table(table, f"it is not clear which column holds the {role}", advice)
        ids[role] = as_ids(table.rows[name or spare.pop(0)])
    return pl.DataFrame(ids).drop_nulls().unique().sort(roles)


def _refuse_faults(table: Table) -> None:
    faulty = table.faults.is_not_null().arg_true()
    if len(faulty):
        line, fault = table.lines[faulty[0]], table.faults[faulty[0]]
        raise InputError(f"{table.name}, line {line}: {fault}. Text that holds the delimiter needs quotes.")
