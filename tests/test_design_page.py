"""The scorer that docs/design.md shows works as the page says."""

import numpy as np
import polars as pl
import pytest
from support import code_blocks

import mfrec
from mfcore.models.catalogue import INTEREST_TRAINERS


def test_the_example_scorer_drives_the_lists_and_follows_new_prices(plain_shop, monkeypatch):
    [example] = code_blocks("docs/design.md", "python")
    exec(example, names := {})
    monkeypatch.setitem(INTEREST_TRAINERS, "price", names["Price"])
    (plain_shop.folder / "mfrec.toml").unlink()

    # Even users buy only the even items, which are cheap, and odd users only the odd ones.
    users = np.repeat(np.arange(3000), 4)
    items = 2 * np.random.default_rng(0).integers(50, size=len(users)) + users % 2
    orders = pl.DataFrame({"user": users, "item": items})
    catalogue = pl.DataFrame({"item_id": np.arange(100), "price": np.tile([1, 100], 50)})

    catalogue.write_csv("items.csv")
    mfrec.run({"orders": orders}, items="items.csv", interest_models="price", implicit_als={"factors": 1})
    assert "price: nearness" in mfrec.load().order.names
    assert plain_shop.value("SELECT avg((item_id::INT % 2 = user_id::INT % 2)::INT) FROM recommendations") > 0.99

    catalogue.with_columns(price=7).write_csv("items.csv")
    mfrec.update(items="items.csv")
    assert mfrec.load().models["price"].scorer.log_prices == pytest.approx(np.log(8))
