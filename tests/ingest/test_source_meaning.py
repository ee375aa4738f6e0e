"""What ids and values mean, and which rows are rejected."""

import csv as csv_module
import io
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ingest_helpers import HEADER, Site, csv, rows

from mfcore.errors import InputError
from mfcore.sources.items import read_id_columns
from mfcore.sources.values import as_numbers

ODD_IDS = ["007", "7", "7.5", "NA", "Nan", "1e5", "12345678901234567890", "用户", "a'b", "x,y", '12" single', "a\nb"]
ID_TEXT = st.text(st.characters(categories=["L", "N", "P", "S"], include_characters=" \n"), min_size=1, max_size=8)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.lists(ID_TEXT.map(lambda text: f"x{text.strip()}"), max_size=8), st.sampled_from(",;\t|"))
def test_ids_come_back_as_typed(tmp_path_factory, drawn, delimiter):
    site, ids = Site(tmp_path_factory.mktemp("ids")), sorted({*ODD_IDS, *drawn})
    table = [(user, item, 1.0 + n % 5) for n, (user, item) in enumerate(zip(ids, reversed(ids), strict=True))]
    text = io.StringIO()
    csv_module.writer(text, delimiter=delimiter).writerows([HEADER.split(","), *table])
    loaded = site.load(site.write(text.getvalue()))
    assert site.ratings() == loaded.dataset.ratings.to_frame().rows() == table
    as_json = pl.DataFrame(table, HEADER.split(","), orient="row").write_ndjson()
    assert site.load(site.write(as_json, "again.jsonl")).added == 0


def test_late_half_stars_and_zeros_are_not_damaged(site):
    site.load(site.write(csv([(n, n % 50, 1 + n % 5) for n in range(60_000)] + [("007", 1, 4.5)])))
    assert site.sql("SELECT user_id FROM ratings WHERE rating = 4.5") == [("007",)]


def test_long_numbers_in_json_keep_their_digits(site):
    site.load(site.write("".join(f'{{"user": {10**20 + n}, "item": 1, "rating": 4.1}}\n' for n in range(12))))
    assert site.ratings()[1] == (str(10**20 + 1), "1", 4.1)


def test_stray_quotes_swallow_no_rows(site):
    table = [("a", '12" single', 1.0), *rows(), ("b", '7" single', 2.0), ("c", '"open', 3.0)]
    site.load(site.write(csv(table)))
    assert site.ratings() == sorted(table)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["4,5", "1.234,5", "3"], [4.5, 1234.5, 3]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.250", "2", "3.500"], [1.25, 2, 3.5]),
        (["1,200", "4"], [1200, 4]),
        (["1.200.000", "1.200"], [1_200_000, 1200]),
        (["3.120", "4.000"], [3.12, 4]),
        (["3.125", "4"], [3.125, 4]),
        (["3.125", "4,5"], [3125, 4.5]),
        (["1,234", "4"], [None, 4]),
        (["1 200", "\N{MINUS SIGN}2", "TRUE", "x"], [1200, -2, 1, None]),
    ],
)
def test_number_spellings(cells, numbers):
    assert as_numbers(pl.Series(cells)).to_list() == numbers


