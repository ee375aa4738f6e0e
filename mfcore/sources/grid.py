"""Finding the table in a grid of cells that may have a title, a header and empty rows."""

import re
from dataclasses import dataclass
from statistics import mode

import polars as pl

from mfcore.sources.names import count_usual_names, normalised
from mfcore.sources.table import Hints, Table, distinct_names

_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")


@dataclass(frozen=True)
class Layout:
    """Where the table lies in a grid. A grid's columns are named by position, from "0", beside a column `line`."""

    names: list[str]
    header: list[str]  # The header's cells, or nothing.
    first_line: int

    def positions(self, names: list[str]) -> list[str]:
        """Return the grid's columns that hold the table's columns of these names."""
        return [str(self.names.index(name)) for name in names]

    def table(self, source: str, grid: pl.DataFrame) -> Table:
        """Return the rows of data in a grid, which may hold only some of the columns."""
        grid = grid.slice(grid["line"].search_sorted(self.first_line))
        grid = self._without_padding(grid)
        width, positions = len(self.names), grid.drop("line").columns
        rows = grid.select(pl.col(at).alias(self.names[int(at)]) for at in positions if int(at) < width)
        spare = [at for at in positions if int(at) >= width and grid[at].count()]
        faults = pl.repeat(None, len(grid), dtype=pl.Categorical, eager=True)
        if spare:
            is_long = grid.select(pl.any_horizontal(map(_is_filled, spare))).to_series()
            faults = faults.scatter(is_long.arg_true(), f"more than {width} fields")
        return Table(source, rows, grid["line"], faults, has_header=bool(self.header))

    def _without_padding(self, grid: pl.DataFrame) -> pl.DataFrame:
        """Leave out empty rows and repeats of the header. One column shows where they may be."""
        first, *_ = positions = grid.drop("line").columns
        named = [at for at in positions if int(at) < len(self.header)]
        may_be_padding = grid[first].is_null() | (grid[first] < "!")  # Only white space sorts before "!".
        if named:
            may_be_padding |= grid[first].str.starts_with(self.header[int(first)] or " ")
        suspects = grid.filter(may_be_padding)
        if suspects.is_empty():
            return grid
        is_header = pl.all_horizontal(bool(named), *(_text(at) == self.header[int(at)] for at in named))
        is_padding = suspects.select(is_header | ~pl.any_horizontal(map(_is_filled, positions))).to_series()
        return grid.filter(~may_be_padding.clone().scatter(may_be_padding.arg_true(), is_padding))


def find_layout(head: pl.DataFrame, widths: list[int], hints: Hints) -> Layout | None:
    """Find the table by a grid's first rows, which have these numbers of fields. An empty grid has no layout."""
    rows = [[(cell or "").strip() for cell in row] for row in head.drop("line").head(len(widths)).rows()]
    filled = [number for number, row in enumerate(rows) if any(row)]
    if not filled:
        return None
    filled_rows = [rows[number] for number in filled]
    first, has_header = _find_start(filled_rows, list(hints.columns), guess_header=not hints.is_id_list)
    start = filled[first]
    if has_header:
        header = rows[start][: widths[start]]
        return Layout(distinct_names(header), header, head["line"][start] + 1)
    width = mode(widths[number] for number in filled if number >= start)
    return Layout(distinct_names([""] * width), [], head["line"][start])


def _text(column: str) -> pl.Expr:
    return pl.col(column).str.strip_chars().fill_null("")


def _is_filled(column: str) -> pl.Expr:
    return _text(column) != ""


def _find_start(rows: list[list[str]], named: list[str], guess_header: bool) -> tuple[int, bool]:
    """Return the first row below any title, and whether it is a header."""
    wanted = {normalised(name) for name in named if not name.isdigit()} - {"", "none"}
    usual_size = mode(sum(map(bool, row)) for row in reversed(rows))
    best = most_names = full_rows = 0
    for number, row in enumerate(rows[:30]):
        names = count_usual_names(row) + sum(normalised(cell) in wanted for cell in row)
        has_number, size = any(map(_NUMBER.fullmatch, row)), sum(map(bool, row))
        # One usual name is too little in a row that could be data, such as "tt01,Up,Movie".
        next_row_has_names = any(map(count_usual_names, rows[number + 1 : number + 2]))
        could_be_data = has_number or full_rows or (size > 1 and next_row_has_names)
        fewest_names = 2 if could_be_data else 1
        if names > most_names and names >= fewest_names and size >= min(2, usual_size):
            best, most_names = number, names
        full_rows += size >= usual_size
        if full_rows > 3 or (size >= usual_size > 2 and has_number):
            break  # The data has begun.
    if most_names:
        return best, True
    start = next(number for number, row in enumerate(rows) if not _is_title(row, usual_size))
    return start, guess_header and _looks_like_header(rows[start], rows[start + 1 :])


def _is_title(row: list[str], usual_size: int) -> bool:
    cells = [cell for cell in row if cell]
    if len(cells) >= usual_size:
        return False
    is_comment = cells[0].startswith("#")
    is_lone_text = len(cells) == 1 and not _NUMBER.fullmatch(cells[0])
    return is_comment or is_lone_text


def _looks_like_header(first: list[str], others: list[list[str]]) -> bool:
    """Return whether a row has words where the others have numbers, and shares nothing with them."""
    is_short = any(column[0] == "" and all(column[1:]) for column in list(zip(first, *others, strict=True))[1:])
    if not others or is_short or any(map(_NUMBER.fullmatch, first)):
        return False
    evidence = False
    for cell, column in zip(first, zip(*others, strict=True), strict=True):
        if not cell:
            continue
        has_digit = any(map(str.isdigit, cell))
        # An id such as u17 is like the u3 and u250 below it.
        is_like_an_id = has_digit and _without_digits(cell) in map(_without_digits, column)
        if cell in column or is_like_an_id:
            return False
        unlike = [_NUMBER.fullmatch(other) or (not has_digit and re.search(r"\d", other)) for other in column]
        evidence |= sum(map(bool, unlike)) > 0.8 * sum(map(bool, column))
    return evidence


def _without_digits(cell: str) -> str:
    return re.sub(r"\d", "", cell)
