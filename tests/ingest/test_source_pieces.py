"""Large sources are read in pieces, and that must not show."""

import sqlite3
from contextlib import closing

import duckdb
import polars as pl
import pytest
from ingest_helpers import Site, rows

TABLE = [
    (f"{user}.0", item, rating, f"{13 if n < 600 else 2}/03/2024", 'a "b"\n1,2,3\nc' if n % 3 else "d")
    for n, (user, item, rating) in enumerate(rows(3000))
]
FRAME = pl.DataFrame(TABLE, ["user_id", "item_id", "rating", "date", "review"], orient="row").with_columns(
    item_id=pl.when(pl.int_range(pl.len()) != 2500).then("item_id")
)


def in_pieces(monkeypatch):
    for name, size in {
        "delimited.PIECE_CELLS": 75_001,
        "records.PIECE_CHARACTERS": 15_001,
        "records.PIECE_RECORDS": 700,
        "frames.PIECE_ROWS": 700,
        "databases.PIECE_ROWS": 700,
    }.items():
        monkeypatch.setattr(f"mfcore.sources.{name}", size)
    monkeypatch.setattr("mfcore.warehouse.staging.ROWS_PER_WRITE", 1000)


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE ratings ({', '.join(FRAME.columns)})")
        database.executemany("INSERT INTO ratings VALUES (?, ?, ?, ?, ?)", FRAME.rows())


def write_duckdb(path):
    FRAME.write_parquet(copy := path.with_suffix(".parquet"))
    with duckdb.connect(path) as database:
        database.read_parquet(str(copy)).create("ratings")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(
            ("My export\n\n" + FRAME.write_csv().replace(",d\n", ',12" d\n', 1)).replace("\n", "\r\n").encode()
        ),
        lambda path: path.write_bytes(
            FRAME.drop("review").write_csv(include_header=False).replace("\n", "\r").encode()
        ),
        *(FRAME.write_ndjson, FRAME.write_json, FRAME.write_parquet, write_sqlite, write_duckdb),
    ],
)
def test_pieces_give_what_the_whole_does(tmp_path, monkeypatch, write):
    write(path := tmp_path / "export")

    def stored(folder):
        loaded = (site := Site(tmp_path / folder)).load(path)
        tables = "SELECT user_id, item_id, value, occurred_at FROM events", "SELECT line, reason FROM rejects"
        return (
            loaded.notes,
            loaded.ratings_key,
            *(sorted(site.sql(query)) for query in tables),
        )

    whole = stored("whole")
    in_pieces(monkeypatch)
    assert stored("pieces") == whole and [len(table) for table in whole[2:]] == [2999, 1]


def test_a_json_key_that_comes_too_late_is_refused(site, monkeypatch):
    in_pieces(monkeypatch)
    pairs = FRAME.select("user_id", "item_id", "rating")
    assert "rating first appears" in site.refusal(
        site.write(pairs.drop("rating").write_ndjson() + pairs.write_ndjson())
    )


def test_odd_json_records(site):
    odd = [
        "{}",
        '{"user_id": 1.2e+16, "item_id": 1, "rating": 2}',
        '{"user_id": "a", "item_id": 1, "rating": 2, "review": "half \\ud83d,\ta tab"}',
        '{"user_id": "\\ud83d\\ude00", "item_id": 123456789012345678901234, "rating": 2}',
    ]
    plain = pl.DataFrame(rows(300), ["user_id", "item_id", "rating"], orient="row").write_ndjson()
    site.load(site.write(plain + "\n".join(odd)))
    assert site.sql("SELECT line FROM rejects ORDER BY line") == [(301,), (302,)]
    assert site.ratings()[-2:] == [("a", "1", 2), ("\N{GRINNING FACE}", "123456789012345678901234", 2)]
