"""The same ratings, however they were saved, give the same warehouse."""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import datetime

import duckdb
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from ingest_helpers import HEADER, csv, rows

from mfcore.sources.times import as_times

ROWS = rows()
CLEAN = csv(ROWS)
FRAME = pl.DataFrame(ROWS, HEADER.split(","), orient="row")
RECORDS = FRAME.to_dicts()

TEXTS = {
    "no header": csv(ROWS, ""),
    "tabs": csv(ROWS, delimiter="\t"),
    "pipes": csv(ROWS, "", "|"),
    "double colons": csv(ROWS, "", "::"),
    "aligned with spaces": csv(ROWS, "", "   "),
    "decimal commas": csv(ROWS, "", ";").replace(".", ","),
    "spaces and decimal commas": csv(ROWS, "", " ").replace(".", ","),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": 'Ratings, as of "March"\n\nExported,2024-03-01\n' + CLEAN,
    "title and no header": "My ratings\n" + csv(ROWS, ""),
    "empty rows": CLEAN.replace("\n", "\n\n , ,\n"),
    "padded and quoted": "".join(f' "{user}" , {item} ,"{value}"\n' for user, item, value in ROWS),
    "joined files": csv(ROWS[:9]) + "\ufeff" + csv(ROWS[9:]),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "pandas index": csv([(n, *row) for n, row in enumerate(ROWS)], ",who,what,mark"),
    "float ids": csv([(f"{user}.0", item, value) for user, item, value in ROWS]),
    "other names and order": csv([(v, "x", i, u) for u, i, v in ROWS], "Book-Rating,note,ISBN,User-ID"),
    "unknown names": csv(ROWS, "kunde,artikel,note"),
    "Excel's Unicode text": csv(ROWS, delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows text in an unused column": csv([(*row, "café") for row in ROWS], HEADER + ",clé").encode("cp1252"),
    "backslash quotes": csv([(u, i, r'"so \"good\", really"', v) for u, i, v in ROWS], "user,item,review,rating"),
    "a quoted path": csv([(u, i, '"C:\\"', '2" pin', v) for u, i, v in ROWS], "user,item,path,what,rating"),
    "RecBole": csv([(i, u, v) for u, i, v in ROWS], "item_id:token,user_id:token,rating:float", "\t"),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON": json.dumps(RECORDS, indent=2),
    "wrapped JSON": json.dumps({"count": 24, "data": RECORDS}),
    "JSON Lines": FRAME.write_ndjson(),
    "JSON by column": pd.DataFrame(RECORDS).to_json(),
    "nested JSON": "\n".join(json.dumps({"user": {"id": int(u)}, "asin": i, "overall": v}) for u, i, v in ROWS),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_as_people_save_it(site, form):
    loaded = site.load(site.write(TEXTS[form]))
    assert (site.ratings(), loaded.rejected) == (sorted(ROWS), 0)


def test_every_container_is_the_same_content(site):
    numbered = FRAME.cast({"user_id": pl.Int32, "item_id": pl.Float64})
    numbered.write_parquet(site.folder / "r[1].parquet")
    numbered.write_excel(site.folder / "r.xlsx", position="B3")
    with closing(sqlite3.connect(site.folder / "r.db")) as database, database:
        database.execute("CREATE TABLE votes (user_id, item_id, rating INTEGER)")
        database.executemany("INSERT INTO votes VALUES (?, ?, ?)", ROWS)
    with duckdb.connect(site.folder / "r.duckdb") as database:
        database.execute("CREATE TABLE votes AS FROM read_csv(?)", [str(site.write(CLEAN))])
    first = site.load(site.write(CLEAN, "it's a *.csv"))
    frames = {"polars": numbered, "lazy": FRAME.lazy(), "pandas": pd.DataFrame(RECORDS).astype({"user_id": "Int64"})}
    again = site.load(*(site.folder / name for name in ("r[1].parquet", "r.xlsx", "r.db", "r.duckdb")), frames=frames)
    assert (again.added, again.ratings_key) == (0, first.ratings_key)
    assert "Skipped, as the same content is already loaded: 7 sources" in again.notes[0]


def test_a_database_needs_its_table_and_a_new_query_replaces_the_old(site):
    path = site.folder / "shop.duckdb"
    with duckdb.connect(path) as database:
        database.execute('CREATE TABLE "my votes" AS FROM read_csv(?)', [str(site.write(CLEAN))])
        database.execute("CREATE TABLE other (a INT)")
    assert "--table" in site.refusal(path)
    assert site.load(path, table="my votes").added == 24
    assert site.load(path, query='FROM "my votes" WHERE user_id > 1;').removed == 4
    assert "nowhere" in site.refusal(path, query="FROM nowhere")


def test_a_workbook_with_two_tables_asks_which(site):
    path = site.folder / "r.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        FRAME.write_excel(workbook, "2023")
        FRAME.with_columns(item_id=pl.col("item_id").cast(int) + 9780306406000).write_excel(workbook, "2024")
    assert "--table" in site.refusal(path)
    site.load(path, table="2024")
    assert site.ratings()[0][1] == "9780306406101"


@pytest.mark.parametrize(
    "spelling",
    [
        *("1710511500", "1710511500000", "1710511500000000000", "1710511500.0", "20240315140500", "45366.58680556"),
        "2460385.086805556",
        *("2024-03-15 14:05:00", "2024-03-15T15:05:00+01:00", "2024-03-15 14:05:00+00", "2024/03/15 14:05"),
        *("15.03.2024 14:05", "3/15/24 2:05 PM", '"March 15th, 2024 14:05"', "15 Mar 2024 14:05:00 UTC"),
    ],
)
def test_time_spellings(spelling):
    times = as_times(pl.Series([spelling.strip('"')]))
    assert times.cast(pl.Datetime("ms")).to_list() == [datetime(2024, 3, 15, 14, 5)]


def test_day_or_month_first_is_asked(site):
    path = site.write(csv([(*row, "01/02/2024 10:00") for row in ROWS], ""))
    assert "--date-format" in site.refusal(path)
    site.load(path, date_format="%d/%m/%Y")
    assert site.sql("SELECT DISTINCT rated_at FROM ratings") == [(datetime(2024, 2, 1, 10),)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be"])
def test_other_encodings_need_the_option(site, encoding):
    path = site.write((CLEAN + "é,101,3\n").encode(encoding))
    assert "--encoding" in site.refusal(path)
    site.load(path, encoding=encoding)
    assert ("é", "101", 3) in site.ratings()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        (HEADER + "\n", "no rows"),
        (csv(ROWS[:5]), "Too little to validate"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged"),
        (b"PAR1 and no more", "damaged"),
        (json.dumps(RECORDS)[:-30], "not valid JSON"),
        (csv([(n, *row) for n, row in enumerate(ROWS)], ""), "--user-column"),
        (csv([(*row, 1) for row in ROWS], "user,item,rating,stars"), "'rating' and 'stars'"),
        (csv(ROWS, "user,item,quantity"), "--implicit"),
        (csv(ROWS, "user,item,price"), "--rating-column"),
        (HEADER + "\n" + csv(ROWS, "").replace(".", ","), "line 2: more than 3 fields"),
        (csv([(user, "9.78031E+12", value) for user, _, value in ROWS]), "rounded"),
        ("1:\n" + csv([(user, 3, "2024-01-01") for user, _, _ in ROWS], ""), "Netflix"),
        (csv([(n, 1 + n % 5, "2024-01-01") for n in range(30)], ""), "a file for each item"),
        (csv(ROWS, "the_product,the_customer,mark"), "--user-column"),
        ("\n" * 300 + CLEAN, "first 200 lines"),
        ("1," * 3000 + "\n", "limit is 2,000"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_refusal_names_its_cause(site, content, cause):
    assert cause in site.refusal(site.write(content))


def test_columns_by_position_or_name(site):
    path = site.write(csv([(n, item, value, user) for n, (user, item, value) in enumerate(ROWS)], "n,b,c,d d"))
    loaded = site.load(path, user_column="d d", item_column=2, rating_column="C")
    assert site.ratings() == sorted(ROWS)
    assert "Columns: user = d d, item = b, rating = c." in loaded.notes


def test_timestamps_are_never_ratings(site):
    loaded = site.load(site.write(csv([(user, item, 1_700_000_000) for user, item, _ in ROWS], "")))
    assert loaded.dataset.ratings.implicit
    assert set(loaded.dataset.ratings.values) == {1}
    assert set(loaded.dataset.ratings.times) == {1_700_000_000}


def test_a_folder_skips_what_is_not_data(site):
    site.write(csv(ROWS[:12]), "a.csv")
    site.write(csv(ROWS[12:]), "more/b.csv")
    site.write(HEADER, "holiday.csv")
    site.write("Read me", "README.txt")
    items = site.write("id,title\n101,A\n102,B\n", "items.csv")
    for source in (site.folder, site.folder / "**" / "*.csv"):
        site.load(source, items=items)
        assert site.ratings() == sorted(ROWS)
    assert "no data files" in site.refusal(site.folder / "*.tsv")
    assert "does not exist" in site.refusal(site.folder / "typo.csv")


def test_filtered_rows_still_show_the_order_of_dates(site):
    table = [(*row, "01/02/2024") for row in ROWS] + [("", 1, 1, "31/01/2024")]
    site.load(site.write(csv(table, HEADER + ",date")), where="user_id IS NOT NULL")
    assert site.sql("SELECT DISTINCT rated_at FROM ratings") == [(datetime(2024, 2, 1),)]
