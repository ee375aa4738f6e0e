"""The settings of docs/recipes.md, on small files with the traits of the real ones."""

import os
from datetime import datetime, timedelta

import polars as pl
import pytest
from support import ROOT, code_blocks

import mfrec
from mfcore import InputError
from mfrec.request import Request

ORDERS, BOOKS, FILMS = code_blocks("docs/recipes.md", "toml")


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
    for (day,), rows in orders.group_by("InvoiceDate"):
        rows.write_csv(f"orders/{day:%F}.csv")
    for sold_out in (0, 1):
        shop.titles.select(
            StockCode=pl.format("{}A", "item_id"), Description="title", stock=(pl.col("item_id") + sold_out) % 2
        ).write_csv("stock.csv")
        result = (mfrec.update if sold_out else mfrec.run)()
        assert result["status"] == "published" and result["implicit"]
        assert shop.sql("SELECT count(*), min(stock) FROM recommend(17) JOIN items USING (item_id)").row(0) == (10, 1)
    assert shop.value("SELECT count(*) FROM recommendations WHERE user_id = '17'") == 10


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