def with_values(values):
    return csv((n // 10, n % 10, value) for n, value in enumerate(values))


@pytest.mark.parametrize(
    "values",
    [
        [0, 0, 0, 1] * 50,
        [-1, 1] * 50,
        [0, *range(1, 11), *range(5, 11)] * 20,
        [0, 0, 0, 1, 1, 2, 2, 3, 4] * 20,
        np.random.default_rng(0).uniform(-10, 10, 500).round(2),
        np.random.default_rng(0).integers(0, 1001, 500),
        [1, 4, 5, 5] * 5,
        [1, 9, 10, 10] * 5,
    ],
)
def test_ordinary_scales_pass(site, values):
    assert site.load(site.write(with_values(values))).dataset.ratings.scale == (min(values), max(values))


@pytest.mark.parametrize(
    ("values", "marker"),
    [
        ([0] * 130 + [*range(1, 11)] * 7, 0),
        ([99] * 300 + [n / 4 for n in range(-40, 41)], 99),
        ([1, 2, 3, 4, 5] * 40 + [999], 999),
        ([1, 2, 3, 4, 5] * 40 + [-1] * 9, -1),
        ([0, 1] * 40 + [999], 999),
    ],
)
def test_a_marker_is_asked_about(site, values, marker):
    path = site.write(with_values(values))
    assert f"--unrated={marker}" in site.refusal(path)
    loaded = site.load(path, unrated=marker)
    assert (len(loaded.dataset.ratings), np.isnan(loaded.dataset.ratings.values).sum()) == (
        len(values),
        values.count(marker),
    )
    assert site.load(path, scale=[min(values), max(values)]).dataset.ratings.scale == (min(values), max(values))


def test_a_later_small_file_is_judged_by_the_known_scale(site):
    site.load(site.write(csv([*rows(), (1, 1, 0)])), unrated=0)
    assert "--unrated=999" in site.refusal(site.write(csv([(9, 9, 999)]), "stray.csv"))
    assert "--unrated=0" in site.refusal(site.write(csv([(9, 9, 0)]), "zero.csv"))


def test_counts_are_not_taken_for_ratings(site):
    assert "--implicit" in site.refusal(site.write(with_values([int(1.05**n) for n in range(200)])))


def test_rejects_have_their_line_and_reason(site):
    bad = '"two\nlines",1,3\n\n,1,3\nann,1,NaN\nann,2,inf\nann,3,good\nann,4,9\nann,5,3,4\nann,6\n'
    path = site.write(HEADER + "\n" + bad + csv(rows(), ""))
    message = site.refusal(path, scale="1,5")
    assert "line 6: rating is not a finite number." in message
    assert "ann" not in message.replace(str(path), "").replace("cannot", "")
    assert site.load(path, scale="1,5", max_rejected=0.3).rejected == 7
    not_a_number = [(line, "rating is not a finite number") for line in (6, 7, 8, 11)]
    others = [(5, "no user id in user_id"), (9, "rating is outside the scale 1 to 5"), (10, "more than 3 fields")]
    assert site.sql("SELECT line, reason FROM rejects ORDER BY line") == sorted(not_a_number + others)


def test_one_broken_file_cannot_hide_in_a_large_load(site):
    good, bad = site.write(csv(rows(1000))), site.write(csv([(1, 1, "x")] * 3), "bad.csv")
    assert "bad.csv, line 2" in site.refusal(good, bad)


def test_orders_with_guests_and_returns(site):
    header = "InvoiceNo,StockCode,Quantity,InvoiceDate,CustomerID"
    orders = [(500, item, 3, "2024-01-01 09:00:00", f"{user}.0") for user, item, _ in rows()]
    site.write(csv([*orders, (501, 101, 1, "2024-01-01 09:00:00", "")], header), "days/1.csv")
    site.write(csv([("C5", 101, -2, "2024-01-02", "1.0"), ("A6", 101, 9, "2024-01-02", "1.0")], header), "days/2.csv")
    days = site.folder / "days"
    assert "--where" in site.refusal(days, implicit=True, max_rejected=0)
    assert "--where" in site.refusal(days, implicit=True, where="nothing > 1")
    loaded = site.load(days, implicit=True, where="CustomerID > 0 AND InvoiceNo NOT LIKE 'A%' AND Quantity < 10")
    assert (loaded.added, loaded.filtered, loaded.rejected, len(loaded.dataset.ratings.events)) == (25, 2, 0, 25)
    assert site.ratings()[0] == ("1", "101", 1)
    assert site.load().dataset.ratings.implicit


def test_items_are_typed_without_damage(site):
    text = "Stock list\nsku;Name;stock;in_stock;expires;code\n101;A;1200;yes;31.01.2030;007\n102;;n/a;no;;8\n"
    ratings = site.write(csv(rows()))
    first = site.load(ratings, items=site.write(text, "items.csv"))
    assert site.sql("FROM items") == [
        ("101", "A", 1200, True, date(2030, 1, 31), "007"),
        ("102", None, None, False, None, "8"),
    ]
    assert site.load(ratings).items_key == first.items_key
    assert site.load(items=site.write(text.replace("1200", "0"), "items.csv")).items_key != first.items_key


def test_items_without_a_header(site):
    ratings, items = site.write(csv(rows())), site.write("101::Amélie, la::A|B\n102::Up::C\n".encode("cp1252"), "i.dat")
    assert "--items-encoding" in site.refusal(ratings, items=items)
    site.load(ratings, items=items, items_encoding="cp1252")
    assert site.sql("FROM items") == [("101", "Amélie, la", "A|B"), ("102", "Up", "C")]
    assert "--items-id-column" in site.refusal(ratings, items=site.write("0101,A\n0102,B\n", "other.csv"))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("", []),
        ("item_id\n", []),
        ("POST\n007\n\nBANK CHARGES\n", ["007", "BANK CHARGES", "POST"]),
        ("id\n1.0\n2.0", ["1", "2"]),
        ("why,sku\nold,5\n", ["5"]),
    ],
)
def test_id_lists(site, text, ids):
    assert read_id_columns(site.write(text), "utf-8", ("item_id",))["item_id"].to_list() == ids


