"""A recommender's published tables, as frames."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ids import Ids
from mfcore.data.lists import Lists
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.errors import InputError
from mfcore.kernels.dense import principal_factors
from mfcore.kernels.shortlist import EMPTY
from mfcore.models.scorers.popular import Popular
from mfcore.ranking import MAIN, policy
from mfcore.ranking.caps import Caps
from mfcore.ranking.likeness import Likeness
from mfcore.ranking.ranking import rank_together
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.rules import ListPlan, Rules, union
from mfcore.ranking.similar import liked_items, nearest, reasons, varied_nearest
from mfcore.ranking.visitor_tables import link_count, visitor_items, visitor_links

Tables = dict[str, pl.DataFrame]
Plans = Mapping[str, ListPlan]  # By name, the main list too. A list comes after those that it keeps apart from.

LEADING_FACTORS, ITEMS_PER_END = 6, 8
# Of all lists and similar items together. Each entry takes about 100 bytes on its way into the published file.
MOST_ENTRIES = 100_000_000
# Each list of a pass may hold its own copy of what the users have seen. Together, those stay within this.
MOST_BARRED_PAIRS = 60_000_000


def make_tables(recommender: Recommender, dataset: Dataset, lists: Plans | int) -> Tables:
    """Make the published tables, from a recommender that was trained on this data or has had it folded in.

    A number for `lists` stands for one list of that length, under the recommender's own rules.
    """
    plans = {MAIN: ListPlan(recommender.rules, lists)} if isinstance(lists, int) else lists
    dataset = listed_data(dataset, plans)
    recommender = replace(recommender.aligned(dataset), rules=plans[MAIN].rules)
    # Even where lists go by predicted rating, someone with no history gets what is popular and liked.
    popular = recommender if recommender.models else replace(recommender, interest=Popular().fit(dataset))
    unknown_user = _unknown_user(dataset)
    likeness = Likeness.of(recommender, dataset)

    personal = _personal_frames(recommender, popular, dataset, plans, likeness)
    fallbacks = {
        name: popular.frame(fallback, unknown_user.users).drop("user_id")
        for name, fallback in _all_lists(popular, unknown_user, plans, likeness).items()
    }
    pairs = dataset.ratings.by_user
    user_factors, item_factors = _factors(recommender, dataset)
    biases = (recommender.rating.user_bias, recommender.rating.item_bias) if recommender.rating else (None, None)
    return {
        "recommendations": personal[MAIN],
        "lists": _named(personal),
        "popular_items": fallbacks[MAIN],
        "list_fallbacks": _named(fallbacks),
        "list_rules": _list_rules(plans, dataset.items),
        **_item_tables(popular, unknown_user, plans[MAIN].n, likeness),
        "users": _factor_table("user_id", dataset.users, pairs.counts, biases[0], user_factors),
        "items": _factor_table("item_id", dataset.items, pairs.column_counts, biases[1], item_factors),
        "factor_items": _factor_ends(user_factors, item_factors, dataset.ratings),
    }


def _unknown_user(dataset: Dataset) -> Dataset:
    """The same items with one user, who has no history. That user's lists are the fallbacks."""
    no_events = Rows.empty(1, len(dataset.items))
    return dataset.with_ratings(Ratings(Ids(pl.Series([""])), dataset.items, no_events))


def listed_data(dataset: Dataset, plans: Plans) -> Dataset:
    """The data with a row for everyone who gets lists, and a column for every item of the catalogue."""
    # An unknown user with exclusions cannot share the fallback, so they get an empty row, and their own lists.
    excluded = [plan.rules.exclude["user_id"] for plan in plans.values() if plan.rules.exclude is not None]
    dataset = dataset.with_whole_catalogue()
    return dataset.reindexed(reduce(Ids.including, excluded, dataset.users), dataset.items)


def check_size(dataset: Dataset, plans: Plans) -> None:
    """Raise InputError if the tables would be too large to make. The data has the whole catalogue."""
    users, items = len(dataset.users), dataset.items
    lengths = {name: min(plan.n, int(plan.rules.allowed(items).sum())) for name, plan in plans.items()}
    entries = len(items) * lengths[MAIN]
    for name, length in lengths.items():
        entries += min(users * length, len(dataset.ratings)) if plans[name].rules.only_seen else users * length
    if entries > MOST_ENTRIES:
        raise InputError(
            f"The lists of {users:,} users and {len(items):,} items would hold {entries:,} entries, "
            f"and the limit is {MOST_ENTRIES:,}. Lower top_n, or make fewer lists."
        )


def _all_lists(recommender: Recommender, dataset: Dataset, plans: Plans, likeness: Likeness) -> dict[str, Lists]:
    made = _plain_lists(recommender, dataset, plans) if recommender.models else {}
    for name, plan in plans.items():
        if name not in made:
            others = [made[other].to_rows(len(dataset.items)) for other in plan.apart_from]
            taken = reduce(union, others) if others else None
            made[name] = policy.apply(replace(recommender, rules=plan.rules), dataset, plan.n, likeness, taken)
    return {name: made[name] for name in plans}


