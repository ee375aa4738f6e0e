"""From a source's table to its events, with the rows that were filtered or rejected counted apart."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.columns import Columns, choose_columns
from mfcore.sources.find import Source
from mfcore.sources.readers import hints_for, open_source
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import Table
from mfcore.sources.times import as_times, is_no_time, is_placeholder, latest_time
from mfcore.sources.values import as_ids, as_numbers, as_text, has_doubtful_mark, is_blank, is_rounded
from mfcore.sources.where import Where

_REJECTS = pl.Schema({"line": pl.Int64(), "reason": pl.Categorical(), "user_id": pl.Categorical()})
SAMPLE_ROWS = 2000  # Later pieces are read beside this many rows of the first, which show how it spells things.
FORGIVEN_REJECTS = 2  # In each source, so that a small file may have a row of totals and a blank rating.
REJECTS_BEFORE_GIVING_UP = 2_000_000


@dataclass
class Cleaned:
    """What a source gave, apart from the events themselves."""

    rejects: pl.DataFrame = field(default_factory=_REJECTS.to_frame)
    columns: Columns | None = None
    row_count: int = 0
    event_count: int = 0
    filtered: int = 0
    future_times: int = 0
    ends_mid_line: bool = False
    ends_rejected: bool = False


class Check(NamedTuple):
    fails: pl.Series
    reason: str  # It never quotes a cell: in a misaligned row, any cell may be a user's id.


def clean(source: Source, settings: SourceSettings, take: Callable[[pl.DataFrame], None]) -> Cleaned:
    """Read a source, and give its events to `take` piece by piece, as user_id, item_id, type_id, value and time."""
    reader = open_source(source, hints_for(settings))
    if reader.head.rows.is_empty():
        return Cleaned()
    columns = choose_columns(reader.head, settings)
    where = Where(reader.head, columns, settings)
    names = list(dict.fromkeys(columns.names + where.names))
    cleaned, sample = Cleaned(columns=columns), None
    for piece in reader.pieces(names):
        table = sample.followed_by(piece) if sample else piece
        is_in_piece = table.lines >= piece.lines[0]
        is_wanted = where.keeps(table) & is_in_piece
        events, rejects = _clean_piece(table, is_wanted, columns, settings)
        sample = sample or _sample_of(piece)
        is_future = (events["time"] > latest_time()).fill_null(False)
        known_times = events["time"].set(is_future | is_placeholder(events["time"]), None)
        take(events.with_columns(known_times))
        cleaned.rejects = pl.concat([cleaned.rejects, rejects])
        cleaned.row_count += len(piece.rows)
        cleaned.event_count += len(events)
        cleaned.filtered += len(piece.rows) - len(events) - len(rejects)
        cleaned.future_times += int(is_future.sum())
        cleaned.ends_mid_line = piece.ends_mid_line
        cleaned.ends_rejected = piece.lines[-1] in rejects["line"]
        if len(cleaned.rejects) > REJECTS_BEFORE_GIVING_UP:
            check_rejects({source.name: cleaned}, settings.max_rejected)
    return cleaned


def _sample_of(piece: Table) -> Table:
    step = len(piece.rows) // SAMPLE_ROWS + 1
    return piece.filter(pl.int_range(len(piece.rows), eager=True) % step == 0)


def _clean_piece(
    table: Table, is_wanted: pl.Series, columns: Columns, settings: SourceSettings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the events and the rejects among the wanted rows. The others still show how dates are spelt."""
    users, user_checks = _read_ids(table, columns.user, "user")
    items, item_checks = _read_ids(table, columns.item, "item")
    values, value_checks = _read_values(table, columns, settings)
    times, time_checks = _read_times(table, columns.time, settings)
    types = _read_types(table, columns.event)
    events = pl.DataFrame({"user_id": users, "item_id": items, "type_id": types, "value": values, "time": times})
    checks = [*user_checks, *item_checks, *value_checks, *time_checks]
    is_bad = table.faults.is_not_null()
    for check in checks:
        is_bad |= check.fails
    rejected = (is_wanted & is_bad).arg_true()
    reasons = table.faults[rejected]
    for check in checks:
        is_first_failure = reasons.is_null() & check.fails[rejected]
        reasons = reasons.scatter(is_first_failure.arg_true(), check.reason)
    # In a row that did not split properly, the user column may hold anything.
    is_misaligned = table.faults[rejected].is_not_null() | items[rejected].is_null()
    sure_users = users[rejected].scatter(is_misaligned.arg_true(), None)
    rejects = pl.DataFrame([table.lines[rejected], reasons, sure_users], _REJECTS)
    return events.filter(is_wanted & ~is_bad), rejects


