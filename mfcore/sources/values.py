"""Cells as ids, numbers and times. What cannot be read becomes null, and the caller decides what that means."""

import polars as pl

from mfcore.errors import InputError

_NO_VALUE = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "0000-00-00", "0000-00-00 00:00:00"]
_TRUTHS = {"true": True, "yes": True, "t": True, "y": True, "false": False, "no": False, "f": False, "n": False}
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


def as_text(column: pl.Series) -> pl.Series:
    """Without padding, and null where empty."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Duration):
        column = pl.Series(column.name, [None if cell is None else str(cell) for cell in column.to_list()], pl.String)
    text = pl.first().cast(pl.String).str.strip_chars()
    return column.to_frame().lazy().select(pl.when(text != "").then(text)).collect().to_series()  # On all cores.


def is_blank(column: pl.Series) -> pl.Series:
    """Empty, or one of the ways to write "no value"."""
    return as_text(column).str.to_lowercase().is_in(_NO_VALUE).fill_null(True)


def id_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Binary and (column.bin.size() == 16).all():  # UUIDs.
        return column.bin.encode("hex").str.replace(r"(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    return as_text(column.fill_nan(None) if column.dtype.is_float() else column)


def canonical_ids(ids: list[str]) -> list[str]:
    """Spell typed ids as the warehouse does."""
    return pl.Series(ids, dtype=pl.String).str.strip_chars().str.replace(r"^(-?\d+)\.0$", "${1}").to_list()


def has_float_mark(ids: pl.Series) -> bool:
    """Whether every id is of the form 17850.0."""
    return all(part.str.contains(r"^-?\d+\.0$").all() for part in (ids.head(100), ids))


def without_float_mark(ids: pl.Series) -> pl.Series:
    return ids.str.strip_suffix(".0") if has_float_mark(ids) else ids


def is_rounded(ids: pl.Series) -> pl.Series:
    """Ids such as 9.78031E+12, whose digits a spreadsheet or a float column has lost."""
    forms = r"^(\d[.,]\d+[eE]\+\d\d|\d\.\d+e\d\d|(9|\d{2,})\d{15}\.0)$"
    return ids.to_frame().lazy().select(pl.first().str.contains(forms)).collect().to_series()


def as_numbers(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if column.dtype == pl.String:
        numbers = column.cast(pl.Float64, strict=False)
        if numbers.count() == column.count() and not _groups_thousands(column, "."):
            return numbers
    text = as_text(column).str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-", literal=True)
    text = text.str.replace_all(r"[ ']\b(\d{3})\b", "${1}")
    # 1,234 alone could be either. It is left unread unless other cells show what the comma is.
    if _groups_thousands(text, ".") or text.str.contains(r"^[-+]?([\d.]*,(\d\d?|\d{4,})|(0|\d{4,}),\d+)$").any():
        text = text.str.replace_all(r"\.(\d{3})\b", "${1}").str.replace(",", ".", literal=True)
    elif _groups_thousands(text, ","):
        text = text.str.replace_all(r",(\d{3})\b", "${1}")
    return text.cast(pl.Float64, strict=False).fill_null(_as_truths(text).cast(pl.Float64))


def _groups_thousands(text: pl.Series, mark: str) -> bool:
    """Whether the mark only ever stands before three digits, and some cell shows that it is no decimal mark."""
    grouped = rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^{mark}\d]\d+)?$"
    if not (text.str.len_bytes() > 4).any():
        return False
    marked = text.filter(text.str.contains(mark, literal=True))
    if not all(len(part) and part.str.contains(grouped).all() for part in (marked.head(100), marked)):
        return False
    # No program writes the decimal 1.200 beside a plain 4.
    is_padded = marked.str.contains(rf"[{mark}]\d\d0$").any() and text.str.contains(r"^-?\d{1,3}$").any()
    return is_padded or marked.str.contains(r"[.,]\d+[.,]").any()


def _as_truths(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)


def as_times(column: pl.Series, date_format: str = "") -> pl.Series:
    """Milliseconds since 1970. A time without a zone is taken as UTC."""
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
    if numbers.is_between(20_000, 80_000).all():  # A spreadsheet's count of days.
        return ((numbers - 25_569) * 86_400).round().cast(pl.Int64) * 1000
    for digits, layout in ((8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")):
        if numbers.is_between(19 * 10 ** (digits - 2), 21 * 10 ** (digits - 2)).all():
            times = _parse(numbers.cast(pl.Int64).cast(pl.String), [layout])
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
    return (
        numbers.to_frame()
        .select(pl.when(scaled.is_between(-_YEAR_10000 / 5, _YEAR_10000 - 1)).then(scaled.round()).cast(pl.Int64))
        .to_series()
    )


def _from_text(text: pl.Series, may_guess_order: bool) -> pl.Series:
    times = _parse(text, ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%.fZ"])  # The usual ones need no tidying.
    if times.count() == text.count():
        return times
    text = text.set(times.is_not_null(), None).str.replace(r"(\d)T(\d)", "${1} ${2}")
    text = text.str.replace(r"\s*(Z|UTC|GMT)$", "").str.replace(r"(\d)(st|nd|rd|th)\b", "${1}")
    text = text.str.replace_all(r",?\s+", " ").str.replace(_DAY_AND_MONTH, "${1}/${2}/${3}")
    dates = _DATES
    parts = text.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int64).drop_nulls()
    if may_guess_order and len(parts):
        first, second, _ = parts
        day_first, month_first = ((first > 12) & (second <= 12)).any(), ((second > 12) & (first <= 12)).any()
        if day_first == month_first and (first != second).any():
            example = text.filter(text.str.contains(_DAY_AND_MONTH)).filter(first != second)[0]
            year = "%Y" if parts.row(0)[2] > 99 else "%y"
            raise InputError(
                f"Dates such as {example!r} may start with the day or with the month. "
                f"Say which with --date-format %d/%m/{year} or --date-format %m/%d/{year}, spelt as in the file."
            )
        dates = [("%d/%m/" if day_first else "%m/%d/") + year for year in ("%Y", "%y")] + dates
    return times.fill_null(_parse(text, [date + clock for date in dates for clock in _CLOCKS]))


def _parse(text: pl.Series, layouts: list[str]) -> pl.Series:
    """Each cell by the first layout that fits it."""
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for layout in layouts:
        if not len(unread := (times.is_null() & text.is_not_null()).arg_true()):
            break
        try:
            parsed = text.gather(unread).str.to_datetime(layout, time_unit="ms", strict=False)
        except pl.exceptions.PolarsError:
            raise InputError(f"{layout!r} is not a date format. Give --date-format one such as %d/%m/%Y.") from None
        times = times.scatter(unread, parsed.dt.epoch("ms").set(parsed.dt.year() < 1000, None))  # %Y also takes "24".
    return times


def typed(column: pl.Series, date_format: str = "", lenient: bool = False) -> pl.Series:
    """Text as booleans, numbers or times, where that loses nothing. `lenient` gives up the cells that do not fit."""
    if column.dtype not in (pl.String, pl.Null):
        return column.fill_nan(None) if column.dtype.is_float() else column
    text = as_text(column)
    cells = text.set(is_blank(text), None)
    needed = cells.count() / 2 if lenient else cells.count()
    if not needed:
        return cells.cast(pl.Float64) if lenient else text
    if (truths := _as_truths(cells)).count() >= needed and cells.str.to_lowercase().n_unique() == truths.n_unique():
        return truths
    if (numbers := as_numbers(cells)).count() >= needed:
        if not lenient and cells.str.contains(r"^(-?0\d|\+|-?\d{16}|\d+[eE]\d+$|(?i:inf))").any():
            return text  # Codes: as numbers, they would lose characters.
        return numbers.cast(pl.Int64) if ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all() else numbers
    if (cells.str.contains(r"\d.*[-/., ].*\d") & (cells.str.len_bytes() < 50)).sum() < needed:
        return text
    try:
        times = as_times(cells.set(numbers.is_not_null(), None), date_format)
    except InputError:
        if lenient:
            raise
        return text
    if times.count() < needed:
        return text
    moments = times.cast(pl.Datetime("ms")).alias(column.name)
    return moments.dt.date() if (times % 86_400_000 == 0).all() else moments
