"""What each user has picked before: how often, how lately, how regularly, and by which type of event."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.data.timeline import DAY, Timeline
from mfcore.models.interest import InterestTrainer, Scorer, Signals, relative
from mfcore.models.scorers.links import best_of_product

HALF_LIVES_IN_DAYS = (120, 30, 7)
DECAYS_PER_VISIT = (0.9, 0.6)


@dataclass(frozen=True, eq=False)
class Habits:
    pairs: Rows
    of_pairs: Signals  # One value for each entry of `pairs`. The first is the user's own order.
    of_users: Signals


@dataclass(frozen=True, eq=False)
class RepeatScorer(Scorer):
    repeat_rate: np.ndarray  # Of each item's users, the share who came back to it.

    def fold_in(self, users: Histories) -> Habits:
        return habits_of(users)

    def propose(self, users: Habits, eligible: Eligible, n: int) -> list[Lists]:
        own_order, *_ = users.of_pairs.values()
        own, identity = users.pairs.with_values(own_order), Rows.identity(users.pairs.columns)
        # A user's own items are far likelier than any others, so they are proposed twice over.
        return [best_of_product(own, identity, eligible.allowed, n, eligible.barred)] * 2

    def score(self, users: Habits, candidates: np.ndarray) -> Signals:
        positions = users.pairs.find(np.arange(len(candidates))[:, None], candidates)
        signals = {name: np.append(values, 0)[positions] for name, values in users.of_pairs.items()}
        own_order, *_ = signals.values()
        return (
            {"own order": relative(own_order), "is known": positions >= 0, "repeat rate": self.repeat_rate[candidates]}
            | signals
            | {name: values[:, None] for name, values in users.of_users.items()}
        )


class Repeats(InterestTrainer):
    """It matters only where a list may hold what its user knows: with `keep_seen`, or with `seen_events`."""

    name: ClassVar[str] = "repeats"
    takes_shards: ClassVar[bool] = True
    is_relearnt: ClassVar[bool] = True

    def missing(self, dataset: Dataset) -> str:
        has_repeats = (dataset.norms.has_order and dataset.events.size > len(dataset.ratings)) or dataset.event_types
        return "" if has_repeats else "needs users who come back to an item later"

    def learn(self, dataset: Dataset) -> RepeatScorer:
        def returning_users(pairs: Rows, events: Rows) -> np.ndarray:
            visits = np.bincount(_visits(pairs, events)[0], minlength=pairs.size)
            return np.bincount(pairs.indices, visits > 1, pairs.columns)

        pairs = dataset.ratings.by_user
        returning = pairs.total(returning_users, dataset.events)
        prior_users = 5
        rate = (returning + prior_users * returning.sum() / max(pairs.size, 1)) / (pairs.column_counts + prior_users)
        return RepeatScorer(rate.astype(np.float32))


def _visits(pairs: Rows, events: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct moment at which a pair was picked: the pair's position, the moments since, and one event."""
    pair_of_event, moments_back = pairs.find(events.row_of_entries(), events.indices), Timeline.of(events).moments_back
    picked = np.flatnonzero(events.values > 0)
    _, firsts = np.unique(pair_of_event[picked] << 32 | moments_back[picked], return_index=True)
    return pair_of_event[picked[firsts]], moments_back[picked[firsts]], picked[firsts]


def habits_of(users: Histories) -> Habits:
    pairs, events, norms = users.pairs, users.events, users.norms
    pair, moments_back, event = _visits(pairs, events)
    user_of_pair = pairs.row_of_entries()

    def summed(weights: np.ndarray) -> np.ndarray:
        return np.bincount(pair, weights, pairs.size)

    def extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = np.full(pairs.size, np.inf), np.zeros(pairs.size)
        np.minimum.at(lowest, pair, values)
        np.maximum.at(highest, pair, values)
        return np.minimum(lowest, highest), highest

    visits = summed(np.ones(len(pair)))
    of_pairs = {"weight": np.log1p(pairs.values.clip(0) / norms.typical_value)}
    of_users = {"user's repeat share": 1 - (pairs.counts + 1) / (pairs.row_sums(np.maximum(visits, 1)) + 1)}
    if norms.half_lives:
        days = norms.ages(np.full(events.size, np.nan) if events.times is None else events.times) / DAY
        # Counted from the user's own last event, the order of their items does not fade while they are away.
        idle = np.nan_to_num(events.row_extremes(days)[0])
        days_back = days[event] - idle[user_of_pair[pair]]
        decayed = {f"visits, {life} days": summed(np.exp2(-days_back / life).clip(1e-9)) for life in HALF_LIVES_IN_DAYS}
        (last_moment, first_moment), (last_day, first_day) = extremes(moments_back), extremes(days[event])
        moments = np.nan_to_num(pairs.row_extremes(first_moment)[1]) + 1
        of_pairs = decayed | of_pairs
        for decay in DECAYS_PER_VISIT:
            weight_of_all = (1 - decay**moments) / (1 - decay)
            of_pairs[f"share of visits, {decay}"] = summed(decay**moments_back) / weight_of_all[user_of_pair]
        cycle = (first_day - last_day) / np.maximum(visits - 1, 1)
        of_pairs |= {
            "visits": np.log1p(visits),
            "share of visits": visits / moments[user_of_pair],
            "share of visits since first": visits / (first_moment + 2),
            "visits since last": np.log1p(last_moment),
            "days since last": np.log1p(last_day),
            "cycle": np.log1p(cycle),
            "cycles since last": np.log1p(last_day / (cycle + 1)) * (visits > 1),
        }
        of_users["user's visits"] = np.log(moments)
    for number, name in enumerate(norms.event_types):
        of_type = users.events_of_type(number)
        its_pairs = pairs.find(of_type.row_of_entries(), of_type.indices)
        of_pairs[f"events, {name}"] = np.log1p(np.bincount(its_pairs, minlength=pairs.size))
        if norms.half_lives and of_type.times is not None:
            freshness = np.exp2(-norms.ages(of_type.times) / norms.half_lives[1])
            of_pairs[f"recent events, {name}"] = np.log1p(np.bincount(its_pairs, freshness, pairs.size))
    return Habits(pairs, of_pairs, of_users)
