"""The oddities of real exports: missing ids, odd times, and columns under unusual names."""

import json
import os
import sqlite3
import uuid
from contextlib import closing
from datetime import datetime

import polars as pl
import pytest
from ingest_helpers import HEADER, csv, rows

from mfcore.sources.items import read_id_columns
from mfcore.warehouse.keys import delete_users

ROWS = rows(40)
NOON = "2024-03-15 12:00:00"


def test_the_usual_ways_to_write_no_user(site):
    guests = [(word, 101, 1) for word in ("\\N", "NULL", "nan", "")]
    path = site.write(csv([(f"{user}.0", item, value) for user, item, value in ROWS] + guests))
    assert "no user id" in site.refusal(path)
    loaded = site.load(path, where="user_id IS NOT NULL")
    assert (site.ratings(), loaded.filtered) == (sorted(ROWS), 4)


def test_one_cell_does_not_change_how_other_ids_are_read(site):
    site.load(site.write(csv([(f"{user}.0", item, value) for user, item, value in ROWS])))
    with site.connection() as connection:
        assert delete_users(connection, ["1.0", "2"]) == 8
    site.load(site.write(csv([("1.0", 1, 3), ("2.0", 1, 3), ("3.0", 1, 3), ("GUEST", 1, 3)]), "day.csv"))
    assert site.ratings() == sorted([*ROWS[8:], ("3", "1", 3), ("GUEST", "1", 3)])
    assert read_id_columns(site.write("7.0\nPOST\n7\n"), "utf-8", ("item_id",))["item_id"].to_list() == ["7", "POST"]


def test_a_mark_that_could_group_thousands(site):
    table = [(user, item, ("1.250", "2", "3.500")[n % 3]) for n, (user, item, _) in enumerate(ROWS)]

    def weights(path, **options):
        return set(site.load(path, implicit=True, **options).dataset.ratings.values)

    assert weights(site.write(csv(table))) == {1.25, 2, 3.5}
    path = site.write(csv(table, delimiter=";"))
    assert "--decimal-mark" in site.refusal(path, implicit=True)
    assert weights(path, decimal_mark="comma") == {1250, 2, 3500}


def test_returns_as_accounts_write_them(site):
    site.load(site.write(csv([*ROWS, ("ann", 1, 9), ("ann", 1, "(3)"), ("ann", 1, "2-")])), implicit=True)
    assert site.ratings()[-1] == ("ann", "1", 4)


def test_times_in_the_future_and_placeholders_are_unknown(site):
    odd = ["2099-01-01 00:00:00", "9999-12-31", "0001-01-01T00:00:00Z", "1900-01-01"]
    times = odd + [NOON] * 36
    loaded = site.load(site.write(csv([(*row, time) for row, time in zip(ROWS, times, strict=True)], HEADER + ",time")))
    assert site.sql("SELECT count(*), count(rated_at), max(rated_at) FROM ratings") == [
        (40, 36, datetime(2024, 3, 15, 12))
    ]
    assert "2 dated in the future" in loaded.notes[-1]


@pytest.mark.parametrize(
    ("header", "cells", "time"),
    [
        ("comment,submitted_at", f"Seen in May 2020 and still just as good as it was,{NOON}", "submitted_at"),
        ("order_no,logged", "1710504001,1710504000", "logged"),
        ("release_date,when", f"1999-01-01,{NOON}", "when"),
        ("comment,birth_date", "ok,1980-01-01", None),
    ],
)
def test_times_under_any_name(site, header, cells, time):
    loaded = site.load(site.write(csv([(*row, cells) for row in ROWS], f"{HEADER},{header}")))
    assert loaded.notes[1].endswith(f"time = {time}." if time else "rating = rating.")
    assert site.sql("SELECT DISTINCT rated_at FROM ratings") == [(datetime(2024, 3, 15, 12) if time else None,)]


