"""JSON and JSON Lines, which DuckDB parses. Cells are text, so that a long id keeps its digits."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.names import names_for_role
from mfcore.sources.scratch import query_scratch
from mfcore.sources.table import HEAD_ROWS, MAX_COLUMNS, Reader, Table, distinct_names
from mfcore.sources.text import TextFile
from mfcore.sql import quoted_text

PIECE_CHARACTERS = 2**24
PIECE_RECORDS = 1_000_000
LONGEST_DOCUMENT = 2**29  # Characters.
MAX_SHAPES = 10_000  # The columns are those of a piece's commonest shapes of record.
MAX_NESTED_KEYS = 100  # An object with more keys than this in all is data, and stays one column.
_LONE_SURROGATE = r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f].."
_OBJECTS = "(SELECT line, if(record ^@ '{' AND json_valid(record), record, NULL) AS record FROM frame)"
Fields = dict[str, tuple[str, ...]]  # Each column's name, and the keys that lead to it.


def is_json(start: str) -> bool:
    return _is_json_lines(start) or bool(re.match(r'\s*(\{\s*["}]|\[\s*[\[\]{])', start))


def open_json(file: TextFile, start: str) -> Reader:
    """Open a file of JSON or JSON Lines. `start` is the file's first text."""
    name = str(file.path)
    document = None if _is_json_lines(start) else _records_of_document(file)

    def batches() -> Iterator[pl.DataFrame]:
        return _records_of_lines(file) if document is None else document.iter_slices(PIECE_RECORDS)

    def pieces(names: list[str]) -> Iterator[Table]:
        for number, records in enumerate(batches()):
            if number and not file.hints.reads_all:
                _refuse_late_keys(name, fields, records)
            table = _extract(name, records, {column: fields[column] for column in names})
            file.check_decoded(table)
            yield replace(table, ends_mid_line=document is None and records["ends_mid_line"][0])

    if (first := next(batches(), None)) is None:
        return Reader.of(Table.of(name, pl.DataFrame()))
    others = islice(batches(), 1, None) if file.hints.reads_all else iter([])
    fields = _find_fields(name, chain([first], others))
    return Reader(_extract(name, first.head(HEAD_ROWS), fields), pieces)


def _is_json_lines(start: str) -> bool:
    lines = start.strip().split("\n", 5)[:5]
    is_document = lines[0].startswith("[") or lines[0].endswith(("[", "{"))
    return len(lines) > 1 and not is_document and any(map(_is_record, lines))


def _is_record(line: str) -> bool:
    try:
        return line.lstrip()[:1] == "{" and bool(json.loads(line.rstrip(", "), strict=False))
    except (ValueError, RecursionError):
        return False


def _repaired(text: str) -> pl.Series:
    """Return the text without raw tabs and halves of emoji, which reviews do hold and DuckDB refuses."""
    return pl.Series("record", [text.replace("\t", " ")]).str.replace_all(_LONE_SURROGATE, "${1}")


def _records_of_lines(file: TextFile) -> Iterator[pl.DataFrame]:
    lines_before = rows_before = 0
    for text in file.pieces(PIECE_CHARACTERS):
        lines = _repaired(text).str.split("\n").explode().str.strip_chars().str.strip_chars_end(",")
        records = lines.to_frame().with_row_index("line", lines_before + 1).filter(pl.col("record") != "")
        if len(records):
            yield records.with_columns(ends_mid_line=not text.endswith("\n"))
        lines_before += len(lines) - 1
        rows_before += len(records)
        file.check_filled(lines_before, rows_before)


def _records_of_document(file: TextFile) -> pl.DataFrame:
    length, last = file.measure(LONGEST_DOCUMENT)  # First, so that a refusal takes little memory.
    if length > LONGEST_DOCUMENT:
        raise InputError(f"{file.path} is one document of over {LONGEST_DOCUMENT:,} characters. Save it as JSON Lines.")
    if last not in "]}":
        raise InputError(f"{file.path} is not valid JSON, or is cut short: it does not end in a bracket.")
    text = _repaired(file.start(length))
    records = None
    if text.str.contains(r"\A\s*\[").item():
        query = "SELECT json_extract_string(record, '$[*]') FROM frame WHERE json_valid(record)"
        if len(rows := query_scratch(query, text.to_frame())):
            records = rows.item().fill_null("null")  # DuckDB's own unnest takes ten times as long as all the rest.
    if records is None:
        records = pl.Series(list(map(json.dumps, _unwrapped(str(file.path), text.item()))), dtype=pl.String)
    return records.to_frame("record").with_row_index("line", 1)


