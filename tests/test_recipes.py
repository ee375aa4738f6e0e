"""The settings of docs/recipes.md, on small files with the traits of the real ones."""

import os
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from support import ROOT, code_blocks

import mfrec
from mfcore import InputError
from mfrec.request import Request

ORDERS, SHELVES, BOOKS, FILMS = code_blocks("docs/recipes.md", "toml")


@pytest.fixture
def shop(plain_shop):
    return plain_shop


def test_a_shops_daily_orders(shop):
    (shop.folder / "mfrec.toml").write_text(ORDERS)
    (shop.folder / "orders").mkdir()
    orders = shop.ratings.with_row_index().select(
        InvoiceNo="index",
        StockCode=pl.format("{}A", "item_id"),
        Quantity=pl.when(pl.col("index") % 40 == 0).then(-1).otherwise(pl.col("rating")).cast(int),
        InvoiceDate=datetime(2024, 1, 1) + pl.col("timestamp") % 20 * timedelta(days=1),
        CustomerID=pl.when(pl.col("index") % 4 > 0).then(pl.col("user_id").cast(float)),
    )
    postage = orders.unique("CustomerID").with_columns(StockCode=pl.lit("POST"), Quantity=pl.lit(30, pl.Int64))
    for (day,), rows in pl.concat([orders, postage]).group_by("InvoiceDate"):
        rows.write_csv(f"orders/{day:%F}.csv")
    (shop.folder / "not-products.txt").write_text("POST\nBANK CHARGES\n")

    def stock(sold_out, *more):
        added = pl.when(pl.col("item_id") % 10 < 2).then(date.today()).otherwise(date(2020, 1, 1))
        products = shop.titles.select(
            StockCode=pl.format("{}A", "item_id"),
            Description="title",
            stock=(pl.col("item_id") + sold_out) % 2,
            added=added,
        )
        others = [(code, code.title(), 1, date.today()) for code in ("POST", *more)]
        pl.concat([products, pl.DataFrame(others, products.schema, orient="row")]).write_csv("stock.csv")

    def listed(name):
        return shop.sql(f"SELECT user_id, item_id FROM lists WHERE list = '{name}'")

    stock(0)
    result = mfrec.run()
    assert result["note"] == "Published run 1." and result["implicit"]
    first_email = listed("email")
    mfrec.sent("email")
    mfrec.update()
    assert len(listed("email")) == 5 * 250 and listed("email").join(first_email, on=first_email.columns).is_empty()

    stock(1, "NOON")
    assert mfrec.update()["status"] == "published"
    assert shop.sql("SELECT count(*), min(stock) FROM recommend(17) JOIN items USING (item_id)").row(0) == (10, 1)
    assert "NOON" in listed("email")["item_id"] and "NOON" in listed("new_arrivals")["item_id"]
    assert len(listed("new_arrivals")) == 6 * 250
    kept = orders.filter(pl.col("Quantity") > 0).select(pl.col("CustomerID").cast(int).cast(str), "StockCode")
    assert set() < set(listed("buy_again").rows()) <= set(kept.rows())
    assert shop.value("SELECT count(*) FROM lists WHERE 'POST' IN (item_id, because_item_id)") == 0


def test_a_film_home_page_with_three_shelves(shop):
    (shop.folder / "mfrec.toml").write_text(SHELVES)
    genres = pl.concat_str("genre", pl.when(pl.col("item_id") % 9 == 0).then(pl.lit("|Comedy")), ignore_nulls=True)
    shop.titles.select(movieId="item_id", title="title", genres=genres).write_csv("movies.csv")
    assert mfrec.run()["note"] == "Published run 1."
    for user in (7, "'a stranger'"):
        shelves = [
            shop.sql(f"SELECT item_id, genres FROM recommend({user}, list := '{name}') JOIN items USING (item_id)")
            for name in ("main", "comedies", "something_else")
        ]
        assert pl.concat(shelves)["item_id"].n_unique() == 30 and shelves[1]["genres"].str.contains("Comedy").all()
        assert shelves[2]["genres"].str.split("|").explode().value_counts()["count"].max() <= 2
    assert len(shop.sql("FROM recommend_for([1, 260])")) == 10


def test_a_book_site_where_zero_means_unrated(shop):
    books = shop.ratings.with_row_index().select(
        pl.col("user_id").alias("User-ID"),
        pl.format("00{}X", "item_id").alias("ISBN"),
        pl.when(pl.col("index") % 3 > 0)
        .then(0)
        .otherwise(2 * pl.col("rating") - pl.col("index") % 2)
        .cast(int)
        .alias("Book-Rating"),
    )
    books.write_csv("BX-Book-Ratings.csv")
    (shop.folder / "mfrec.toml").unlink()
    with pytest.raises(InputError, match="--unrated"):
        mfrec.run("BX-Book-Ratings.csv")
    (shop.folder / "mfrec.toml").write_text(BOOKS)
    mfrec.run()
    assert shop.value("SELECT lowest_rating FROM run_info") == 1
    seen = books.select(user_id=pl.col("User-ID").cast(pl.String), item_id="ISBN")
    assert shop.lists().join(seen, on=seen.columns).is_empty() and len(shop.lists()) == 2500


def test_a_film_site_that_overwrites_its_export(shop):
    (shop.folder / "mfrec.toml").write_text(FILMS)
    shop.titles.rename({"item_id": "movieId"}).write_csv("movies.csv")
    mfrec.run()
    shop.ratings.filter(pl.col("user_id") != 3).write_csv("ratings.csv")
    mfrec.update()
    assert shop.value("SELECT count(*) FROM users") == 249
    shop.ratings.head(500).write_csv("ratings.csv")
    with pytest.raises(InputError, match="--changed-source"):
        mfrec.run()
    os.utime("ratings.csv", (0, 0))
    with pytest.raises(InputError, match="max-source-age"):
        mfrec.run()


def test_the_example_configuration_is_valid():
    assert Request({}, ROOT / "deployments/mfrec.toml").settings.als.iterations == 10