def _factorise(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return a column's distinct cells, and each row's place among them. Ids repeat, so each is worked on once."""
    if column.dtype.is_integer():
        cells = column.unique().drop_nulls()
        return cells, column.replace_strict(cells, pl.int_range(len(cells), dtype=pl.UInt32, eager=True))
    text = column if column.dtype == pl.String else as_text(column)
    own_categories = pl.Categorical(pl.Categories.random())  # So that the codes count from 0.
    coded = text.to_frame().lazy().select(pl.first().cast(own_categories)).collect().to_series()
    places = coded.to_physical()
    count = places.to_frame().select(pl.first().max() + 1).item() or 0
    codes = pl.int_range(count, dtype=pl.UInt32, eager=True)
    return codes.cat.to(coded.dtype).cast(pl.String), places


def _read_ids(table: Table, name: str, role: str) -> tuple[pl.Series, list[Check]]:
    cells, places = _factorise(table.rows[name])
    ids = as_ids(cells).cast(pl.Categorical).gather(places)
    checks = [Check(ids.is_null(), f"no {role} id in {name}")]
    if (rounded := is_rounded(cells)).any():
        reason = f"the {role} id in {name} was rounded to a form like 1.2E+15"
        checks.append(Check(rounded.gather(places).fill_null(False), reason))
    return ids, checks


def _read_types(table: Table, name: str | None) -> pl.Series:
    if not name:
        return pl.repeat(None, len(table.rows), dtype=pl.Categorical, eager=True)
    cells, places = _factorise(table.rows[name])
    return as_ids(cells).str.to_lowercase().cast(pl.Categorical).gather(places)


def _read_values(table: Table, columns: Columns, settings: SourceSettings) -> tuple[pl.Series, list[Check]]:
    if not (name := columns.value):
        return pl.repeat(1, len(table.rows), dtype=pl.Float32, eager=True), []
    cells = table.rows[name]
    if settings.decimal_mark == "auto" and has_doubtful_mark(cells, table.delimiter):
        raise InputError(
            f"{table.name}, column {name}: a number such as 1.250 or 1,250 may be just over one, or over a thousand. "
            "Say what comes before decimals with --decimal-mark point or --decimal-mark comma."
        )
    values = as_numbers(cells, settings.decimal_mark).cast(pl.Float32)
    if columns.implicit and values.has_nulls():  # Accounts write a return as (3) or 3-.
        signed = as_text(cells).str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
        values = as_numbers(signed, settings.decimal_mark).cast(pl.Float32).fill_null(values)
    is_unrated = pl.repeat(False, len(cells), eager=True)
    if settings.unrated:
        markers = as_numbers(pl.Series(settings.unrated)).cast(pl.Float32).drop_nulls()
        is_number_marker = values.is_in(markers.implode()).fill_null(False)
        is_text_marker = as_text(cells).fill_null("").is_in(settings.unrated)
        is_unrated = is_number_marker | is_text_marker
    if columns.event and values.has_nulls():  # Only some types of event have a quantity.
        is_unrated |= is_blank(cells)
    checks = [Check(~is_unrated & ~values.is_finite().fill_null(False), f"{name} is not a finite number")]
    if settings.scale:
        low, high = pl.Series(settings.scale, dtype=pl.Float32)
        is_outside = ~values.is_between(low, high).fill_null(True)
        checks.append(Check(~is_unrated & is_outside, f"{name} is outside the scale {low:g} to {high:g}"))
    return values.set(is_unrated, 1 if columns.implicit else None), checks


def _read_times(table: Table, name: str | None, settings: SourceSettings) -> tuple[pl.Series, list[Check]]:
    if not name:
        return pl.repeat(None, len(table.rows), dtype=pl.Int64, eager=True), []
    try:
        times = as_times(table.rows[name], settings.date_format)
    except InputError as error:
        raise InputError(f"{table.name}, column {name}: {error}") from None
    unread = times.is_null().arg_true()
    if unread.is_empty():
        return times, []
    is_bad = times.is_null().scatter(unread, ~is_no_time(table.rows[name].gather(unread)))
    return times, [Check(is_bad, f"{name} is not a time (see --date-format and --time-column)")]


def check_rejects(sources: dict[str, Cleaned], limit: float) -> None:
    """Fail a load with too many rejects, or with one source that is mostly rejects."""
    is_strict = limit < SourceSettings.model_fields["max_rejected"].default
    mostly_bad = {name: one for name, one in sources.items() if len(one.rejects) > one.event_count}
    for group in (sources, mostly_bad):
        rejected = sum(len(one.rejects) for one in group.values())
        total = rejected + sum(one.event_count for one in group.values())
        forgiven = sum(min(len(one.rejects), FORGIVEN_REJECTS, one.event_count // 4) for one in group.values())
        if rejected > limit * total and (is_strict or rejected > forgiven):
            name, worst = max(group.items(), key=lambda pair: len(pair[1].rejects))
            reason = worst.rejects["reason"].mode().sort()[0]
            line = worst.rejects.filter(reason=reason)["line"][0]
            raise InputError(
                f"{name}, line {line}: {reason}. In all, {rejected:,} of {total:,} rows cannot be used, which is over "
                f"the limit of {100 * limit:g}%, so nothing was loaded. Correct them, leave them out with --where, "
                "or raise --max-rejected."
            )