def _unwrapped(name: str, text: str) -> list[Any]:
    """Return the records of a document that is no plain array."""
    try:
        document = json.loads(text, parse_float=str, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON, or is cut short: {error}.") from None
    if not isinstance(document, dict):
        return document
    parts = list(document.values())
    wrapped = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(wrapped) == 1:  # {"data": [...]}
        return wrapped[0]
    if 0 < len(parts) <= MAX_COLUMNS and all(isinstance(part, dict) for part in parts):  # By column, as in pandas.
        return [{key: cells.get(row) for key, cells in document.items()} for row in parts[0]]
    return [document]


def _find_fields(name: str, batches: Iterator[pl.DataFrame]) -> Fields:
    query = f"""
        SELECT json_structure(record)::VARCHAR AS shape, min(line) AS line FROM {_OBJECTS} WHERE record NOT NULL
        GROUP BY shape ORDER BY count(*) DESC, line LIMIT {MAX_SHAPES}"""
    shapes = pl.concat(query_scratch(query, records["line", "record"]) for records in batches)
    objects = [json.loads(shape) for shape in shapes.sort("line")["shape"] if shape[0] == "{"]
    kinds = dict(_leaves(objects))
    if len(kinds) > MAX_COLUMNS or (kinds and all(isinstance(kind, list) for kind in kinds.values())):
        raise InputError(
            f'{name} must hold one JSON object a row, such as {{"user": 1, "item": 2, "rating": 5}}, '
            f"with at most {MAX_COLUMNS:,} different keys in all."
        )
    paths = list(kinds) or [("",)]
    return dict(zip(distinct_names([".".join(path) for path in paths]), paths, strict=True))


def _leaves(shapes: list[dict[str, Any]], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path to each value that becomes a column, and its kind."""
    kinds_of_key = defaultdict(list)
    for shape in shapes:
        for key, kind in shape.items():
            kinds_of_key[key].append(kind)
    for key, kinds in kinds_of_key.items():
        objects = [kind for kind in kinds if isinstance(kind, dict)]
        is_opened = bool(objects) and len(set().union(*objects)) <= MAX_NESTED_KEYS
        if is_opened:
            yield from _leaves(objects, (*above, key))
        if not is_opened or len(objects) + kinds.count("NULL") < len(kinds):
            yield (*above, key), kinds[-1]


def _refuse_late_keys(name: str, fields: Fields, records: pl.DataFrame) -> None:
    """Refuse a rating or time that only later records have.

    Columns are chosen from the first piece, so it would be lost.
    """
    later = list(_find_fields(name, iter([records])))
    for role in ("rating", "weight", "time", "event"):
        if (late := names_for_role(later, role)) and not names_for_role(list(fields), role):
            raise InputError(
                f"{name}: {late[0]} first appears after line {records['line'][0]:,}, too late to be chosen. "
                "Give the first row that key too, if only as null."
            )


def _json_pointer(path: tuple[str, ...]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def _extract(name: str, records: pl.DataFrame, fields: Fields) -> Table:
    """Return the records' values for these fields, as a table of text."""
    pointers = map(_json_pointer, fields.values())
    cells = f"json_extract_string(record, [{', '.join(map(quoted_text, pointers))}])"
    query = f"SELECT record IS NULL AS is_bad, {cells} AS cells FROM {_OBJECTS}"
    found = query_scratch(query, records["line", "record"])
    rows = found.select(pl.col("cells").list.get(at, null_on_oob=True).alias(name) for at, name in enumerate(fields))
    faults = found.select(pl.when("is_bad").then(pl.lit("not a JSON object", pl.Categorical))).to_series()
    return Table(name, rows, records["line"].cast(pl.Int64), faults)
