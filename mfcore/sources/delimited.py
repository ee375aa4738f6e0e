"""Delimited text as a grid of cells, with the line that each row starts on."""

import re
from collections import Counter

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.names import count_usual
from mfcore.sources.table import HEAD_ROWS

MAX_COLUMNS = 2000
MAX_LINE = 2**20  # Characters, in the first lines: the layout is found from these.
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


def read_grid(name: str, text: str, delimiter: str, spaces_split: bool) -> tuple[pl.DataFrame, pl.Series, list[int]]:
    """The cells as text, each row's line, and the number of fields in each of the first rows."""
    if len(text) > MAX_LINE and "\n" not in text[:MAX_LINE]:
        raise InputError(f"{name}: line 1 is longer than {MAX_LINE:,} characters. Is this a table?")
    delimiter = {"\\t": "\t", "tab": "\t", "space": " "}.get(delimiter, delimiter) or _find_delimiter(
        text, spaces_split
    )
    if delimiter == " ":
        text = pl.Series([text]).str.replace_all(r"(?m)^[ \t]+|[ \t]+$", "").str.replace_all(r"[ \t]+", " ").item()
    elif len(delimiter.encode()) > 1:  # Polars splits on one byte.
        text, delimiter = text.replace(delimiter, "\x1f"), "\x1f"
    if has_quotes := '"' in text:
        text = _with_sound_quotes(text, delimiter)
    widths = [line.count(delimiter) + 1 for line in _head_lines(text, _QUOTED)]
    if max(widths) > MAX_COLUMNS:
        raise InputError(
            f"{name} has {max(widths):,} columns, and the limit is {MAX_COLUMNS:,}. Give one rating a row."
        )
    # One spare column catches the rows that have too many fields.
    grid = pl.read_csv(
        text.encode(),
        has_header=False,
        separator=delimiter,
        schema={str(number): pl.String for number in range(max(widths) + 1)},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
    )
    lines = pl.int_range(1, len(grid) + 1, eager=True)
    if has_quotes and text.count("\n") > len(grid) - (not text.endswith("\n")):
        breaks = grid.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))).to_series()
        lines += breaks.cum_sum() - breaks
    return grid, lines, widths


def _head_lines(text: str, quoted: str) -> list[str]:
    """The first rows, with a single word in place of each quoted field."""
    for size in (2**15, MAX_LINE):
        lines = re.sub(quoted, lambda field: re.sub(r"\W", "", field[0]), text[:size]).split("\n", HEAD_ROWS)
        if len(lines) > HEAD_ROWS:
            break
    return lines[:-1] if len(lines) > 1 and (len(text) > size or len(lines) > HEAD_ROWS) else lines


def _find_delimiter(text: str, spaces_split: bool) -> str:
    """The one that reveals a header, or else splits nearly all rows alike, into the most fields."""
    quoted_field = rf"(?<![^\s,;|:]){_QUOTED}(?![^\s,;|:])"
    lines = [line for line in _head_lines(text, quoted_field) if line.strip(" \t,;|") and line[0] != "#"]
    candidates = ["::", "\t", ";", "|", ","]
    if spaces_split and sum(bool(re.search(r"::|[\t;|]|\D,|,\D", line)) for line in lines) <= len(lines) / 2:
        candidates.append(" ")
    scores = {}
    for delimiter in candidates:
        rows = [line.split(None if delimiter == " " else delimiter) for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if widths and widths.total() >= len(rows) / 2:
            [(width, count)] = widths.most_common(1)
            names = max((count_usual(row) for row in rows[:10] if len(row) == width), default=0)
            scores[delimiter] = (names > 1 and delimiter != " ", count >= 0.8 * len(rows), width * count)
    return max(scores, key=scores.__getitem__, default="," if spaces_split else "\x1f")


def _with_sound_quotes(text: str, delimiter: str) -> str:
    """Escape the quotes that open no field, as in `12" single`. Polars would join the lines that follow them."""
    split = rf"\x{ord(delimiter):02x}\n"
    field = f'(?:{_QUOTED}|[^"{split}]*)'
    if pl.Series([text]).str.contains(rf"\A{field}(?:[{split}]{field})*\z").item():
        return text
    padding = "" if delimiter == " " else " *"
    with_quote = f'(?<![^{split}])(?:{padding}({_QUOTED}){padding}(?![^{split}])|[^"{split}]*"[^{split}]*)'
    return re.sub(with_quote, lambda match: match[1] or '"' + match[0].replace('"', '""') + '"', text)
