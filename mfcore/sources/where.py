"""A person's SQL condition, applied to columns that arrive as text."""

import re

import duckdb
import polars as pl

from mfcore.errors import InputError
from mfcore.sources.columns import Columns, refuse
from mfcore.sources.inference import typed
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import Table
from mfcore.sources.times import is_no_time
from mfcore.sources.values import as_numbers, as_text, id_text
from mfcore.sql import Connection, query_frame

# Digits may be meant as text (LIKE '5%') or as a number (> 0). The words around a column, here ¤, say which.
_TEXT_FUNCTION = (
    r"regexp_\w+|str(?!ftime)\w+|\w*(trim|pad)|substr\w*|lower|upper|[lu]case|len|\w*length|left|right|contains|instr"
    r"|(starts|ends)_with|prefix|suffix|split\w*|replace|reverse|concat\w*|md5|try_strptime"
)
_AS_TEXT = "|".join(
    [
        r"¤\s*((not\s+)?(i?like|glob|similar)\b|!?~|\^@|\|\||\[)",  # code LIKE '5%'
        rf"(\|\||\b({_TEXT_FUNCTION})\s*\()\s*¤|¤\.({_TEXT_FUNCTION})\(",  # length(code)
        r"coalesce\(\s*¤\s*,\s*'(?!\d{4}-)",  # coalesce(code, '')
    ]
)
_EQUALS = r"\s*(==?|<>|!=|(not\s+)?in\s*[(\[]|is\s+(not\s+)?distinct\s+from)\s*"
_EQUALS_TEXT = rf"¤{_EQUALS}'(?!\d{{4}}-\d\d-\d\d|-?\d+\.\d+')|'{_EQUALS}¤"  # Dates and decimals are quoted too.
_AS_NUMBER = "|".join(
    [
        r"¤\s*\)?\s*([<>=!]+|,|(not\s+)?(between|in\s*[(\[]))\s*[-+]?\.?\d",  # abs(quantity) > 0
        r"¤\s*[<>=!]+\s*'-?\d+(\.\d+)?'",  # quantity > '0'
        r"¤\s*[-+*/%]|(\d\s*[<>=!]+|[*/%])\s*¤",  # 0 < quantity * price
    ]
)


def mentioned_columns(table: Table, settings: SourceSettings) -> list[str]:
    return [name for name in table.rows.columns if "¤" in _marked(settings.where, name)]


def meets_where(connection: Connection, table: Table, columns: Columns, settings: SourceSettings) -> pl.Series:
    """Which rows to keep. Broken rows stay, so that they are rejected and not just filtered."""
    if not settings.where.strip():
        return pl.Series([True])
    frame = table.lines.to_frame("_line")
    for name in mentioned_columns(table, settings):
        column = table.rows[name]
        if name in (columns.user, columns.item) and column.dtype == pl.String:
            column = id_text(column)
        try:
            frame = frame.with_columns(_as_meant(column, settings).alias(name))
        except InputError as error:
            raise InputError(f"{table.name}, column {name}: {error}") from None
    try:
        kept = query_frame(connection, f"SELECT coalesce(({settings.where}\n)::BOOLEAN, false) FROM frame", frame)
    except (duckdb.Error, pl.exceptions.PolarsError) as error:
        is_about_words = isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException)
        cause = str(error).splitlines()[0] if is_about_words else "a cell does not fit it"  # Never quote a cell.
        advice = "Put names with spaces or dashes in double quotes and text in single quotes, or use TRY_CAST"
        refuse(table, f"--where cannot be applied ({cause})", advice)
    is_broken = table.faults.is_not_null()
    for name in frame.columns:
        if name in (columns.value, columns.time):
            is_broken |= frame[name].is_null() & ~is_no_time(table.rows[name])
    return kept.to_series() | is_broken


def _marked(condition: str, name: str) -> str:
    """The condition in lower case, with ¤ wherever it names this column."""
    words = condition.lower().replace("¤", "").replace('""', '"')
    return re.sub(rf'"{re.escape(name.lower())}"|(?<!\w){re.escape(name.lower())}(?!\w)', "¤", words)


def _as_meant(column: pl.Series, settings: SourceSettings) -> pl.Series:
    """The column in the type that the condition asks for. A cell that does not fit the type is null."""
    words = _marked(settings.where, column.name)
    if column.dtype.is_nested():
        return column
    if re.search(_AS_TEXT, words):
        return as_text(column)
    if column.dtype != pl.String:
        return typed(column, settings)
    if re.search(_EQUALS_TEXT, words):
        return as_text(column).str.replace(r"^(-?\d+)\.0$", "${1}")
    if re.search(_AS_NUMBER, words) and (numbers := as_numbers(column, settings.decimal_mark)).count():
        whole = as_text(column).cast(pl.Int64, strict=False)  # As floats, long ids would lose digits.
        is_whole = whole.count() == numbers.count()
        return whole if is_whole else numbers
    exact = typed(column, settings)
    if exact.dtype != pl.String:
        return exact
    most = typed(column, settings, lenient=True)
    if most.dtype.is_temporal() or (most.dtype == pl.Boolean and not re.search(r"¤\s+is\b", words)):
        return most
    return as_numbers(column) if re.search(_AS_NUMBER, words) else exact
