"""The tables from which the macro `recommend_for` makes a visitor's list in plain SQL."""

from dataclasses import replace

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.lists import Lists
from mfcore.models.scorers.popular import PopularityScorer
from mfcore.ranking import policy
from mfcore.ranking.blend import POPULAR
from mfcore.ranking.caps import Caps
from mfcore.ranking.likeness import Likeness
from mfcore.ranking.new_items import new_items
from mfcore.ranking.recommender import Recommender

# Each item has this many links, and fewer where all of them together would pass the second number.
LINKS_PER_ITEM, MOST_LINKS = 40, 1_000_000
# An item that nobody has picked lately still counts for this share of the bestseller.
LEAST_DEMAND = 0.001
# So many bestsellers, and so many new items, fill up a list where the links run out.
FALLBACK_ITEMS = 200


def link_count(items: int) -> int:
    return max(1, min(LINKS_PER_ITEM, MOST_LINKS // items))


def visitor_links(recommender: Recommender, neighbours: Lists, likeness: Likeness) -> pl.DataFrame:
    """Link each item to its neighbours.

    A link weighs more the more alike its items are, and the better the one that it leads to sells now.
    """
    items, popularity = recommender.items, recommender.models[POPULAR].scorer
    assert isinstance(popularity, PopularityScorer)
    demand = popularity.bestsellers / max(popularity.bestsellers.max(), 1e-9) + LEAST_DEMAND
    others, similarities = neighbours.items[:, :LINKS_PER_ITEM], neighbours.scores[:, :LINKS_PER_ITEM]
    rows, slots = np.nonzero(similarities > 1e-6)
    linked = others[rows, slots]
    weights = similarities[rows, slots] ** 2 * np.sqrt(demand[linked])
    links = {"item_id": items.values.gather(rows), "linked_item_id": items.values.gather(linked), "weight": weights}
    redundancy = likeness.redundancy(np.arange(len(items)), others)[rows, slots] if recommender.rules.variety else 0.0
    return pl.DataFrame(links).with_columns(redundancy=redundancy)


def visitor_items(recommender: Recommender, unknown_user: Dataset, caps: Caps) -> pl.DataFrame:
    """Each allowed item, with its place among the bestsellers and the groups of `max_per` that it is in."""
    rules, items = recommender.rules, unknown_user.items
    is_new = new_items(recommender, unknown_user) if rules.new_slots else np.zeros(len(items), bool)
    plain = replace(rules, only_seen=False, max_per={}, variety=0, new_slots=0)
    # All bestsellers may be of one brand. Those under looser caps bring in other groups, with some to spare.
    loose = replace(plain, max_per={column: 3 * limit for column, limit in rules.max_per.items()})
    fallback_rules = [plain, loose] if rules.max_per else [plain]
    if is_new.any():
        fallback_rules.append(replace(loose, allow=items.values.filter(is_new)))
    ranked = [policy.apply(replace(recommender, rules=each), unknown_user, FALLBACK_ITEMS) for each in fallback_rules]
    order = pl.Series("row", np.concatenate([lists.items[lists.entries()] for lists in ranked]), pl.Int64)
    fallback = order.unique(maintain_order=True).to_frame().with_row_index("fallback_rank", 1)

    groups = caps.groups
    members = {"row": groups.row_of_entries(), "groups": groups.indices, "caps": caps.limits[groups.indices]}
    grouped = pl.DataFrame(members).cast(pl.Int64).group_by("row").agg(pl.all())
    table = pl.DataFrame({"row": np.arange(len(items)), "item_id": items.values, "is_new": is_new})
    table = table.filter(rules.allowed(items)).join(fallback, on="row", how="left", maintain_order="left")
    table = table.join(grouped, on="row", how="left", maintain_order="left")
    return table.with_columns(pl.col("groups", "caps").fill_null([])).drop("row")
