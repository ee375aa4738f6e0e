"""A person's SQL condition, applied to columns that arrive as text."""

import re
from itertools import islice, product

import duckdb
import polars as pl

from mfcore.sources.columns import Columns, ask
from mfcore.sources.settings import SourceSettings
from mfcore.sources.table import Table
from mfcore.sources.values import as_text, is_blank, typed
from mfcore.sql import Connection, query_frame


def meets_where(connection: Connection, table: Table, columns: Columns, settings: SourceSettings) -> pl.Series:
    """Which rows to keep. Broken rows stay, so that they are rejected and not just filtered."""
    if not settings.where.strip():
        return pl.Series([True])
    words = settings.where.lower().replace('""', '"')
    used = [column for column in table.rows if re.search(_mention(column), words)] or [table.rows.to_series()]
    failure = None
    # Digits may be meant as numbers (> 0) or as text (LIKE '5%'). The first forms that the condition accepts count.
    for forms in islice(product(*(_forms(column, words, settings.date_format) for column in used)), 250):
        frame = pl.DataFrame(forms)
        try:
            kept = query_frame(connection, f"SELECT coalesce(({settings.where}\n)::BOOLEAN, false) FROM frame", frame)
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            failure = failure or re.sub(r"(?s)(string|value) ['\"].*", "a cell", str(error)).splitlines()[0]
            continue
        is_broken = table.faults.is_not_null()
        for name in {columns.value, columns.time} & set(frame.columns):
            is_broken |= frame[str(name)].is_null() & ~is_blank(table.rows[str(name)])
        return kept.to_series() | is_broken
    advice = "Put names with spaces or dashes in double quotes, and text in single quotes"
    ask(table, f"--where cannot be applied ({failure})", advice)


def _mention(column: pl.Series) -> str:
    return rf"(?<!\w){re.escape(column.name.lower())}(?!\w)"


def _forms(column: pl.Series, words: str, date_format: str) -> list[pl.Series]:
    text, exact = as_text(column), typed(column, date_format)
    if exact.dtype == pl.String:
        most = typed(column, date_format, lenient=True)
        return [most, text] if most.dtype.is_temporal() else [text, most]  # Dates do not sort as text.
    is_compared_to_text = re.search(_mention(column) + r'"?' + r"\s*(=|<>|!=|(not\s+)?in\s*\()\s*'", words)
    is_code = column.dtype == pl.String and not text.str.contains(r"\d[-/., ]").any()
    return [text, exact] if is_compared_to_text and is_code else [exact, text]
