"""The report and the backtest's page, read in a browser."""

import re
from base64 import b64decode

import polars as pl
import pytest

import mfrec

pytestmark = pytest.mark.services

LIST_TEXT_SIZES = """() => [...document.body.querySelectorAll('*')]
    .filter(element => element.checkVisibility()).map(element => parseFloat(getComputedStyle(element).fontSize))"""
LIST_CUT_OFF = """() => [...document.body.querySelectorAll('*')]
    .filter(element => element.getBoundingClientRect().right > innerWidth
        || (element.clientWidth && element.scrollWidth > element.clientWidth + 1))
    .map(element => element.outerHTML.slice(0, 80))"""
LIST_CUT_OFF_LABELS = """() => [...document.querySelectorAll('.legend text, .axis text, text.title')].filter(label => {
    const inner = label.getBoundingClientRect(), outer = label.closest('svg').getBoundingClientRect()
    return inner.width && (inner.left < outer.left || inner.right > outer.right || inner.bottom > outer.bottom)
}).map(label => label.textContent)"""


def check_readable(page, file, width):
    """Nothing overflows, no text is under 12 px, and nothing is fetched."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(file.as_uri())
    for summary in page.locator("summary").all():
        summary.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(LIST_CUT_OFF) == []
    assert min(page.evaluate(LIST_TEXT_SIZES)) >= 12
    charts = []
    for image in page.locator("img").all():
        assert image.evaluate("image => image.naturalWidth") > 0
        svg = b64decode(image.get_attribute("src").split(",")[1]).decode()
        charts.append(svg)
        scale = image.bounding_box()["width"] / float(re.search(r'viewBox="0 0 (\d+)', svg)[1])
        assert scale * float(re.search(r"\.axis text\{[^}]*font-size:(\d+)px", svg)[1]) >= 12
    assert page.locator(".verdict").evaluate("box => box.getBoundingClientRect().bottom + scrollY") < 800
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []
    for svg in charts:
        page.set_content(svg)
        assert page.evaluate(LIST_CUT_OFF_LABELS) == []
    page.goto(file.as_uri())


def test_the_report_reads_on_a_phone_and_on_a_desktop(plain_shop, page, films):
    ratings = films[0]
    plain_shop.titles.with_columns(title=pl.col("title") + "_" + "x" * 70).write_csv("items.csv")
    rank = pl.col("timestamp").rank("ordinal", descending=True).over("user_id")
    for held_back in (4, 2, 0):
        ratings.filter(rank > held_back).write_csv("ratings.csv")
        mfrec.run(
            models=["als", "funk_svd", "bayesian_als"],
            lists={"dramas": {"item_condition": "genre = 'Drama'", "top_n": 4}},
        )
    assert "all dates" in plain_shop.command("backtest", "--dates", 2).stdout

    for width in (390, 1280):
        check_readable(page, plain_shop.workspace / "report.html", width)
        verdict = page.locator(".verdict.better").inner_text()
        assert "went on to pick" in verdict and "bestsellers" in verdict and "NDCG" not in verdict
        text = page.locator("body").inner_text()
        assert all(part in text for part in ("What drives the order", "genre = 'Drama'", "What they are recommended"))
        terms = page.locator("dt").all_inner_texts()
        assert len(terms) == len(set(terms)) and {"hit rate", "NDCG", "floor", "recall", "RMSE"} <= set(terms)
        assert page.locator("img").count() == 6  # Two lists in use, two of the rating models, and two trends.

        check_readable(page, plain_shop.workspace / "backtest.html", width)
        assert page.locator(".bar").count() == 4

    # Lists of twenty start a new trend of NDCG. That of RMSE goes on.
    mfrec.run(top_n=20)
    page.goto((plain_shop.workspace / "report.html").as_uri())
    assert [page.get_by_alt_text(f"{figure} of the trainings").count() for figure in ("NDCG", "RMSE")] == [0, 1]
    runs = plain_shop.command("runs").stdout
    assert len(re.findall(r"\(0\.\d+\)", runs)) == 3 and "Live quality" in runs

    # Lists by predicted rating lose to bestsellers where users pick bestsellers, and the banner must say so.
    counts = ratings.group_by("item_id").len()
    rare_are_loved = ratings.join(counts, on="item_id").with_columns(
        rating=pl.when(pl.col("len") < 20).then(5.0).otherwise(pl.col("rating").clip(1, 4))
    )
    mfrec.run(rare_are_loved.drop("len"), ranking="predicted_rating", dir="other", sources=[])
    page.goto((plain_shop.folder / "other" / "report.html").as_uri())
    assert "do worse than" in page.locator(".verdict.worse").inner_text()
