"""Which column plays which role."""

import re
from typing import NamedTuple, NoReturn

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.names import ITEM, USER, names_for_role, normalised
from mfcore.sources.settings import COLUMN_ROLES, SourceSettings
from mfcore.sources.table import HEAD_ROWS, Table
from mfcore.sources.text import UNDECODED
from mfcore.sources.times import JULIAN_DAYS, as_times, is_no_time, latest_time
from mfcore.sources.values import as_numbers, as_text

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(?i)^(\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}([ T,]|$))|\b{_MONTH}[- ](\d\d?\w*,? )?\d{{2,4}}\b"
_YEAR_1995 = 788_918_400_000  # In milliseconds since 1970.
_NOT_EVENT_TIME = "birth|^dob$|born|releas|publi|premier|launch|signup|signedup|regist|join|since|expir|export|^year"
_NOT_NUMERIC_TIME = (
    "(id|no|nr|num|number|code|key|phone|zip|isbn|ean|upc|price|amount|total|size|bytes|revenue|budget)$"
)
_USUAL_EVENT_TYPES = "(?i)view|click|cart|purchase|^(buy|order|play|like)"
Roles = dict[str, str | None]  # The column that has been found for each role.


class Columns(NamedTuple):
    user: str
    item: str
    value: str | None
    time: str | None
    event: str | None
    implicit: bool

    @property
    def names(self) -> list[str]:
        return [name for name in (self.user, self.item, self.value, self.time, self.event) if name]

    def __str__(self) -> str:
        roles = "user", "item", "weight" if self.implicit else "rating", "time", "event type"
        chosen = ", ".join(f"{role} = {_legible(name)}" for role, name in zip(roles, self, strict=False) if name)
        return chosen + (" (implicit: no ratings)" if self.implicit else "")


def _legible(name: object) -> str:
    return str(name).replace(UNDECODED, "\N{REPLACEMENT CHARACTER}")[:40]


def _may_be_id(name: str) -> bool:
    """Return whether a column's name must stay out of messages. A table may have a column for each user."""
    return bool(re.search(r"[\d@]", name))


def refuse_table(table: Table, problem: str, advice: str) -> NoReturn:
    """Raise an InputError that also lists the table's columns."""
    names = table.rows.columns
    listed = ", ".join(
        f"{number} (not shown)" if _may_be_id(name) else f"{number} {_legible(name)!r}"
        for number, name in enumerate(names, 1)
    )
    columns = f"It has {len(names):,} column(s)" + ("" if table.has_header else " and no header")
    if table.has_header and len(names) <= 100:
        columns = f"Its columns are {listed}"
    raise InputError(f"{table.name}: {problem}. {columns}. {advice}.")


def find_column(table: Table, given: str, role: str, option: str) -> str | None:
    """Return the column that was asked for, or else the one with a usual name."""
    names = table.rows.columns
    if given in names:
        return given
    if given.lower() == "none":
        return None
    if given.isdecimal() and 1 <= int(given) <= len(names):
        return names[int(given) - 1]
    if not given:
        return _single_match(table, names_for_role(names, role), role, option)
    matches = [name for name in names if normalised(name) == normalised(given)]
    if not matches:
        has_other_encoding = UNDECODED in "".join(names)
        advice = f"Give {option} a name, or a position from 1"
        if has_other_encoding:
            advice += ". Check the encoding too"
        refuse_table(table, f"there is no column {given!r}", advice)
    return _single_match(table, matches, role, option)


def _single_match(table: Table, matches: list[str], role: str, option: str) -> str | None:
    """Return the one match, or None. Several are an error."""
    if len(matches) > 1:
        labels = [
            f"column {table.rows.columns.index(name) + 1}" if _may_be_id(name) else repr(name) for name in matches
        ]
        refuse_table(table, f"{' and '.join(labels[:5])} could each be the {role}", f"Choose with {option}")
    return matches[0] if matches else None