def _plain_lists(recommender: Recommender, dataset: Dataset, plans: Plans) -> dict[str, Lists]:
    """Make the lists that need neither the policy nor another list, several in each pass over the users."""
    names = [name for name, plan in plans.items() if plan.rules.is_plain and not plan.apart_from]
    per_pass = max(MOST_BARRED_PAIRS // max(dataset.events.size, 1), 1)
    made: dict[str, Lists] = {}
    for first in range(0, len(names), per_pass):
        group = {name: plans[name] for name in names[first : first + per_pass]}
        eligibles = [plan.rules.eligible(dataset) for plan in group.values()]
        rankings = [
            replace(recommender, rules=plan.rules).ranking(eligible, plan.n)
            for plan, eligible in zip(group.values(), eligibles, strict=True)
        ]
        made.update(zip(group, rank_together(rankings, eligibles, dataset), strict=True))
    return made


def _personal_frames(
    recommender: Recommender, popular: Recommender, dataset: Dataset, plans: Plans, likeness: Likeness
) -> Tables:
    """Each list of all users, with reasons."""
    made = _all_lists(recommender, dataset, plans, likeness)
    strangers = np.flatnonzero(dataset.ratings.by_user.counts == 0)
    if popular is not recommender and len(strangers):
        no_histories = dataset.reindexed(dataset.users[strangers], dataset.items)
        for name, theirs in _all_lists(popular, no_histories, plans, likeness).items():
            made[name].items[strangers], made[name].scores[strangers] = theirs.items, theirs.scores
    liked, frames = liked_items(dataset), {}
    for name, lists in made.items():
        is_shown = Rules(block=plans[name].rules.block).allowed(dataset.items)
        reason_rows = reasons(likeness, liked, is_shown, lists)[lists.entries()]
        reason_ids = dataset.items.values.gather(pl.Series(reason_rows).replace(EMPTY, None))
        frames[name] = recommender.frame(lists, dataset.users).with_columns(because_item_id=reason_ids)
    return frames


def _named(frames: Tables) -> pl.DataFrame:
    """All but the main list, as one table."""
    labelled = {name: frame.with_columns(list=pl.lit(name)) for name, frame in frames.items()}
    empty = labelled.pop(MAIN).clear()  # It gives the columns where there is no named list.
    return pl.concat([empty, *labelled.values()])


def _list_rules(plans: Plans, items: Ids) -> pl.DataFrame:
    rows = [
        {"list": name, "top_n": plan.n, "allowed_items": int(plan.rules.allowed(items).sum())}
        | {rule: getattr(plan.rules, rule) for rule in ("keep_seen", "only_seen", "variety", "new_slots")}
        for name, plan in plans.items()
    ]
    return pl.DataFrame(rows, schema_overrides={"variety": pl.Float64})


def _item_tables(recommender: Recommender, unknown_user: Dataset, n: int, likeness: Likeness) -> Tables:
    """Similar items, and what visitors' lists are made from. Both follow the main list's rules."""
    rules, items = recommender.rules, unknown_user.items
    allowed = rules.allowed(items)
    caps = Caps.of(rules.max_per, rules.catalogue_for(unknown_user), items)
    neighbours = nearest(likeness, allowed, max(n, link_count(len(items))))
    if rules.max_per or rules.variety:
        similar = varied_nearest(likeness, allowed, n, caps, rules.variety)
    else:
        similar = Lists(neighbours.items[:, :n], neighbours.scores[:, :n])
    names = {"user_id": "item_id", "item_id": "similar_item_id", "score": "similarity"}
    return {
        "similar_items": similar.to_frame(items, items).drop("predicted_rating").rename(names),
        "visitor_links": visitor_links(recommender, neighbours, likeness),
        "visitor_items": visitor_items(recommender, unknown_user, caps),
    }


def _factors(recommender: Recommender, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The users' and items' factors: the rating model's or, with no ratings, an interest model's."""
    if rating := recommender.rating:
        return rating.user_factors, rating.item_factors
    if scorer := recommender.factor_scorer:
        return scorer.user_factors(dataset), scorer.factors
    return np.zeros((len(dataset.users), 0), np.float32), np.zeros((len(dataset.items), 0), np.float32)


def _factor_table(
    name: str, ids: Ids, counts: np.ndarray, bias: np.ndarray | None, factors: np.ndarray
) -> pl.DataFrame:
    vectors = np.ascontiguousarray(factors) if factors.shape[1] else np.zeros((len(ids), 1), np.float32)
    return pl.DataFrame({name: ids.values, "rating_count": counts}).with_columns(
        bias=pl.lit(None, pl.Float32) if bias is None else bias, factors=pl.Series(vectors).arr.to_list()
    )


def _factor_ends(user_factors: np.ndarray, item_factors: np.ndarray, ratings: Ratings) -> pl.DataFrame:
    """The well-known items at both ends of the leading factors, after a rotation that makes those orthogonal."""
    rows = []
    if user_factors.any() and item_factors.any():
        counts = ratings.by_user.column_counts
        _, loadings = principal_factors(user_factors - user_factors.mean(axis=0), item_factors, LEADING_FACTORS)
        known = np.argsort(-counts, kind="stable")[: max(len(counts) // 4, 100)]
        for factor, column in enumerate(loadings.T[loadings.any(axis=0)], 1):
            order = known[np.argsort(column[known], kind="stable")]
            for end, items in (("high", order[::-1]), ("low", order)):
                for rank, item in enumerate(items[: min(ITEMS_PER_END, len(known) // 2)].tolist(), 1):
                    rows.append((factor, end, rank, ratings.items.values[item], float(column[item])))
    schema = {"factor": pl.Int32, "pole": pl.String, "rank": pl.Int32, "item_id": pl.String, "loading": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
