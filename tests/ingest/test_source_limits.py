"""Small files that stand for huge ones are refused, or cost nothing."""

import gzip
import json

import pytest
import xlsxwriter
from ingest_helpers import HEADER, csv, rows

ROWS = rows()


def test_a_stray_cell_far_out_in_a_workbook(site):
    with xlsxwriter.Workbook(path := site.folder / "ratings.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate([HEADER.split(","), *ROWS]):
            sheet.write_row(number, 0, row)
        sheet.write("ZZ1048576", "x")
    assert "row 1,048,576 and column ZZ" in site.refusal(path)


def test_json_with_another_nested_key_in_each_row(site):
    records = ({"user": u, "item": i, "rating": v, "seen": {f"key{u}-{i}": 1}} for u, i, v in rows(3000))
    assert site.load(site.write("\n".join(map(json.dumps, records)))).added == 3000


@pytest.mark.parametrize(
    ("limit", "content", "cause"),
    [
        ("text.LONGEST_LINE", csv(ROWS) + "a" * 2**21, "a line longer than"),
        ("records.LONGEST_DOCUMENT", json.dumps([{"user": 1}] * 1000), "Save it as JSON Lines"),
        ("text.MAX_EMPTY_LINES", csv(ROWS) + "\n" * 5000, "empty lines"),
    ],
    ids=["line", "document", "empty lines"],
)
def test_text_past_a_limit(site, monkeypatch, limit, content, cause):
    monkeypatch.setattr(f"mfcore.sources.{limit}", 1000)
    assert cause in site.refusal(site.write(gzip.compress(content.encode())))


def test_endless_bad_rows_are_not_read_to_the_end(site, monkeypatch):
    monkeypatch.setattr("mfcore.sources.cleaning.REJECTS_BEFORE_GIVING_UP", 1000)
    monkeypatch.setattr("mfcore.sources.delimited.PIECE_CELLS", 40_000)
    message = site.refusal(site.write(csv(ROWS) + "1,1,bad\n" * 100_000))
    assert "In all, 1,2" in message