def filled_columns(table: Table) -> list[str]:
    """Return all columns but the unnamed ones that are empty, or that only number the rows below a header."""
    head = table.rows.head(HEAD_ROWS)
    names = [name for name in head.columns if not re.fullmatch(r"column\d+", name) or as_text(head[name]).count()]
    is_index = table.has_header and names[:1] in (["column1"], ["Unnamed: 0"]) and names[1:2] != ["column2"]
    return names[1:] if is_index else names


def choose_columns(table: Table, settings: SourceSettings) -> Columns:
    """Choose each role's column by the options, then by names, then by what the cells hold, and last by position."""
    if len(filled_columns(table)) < 2:
        refuse_table(table, "a user and an item column are needed", "If the fields were not split, pass --delimiter")
    given = settings.given_columns
    found = _by_name(table, given, settings.is_implicit)
    if not given["time"]:
        found["time"] = found["time"] or _find_times(table, found)
    if not given["event"] and (settings.is_implicit or not found["rating"]):
        found["event"] = _find_event_types(table, found)
    # Positions count only in a table that is plainly user, item, value.
    core = [name for name in filled_columns(table) if name != found["time"]]
    if given["time"]:
        core = [name for name in core if name in found.values() or name in filled_columns(table)[:3]]
    found |= _ids_by_position(table, found, core)
    if not (found["rating"] or given["rating"]):
        found["rating"] = _value_by_position(table, found, core, settings.is_implicit)
    user, item, value, time, event = (found[role] for role in COLUMN_ROLES)
    columns = Columns(str(user), str(item), value, time, event, settings.is_implicit or not value)
    _check_choice(table, columns, settings)
    return columns


def _by_name(table: Table, given: dict[str, str], implicit: bool) -> Roles:
    """Return the columns that the options name, and for the other roles those with a usual name."""
    found: Roles = dict.fromkeys(given)
    for role, text in given.items():
        if text:
            found[role] = find_column(table, text, role, f"--{role}-column")
    taken = set(found.values())
    for role in ("user", "item", "rating", "time"):
        if not given[role]:
            name = find_column(table, "", "weight", "--rating-column") if role == "rating" and implicit else None
            name = name or find_column(table, "", role, f"--{role}-column")
            found[role] = None if name in taken else name
    return found


def _unassigned(table: Table, found: Roles) -> list[str]:
    return [name for name in filled_columns(table) if name not in found.values()]


def _find_times(table: Table, found: Roles) -> str | None:
    """Return the one column that plainly holds the events' times, under any name."""
    names = filled_columns(table)
    ids_by_position = [] if found["user"] and found["item"] else names[:2]
    matches = []
    for name in _unassigned(table, found):
        if name in ids_by_position or re.search(_NOT_EVENT_TIME, normalised(name)):
            continue
        cells = table.rows[name].head(HEAD_ROWS)
        may_be_numeric = not re.search(_NOT_NUMERIC_TIME, normalised(name))
        is_numeric_time = _looks_like_times(cells) if len(names) <= 4 else _are_recent_times(cells)
        if _looks_like_dates(cells) or (may_be_numeric and is_numeric_time):
            matches.append(name)
    return _single_match(table, matches, "time", "--time-column, which also takes none")


def _find_event_types(table: Table, found: Roles) -> str | None:
    """Return the column with a usual name for event types, if its cells are a few words or codes."""
    spare, head = _unassigned(table, found), table.rows.head(HEAD_ROWS)
    vague = [
        name
        for name in spare
        if normalised(name) == "type" and as_text(head[name]).str.contains(_USUAL_EVENT_TYPES).any()
    ]
    matches = []
    for name in names_for_role(spare, "event") or vague:
        cells = as_text(head[name])
        is_words = as_numbers(cells).count() <= cells.count() / 2
        if cells.n_unique() <= 30 and (is_words or normalised(name).endswith("type")):
            matches.append(name)
    return _single_match(table, matches, "event type", "--event-column, which also takes none")


