"""Types of event, such as view and purchase: what each weighs, and which count as seen."""

import json
import re
from difflib import get_close_matches

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.settings import SourceSettings
from mfcore.sql import Connection, query_frame

UNTYPED = "other"  # The type of the events that have none, among events that do.
MAX_TYPES = 255


def type_names(connection: Connection) -> dict[int, str]:
    """Return the name for each type_key that occurs, with -1 for null. There are none if no event has a type."""
    names = dict(connection.sql("SELECT key, id FROM type_keys").fetchall())
    if names and connection.sql("FROM keyed_events WHERE type_key IS NULL LIMIT 1").fetchall():
        names[-1] = UNTYPED
    return names


def store_weights(connection: Connection, settings: SourceSettings) -> list[str]:
    """Check the settings against the types that occur, keep the weights for the `ratings` view, and say what holds."""
    names = set(type_names(connection).values())
    if len(names) > MAX_TYPES:
        raise InputError(
            f"The events have {len(names):,} types, and the limit is {MAX_TYPES}. Choose another column with "
            "--event-column, which also takes none."
        )
    shown = _shown_types(connection) if names else {}
    for setting, given in {"[events]": list(settings.events), "seen_events": settings.seen_events}.items():
        _check_names(setting, given, names, list(shown))
    weights = pl.DataFrame(list(settings.events.items()), {"event_type": pl.String, "weight": pl.Float64}, orient="row")
    connection.execute("DELETE FROM event_weights")
    query_frame(connection, "INSERT INTO event_weights FROM frame", weights if names else weights.clear())
    if not names:
        return []
    found = [f"{name} ({count:,} events, weight {settings.events.get(name, 1):g})" for name, count in shown.items()]
    if len(names) > len(shown):
        found.append(f"{len(names) - len(shown):,} more")
    notes = [f"Event types: {', '.join(found)}."]
    if not settings.events and len(shown) > 1:
        lines = "".join(f"\n{_toml_key(name)} = 1" for name in shown)
        notes.append(
            f"To weigh them, add these lines to the end of mfrec.toml, with your own numbers:\n[events]{lines}"
        )
    return notes


def _toml_key(name: str) -> str:
    return name if re.fullmatch("[a-z0-9_-]+", name) else json.dumps(name)


def _shown_types(connection: Connection) -> dict[str, int]:
    """Return the commonest types, with their counts. One that a single user has may be an id in the wrong column."""
    query = f"""
        SELECT coalesce(id, '{UNTYPED}') AS name, count(*) AS count
        FROM keyed_events LEFT JOIN type_keys ON key = type_key WHERE NOT is_superseded GROUP BY name
        HAVING min(user_key) < max(user_key) AND (length(name) < 3 OR name NOT IN (SELECT lower(id) FROM user_keys))
        ORDER BY count DESC, name LIMIT 20"""
    return dict(connection.sql(query).fetchall())


def _check_names(setting: str, given: list[str], found: set[str], shown: list[str]) -> None:
    """Refuse a name that looks misspelt, or names of which none occurs.

    Otherwise a type may precede its first event.
    """
    if given and not found:
        raise InputError(f"{setting} is set, but no event has a type. Choose their column with --event-column.")
    unnamed = list(found - set(given))
    for name in given:
        if name not in found and (found.isdisjoint(given) or get_close_matches(name, unnamed, cutoff=0.8)):
            raise InputError(
                f"{setting} names {name!r}, but no event has that type. The types are: {', '.join(shown)}."
            )
