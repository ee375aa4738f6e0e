"""What the settings, and unusual data, make of a whole run."""

import numpy as np
import polars as pl
import pytest
from support import code_blocks

import mfrec
from mfcore import InputError
from mfcore.models.catalogue import RATING_TRAINERS


@pytest.fixture
def shop(plain_shop):
    return plain_shop


def test_all_models_enter_unless_the_data_forbids(shop):
    shop.ratings.drop("timestamp").write_csv("ratings.csv")
    mfrec.run(models="all", interest_models="all")
    assert set(shop.sql("FROM leaderboard")["model"]) == set(RATING_TRAINERS)
    assert shop.sql("SELECT model, note FROM leaderboard WHERE rmse IS NULL").rows() == [
        ("time_svdpp", "left out: needs timestamps")
    ]
    assert set(shop.sql("FROM list_quality")["model"]) > {"ease", "implicit_als", "plsa", "lda", "content", "user_knn"}
    with pytest.raises(InputError, match="needs timestamps"):
        mfrec.run(models="time_svdpp")


def test_predicted_rating_gives_the_plain_order(shop):
    mfrec.run(ranking="predicted_rating")
    best = shop.sql("""SELECT item_id FROM items
        WHERE item_id::INT NOT IN (SELECT item_id FROM 'ratings.csv' WHERE user_id = 9)
        ORDER BY predict_rating(9, item_id) DESC LIMIT 10""")
    assert best["item_id"].equals(shop.sql("FROM recommend(9)")["item_id"])


def test_implicit_data_publishes_the_same_tables_with_no_ratings(shop):
    (shop.folder / "mfrec.toml").unlink()
    result = mfrec.run(shop.ratings.select("user_id", "item_id"), interest_models="ease,popular")
    assert result["implicit"] and shop.sql("SELECT model, rmse FROM leaderboard WHERE winner").rows() == [
        ("ranker", None)
    ]
    assert shop.sql(
        "SELECT count(*), count(predicted_rating), count(predict_rating(user_id, item_id)) FROM recommendations"
    ).row(0) == (2500, 0, 0)
    assert shop.value("SELECT rating_count FROM popular_items JOIN items USING (item_id) WHERE rank = 1") == shop.value(
        "SELECT max(rating_count) FROM items"
    )


def test_rules_hold_on_every_path_and_lists_stay_full(shop):
    mfrec.run()
    popular, own = shop.sql("FROM recommend('stranger')")["item_id"], shop.sql("FROM recommend(1)")["item_id"]
    (shop.folder / "block.txt").write_text("\n".join(popular[:3]))
    (shop.folder / "sent.csv").write_text(
        "user_id,item_id\n" + "".join(f"1,{a}\nstranger,{b}\n" for a, b in zip(own, popular, strict=True))
    )
    mfrec.update(block="block.txt", exclude="sent.csv", item_condition="genre <> 'Horror'", min_ratings=5)
    listed = """SELECT item_id FROM recommendations UNION SELECT item_id FROM popular_items
        UNION SELECT similar_item_id FROM similar_items"""
    shown = shop.sql(f"FROM items WHERE item_id IN ({listed})")
    assert (
        shown["rating_count"].min() >= 5
        and "Horror" not in shown["genre"]
        and not set(shown["item_id"]) & set(popular[:3])
    )
    for user, sent in ((1, own), ("stranger", popular)):
        assert len(set(shop.sql(f"FROM recommend('{user}')")["item_id"]) - set(sent)) == 10
    assert shop.value("SELECT count(*) FROM recommendations") == 2510
    assert shop.value("SELECT count(*) FROM similar_items") == 10 * shop.value("SELECT count(*) FROM items")


def test_lists_are_short_or_empty_when_items_run_out(shop):
    rated = shop.ratings.filter(user_id=1)["item_id"][:3]
    (shop.folder / "allow.txt").write_text("\n".join(map(str, rated)))
    mfrec.run(allow="allow.txt")
    assert [len(shop.sql(f"FROM recommend('{user}')")) for user in (1, "stranger")] == [0, 3]
    mfrec.update(keep_seen=True)
    assert len(shop.sql("FROM recommend(1)")) == 3


@pytest.mark.parametrize("scale", [(-10, 10), (0, 1000)])
def test_a_first_run_on_a_little_noise_still_publishes(shop, scale):
    random = np.random.default_rng(0)
    noise = pl.DataFrame({"user": np.arange(14) % 4, "item": np.arange(14) // 2, "rating": random.uniform(*scale, 14)})
    (shop.folder / "mfrec.toml").unlink()
    assert mfrec.run(noise)["status"] == "published"
    assert shop.value("SELECT count(*) FROM recommendations") == 14


def test_the_python_examples_run(shop):
    for block in code_blocks("docs/python.md", "python"):
        exec(block, names := {})
        assert len(names["lists"]) > 0