def _ids_by_position(table: Table, found: Roles, core: list[str]) -> Roles:
    """Take the first column as the user and the second as the item, where no name has settled them."""
    is_plain = len(core) <= 3 and all(
        found[role] in (None, name) for role, name in zip(COLUMN_ROLES, core, strict=False)
    )
    ids: Roles = {}
    first, second, *_ = *core, "", ""
    for role, name, own_words, other_words in (("user", first, USER, ITEM), ("item", second, ITEM, USER)):
        if found[role]:
            continue
        names_other_role = re.search(other_words, normalised(name)) and not re.search(own_words, normalised(name))
        is_other_id = normalised(name) in ("id", "index") or names_other_role
        is_free = is_plain and name in _unassigned(table, found)
        if not is_free or is_other_id or _looks_like_dates(table.rows[name].head(HEAD_ROWS)):
            advice = "Choose with --user-column, --item-column and --rating-column"
            refuse_table(table, f"it is not clear which column holds the {role}", advice)
        ids[role] = name
    if "item" in ids and len(core) == 2 and _looks_like_stars(table.rows[core[1]].head(HEAD_ROWS)):
        problem = "the second column seems to hold ratings and none the item, as with a file for each item"
        refuse_table(table, problem, "Give every row its item. If those are the items, pass --item-column")
    return ids


def _value_by_position(table: Table, found: Roles, core: list[str], implicit: bool) -> str | None:
    """Take the third column as the rating or weight, if it holds numbers and its name says nothing else."""
    head = table.rows.head(HEAD_ROWS)
    others = [name for name in _unassigned(table, found) if not _looks_like_times(head[name])]
    if not others:
        return None
    name = others[0]
    is_numeric = as_numbers(head[name]).count() > as_text(head[name]).count() / 2
    may_be_weight = names_for_role(others, "weight") and not implicit
    is_something_else = re.search(r"(id|index|price|year|age)$", normalised(name)) or may_be_weight
    if core[2:] == [name] and is_numeric and not is_something_else:
        return name
    if implicit and (table.has_header or len(core) <= 3):
        return None
    advice = "Choose with --rating-column, or pass --implicit if the rows are clicks, plays or purchases"
    refuse_table(table, "it is not clear which column holds the rating", advice)


def _check_choice(table: Table, columns: Columns, settings: SourceSettings) -> None:
    if len(set(columns.names)) < len(columns.names):
        refuse_table(table, "one column was chosen for two roles", "Check the options that end in -column")
    if (settings.scale or settings.unrated) and not columns.value:
        refuse_table(table, "--scale and --unrated need a column of ratings", "Choose one with --rating-column")
    if settings.date_format and not (columns.time or settings.where or settings.items):
        refuse_table(table, "--date-format needs a column of times", "Choose one with --time-column")


def _looks_like_stars(column: pl.Series) -> bool:
    numbers = as_numbers(column)
    return numbers.is_between(0.5, 5).sum() == len(column) >= 20


def _looks_like_dates(column: pl.Series) -> bool:
    """Return whether most cells are dates. Sentences that mention a date do not count."""
    text = as_text(column).filter(~is_no_time(column))
    return (text.str.contains(_DATE) & (text.str.len_chars() < 45)).sum() > len(text) / 2


def _looks_like_times(column: pl.Series) -> bool:
    """Return whether the cells are dates, or numbers too large for a rating or a weight."""
    numbers = as_numbers(column)
    is_julian_day = numbers.is_between(*JULIAN_DAYS)
    return ((numbers >= 19_000_000) | is_julian_day).sum() > numbers.count() / 2 or _looks_like_dates(column)


def _are_recent_times(column: pl.Series) -> bool:
    """Return whether the cells are numbers that make times since 1995. Small ones need a name that speaks of time."""
    numbers = as_numbers(column).drop_nulls()
    if not (_looks_like_times(column) or re.search(r"(?i)date|time|[_ ](at|on)$", column.name)):
        return False
    return as_times(numbers).is_between(_YEAR_1995, latest_time()).sum() > 0.9 * len(numbers)