def test_id_pairs(site):
    roles = ("user_id", "item_id")
    assert read_id_columns(site.write("ann,01\n"), "utf-8", roles).rows() == [("ann", "01")]
    assert read_id_columns(site.write("item,sent,user\n01,x,ann\n"), "utf-8", roles).rows() == [("ann", "01")]
    with pytest.raises(InputError, match="header"):
        read_id_columns(site.write("1,2,3\n"), "utf-8", roles)


@pytest.mark.parametrize(
    ("cells", "where", "kept"),
    [
        (["F", "N"], "note = 'F'", 12),
        (["1", "01"], "note <> '01'", 12),
        (["9", "10", "unknown"], "note > 9", 8),
        (["9", "10"], "note > '9'", 12),
        (["51", "7"], "note LIKE '5%' AND user_id > 0 AND length(item_id) = 3", 12),
        (["51", ""], "coalesce(note, '') <> ''", 12),
        (["7.0", "8.0", "GUEST"], "note <> '7'", 16),
        (["12345678901234567", "12345678901234568"], "note <> 12345678901234567", 12),
        (["yes", "no", "maybe"], "NOT note", 8),
        (["2024-01-31", "2023-02-01"], "year(note) = 2024 AND note + 1 > DATE '2024-01-01'", 12),
        (["31/01/2024", "01/02/2024", "soon"], "note >= '2024-02-01'", 8),
    ],
)
def test_where_sees_text_numbers_and_dates_as_meant(site, cells, where, kept):
    site.load(site.write(csv(rows(first_user=50)), "others.csv"))
    table = [(*row, cells[n % len(cells)]) for n, row in enumerate(rows())]
    loaded = site.load(site.write(csv(table, HEADER + ",note")), where=where, time_column="none")
    assert (loaded.added, loaded.filtered) == (kept, 24 - kept)


def test_where_does_not_hide_bad_ratings(site):
    assert site.load(site.write(csv([*rows(), (1, 1, "x")])), where="rating > 0").rejected == 1


def test_a_category_is_not_taken_for_a_header(site):
    ratings = site.write(csv((user, f"tt{item}", value) for user, item, value in rows()))
    site.load(ratings, items=site.write("tt101,Up,Movie\ntt102,Big,Movie\ntt103,Emma,Book\n", "items.csv"))
    assert site.sql("SELECT title FROM items") == [("Up",), ("Big",), ("Emma",)]
