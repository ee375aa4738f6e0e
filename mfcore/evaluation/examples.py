"""What the ranker learns from: users' candidates at a cut, and which of them they went on to pick."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.lists import Eligible
from mfcore.data.rows import Rows
from mfcore.data.timeline import Timeline
from mfcore.evaluation.list_quality import Outcomes
from mfcore.ranking.candidates import UserBlock, candidate_count, find_candidates, map_blocks
from mfcore.ranking.ranker import Examples
from mfcore.ranking.recommender import Recommender

# The ranker learns from the candidates for a list of at most this length.
LONGEST_LEARNT_LIST = 30
# A user's k-th later moment counts k to this power, so that what comes next matters most.
MOMENT_POWER = -1.5


@dataclass(frozen=True, eq=False)
class Cut:
    """A moment in the past: a recommender that knows only what came before, and what some users did after."""

    recommender: Recommender
    before: Dataset
    outcomes: Outcomes

    def take(self, rows: np.ndarray) -> "Cut":
        return replace(self, outcomes=self.outcomes.take(rows))

    @cached_property
    def histories(self) -> Dataset:
        """Of these users alone, in memory."""
        return self.before.with_ratings(
            self.before.ratings.reindexed(self.outcomes.users, self.before.items).collected()
        )

    @cached_property
    def eligible(self) -> Eligible:
        return self.recommender.rules.eligible(self.histories)

    def examples(self, n: int) -> Examples:
        panel, count = self.recommender.panel, candidate_count(min(n, LONGEST_LEARNT_LIST))
        found_names = []

        def describe(users: UserBlock, eligible: Eligible) -> tuple[np.ndarray, np.ndarray]:
            candidates = find_candidates(panel, users, eligible, count)
            found_names.append(tuple(candidates.signals))
            return candidates.items, candidates.stacked(found_names[-1])

        # Where nobody came back to an item, seen ones would only teach the ranker to distrust its best signals.
        liked, rules = self.outcomes.liked, self.recommender.rules
        has_repeats = bool(self.outcomes.seen.holds(liked.row_of_entries(), liked.indices).any())
        eligible = replace(rules, keep_seen=rules.keep_seen and has_repeats).eligible(self.histories)
        items, signals = map_blocks(describe, self.histories, self.before.norms, [eligible], count)
        gains = _gains(self.outcomes.liked).at(np.arange(len(items))[:, None], items)
        return Examples(found_names[0], items, signals, gains)


def _gains(liked: Rows) -> Rows:
    """How much each later pick counts. Where events have types, a weightier one counts more. A user's add up to 1."""
    moments_back = Timeline.of(liked).moments_back
    moment = np.repeat(liked.row_extremes(moments_back)[1], liked.counts) - moments_back + 1
    gains = liked.with_values(moment**MOMENT_POWER * (liked.values if liked.has_types else 1))
    return gains.scaled(1 / gains.row_sums(gains.values))
