"""The type of a column that arrived as text, for the conditions that people write on it."""

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.settings import SourceSettings
from mfcore.sources.times import DAY_MILLISECONDS, as_times
from mfcore.sources.values import as_numbers, as_text, as_truths, is_blank


def with_inferred_type(column: pl.Series, settings: SourceSettings, lenient: bool = False) -> pl.Series:
    """Read text as booleans, numbers or times, where that loses nothing.

    `lenient` gives up the cells that do not fit.
    """
    if column.dtype not in (pl.String, pl.Null):
        return column.fill_nan(None) if column.dtype.is_float() else column
    text = as_text(column)
    cells = text.set(is_blank(text), None)
    needed = cells.count() / 2 if lenient else cells.count()
    if not needed:
        return cells.cast(pl.Float64) if lenient else text

    truths = as_truths(cells)
    if truths.count() >= needed and cells.str.to_lowercase().n_unique() == truths.n_unique():
        return truths

    numbers = as_numbers(cells, settings.decimal_mark)
    if numbers.count() >= needed:
        if not lenient and cells.str.contains(r"^(-?0\d|\+|-?\d{16}|\d+[eE]\d+$|(?i:inf))").any():
            return text  # Codes: as numbers, they would lose characters.
        is_whole = (numbers % 1 == 0) & (numbers.abs() < 2**53)
        return numbers.cast(pl.Int64) if is_whole.all() else numbers

    may_be_time = cells.str.contains(r"\d.*[-/., ].*\d") & (cells.str.len_bytes() < 50)
    if may_be_time.sum() < needed:
        return text
    try:
        times = as_times(cells.set(numbers.is_not_null(), None), settings.date_format)
    except InputError:
        if lenient:
            raise
        return text
    if times.count() < needed:
        return text
    moments = times.cast(pl.Datetime("ms")).alias(column.name)
    is_midnight = times % DAY_MILLISECONDS == 0
    return moments.dt.date() if is_midnight.all() else moments
