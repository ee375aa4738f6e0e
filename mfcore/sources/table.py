"""What every reader returns, and finding the table in a grid of cells that may have a title or a header."""

import re
from dataclasses import dataclass
from statistics import mode

import polars as pl

from mfcore.sources.names import count_usual, plain

HEAD_ROWS = 200  # The layout and the columns are judged by this many rows.
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")


@dataclass(frozen=True)
class Table:
    name: str
    rows: pl.DataFrame
    lines: pl.Series  # Where each row starts in its file, or its number where there are no lines.
    faults: pl.Series  # Why the row could not be split into its columns, or null.
    has_header: bool = True
    ends_mid_line: bool = False

    @classmethod
    def of(cls, name: str, rows: pl.DataFrame, rows_before: int = 0) -> "Table":
        rows.columns = distinct_names(rows.columns)
        return cls(
            name,
            rows,
            pl.int_range(1, len(rows) + 1, eager=True) + rows_before,
            pl.repeat(None, len(rows), dtype=pl.String, eager=True),
        )

    def filter(self, keep: pl.Series) -> "Table":
        if keep.all():
            return self
        rows, lines, faults = self.rows.filter(keep), self.lines.filter(keep), self.faults.filter(keep)
        return Table(self.name, rows, lines, faults, self.has_header, self.ends_mid_line)

    def followed_by(self, other: "Table") -> "Table":
        rows = pl.concat([self.rows, other.rows], how="diagonal")
        lines, faults = pl.concat([self.lines, other.lines]), pl.concat([self.faults, other.faults])
        return Table(self.name, rows, lines, faults, self.has_header, other.ends_mid_line)


def distinct_names(names: list[str]) -> list[str]:
    """Names that SQL can tell apart. A column without one is called column1, column2 and so on."""
    taken: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or f"column{position}"
        while name.lower() in taken:
            name += "_"
        taken[name.lower()] = name
    return list(taken.values())


def from_grid(
    name: str, grid: pl.DataFrame, lines: pl.Series, widths: list[int], named: list[str], guess_header: bool
) -> Table:
    """The table in a grid of text. `widths` counts the fields of the first rows, and `named` are columns to expect."""
    head = [[(cell or "").strip() for cell in row] for row in grid.head(len(widths)).rows()]
    filled = [number for number, row in enumerate(head) if any(row)]
    if not filled:
        return Table.of(name, pl.DataFrame())
    start, has_header = _find_start([head[number] for number in filled], named, guess_header)
    start = filled[start]
    width = widths[start] if has_header else mode(widths[number] for number in filled if number >= start)
    body, lines = grid[start + has_header :], lines[start + has_header :]
    rows = body[:, :width]
    rows.columns = distinct_names(head[start][:width] if has_header else [""] * width)
    too_long = pl.any_horizontal(pl.repeat(False, pl.len()), *map(_is_filled, grid.columns[width:]))
    faults = body.select(pl.when(too_long).then(pl.lit(f"more than {width} fields"))).to_series()
    table = Table(name, rows, lines, faults, has_header)
    # Blank rows and repeats of the header show in the first column, which spares a look at all the others.
    first = body.to_series().fill_null("")
    suspects = ((first < "!") | ((first == (grid.item(start, 0) or "")) & has_header)).arg_true()
    if suspects.is_empty():
        return table
    is_header = pl.all_horizontal(
        has_header, *(pl.nth(at).str.strip_chars().fill_null("") == cell for at, cell in enumerate(head[start]))
    )
    is_padding = body[suspects].select(is_header | ~pl.any_horizontal(map(_is_filled, grid.columns))).to_series()
    return table.filter(pl.repeat(True, len(body), eager=True).scatter(suspects.filter(is_padding), False))


def _is_filled(column: str) -> pl.Expr:
    return pl.col(column).str.strip_chars().fill_null("") != ""


def _find_start(rows: list[list[str]], named: list[str], guess_header: bool) -> tuple[int, bool]:
    """The first row below any title, and whether it is a header."""
    wanted = {plain(name) for name in named if not name.isdigit()} - {"", "none"}
    usual_size = mode(sum(map(bool, row)) for row in reversed(rows))
    best = most_names = full_rows = 0
    for number, row in enumerate(rows[:30]):
        names = count_usual(row) + sum(plain(cell) in wanted for cell in row)
        has_number, size = any(map(_NUMBER.fullmatch, row)), sum(map(bool, row))
        # One usual name is too little in a row that could be data, such as "tt01,Up,Movie".
        is_doubtful = has_number or full_rows or (size > 1 and any(map(count_usual, rows[number + 1 : number + 2])))
        if names > max(most_names, bool(is_doubtful)) and size >= min(2, usual_size):
            best, most_names = number, names
        full_rows += size >= usual_size
        if full_rows > 3 or (size >= usual_size > 2 and has_number):
            break  # The data has begun.
    if most_names:
        return best, True
    start = next(number for number, row in enumerate(rows) if not _is_title(row, usual_size))
    return start, guess_header and _is_unlike(rows[start], rows[start + 1 :])


def _is_title(row: list[str], usual_size: int) -> bool:
    cells = [cell for cell in row if cell]
    return len(cells) < usual_size and (
        cells[0].startswith("#") or (len(cells) == 1 and not _NUMBER.fullmatch(cells[0]))
    )


def _is_unlike(first: list[str], others: list[list[str]]) -> bool:
    """Whether a row has words where the others have numbers, and shares nothing with them."""
    is_short = any(column[0] == "" and all(column[1:]) for column in list(zip(first, *others, strict=True))[1:])
    if not others or is_short or any(map(_NUMBER.fullmatch, first)):
        return False
    evidence = False
    for cell, column in zip(first, zip(*others, strict=True), strict=True):
        if cell:
            has_digit = any(map(str.isdigit, cell))
            if cell in column or (
                has_digit and re.sub(r"\d", "", cell) in {re.sub(r"\d", "", other) for other in column}
            ):
                return False
            unlike = [_NUMBER.fullmatch(other) or (not has_digit and re.search(r"\d", other)) for other in column]
            evidence |= sum(map(bool, unlike)) > 0.8 * sum(map(bool, column))
    return evidence
