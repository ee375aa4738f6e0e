"""Which column plays which role."""

import re
from typing import NamedTuple, NoReturn

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.names import plain, usual
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import HEAD_ROWS, Table
from mfcore.sources.values import as_numbers, as_text

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(?i)^(\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}([ T,]|$))|\b{_MONTH}[- ](\d\d?\w*,? )?\d{{2,4}}\b"


class Columns(NamedTuple):
    user: str
    item: str
    value: str | None
    time: str | None
    implicit: bool

    def __str__(self) -> str:
        roles = {
            "user": self.user,
            "item": self.item,
            "weight" if self.implicit else "rating": self.value,
            "time": self.time,
        }
        chosen = ", ".join(f"{role} = {name}" for role, name in roles.items() if name)
        return chosen + (" (implicit: no ratings)" if self.implicit else "")


def ask(table: Table, problem: str, advice: str) -> NoReturn:
    names = table.rows.columns
    listed = ", ".join(f"{number} {name[:40]!r}" for number, name in enumerate(names[:40], 1))
    columns = f"Its columns are {listed}" if table.has_header else f"It has {len(names)} column(s) and no header"
    raise InputError(f"{table.name}: {problem}. {columns}. {advice}.")


def pick(table: Table, given: str, role: str, option: str) -> str | None:
    """The column that was asked for, or else the one with a usual name."""
    names = table.rows.columns
    if given in names:
        return given
    if given.lower() == "none":
        return None
    if given.isdecimal() and 1 <= int(given) <= len(names):
        return names[int(given) - 1]
    matches = [name for name in names if plain(name) == plain(given)] if given else usual(names, role)
    if given and not matches:
        ask(table, f"there is no column {given!r}", f"Give {option} a name, or a position from 1")
    if matches:
        matches += [name for name in names if name == f"{matches[0]}_" and name not in matches]
    if len(matches) > 1:
        ask(table, f"{' and '.join(map(repr, matches))} could each be the {role}", f"Choose with {option}")
    return matches[0] if matches else None


def filled_columns(table: Table) -> list[str]:
    """All but the unnamed columns that are empty, or that only number the rows below a header."""
    head = table.rows.head(HEAD_ROWS)
    names = [name for name in head.columns if not re.fullmatch(r"column\d+", name) or as_text(head[name]).count()]
    is_index = table.has_header and names[:1] in (["column1"], ["Unnamed: 0"]) and names[1:2] != ["column2"]
    return names[is_index:]


def choose_columns(table: Table, settings: SourceSettings) -> Columns:
    given = {role: getattr(settings, f"{role}_column") for role in ("user", "item", "rating", "time")}
    names, head = filled_columns(table), table.rows.head(HEAD_ROWS)
    if len(names) < 2:
        ask(table, "a user and an item column are needed", "If the fields were not split, pass --delimiter")
    found = {role: pick(table, text, role, f"--{role}-column") for role, text in given.items()}
    found = {
        role: name if given[role] or name not in [found[other] for other in given if given[other]] else None
        for role, name in found.items()
    }
    if settings.implicit and not given["rating"]:
        found["rating"] = pick(table, "", "weight", "--rating-column") or found["rating"]

    def spare() -> list[str]:
        return [name for name in names if name not in found.values()]

    if not (found["time"] or given["time"]) and len(names) <= 4:
        times = [name for name in spare() if name in names[2:] and _looks_like_times(head[name])]
        found["time"] = times[0] if len(times) == 1 else None
    # Positions count only in a table that is plainly user, item, value.
    core = [
        name
        for name in names
        if name != found["time"] and not (given["time"] and name in spare() and name in names[3:])
    ]
    is_plain = len(core) <= 3 and all(found[role] in (None, name) for role, name in zip(given, core, strict=False))
    for role, name in zip(("user", "item"), core + [""] * 2, strict=False):
        if not found[role]:
            if not (is_plain and name in spare()) or _looks_like_dates(head[name]) or plain(name) in ("id", "index"):
                ask(
                    table,
                    f"it is not clear which column holds the {role}",
                    "Choose with --user-column, --item-column and --rating-column",
                )
            found[role] = name
    wants_value = not (found["rating"] or given["rating"])
    if others := [name for name in spare() if wants_value and not _looks_like_times(head[name])]:
        is_value = len(core) == 3 and as_numbers(head[others[0]]).count() > as_text(head[others[0]]).count() / 2
        is_other = re.search(r"(id|index|price|year|age)$", plain(others[0])) or others[0] != core[-1]
        if is_value and not is_other and (settings.implicit or not usual(others, "weight")):
            found["rating"] = others[0]
        elif not settings.implicit or (not table.has_header and len(core) > 3):
            ask(
                table,
                "it is not clear which column holds the rating",
                "Choose with --rating-column, or pass --implicit if the rows are clicks, plays or purchases",
            )
    chosen = [name for name in found.values() if name]
    if len(set(chosen)) < len(chosen):
        ask(
            table,
            "one column was chosen for two roles",
            "Check --user-column, --item-column, --rating-column and --time-column",
        )
    return Columns(
        str(found["user"]), str(found["item"]), found["rating"], found["time"], settings.implicit or not found["rating"]
    )


def _looks_like_dates(column: pl.Series) -> bool:
    text = as_text(column)
    return text.str.contains(_DATE).sum() > text.count() / 2


def _looks_like_times(column: pl.Series) -> bool:
    numbers = as_numbers(column)
    return (numbers >= 19_000_000).sum() > numbers.count() / 2 or _looks_like_dates(column)
