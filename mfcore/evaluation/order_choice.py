"""Learning the order of lists from held-back events, choosing between it and the floors, and judging the result."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mfcore.data.lists import Eligible
from mfcore.evaluation.examples import Cut
from mfcore.evaluation.list_quality import Outcomes, Quality
from mfcore.models.scorers.popular import Popular
from mfcore.ranking.blend import FLOORS, POPULAR, RATING, Blend
from mfcore.ranking.candidates import UserBlock, map_blocks
from mfcore.ranking.ranker import FEWEST_MEMBERS, fit_ranker
from mfcore.ranking.ranking import Order
from mfcore.ranking.recommender import Recommender

# The order is learnt and judged on at most so many users, who have about so many held-back picks at most.
MOST_USERS, MOST_PICKS = 20_000, 80_000
# The users are dealt into three groups: for the published figures, for the choice of order, and for learning.
JUDGED_SHARE, CHOOSING_SHARE, MOST_JUDGED = 0.4, 0.12, 3000
# With fewer users, a figure would be chance, and a learnt order no better than the fixed one.
FEWEST_TO_JUDGE, FEWEST_TO_LEARN = 20, 150
# A floor is published when it leads by this many paired standard errors.
TRULY_BETTER = 2.0
LEARNT, FIXED = "ranker", "fixed_order"


@dataclass(frozen=True, eq=False)
class Choice:
    """The order to publish, and how it and its alternatives did for users who had no part in it."""

    name: str
    order: Order
    qualities: dict[str, Quality]
    drivers: dict[str, float] = field(default_factory=dict)  # Each scorer's share in a learnt order.

    @classmethod
    def unjudged(cls, name: str = FIXED) -> "Choice":
        return cls(name, Blend(), {name: Quality.unknown(), "most_popular": Quality.unknown()})

    def table(self) -> list[dict[str, Any]]:
        return [
            {"model": name, "winner": name == self.name} | quality.beside(self.qualities["most_popular"])
            for name, quality in sorted(self.qualities.items(), key=lambda named: -named[1].ndcg)
        ]


def sampled(outcomes: Outcomes, part: float = 1.0) -> Outcomes:
    """As many users as there is need of, or this part of that."""
    picks_per_user = outcomes.liked.size / max(len(outcomes), 1)
    most = min(MOST_USERS, max(MOST_PICKS / max(picks_per_user, 1), MOST_USERS / 3))
    return outcomes.take(np.sort(outcomes.users.shuffled()[: int(part * most)]))


def choose_order(cut: Cut, n: int, seed: int) -> Choice:
    """Learn a ranker on some users, let others choose between it and the floors, and judge on the rest."""
    if not cut.recommender.models:
        popular = replace(cut, recommender=replace(cut.recommender, interest=Popular().fit(cut.before)))
        return Choice("predicted_rating", Blend(), {"predicted_rating": quality(cut, Blend(), n)} | floors(popular, n))

    users = cut.outcomes.users
    edges = np.array([JUDGED_SHARE, JUDGED_SHARE + CHOOSING_SHARE]) * min(len(users), MOST_JUDGED / JUDGED_SHARE)
    judged, choosing, learning = map(np.sort, np.split(users.shuffled(), edges.astype(int)))
    examples = cut.examples(n) if len(users) >= FEWEST_TO_LEARN else None
    if examples is None or len(learning := learning[examples.is_telling[learning]]) < FEWEST_TO_JUDGE:
        return Choice(FIXED, Blend(), {FIXED: quality(cut, Blend(), n)} | floors(cut, n) | scorers_alone(cut, n))

    ranker = fit_ranker(examples, learning, seed, FEWEST_MEMBERS)
    choosers, judges = cut.take(choosing), cut.take(judged)
    name, floor = max(floors(choosers, n).items(), key=lambda named: named[1].ndcg)
    lead, error = floor.lift_over(quality(choosers, ranker, n))
    qualities = {LEARNT: quality(judges, ranker, n)} | floors(judges, n) | scorers_alone(judges, n)
    if lead > TRULY_BETTER * error:
        return Choice(name, FLOORS[name], qualities)
    # As the scorers are, the ranker is fitted once more with everyone, after its figures are taken.
    ranker = fit_ranker(examples, np.flatnonzero(examples.is_telling), seed)
    return Choice(LEARNT, ranker, qualities, ranker.drivers(examples.signals[:FEWEST_TO_LEARN]))


def learn_order(cut: Cut, n: int, seed: int) -> Order:
    """A ranker that is not judged, or the fixed order where there is too little to learn from."""
    if len(cut.outcomes) < FEWEST_TO_LEARN or (examples := cut.examples(n)).is_telling.sum() < FEWEST_TO_JUDGE:
        return Blend()
    return fit_ranker(examples, np.flatnonzero(examples.is_telling), seed)


def quality(cut: Cut, order: Order, n: int) -> Quality:
    return cut.outcomes.judge(cut.recommender.lists(cut.histories, n, order).items, n)


def floors(cut: Cut, n: int) -> dict[str, Quality]:
    """Those that apply to the data and the rules."""
    recommender = cut.recommender
    may_repeat = recommender.rules.keep_seen or cut.before.seen_types is not None
    applies = {
        "most_popular": True,
        "recent_popular": bool(cut.before.norms.half_lives),
        "own_history": may_repeat and "repeats" in recommender.models,
    }
    return {name: quality(cut, order, n) for name, order in FLOORS.items() if applies[name]}


def scorers_alone(cut: Cut, n: int) -> dict[str, Quality]:
    """Each scorer's own list. Those of popularity and of repeats are among the floors."""
    recommender, length = cut.recommender, cut.eligible.longest(n)
    proposers: dict[str, None] = {}
    panel = {name: entry for name, entry in recommender.panel.items() if name not in (POPULAR, "repeats", RATING)}

    def own_lists(users: UserBlock, eligible: Eligible) -> tuple[np.ndarray, ...]:
        proposed = {
            name: scorer.propose(users.folded_in(scorer, norms), eligible, length)
            for name, (scorer, norms) in panel.items()
        }
        proposers.update({name: None for name, lists in proposed.items() if lists})
        return tuple(proposed[name][0].items for name in proposers)

    lists = map_blocks(own_lists, cut.histories, cut.before.norms, [cut.eligible], max(length, 100))
    qualities = {name: cut.outcomes.judge(items, n) for name, items in zip(proposers, lists, strict=True)}
    if recommender.rating:
        by_rating = replace(cut, recommender=Recommender(recommender.rating, rules=recommender.rules))
        qualities["predicted_rating"] = quality(by_rating, Blend(), n)
    return qualities
