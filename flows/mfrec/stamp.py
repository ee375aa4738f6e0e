"""Telling quickly that nothing which shapes the lists has changed."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import duckdb

from mfcore.sql import Connection
from mfcore.warehouse.files import file_digest
from mfcore.warehouse.items import items_digest
from mfcore.warehouse.ledger import read_ledger
from mfcore.warehouse.rule_settings import ListRules
from mfcore.warehouse.sent import resting_stamp
from mfcore.warehouse.workspace import FORMAT_VERSION
from mfrec.options import RunOptions
from mfrec.request import NOT_INHERITED
from mfrec.steps import finished


def inputs_stamp(connection: Connection, options: RunOptions) -> str:
    """Return a digest that changes whenever the events, items, rules or settings do, and sometimes when they do not."""
    settings = {name: value for name, value in options.public().items() if name not in NOT_INHERITED}
    loads = [(entry.load, entry.row_count, entry.reading) for entry in read_ledger(connection)]
    rules = {name: _rules_stamp(connection, name, own) for name, own in options.rules_by_list().items()}
    parts = [FORMAT_VERSION, settings, loads, items_digest(connection), rules]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _rules_stamp(connection: Connection, name: str, rules: ListRules) -> list[Any]:
    """Stamp one list's rules. One that cannot be read gives None, and gets its error when the run loads it."""
    return [
        [_file_stamp(Path(file)) for file in (rules.block, rules.allow, rules.exclude) if file],
        rules.item_condition and _condition_stamp(connection, rules.item_condition),
        rules.rest_days and resting_stamp(connection, name, rules.rest_days),
    ]


def _file_stamp(path: Path) -> str | None:
    try:
        digest = file_digest(path)
        # A database keeps its newest rows in a log beside it.
        logs = [Path(f"{path}{ending}") for ending in (".wal", "-wal")]
        return digest + repr([log.stat().st_mtime_ns for log in logs if log.exists()])
    except OSError:
        return None


def _condition_stamp(connection: Connection, condition: str) -> str | None:
    """Stamp the items that meet the condition now, as it may go by the date."""

    def digest() -> str:
        return repr(connection.table("items").filter(condition).aggregate("sum(md5_number_lower(item_id))").fetchall())

    # The user's SQL may never end, and a thread that is at work in DuckDB can miss Ctrl-C and a cancel.
    with ThreadPoolExecutor(1) as aside:
        try:
            return finished(aside.submit(digest)).result()
        except duckdb.Error:
            return None
        except BaseException:
            connection.interrupt()
            raise
