"""JSON and JSON Lines as a table of text. Whole numbers keep their digits, which a long id needs."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.table import Table, distinct_names
from mfcore.sql import Connection, connect, query_frame, quoted_text

_LONE_SURROGATE = r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f].."


def is_json_lines(text: str) -> bool:
    lines = text[: 2**20].strip().split("\n", 5)[:5]
    is_document = lines[0].startswith("[") or lines[0].endswith(("[", "{"))
    return len(lines) > 1 and not is_document and any(map(_is_record, lines))


def _is_record(line: str) -> bool:
    try:
        return line.lstrip()[:1] == "{" and bool(json.loads(line.rstrip(", "), strict=False))
    except (ValueError, RecursionError):
        return False


def read_json(name: str, text: str) -> Table:
    # DuckDB refuses raw tabs and half an emoji, which reviews do hold.
    text = pl.Series([text.replace("\t", " ")]).str.replace_all(_LONE_SURROGATE, "${1}").item()
    with connect() as connection:
        texts = pl.Series([text]).str.split("\n").explode() if is_json_lines(text) else _records(connection, name, text)
        records = texts.str.strip_chars().str.strip_chars_end(",").to_frame("record").with_row_index("line", 1)
        query_frame(
            connection,
            """CREATE TABLE records AS SELECT line, if(record ^@ '{' AND json_valid(record), record, NULL) AS record
            FROM frame""",
            records.filter(pl.col("record") != ""),
        )
        shapes = connection.sql(
            "SELECT json_structure(record) AS shape FROM records WHERE record NOT NULL GROUP BY 1 ORDER BY min(line)"
        ).fetchall()
        fields = dict(field for (shape,) in shapes if shape[0] == "{" for field in _fields(json.loads(shape)))
        if fields and all(isinstance(kind, list) for kind in fields.values()):
            raise InputError(f'{name} must hold one JSON object a row, such as {{"user": 1, "item": 2, "rating": 5}}.')
        paths = list(fields) or [("",)]
        pointers = ("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path) for path in paths)
        cells = f"json_extract_string(record, [{', '.join(map(quoted_text, pointers))}])"
        found = pl.DataFrame(connection.sql(f"SELECT line, record IS NULL AS is_bad, {cells} AS cells FROM records"))
    rows = found.select(pl.col("cells").list.get(at, null_on_oob=True).alias(str(at)) for at in range(len(paths)))
    rows.columns = distinct_names([".".join(path) for path in paths])
    faults = found.select(pl.when("is_bad").then(pl.lit("not a JSON object"))).to_series()
    return Table(name, rows, found["line"].cast(pl.Int64), faults)


def _fields(shape: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path to each value that is no object, and its kind."""
    for key, kind in shape.items():
        yield from _fields(kind, (*above, key)) if isinstance(kind, dict) else [((*above, key), kind)]


def _records(connection: Connection, name: str, text: str) -> pl.Series:
    """The rows of a whole document, each as JSON."""
    if text.lstrip().startswith("["):
        query = "SELECT json_extract_string(document, '$[*]') FROM frame WHERE json_valid(document)"
        if len(rows := query_frame(connection, query, pl.DataFrame({"document": text}))):
            return rows.item().fill_null("null")  # DuckDB's own unnest takes ten times as long as all the rest.
    try:
        document = json.loads(text, parse_float=str, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON, or is cut short: {error}.") from None
    if isinstance(document, dict):
        parts = list(document.values())
        wrapped = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
        if len(wrapped) == 1:  # {"data": [...]}
            document = wrapped[0]
        elif parts and all(isinstance(part, dict) for part in parts):  # Column by column, as pandas writes it.
            document = [{key: cells.get(row) for key, cells in document.items()} for row in parts[0]]
        else:
            document = [document]
    return pl.Series(list(map(json.dumps, document)), dtype=pl.String)
