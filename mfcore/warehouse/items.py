"""The `items` table, which each items file replaces."""

import hashlib

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.columns import refuse_table
from mfcore.sources.items import Catalogue
from mfcore.sources.settings import SourceSettings
from mfcore.sql import Connection, query_frame
from mfcore.warehouse.completeness import MAX_LOSS

MIN_MATCH = 0.2  # With a smaller share of ids in common with the events, the id column is taken to be wrong.


def store_items(connection: Connection, catalogue: Catalogue, settings: SourceSettings) -> str:
    """Replace the items table, and say what was read."""
    items = catalogue.items
    most_rows = len(items)
    if "replace" not in (settings.changed_items, settings.changed_source):
        most_rows = max(most_rows, _check_complete(connection, catalogue))
    query_frame(connection, "CREATE OR REPLACE TABLE items AS FROM frame", items.sort("item_id"))
    connection.execute("DELETE FROM items_source")
    summary = pl.DataFrame({"most_rows": most_rows, "item_ids": items["item_id"].implode()})
    query_frame(connection, "INSERT INTO items_source FROM frame", summary)
    [(matched, rated)] = connection.sql(
        "SELECT count(item_id), count(*) FROM item_keys LEFT JOIN items ON id = item_id"
    ).fetchall()
    if matched < max(1, MIN_MATCH * min(rated, len(items))):
        found = f"only {matched:,} of the {len(items):,} ids in {catalogue.id_column}"
        refuse_table(
            catalogue.table,
            f"{found} are among the {rated:,} items of the ratings",
            "Choose the id column with --items-id-column, and check that both spell ids alike: 007 is not 7",
        )
    note = f"Items: {len(items):,} (id = {catalogue.id_column}, title = {catalogue.title_column or 'none'}), "
    note += f"covering {matched:,} of the {rated:,} in the data."
    if skipped := len(catalogue.table.rows) - len(items):
        note += f" Left out {skipped:,} row(s) with no id, or with an id that a later row repeats."
    return note


def _check_complete(connection: Connection, catalogue: Catalogue) -> int:
    """Refuse items that look cut short, and return the most that there have been."""
    earlier = pl.DataFrame(connection.table("items_source"))
    if earlier.is_empty():
        return 0
    most_rows, last_ids = earlier["most_rows"][0], earlier["item_ids"][0]
    ids = catalogue.items["item_id"]
    is_start = catalogue.is_file and len(ids) < len(last_ids) and ids.equals(last_ids.head(len(ids)))
    if is_start or len(ids) < (1 - MAX_LOSS) * most_rows:
        raise InputError(
            f"{catalogue.table.name} looks cut short: it holds {len(ids):,} items, and there were {most_rows:,}. "
            "Nothing was changed. If the others really are gone, pass --changed-items replace."
        )
    return most_rows


def clear_items(connection: Connection) -> None:
    connection.execute(
        "CREATE OR REPLACE TABLE items (item_id VARCHAR NOT NULL, title VARCHAR); DELETE FROM items_source"
    )


def items_digest(connection: Connection) -> str:
    query = "SELECT sum(md5_number_lower(to_json(row_of_items))) FROM items AS row_of_items"
    return hashlib.sha256(repr(connection.sql(query).fetchall()).encode()).hexdigest()
