"""Checking that written lists have the variety that their rules ask for."""

from dataclasses import replace

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import Ids
from mfcore.ranking import policy
from mfcore.ranking.likeness import Likeness
from mfcore.ranking.recommender import Recommender

CHECKED_PLACES = 20
# A verdict needs plain lists with this much redundancy in all, and variety that can take away half of it.
ENOUGH_REDUNDANCY = 5.0


def lacks_variety(recommender: Recommender, dataset: Dataset, n: int, written: pl.DataFrame) -> bool:
    """Whether some users' lists hold about as many near-duplicates as they would with no variety, and need not.

    Variety is no hard rule: where all candidates are alike, so is the list. `written` has user_id, rank and item_id.
    """
    rules = replace(recommender.rules, new_slots=0)
    places = min(n - recommender.rules.new_slots, CHECKED_PLACES)
    if written.is_empty() or places < 2:
        return False
    likeness, users = Likeness.of(recommender, dataset), Ids(written["user_id"].unique().sort())
    sample = dataset.with_ratings(dataset.ratings.reindexed(users, dataset.items).collected())

    def redundancy(lists: pl.DataFrame) -> float:
        """The sum over all entries of how far each repeats an earlier one."""
        entries = lists.filter(pl.col("rank") <= places).select("user_id", "rank", "item_id")
        pairs = entries.join(entries, on="user_id").filter(pl.col("rank") > pl.col("rank_right"))
        later, earlier = (dataset.items.find(pairs[column]) for column in ("item_id", "item_id_right"))
        pairs = pairs.with_columns(overlap=likeness.redundancy(later, earlier[:, np.newaxis])[:, 0])
        return float(pairs.group_by("user_id", "rank").agg(pl.max("overlap"))["overlap"].sum())

    def redundancy_at(variety: float) -> float:
        lists = policy.apply(replace(recommender, rules=replace(rules, variety=variety)), sample, n, likeness)
        return redundancy(lists.to_frame(users, dataset.items))

    plain = redundancy_at(0)
    return plain >= ENOUGH_REDUNDANCY and redundancy(written) > 0.9 * plain > 2 * redundancy_at(rules.variety)
