"""Judging lists that were in use: what their users have done since, and what the floors would have offered them."""

from dataclasses import replace

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.ratings import Ratings
from mfcore.evaluation.examples import Cut
from mfcore.evaluation.list_quality import Outcomes, Quality
from mfcore.evaluation.order_choice import floors
from mfcore.models.interest import InterestModel
from mfcore.models.scorers.popular import Popular
from mfcore.models.scorers.repeats import Repeats
from mfcore.ranking.blend import POPULAR
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.rules import Rules


def arrivals(before: Ratings, now: Ratings) -> Ratings:
    """The ratings that are new or changed, or the weight that each pair has gained. Both have the same ids.

    This needs no times, and an event that is merely read again adds nothing. Where there are times, an event from
    before its user's latest known one is history that came late, and is left out.
    """
    old, new = before.by_user, now.by_user
    users = new.row_of_entries()
    old_values = old.at(users, new.indices)
    if now.implicit:
        new = new.with_values(new.values - old_values)
        has_arrived = new.values > 0
    else:
        is_new_pair = ~old.holds(users, new.indices)
        has_changed = abs(new.values - old_values) > 0  # Unlike !=, this is false for the NaN of an unrated pair.
        is_newly_rated = np.isnan(old_values) & ~np.isnan(new.values)
        has_arrived = is_new_pair | has_changed | is_newly_rated
    if old.times is not None and new.times is not None:
        _, latest = old.row_extremes(old.times)
        has_arrived &= ~(new.times < latest[users])
    return Ratings(now.users, now.items, new.select(has_arrived), now.implicit)


def popularity(recommender: Recommender, dataset: Dataset) -> InterestModel:
    """What the floors of this recommender's lists go by. One that orders by predicted rating has not counted it."""
    return recommender.models.get(POPULAR) or Popular().fit(dataset)


def judge_floors(
    popular: InterestModel, rules: Rules, before: Dataset, outcomes: Outcomes, n: int
) -> dict[str, Quality]:
    """Judge the floors under these rules. `popular` dates from the lists, so that no floor sees its answers."""
    cut = Cut(Recommender(interest=popular, rules=rules), before, outcomes)
    if before.ratings.implicit:
        cut = replace(cut, recommender=replace(cut.recommender, interest=[popular, Repeats().fit(cut.histories)]))
    return floors(cut, n)