def test_two_columns_of_times_or_quantities_are_asked_about(site):
    path = site.write(csv([(*row, NOON, NOON) for row in ROWS], HEADER + ",opened,closed"))
    assert "--time-column" in site.refusal(path)
    header = "customer,sku,Lineitem quantity,Lineitem price,"
    path = site.write(csv([(user, item, 3, 9.5, 2) for user, item, _ in ROWS], header + "Shipped qty"))
    assert "--rating-column" in site.refusal(path, implicit=True)
    path = site.write(csv([(user, item, 3, 9.5, 2) for user, item, _ in ROWS], header + "Qty in stock"))
    assert set(site.load(path, implicit=True).dataset.ratings.values) == {3}


def test_a_mongodb_export(site):
    records = (
        {"_id": {"$oid": f"{n:024x}"}, "userId": {"$oid": u}, "productId": i, "rating": v, "createdAt": {"$date": NOON}}
        for n, (u, i, v) in enumerate(ROWS)
    )
    site.load(site.write("\n".join(map(json.dumps, records))))
    assert (site.ratings(), site.sql("SELECT count(rated_at) FROM ratings")) == (sorted(ROWS), [(40,)])


def test_a_small_file_may_have_a_total_and_a_blank_rating(site):
    path = site.write(csv([*ROWS, (1, 1, ""), ("Total", "", 120)]))
    assert "2 of 42 rows" in site.refusal(path, max_rejected=0)
    assert (site.load(path).rejected, site.ratings()) == (2, sorted(ROWS))


def test_a_live_sqlite_file(site):
    path, users = site.folder / "live" / "app.db", {user: uuid.uuid5(uuid.NAMESPACE_OID, user) for user, _, _ in ROWS}
    path.parent.mkdir()
    with closing(sqlite3.connect(path, isolation_level=None)) as app:
        app.executescript("PRAGMA journal_mode = WAL; CREATE TABLE votes (user_id, item_id, rating, photo)")
        app.executemany("INSERT INTO votes VALUES (?, ?, ?, x'ff')", [(users[u].bytes, i, v) for u, i, v in ROWS])
        os.utime(path, (0, 0))  # The new rows are only in the log.
        site.load(path.parent, max_source_age_hours=1)
        assert site.ratings() == sorted((str(users[user]), item, value) for user, item, value in ROWS)
        app.execute("DELETE FROM votes WHERE rowid = 40")
        assert site.load(path).removed == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"query": "SELECT 1"}, "--query applies to a database"),
        ({"table": "votes"}, "--table applies to a database or workbook"),
        ({"table": "votes", "query": "SELECT 1"}, "not both"),
        ({"delimiter": ";"}, "--delimiter applies"),
        ({"date_format": "%d/%m/%Y"}, "--time-column"),
        ({"unrated": 0, "rating_column": "none"}, "need a column of ratings"),
        ({"events": {"view": 1}}, "--event-column"),
    ],
)
def test_an_option_takes_effect_or_is_refused(site, options, cause):
    pl.DataFrame(ROWS, HEADER.split(","), orient="row").write_parquet(path := site.folder / "ratings.parquet")
    assert cause in site.refusal(path, **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (csv([*ROWS, *[(5, 3, "u7340")] * 9]), {}),
        (csv([*ROWS, (5, 3, 7340)]), {}),
        (csv([*((*row, NOON) for row in ROWS), *[(5, 3, 1, "u7340")] * 9], HEADER + ",time"), {}),
        (csv([*ROWS, ("u7340", 3, 1)]), {"where": "CAST(user_id AS INT) IS NOT NULL"}),
        (csv([(n, 1, 2, 3) for n in range(20)], "film,u7340,u7341,u7342"), {}),
    ],
    ids=["rating", "numeric rating", "time", "where", "a column for each user"],
)
def test_a_refusal_never_quotes_what_could_be_a_user(site, content, options):
    path = site.write(content)
    assert "7340" not in site.refusal(path, **options).replace(str(path), "")
