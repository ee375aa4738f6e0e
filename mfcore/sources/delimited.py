"""Delimited text. Polars parses it, once the delimiter is known and the quotes are sound."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.grid import Layout, find_layout
from mfcore.sources.names import count_usual_names
from mfcore.sources.table import HEAD_ROWS, MAX_COLUMNS, Reader, Table
from mfcore.sources.text import UNDECODED, TextFile

HEAD_CHARACTERS = 2**20
PIECE_ROWS = 2_000_000
PIECE_CELLS = 2**26  # A piece has at most this many cells, were every character a row.
LONGEST_QUOTED_LINES = 2**17  # Characters. A quote that stays open for longer at the end of a piece is a stray one.
_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_UNIT_SEPARATOR = "\x1f"  # A control character, which text does not hold.
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


def open_delimited(file: TextFile) -> Reader:
    name, hints = str(file.path), file.hints
    start = next(_whole_rows(file.pieces(HEAD_CHARACTERS)), "")
    if re.match(r"\d+:\n\d+,\d", start):
        raise InputError(
            f"{name} has the Netflix Prize layout: an item's id on a line of its own, above its ratings. "
            "Give every row its user, its item and its rating."
        )
    delimiter = _DELIMITER_NAMES.get(hints.delimiter, hints.delimiter) or _find_delimiter(start, not hints.is_id_list)
    text, separator = _standardised(start, delimiter)
    widths = [line.count(separator) + 1 for line in _head_lines(text, _QUOTED)]
    if max(widths) > MAX_COLUMNS:
        raise InputError(
            f"{name} has {max(widths):,} columns, and the limit is {MAX_COLUMNS:,}. Give one rating a row."
        )
    positions = [str(number) for number in range(max(widths) + 1)]  # The spare one shows rows with too many fields.
    grid = _parse(text, separator, positions, wanted=positions, rows=2 * HEAD_ROWS)
    layout = find_layout(grid, widths, hints)
    head = layout.table(name, grid) if layout else Table.of(name, pl.DataFrame())
    below_head = "".join(text.split("\n", HEAD_ROWS)[HEAD_ROWS:])
    if head.rows.is_empty() and re.search(r"\w", below_head):
        raise InputError(f"{name} must begin its table within the first {HEAD_ROWS} lines.")
    if not layout:
        return Reader.of(head)
    return Reader(head, lambda names: _read_pieces(file, delimiter, layout, positions, names))


def _read_pieces(
    file: TextFile, delimiter: str, layout: Layout, positions: list[str], names: list[str]
) -> Iterator[Table]:
    wanted = sorted(layout.positions(names), key=int) + positions[len(layout.names) :]
    lines_before = rows_before = 0
    for text in _whole_rows(file.pieces(min(PIECE_CELLS // len(wanted), 2**24))):
        standard_text, separator = _standardised(text, delimiter)
        grid = _parse(standard_text, separator, positions, wanted=wanted, lines_before=lines_before)
        lines_before += text.count("\n")
        for part in grid.iter_slices(PIECE_ROWS):
            table = layout.table(str(file.path), part)
            if UNDECODED in text:
                file.check_decoded(table)
            yield replace(table, delimiter=delimiter, ends_mid_line=not text.endswith("\n"))
            rows_before += len(table.rows)
        file.check_filled(lines_before, rows_before)


def _parse(
    text: str,
    separator: str,
    positions: list[str],
    *,
    wanted: list[str],
    lines_before: int = 0,
    rows: int | None = None,
) -> pl.DataFrame:
    """Return the wanted columns of the grid, with the line that each row starts on."""
    scan = pl.scan_csv(
        text.encode(),
        has_header=False,
        separator=separator,
        schema=dict.fromkeys(positions, pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        n_rows=rows,
    )
    scan = scan.select(wanted).with_row_index("line")
    if rows is None:  # Empty lines go at once, as millions of them would fill the memory.
        scan = scan.filter(pl.any_horizontal(pl.col(wanted).is_not_null()))
    grid = scan.collect()
    lines = grid["line"].cast(pl.Int64)
    if '"' in text and text.count("\n") > len(grid) - (not text.endswith("\n")):  # Cells may span lines.
        each_row = pl.Series([text + "\n"]).str.extract_all(r'(?:[^"\n]|"[^"]*")*\n').explode()
        heights = each_row.str.count_matches("\n", literal=True).cast(pl.Int64)
        lines = (heights.cum_sum() - heights).gather(lines)
    return grid.with_columns(line=lines + (lines_before + 1))


def _whole_rows(texts: Iterator[str]) -> Iterator[str]:
    """Carry a row whose quoted cell is still open over to the next piece."""
    text = next(texts, "")
    for following in texts:
        end = _end_of_rows(text)
        if end:
            yield text[:end]
        text = text[end:] + following
    if text:
        yield text


def _end_of_rows(text: str) -> int:
    """Return where the last whole row ends, which is before any quoted cell that is still open."""
    quoted_cell = r'(?m)(?:^|[,;:|\t] *)"(?:[^"]|""|\\"[^,;:|\t\n])*(?:"|\z)'
    end = len(text)
    while '"' in text[-LONGEST_QUOTED_LINES:] and end > max(0, len(text) - LONGEST_QUOTED_LINES):
        cell = pl.Series([text[:end]]).str.extract_all(quoted_cell).list.last().item() or ""
        if not cell.endswith("\n"):
            return end
        end = text.rfind("\n", 0, end - len(cell)) + 1
    return len(text)


def _head_lines(text: str, quoted: str) -> list[str]:
    """Return the first rows, with a single word in place of each quoted field."""
    for size in (2**15, len(text)):
        lines = re.sub(quoted, lambda field: re.sub(r"\W", "", field[0]), text[:size]).split("\n", HEAD_ROWS)
        if len(lines) > HEAD_ROWS:
            break
    return lines[:HEAD_ROWS]


def _find_delimiter(text: str, spaces_split: bool) -> str:
    """Choose the delimiter that reveals a header, or else splits nearly all rows alike, into the most fields."""
    quoted_field = rf"(?<![^\s,;|:]){_QUOTED}(?![^\s,;|:])"
    lines = [line for line in _head_lines(text, quoted_field) if line.strip(" \t,;|") and line[0] != "#"]
    candidates = ["::", "\t", ";", "|", ","]
    if spaces_split and sum(bool(re.search(r"::|[\t;|]|\D,|,\D", line)) for line in lines) <= len(lines) / 2:
        candidates.append(" ")
    scores = {}
    for delimiter in candidates:
        rows = [line.split(None if delimiter == " " else delimiter, MAX_COLUMNS) for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if widths and widths.total() >= len(rows) / 2:
            [(width, count)] = widths.most_common(1)
            names = max((count_usual_names(row) for row in rows[:10] if len(row) == width), default=0)
            reveals_header = names > 1 and delimiter != " "
            splits_alike = count >= 0.8 * len(rows)
            scores[delimiter] = (reveals_header, splits_alike, width * count)
    return max(scores, key=scores.__getitem__, default="," if spaces_split else _UNIT_SEPARATOR)


def _standardised(text: str, delimiter: str) -> tuple[str, str]:
    """Return the text as RFC 4180 has it, which is all that Polars reads, and its separator of one byte."""
    if delimiter == " ":
        text = pl.Series([text]).str.replace_all(r"(?m)^[ \t]+|[ \t]+$", "").str.replace_all(r"[ \t]+", " ").item()
    elif len(delimiter.encode()) > 1:
        text, delimiter = text.replace(delimiter, _UNIT_SEPARATOR), _UNIT_SEPARATOR
    return (_with_sound_quotes(text, delimiter) if '"' in text else text), delimiter


def _with_sound_quotes(text: str, separator: str) -> str:
    r"""Double the quotes that are written as \", and those that open no field, as in `12" single`."""
    ends = rf"\x{ord(separator):02x}\n"
    field = f'(?:{_QUOTED}|[^"{ends}]*)'
    sound = rf"\A{field}(?:[{ends}]{field})*\z"
    if pl.Series([text]).str.contains(sound).item():
        return text
    padding = "" if separator == " " else " *"
    standard = f"(?P<standard>{_QUOTED})"
    escaped = r'(?P<escaped>"[^"\\]*(?:\\.[^"\\]*)*")'
    # A cell such as "a \", b" fits both forms, so the rest of the text says which comes first.
    quoted = f"{escaped}|{standard}" if re.search(rf'\\"[^"{ends}]', text) else f"{standard}|{escaped}"
    with_quote = f'(?<![^{ends}])(?:{padding}(?:{quoted}){padding}(?![^{ends}])|[^"{ends}]*"[^{ends}]*)'

    def repaired(cell: re.Match) -> str:
        if cell["escaped"]:
            return re.sub(r"\\.", lambda pair: '""' if pair[0] == '\\"' else pair[0], cell["escaped"])
        return cell["standard"] or '"' + cell[0].replace('"', '""') + '"'

    return re.sub(with_quote, repaired, text, flags=re.DOTALL)
