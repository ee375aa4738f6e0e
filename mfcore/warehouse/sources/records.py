"""JSON and JSON Lines as a table of text. Numbers keep their digits, which a long id needs."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from mfcore.errors import InputError
from mfcore.warehouse.sources.table import Table

_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False).decode


def is_json_lines(text: str) -> bool:
    lines = text[: 2**20].strip().split("\n", 5)[:5]
    is_document = lines[0].startswith("[") or lines[0].endswith(("[", "{"))
    return len(lines) > 1 and not is_document and any(line.lstrip()[:1] == "{" and _record(line) for line in lines)


def read_json(name: str, text: str) -> Table:
    records = _line_records(text) if is_json_lines(text) else _document_records(name, text)
    frames, lines, faults = [], [], []
    while batch := list(islice(records, 100_000)):
        flat = [_flatten(record or {}) for _, record in batch]
        keys = dict.fromkeys(key for record in flat for key in record) or {"": None}
        frames.append(pl.DataFrame([pl.Series(key, [record.get(key) for record in flat], pl.String) for key in keys]))
        lines += [line for line, _ in batch]
        faults += ["not a JSON object" if record is None else None for _, record in batch]
    table = Table.of(name, pl.concat(frames, how="diagonal") if frames else pl.DataFrame())
    return Table(name, table.rows, pl.Series(lines, dtype=pl.Int64), pl.Series(faults, dtype=pl.String))


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = _decode(line.rstrip(", "))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _line_records(text: str) -> Iterator[tuple[int, dict[str, Any] | None]]:
    return ((number, _record(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _document_records(name: str, text: str) -> Iterator[tuple[int, dict[str, Any] | None]]:
    try:
        document = _decode(text)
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
    rows = (record for record in document if isinstance(record, dict))
    if document and all(isinstance(cell, list) for row in rows for cell in row.values()):
        raise InputError(f'{name} must hold one JSON object a row, such as {{"user": 1, "item": 2, "rating": 5}}.')
    return ((number, record if isinstance(record, dict) else None) for number, record in enumerate(document, 1))


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, str | None]:
    flat: dict[str, str | None] = {}
    for key, value in record.items():
        if value is None or isinstance(value, str):
            flat[prefix + key] = value
        elif isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = json.dumps(value, ensure_ascii=False)
    return flat
