"""Cells as times, in milliseconds since 1970. What cannot be read becomes null."""

import time

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.values import as_numbers, as_text, is_blank

_DATES = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%b-%y",
    "%B %d %Y",
    "%a %d %B %Y",
    "%A %B %d %Y",
]
_CLOCKS = [" %H:%M:%S%.f", "", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p"]
_DAY_AND_MONTH = r"^(\d\d?)[/. -](\d\d?)[/. -](\d\d(?:\d\d)?)\b"
_YEAR_10000 = 253_402_300_800_000
_YEAR_1901 = -2_177_452_800_000
DAY_MILLISECONDS = 86_400_000
JULIAN_DAYS = 2_435_000, 2_495_000
# For each way to count days, these are the range that is taken for it and its count on the first day of 1970.
_DAY_COUNTS = {"spreadsheet": (20_000, 80_000, 25_569), "Julian": (*JULIAN_DAYS, 2_440_587.5)}


def latest_time() -> int:
    """Return the time after which events lie in the future.

    A day's grace allows for local times that were taken as UTC.
    """
    return int(time.time() * 1000) + DAY_MILLISECONDS


def is_placeholder(times: pl.Series) -> pl.Series:
    """Mark times such as 1900-01-01, which databases write for none."""
    return (times < _YEAR_1901).fill_null(False)


def is_no_time(column: pl.Series) -> pl.Series:
    """Mark the cells that say that there is no time. The year 1 is the zero time of Go and .NET."""
    return is_blank(column) | as_text(column).str.contains(r"^000[01]-|^\d\d?[/.]\d\d?[/.]0001\b|^-?infinity$")


def as_times(column: pl.Series, date_format: str = "") -> pl.Series:
    """Read dates, times and numbers of any usual spelling. A time without a zone is taken as UTC."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("ms")
    times = pl.repeat(None, len(column), dtype=pl.Int64, eager=True)
    if date_format:
        times = _parse(as_text(column), [date_format + clock for clock in _CLOCKS])
        column = as_text(column).set(times.is_not_null(), None)
    numbers = column.cast(pl.Float64, strict=False) if column.dtype == pl.String else as_numbers(column)
    if numbers.count() < column.count():
        text = as_text(column).set(numbers.is_not_null(), None)
        times = times.fill_null(_from_text(text, may_guess_order=not date_format))
        if times.count() + numbers.count() < column.count():
            numbers = numbers.fill_null(as_numbers(text.set(text.str.contains(r"^\D"), None)))
    return times.fill_null(_from_numbers(numbers)) if numbers.count() else times


def _from_numbers(numbers: pl.Series) -> pl.Series:
    """Read counts of days, dates such as 20240315, or times since 1970. The size of the numbers says which."""

    def are_mostly_between(low: float, high: float) -> bool:
        return numbers.is_between(low, high).sum() > 0.9 * numbers.count()

    for low, high, day_of_1970 in _DAY_COUNTS.values():
        if are_mostly_between(low, high):
            seconds = ((numbers - day_of_1970) * 86_400).round()
            return (seconds * 1000).cast(pl.Int64, strict=False)
    for digits, pattern in ((8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")):
        if are_mostly_between(19 * 10 ** (digits - 2), 21 * 10 ** (digits - 2)):
            times = _parse(numbers.cast(pl.Int64, strict=False).cast(pl.String), [pattern])
            if times.count() > 0.9 * numbers.count():
                return times
    number = pl.first()  # Seconds, milliseconds, microseconds or nanoseconds: dates from 1973 on cannot be confused.
    size = number.abs()
    scaled = (
        pl.when(size < 1e11)
        .then(number * 1e3)
        .when(size < 1e14)
        .then(number)
        .when(size < 1e17)
        .then(number / 1e3)
        .otherwise(number / 1e6)
    )
    is_in_range = scaled.is_between(-_YEAR_10000 / 4, _YEAR_10000 - 1)
    milliseconds = pl.when(is_in_range).then(scaled.round()).cast(pl.Int64)
    return numbers.to_frame().select(milliseconds).to_series()


def _from_text(text: pl.Series, may_guess_order: bool) -> pl.Series:
    times = _parse(text, ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%.fZ"])  # The usual ones need no tidying.
    if times.count() == text.count():
        return times
    text = text.set(times.is_not_null(), None).str.replace(r"(\d)T(\d)", "${1} ${2}")
    text = text.str.replace(r"\s*(Z|UTC|GMT)$", "").str.replace(r"(\d)(st|nd|rd|th)\b", "${1}")
    text = text.str.replace_all(r",?\s+", " ").str.replace(_DAY_AND_MONTH, "${1}/${2}/${3}")
    dates = _DATES
    parts = text.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int64, strict=False).drop_nulls()
    if may_guess_order and len(parts):
        first, second, _ = parts
        day_first = ((first > 12) & (second <= 12)).any()
        month_first = ((second > 12) & (first <= 12)).any()
        if day_first == month_first and (first != second).any():
            year = "%Y" if parts.row(0)[2] > 99 else "%y"
            raise InputError(
                "Its dates may start with the day or with the month. "
                f"Say which with --date-format %d/%m/{year} or --date-format %m/%d/{year}, spelt as in the file."
            )
        dates = [("%d/%m/" if day_first else "%m/%d/") + year for year in ("%Y", "%y")] + dates
    return times.fill_null(_parse(text, [date + clock for date in dates for clock in _CLOCKS]))


def _parse(text: pl.Series, formats: list[str]) -> pl.Series:
    """Read each cell by the first format that fits it."""
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for pattern in formats:
        if not len(unread := (times.is_null() & text.is_not_null()).arg_true()):
            break
        try:
            parsed = text.gather(unread).str.to_datetime(pattern, time_unit="ms", strict=False)
        except pl.exceptions.PolarsError:
            raise InputError(f"{pattern!r} is not a date format. Give --date-format one such as %d/%m/%Y.") from None
        has_short_year = parsed.dt.year() < 1000  # %Y also takes "24", which is for a format with %y to read.
        times = times.scatter(unread, parsed.dt.epoch("ms").set(has_short_year, None))
    return times
