"""Any table, saved in any way and split over any files, loads as the same events. Any bytes load or are refused."""

import csv
import gzip
import io
import sqlite3
from contextlib import closing, suppress
from datetime import datetime, timedelta

import ingest_helpers
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from ingest_helpers import Site

from mfcore.errors import InputError
from mfcore.sources.cleaning import clean
from mfcore.sources.find import one_source
from mfcore.sources.settings import SourceSettings
from mfcore.sql import connect, query_frame

COLUMNS = ["user_id", "item_id", "event_type", "quantity", "timestamp"]
IDS = st.sampled_from(["007", "7", "NA", "1e5", "用户", "a'b", "x,y;z", '12" single', "a\nb", "12345678901234567890"])
TIMES = st.integers(0, 10**8).map(lambda seconds: datetime(2020, 1, 1) + timedelta(seconds=seconds))
EVENTS = st.tuples(IDS, IDS, st.sampled_from(["view", "purchase"]), st.sampled_from([1.0, 2.5, -3.0, 1200.0]), TIMES)
FILLER = [(f"u{n}", "i", "view", 1.0, datetime(2020, 1, 1)) for n in range(10)]


def as_delimited(delimiter, encoding, ending, quoting=csv.QUOTE_MINIMAL, pack=bytes):
    def write(frame, path):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerows([COLUMNS, *frame.rows()])
        path.write_bytes(pack(text.getvalue().replace("\n", ending).encode(encoding)))

    return write


def as_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE events ({', '.join(COLUMNS)})")
        database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", frame.cast({"timestamp": str}).rows())


def as_duckdb(frame, path):
    with connect(path) as database:
        query_frame(database, "CREATE TABLE events AS FROM frame", frame)


def as_workbook(frame, path):
    frame.write_excel(path.with_suffix(".xlsx"))


WRITERS = [
    as_delimited(",", "utf-8", "\n"),
    as_delimited(";", "utf-8-sig", "\r\n", csv.QUOTE_ALL),
    as_delimited("\t", "utf-16", "\r\n"),
    as_delimited("|", "utf-8", "\r", pack=gzip.compress),
    *(pl.DataFrame.write_json, pl.DataFrame.write_ndjson, pl.DataFrame.write_parquet),
    *(as_sqlite, as_duckdb, as_workbook),
]
# Each file: how it is saved, and where it starts and ends as shares of the table. Files may overlap.
FILES = st.lists(st.tuples(st.sampled_from(WRITERS), st.floats(0, 1), st.floats(0, 0.5)), min_size=1, max_size=4)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(EVENTS, min_size=5, max_size=20, unique=True), FILES)
def test_any_table_in_any_files_gives_the_same_events(tmp_path_factory, drawn, files):
    site, table = Site(tmp_path_factory.mktemp("any")), drawn + FILLER
    (folder := site.folder / "exports").mkdir()
    frame = pl.DataFrame(table, COLUMNS, orient="row")
    edges = [0, *sorted(int(start * len(table)) for _, start, _ in files[1:]), len(table)]
    for number, (write, _, overlap) in enumerate(files):
        write(frame[edges[number] : edges[number + 1] + 1 + int(overlap * len(table))], folder / f"part{number}")
    site.load(folder, implicit=True)
    assert sorted(site.sql("SELECT user_id, item_id, event_type, value, occurred_at FROM events")) == sorted(table)


TABLE = [(user, f'"{item}"', value, "15/03/2024 10:00") for user, item, value in ingest_helpers.rows(12)]
SEEDS = [
    ingest_helpers.csv(TABLE, "user,item,rating,date").encode(),
    ingest_helpers.csv(TABLE, "", "::").encode(),
    pl.DataFrame(TABLE, ["user", "item", "rating", "date"], orient="row").write_ndjson().encode(),
    pl.DataFrame(TABLE, ["user", "item", "rating", "date"], orient="row").write_json().encode(),
]
SCRAPS = [
    b"",
    *(bytes([byte]) for byte in b'"\\,;: \t\r\n{}[]*^$.-0\xff\0'),
    b"\xef\xbb\xbf",
    b"null",
    b"9" * 25,
    b"1e999",
]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), st.sampled_from(SCRAPS)), min_size=1, max_size=6)


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(SEEDS), EDITS)
def test_damaged_text_loads_or_is_refused(tmp_path_factory, content, edits):
    for place, length, scrap in edits:
        start = int(place * len(content))
        content = content[:start] + scrap + content[start + length :]
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(content)
    pieces = []
    with suppress(InputError):
        cleaned = clean(one_source(path), SourceSettings(), pieces.append)
        assert sum(map(len, pieces)) + len(cleaned.rejects) == cleaned.row_count
        assert all(piece["value"].is_finite().all() and not piece["user_id"].has_nulls() for piece in pieces)
