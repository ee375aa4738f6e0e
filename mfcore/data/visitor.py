"""The history of someone anonymous."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.ids import UNKNOWN, Ids
from mfcore.data.norms import Norms
from mfcore.data.ratings import Ratings, finite_numbers, seconds_since_1970
from mfcore.data.rows import Rows
from mfcore.errors import InputError


def visitor_ratings(items: Ids, norms: Norms | None, item_ids: Any, values: Any, times: Any, events: Any) -> Ratings:
    """One user's ratings or events over these items, in the form of the data that has these norms."""
    item_ids, values, times, events = (_as_list(given) for given in (item_ids, values, times, events))
    columns = items.find(item_ids) if item_ids else np.empty(0, int)
    count, implicit = len(columns), bool(norms and norms.implicit)
    if any(given is not None and len(given) != count for given in (values, times, events)):
        raise InputError("A visitor's items, values, times and events must be equally many.")
    unstated = np.full(count, 1 if implicit else np.nan, np.float32)
    numbers = unstated if values is None else finite_numbers(values)
    seconds = np.full(count, norms.now if norms else 0.0) if times is None else seconds_since_1970(times)
    known_types = norms.event_types if norms else ()
    types = _type_numbers(known_types, events, count) if known_types or events else None
    if events and norms and norms.event_weights:
        numbers = numbers * np.array(norms.event_weights, np.float32)[types]
    is_known = columns != UNKNOWN
    rows = Rows.sorted(
        np.zeros(is_known.sum(), np.uint32),
        columns[is_known].astype(np.uint32),
        numbers[is_known],
        seconds[is_known],
        (1, len(items)),
        None if types is None else types[is_known],
    )
    # No stored user has an empty id, so nobody's exclusions can reach a visitor.
    return Ratings(Ids(pl.Series([""])), items, rows, implicit).merged()


def _as_list(given: Any) -> list | None:
    if given is None:
        return None
    is_single = isinstance(given, str) or not isinstance(given, Iterable)
    return [given] if is_single else list(given)


def _type_numbers(known: tuple[str, ...], events: Any, count: int) -> np.ndarray:
    if events is None:
        return np.full(count, 255, np.uint8)  # None of the known types.
    if unknown := [name for name in events if str(name).lower() not in known]:
        raise InputError(f"There is no event type {unknown[0]!r}. The types are {', '.join(known) or 'none'}.")
    return np.array([known.index(name.lower()) for name in events], np.uint8)
