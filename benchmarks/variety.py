"""What variety and a place for new items cost, and how good visitors' lists are, judged on later events.

    python benchmarks/variety.py TRAIN.parquet TEST.parquet ITEMS.parquet

Both files of events have user_id, item_id and timestamp, and may have rating.
"""

import sys
import tempfile

import duckdb
import polars as pl
from holdout import ndcg

import mfrec
from mfcore.data.item_features import item_features

LISTS = {f"variety-{round(100 * variety)}": {"variety": variety} for variety in (0, 0.1, 0.3, 0.5, 0.8)}
LISTS["one-new-slot"] = {"new_slots": 1, "min_ratings": 0}
NEAR_DUPLICATE, VISITOR_PICKS = 0.6, 5
PAIR = ["user_id", "item_id"]


def share_with_near_duplicates(lists, recommender):
    features = item_features(recommender.rules.catalogue, recommender.items).to_scipy()
    entries = lists.select("user_id", row=recommender.items.find(lists["item_id"]))
    pairs = entries.join(entries, on="user_id").filter(pl.col("row") < pl.col("row_right"))
    cosines = features[pairs["row"].to_numpy()].multiply(features[pairs["row_right"].to_numpy()]).sum(axis=1)
    return pairs.filter(cosines >= NEAR_DUPLICATE)["user_id"].n_unique() / lists["user_id"].n_unique()


def visitors_lists(train, users, recommender, published):
    """Each of these users comes as a visitor who shows only their latest items."""
    latest = train.filter(pl.col("user_id").is_in(users.implode())).sort("timestamp", "item_id", descending=True)
    picks = latest.group_by("user_id").agg(pl.col("item_id").unique(maintain_order=True).head(VISITOR_PICKS))
    ways = {
        "popular_items": lambda _: pl.DataFrame(published.sql("FROM popular_items")),
        "recommend_for": lambda items: pl.DataFrame(published.sql("FROM recommend_for(?)", params=[items])),
        "for_visitor": recommender.for_visitor,
    }
    for name, way in ways.items():
        yield name, pl.concat(way(items).with_columns(user_id=pl.lit(user)) for user, items in picks.rows())


def main(train_file, test_file, items_file):
    train, test = (pl.read_parquet(file).cast(dict.fromkeys(PAIR, pl.String)) for file in (train_file, test_file))
    test, implicit = test.unique(PAIR).join(train, on=PAIR, how="anti"), "rating" not in train.columns
    with tempfile.TemporaryDirectory() as folder:
        result = mfrec.run(train_file, items=items_file, dir=folder, lists=LISTS)
        recommender = mfrec.load(dir=folder)
        with duckdb.connect(result["published"], read_only=True) as published:
            for name in LISTS:
                lists = pl.DataFrame(published.sql("FROM lists WHERE list = ?", params=[name]))
                share = share_with_near_duplicates(lists, recommender)
                print(f"{name}: NDCG {ndcg(lists, train, test, implicit):.4f}, {share:.0%} hold near-duplicates")
            for name, lists in visitors_lists(train, test["user_id"], recommender, published):
                print(f"{name}: NDCG {ndcg(lists, train, test, implicit):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
