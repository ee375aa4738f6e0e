"""A person's SQL condition, applied to columns that arrive as text."""

import re

import duckdb
import polars as pl

from mfcore.errors import InputError
from mfcore.sources.columns import Columns, refuse_table
from mfcore.sources.inference import with_inferred_type
from mfcore.sources.scratch import query_scratch
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import Table
from mfcore.sources.times import is_no_time
from mfcore.sources.values import as_numbers, as_text, id_text, without_point_zero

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


class Where:
    """The condition of the settings, for the source that has this head."""

    def __init__(self, head: Table, columns: Columns, settings: SourceSettings) -> None:
        self.head, self.columns, self.settings = head, columns, settings
        self.names = [name for name in head.rows.columns if "¤" in _marked(settings.where, name)]

    def keeps(self, table: Table) -> pl.Series:
        """Mark the rows to keep. Broken rows stay, so that they are rejected and not just filtered."""
        if not self.settings.where.strip():
            return pl.Series([True])
        frame = pl.DataFrame([table.lines.alias("_line"), *(self._column(table, name) for name in self.names)])
        is_broken = table.faults.is_not_null()
        for name in self.names:
            if name in (self.columns.value, self.columns.time) and frame[name].has_nulls():
                is_broken |= frame[name].is_null() & ~is_no_time(table.rows[name])
        return self._evaluate(frame) | is_broken

    def _column(self, table: Table, name: str) -> pl.Series:
        column = table.rows[name]
        if name in (self.columns.user, self.columns.item) and column.dtype == pl.String:
            column = id_text(column)
        try:
            return _typed_for_condition(column, self.settings).alias(name)
        except InputError as error:
            raise InputError(f"{table.name}, column {name}: {error}") from None

    def _evaluate(self, frame: pl.DataFrame) -> pl.Series:
        query = f"SELECT coalesce(({self.settings.where}\n)::BOOLEAN, false) FROM frame"
        try:
            return query_scratch(query, frame).to_series()
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            cause = str(error).splitlines()[0]
        except (duckdb.Error, pl.exceptions.PolarsError):
            cause = "a cell does not fit it"  # DuckDB's message would quote the cell.
        advice = "Put names with spaces or dashes in double quotes and text in single quotes, or use TRY_CAST"
        refuse_table(self.head, f"--where cannot be applied ({cause})", advice)


def _marked(condition: str, name: str) -> str:
    """Return the condition in lower case, with ¤ wherever it names this column."""
    words = condition.lower().replace("¤", "").replace('""', '"')
    return re.sub(rf'"{re.escape(name.lower())}"|(?<!\w){re.escape(name.lower())}(?!\w)', "¤", words)


def _typed_for_condition(column: pl.Series, settings: SourceSettings) -> pl.Series:
    """Return the column in the type that the condition asks for. A cell that does not fit the type is null."""
    words = _marked(settings.where, column.name)
    if column.dtype.is_nested():
        return column
    if re.search(_AS_TEXT, words):
        return as_text(column)
    if column.dtype != pl.String:
        return with_inferred_type(column, settings)
    if re.search(_EQUALS_TEXT, words):
        return without_point_zero(as_text(column))
    if re.search(_AS_NUMBER, words) and (numbers := as_numbers(column, settings.decimal_mark)).count():
        whole = as_text(column).cast(pl.Int64, strict=False)  # As floats, long ids would lose digits.
        is_whole = whole.count() == numbers.count()
        return whole if is_whole else numbers
    exact = with_inferred_type(column, settings)
    if exact.dtype != pl.String:
        return exact
    most = with_inferred_type(column, settings, lenient=True)
    if most.dtype.is_temporal() or (most.dtype == pl.Boolean and not re.search(r"¤\s+is\b", words)):
        return most
    return as_numbers(column) if re.search(_AS_NUMBER, words) else exact
