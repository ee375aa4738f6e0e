"""Cells as ids and numbers. What cannot be read becomes null, and the caller decides what that means."""

import uuid
from contextlib import suppress

import polars as pl

_NO_VALUE = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "0000-00-00", "0000-00-00 00:00:00"]
# How programs write a missing id. These are matched exactly, because NA and Nan are somebody's names.
_NO_ID = ["\\N", "NULL", "null", "nan", "NaN", "None", "<NA>", "#N/A"]
_ROUNDED = r"^(\d[.,]\d+[eE]\+\d\d|\d\.\d+e\d\d|(9|\d{2,})\d{15}\.0)$"
_TRUTHS = {"true": True, "yes": True, "t": True, "y": True, "false": False, "no": False, "f": False, "n": False}


def as_text(column: pl.Series) -> pl.Series:
    """Return the cells without padding, and null where empty."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Duration, pl.Binary):
        spell = bytes_as_text if column.dtype == pl.Binary else str
        column = pl.Series(column.name, [None if cell is None else spell(cell) for cell in column.to_list()], pl.String)
    text = pl.first().cast(pl.String).str.strip_chars()
    return column.to_frame().select(pl.when(text != "").then(text)).to_series()


def bytes_as_text(cell: bytes) -> str:
    """Read a binary cell as the text that it holds, or else as a UUID or in hexadecimal."""
    with suppress(UnicodeError):
        if (text := cell.decode()).isprintable():
            return text
    return str(uuid.UUID(bytes=cell)) if len(cell) == 16 else cell.hex()


def is_blank(column: pl.Series) -> pl.Series:
    """Mark the cells that are empty, or one of the ways to write "no value"."""
    return as_text(column).str.to_lowercase().is_in(_NO_VALUE).fill_null(True)


def id_text(column: pl.Series) -> pl.Series:
    """Return ids as they were written, and null where there is none."""
    text = as_text(column)
    return text.set(text.is_in(_NO_ID), None)


def without_point_zero(text: pl.Series) -> pl.Series:
    return text.str.replace(r"^(-?\d+)\.0$", "${1}")


def as_ids(column: pl.Series) -> pl.Series:
    """Return ids as they are stored. 17850.0 is 17850, whatever the other cells are."""
    return without_point_zero(id_text(column))


def canonical_ids(ids: list[str]) -> list[str]:
    """Spell typed ids as the warehouse does."""
    return without_point_zero(pl.Series(ids, dtype=pl.String).str.strip_chars()).to_list()


def both_spellings(ids: list[str]) -> list[str]:
    """Return each id, and beside a whole number its form with .0, which models of format 1 may hold."""
    canonical = canonical_ids(ids)
    return canonical + [f"{number}.0" for number in canonical if number.removeprefix("-").isdecimal()]


def is_rounded(column: pl.Series) -> pl.Series:
    """Mark ids such as 9.78031E+12, whose digits a spreadsheet or a float column has lost."""
    return as_text(column).str.contains(_ROUNDED).fill_null(False)


def as_numbers(column: pl.Series, decimal_mark: str = "auto") -> pl.Series:
    """Read the cells as floats. `decimal_mark` is "point", "comma", or "auto" to go by what the cells show."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if column.dtype == pl.String and decimal_mark != "comma":
        numbers = column.cast(pl.Float64, strict=False)
        if numbers.count() == column.count():
            return numbers
    text = as_text(column).str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-", literal=True)
    text = text.str.replace_all(r"[ ']\b(\d{3})\b", "${1}")
    if decimal_mark == "auto":
        decimal_mark = _find_decimal_mark(text)
    if decimal_mark == "comma":
        text = text.str.replace_all(r"\.(\d{3})\b", "${1}").str.replace(",", ".", literal=True)
    elif decimal_mark == "point":
        text = text.str.replace_all(r",(\d{3})\b", "${1}")
    return text.cast(pl.Float64, strict=False).fill_null(as_truths(text).cast(pl.Float64))


def _find_decimal_mark(text: pl.Series) -> str:
    """Return "comma", "point" or "unknown". 1,234 could be either, so other cells must show what the comma is."""
    has_two_marks = text.str.contains(r"\d[.,]\d+[.,]\d").any()
    if text.str.contains(r"^[-+]?([\d.]*,(\d\d?|\d{4,})|(0|\d{4,}),\d+)$").any():
        return "comma"
    if has_two_marks and _may_group_thousands(text, "."):
        return "comma"
    return "point" if _may_group_thousands(text, ",") and (has_two_marks or _is_padded(text, ",")) else "unknown"


def has_doubtful_mark(column: pl.Series, delimiter: str) -> bool:
    """Return whether cells such as 1.250 stand beside a plain 2, in a file whose delimiter leaves the mark open."""
    marks = {";": ".,", "\t": "."}.get(delimiter, "")
    if not marks or not (column.str.len_bytes() > 4).any():
        return False
    text = as_text(column)
    if text.str.contains(r"\d[.,]\d+[.,]\d|[.,](\d\d?|\d{4,})$").any():
        return False
    return any(_may_group_thousands(text, mark) and _is_padded(text, mark) for mark in marks)


def _may_group_thousands(text: pl.Series, mark: str) -> bool:
    """Return whether the mark occurs, and only ever before three digits."""
    marked = text.filter(text.str.contains(mark, literal=True))
    return len(marked) > 0 and marked.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^{mark}\d]\d+)?$").all()


def _is_padded(text: pl.Series, mark: str) -> bool:
    """Return whether there is a cell such as 1,200 beside one such as 4. Few programs write decimals so."""
    return text.str.contains(rf"[{mark}]\d\d0$").any() and text.str.contains(r"^-?\d{1,3}$").any()


def as_truths(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
