"""From a source's table to its events, with the rows that were filtered or rejected counted apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.columns import Columns, choose_columns
from mfcore.sources.readers import Hints
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import Table
from mfcore.sources.values import (
    as_numbers,
    as_text,
    as_times,
    has_float_mark,
    id_text,
    is_blank,
    is_rounded,
    without_float_mark,
)
from mfcore.sources.where import meets_where
from mfcore.sql import Connection

_EVENT_COLUMNS = ["user_id", "item_id", "value", "time"]
_REJECTS = pl.Schema({"line": pl.Int64, "reason": pl.String, "user_id": pl.String, "cell": pl.String})
# Later pieces are read beside this many rows of the first, which show how its numbers and dates are spelt.
WITNESSES = 2000


@dataclass
class Cleaned:
    """What a source gave, apart from the events themselves."""

    rejects: pl.DataFrame = field(default_factory=_REJECTS.to_frame)
    columns: Columns | None = None
    row_count: int = 0
    filtered: int = 0
    event_count: int = 0
    hash_sum: int = 0
    ends_mid_line: bool = False
    ends_rejected: bool = False

    @property
    def events_digest(self) -> str:
        """The same for the same events in any order and file format."""
        return f"{self.event_count} {self.hash_sum % 2**64}"


def hints_for(settings: SourceSettings) -> Hints:
    named = settings.user_column, settings.item_column, settings.rating_column, settings.time_column
    return Hints(settings.encoding, settings.delimiter, named)


def clean(
    connection: Connection, pieces: Iterable[Table], settings: SourceSettings, take: Callable[[pl.DataFrame], None]
) -> Cleaned:
    """Give each piece's events to `take`, as user_id, item_id, value and time."""
    cleaned, witnesses = Cleaned(), None
    has_marks: dict[str, bool] = {}
    for piece in (piece for piece in pieces if len(piece.rows)):
        cleaned.columns = cleaned.columns or choose_columns(piece, settings)
        whole = witnesses.followed_by(piece) if witnesses else piece
        if witnesses and whole.rows.width > witnesses.rows.width:  # JSON may bring new keys at any line.
            again = choose_columns(whole, settings)
            if late := [name for name in again[:4] if name and name not in witnesses.rows]:
                raise InputError(
                    f"{piece.name}: {late[0]} first appears after line {piece.lines[0]:,}, too late to be chosen. "
                    "Give the first row that key too, if only as null."
                )
        events, rejects = _clean_piece(connection, whole, piece.lines[0], cleaned.columns, settings)
        witnesses = witnesses or piece.filter(
            pl.int_range(len(piece.rows), eager=True) % (len(piece.rows) // WITNESSES + 1) == 0
        )
        # Judged after the rejects have gone: a line of totals does not stop a column from being one of floats.
        for role in ("user_id", "item_id") if len(events) else ():
            has_mark = has_float_mark(events[role])
            if has_marks.setdefault(role, has_mark) and not has_mark:
                raise InputError(
                    f"{piece.name}: up to line {piece.lines[0]:,} every {role} ends in .0, as in a column of "
                    "floats, and after it some do not. Write them all in one way."
                )
            if has_marks[role]:
                events = events.with_columns(pl.col(role).str.strip_suffix(".0"))
        take(events)
        cleaned.rejects = pl.concat([cleaned.rejects, rejects.with_columns(without_float_mark(rejects["user_id"]))])
        cleaned.row_count += len(piece.rows)
        cleaned.filtered += len(piece.rows) - len(events) - len(rejects)
        cleaned.event_count += len(events)
        cleaned.hash_sum += int(events.hash_rows().sum())
        cleaned.ends_mid_line, cleaned.ends_rejected = piece.ends_mid_line, piece.lines[-1] in rejects["line"]
    return cleaned


def _clean_piece(
    connection: Connection, whole: Table, first_line: int, columns: Columns, settings: SourceSettings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The events and the rejects from this line on."""
    keep = meets_where(connection, whole, columns, settings)
    table = whole.filter(keep)
    cells = pl.DataFrame({"line": table.lines, "fault": table.faults}).with_columns(
        user_id=id_text(table.rows[columns.user]),
        item_id=id_text(table.rows[columns.item]),
        value=pl.lit(1, pl.Float32),
        time=pl.lit(None, pl.Int64),
    )
    # Each check: what makes a row unusable, the reason, and the column whose cell a message may quote.
    checks: list[tuple[pl.Series, str, str | None]] = []
    for role, name in (("user", columns.user), ("item", columns.item)):
        ids = cells[f"{role}_id"]
        checks.append((ids.is_null(), f"no {role} id in {name}", None))
        checks.append((is_rounded(ids), f"the {role} id in {name} was rounded to a form like 1.2E+15", None))
    if columns.value:
        values = as_numbers(table.rows[columns.value]).cast(pl.Float32)
        is_unrated = _is_unrated(table.rows[columns.value], values, settings.unrated)
        checks.append(
            (
                ~is_unrated & ~values.is_finite().fill_null(False),
                f"{columns.value} is not a finite number",
                columns.value,
            )
        )
        if settings.scale:
            low, high = pl.Series(settings.scale, dtype=pl.Float32)
            checks.append(
                (
                    ~is_unrated & ~values.is_between(low, high),
                    f"{columns.value} is outside the scale {low:g} to {high:g}",
                    columns.value,
                )
            )
        cells = cells.with_columns(value=values.set(is_unrated, 1 if columns.implicit else None))
    if columns.time:
        try:  # Of all rows: one that is filtered out may be the one that shows which number is the day.
            times = as_times(whole.rows[columns.time], settings.date_format).filter(keep)
        except InputError as error:
            raise InputError(f"{table.name}, column {columns.time}: {error}") from None
        unread = times.is_null().arg_true()
        is_bad = times.is_null().scatter(unread, ~is_blank(table.rows[columns.time].gather(unread)))
        checks.append((is_bad, f"{columns.time} is not a time (see --date-format and --time-column)", columns.time))
        cells = cells.with_columns(time=times)
    is_rejected = table.faults.is_not_null()
    for fails, _, _ in checks:
        is_rejected |= fails.fill_null(False)
    is_new = table.lines >= first_line
    events = cells.select(_EVENT_COLUMNS).slice(len(cells) - int(is_new.sum()))
    is_rejected &= is_new
    if not is_rejected.any():
        return events, _REJECTS.to_frame()
    return events.filter(~is_rejected.tail(len(events))), _describe(table, cells, checks, is_rejected.arg_true())


def _is_unrated(cells: pl.Series, values: pl.Series, markers: list[str]) -> pl.Series:
    if not markers:
        return pl.repeat(False, len(cells), eager=True)
    numbers = as_numbers(pl.Series(markers)).cast(pl.Float32).drop_nulls()
    return values.is_in(numbers.implode()).fill_null(False) | as_text(cells).fill_null("").is_in(markers)


def _describe(
    table: Table, cells: pl.DataFrame, checks: list[tuple[pl.Series, str, str | None]], at: pl.Series
) -> pl.DataFrame:
    """Each rejected row with the first check that it fails."""
    reasons, quoted = [pl.col("fault")], [pl.when(pl.col("fault").is_not_null()).then(pl.lit(""))]
    for fails, reason, column in checks:
        reasons.append(pl.when(fails[at]).then(pl.lit(reason)))
        quoted.append(pl.when(fails[at]).then(as_text(table.rows[column][at]).fill_null("") if column else pl.lit("")))
    # In a row that did not split properly, the user column may hold anything.
    user_id = pl.when(pl.col("fault").is_null() & pl.col("item_id").is_not_null()).then("user_id")
    return cells[at].select("line", reason=pl.coalesce(reasons), user_id=user_id, cell=pl.coalesce(quoted))


def check_rejects(loads: dict[str, Cleaned], limit: float) -> None:
    """Fail a load with too many rejects, or with one source that is mostly rejects."""
    mostly_bad = {name: one for name, one in loads.items() if len(one.rejects) > one.event_count}
    for group in (loads, mostly_bad):
        rejected = sum(len(one.rejects) for one in group.values())
        total = rejected + sum(one.event_count for one in group.values())
        if rejected > limit * total:
            name, worst = max(group.items(), key=lambda pair: len(pair[1].rejects))
            reason = worst.rejects["reason"].mode().sort()[0]
            line, _, _, cell = worst.rejects.filter(reason=reason).row(0)
            example = f"{name}, line {line}: {reason}" + (f" ({cell[:40]!r})" if cell else "")
            raise InputError(
                f"{example}. In all, {rejected:,} of {total:,} rows cannot be used, which is over the limit of "
                f"{100 * limit:g}%, so nothing was loaded. Correct them, leave them out with --where, or raise "
                "--max-rejected."
            )
