"""An update with nothing new does next to nothing, and yet misses no change."""

import subprocess
import sys
from datetime import timedelta

import polars as pl
import pytest

import mfrec
from mfcore import InputError
from mfcore.warehouse.runs import now


def test_it_loads_neither_the_ratings_nor_numba(shop):
    shop.make_tiny().add_settings("item_condition = \"genre <> 'Crime'\"\nals.factors = 4\nlists.short.top_n = 2")
    mfrec.run()
    script = "import sys, mfrec.cli; mfrec.cli.main(); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script, "update"], capture_output=True, text=True, check=True).stdout
    assert "Nothing has changed since run 1" in output and "30 users" in output
    assert {"prefect", "numba", "scipy", "mfcore.data.ratings"} & set(output.split()) == {"prefect"}


def test_it_misses_no_change(plain_shop, monkeypatch):
    shop = plain_shop.make_tiny()
    (block := shop.folder / "block.txt").write_text("1\n")
    shop.add_settings('lists.email = {block = "block.txt", rest_days = 7}')
    mfrec.run()
    monkeypatch.setattr("mfrec.pipeline.republish", lambda *_: 1 / 0)

    def is_noticed(*sources, **settings):
        """A noticed change fails, so nothing of it is stored."""
        try:
            return mfrec.update(*sources, **settings)["status"] != "unchanged"
        except ZeroDivisionError:
            return True

    assert not is_noticed() and not is_noticed(threads=1)
    assert is_noticed(top_n=3) and is_noticed(force=True) and is_noticed(shop.ratings.head(20).with_columns(rating=1))
    for file, new in (
        (block, "2\n"),
        (shop.folder / "ratings.csv", shop.ratings.slice(1).write_csv()),
        (shop.folder / "items.csv", shop.titles.with_columns(pl.col("title") + "!").write_csv()),
        (shop.workspace / "report.html", "<title>mfrec run 1"),
    ):
        old = file.read_bytes()
        file.write_text(new)
        assert is_noticed(), file.name
        file.write_bytes(old)
        assert not is_noticed(), file.name
    mfrec.sent("email")
    assert is_noticed()
    monkeypatch.setattr("mfcore.warehouse.sent.now", lambda: now() + timedelta(days=8))
    assert not is_noticed()  # The rest is over, so the lists are those of before the sending.


def test_a_misspelt_section_is_still_an_error(plain_shop):
    plain_shop.make_tiny()
    mfrec.run()
    with pytest.raises(InputError, match=r"als\.factor: is not a setting; perhaps factors"):
        mfrec.update(als={"factor": 3})
    with pytest.raises(InputError, match=r"lists\.email\.varety: is not a setting; perhaps variety"):
        mfrec.update(lists={"email": {"varety": 1}})
