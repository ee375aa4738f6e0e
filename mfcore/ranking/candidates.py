"""Each user's candidates, with every scorer's signals for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories
from mfcore.data.lists import Eligible, Lists
from mfcore.data.norms import Norms
from mfcore.data.rows import Rows
from mfcore.kernels.candidates import fuse_ranks
from mfcore.kernels.shortlist import EMPTY
from mfcore.models.interest import Scorer, Signals
from mfcore.threads import map_slices, thread_budget

FEWEST_CANDIDATES, CANDIDATES_PER_PLACE, SPARE_CANDIDATES = 100, 6, 40
# A proposal at rank r earns 1 / (r + this), as in reciprocal rank fusion.
RANK_OFFSET = 10
CANDIDATES_PER_BLOCK = 64_000
FUSED = "candidates: fused rank"

Panel = dict[str, tuple[Scorer, Norms]]  # The scorers by name, each with the norms by which it reads a history.


@dataclass(frozen=True, eq=False)
class Candidates:
    items: np.ndarray  # (users, candidates), with EMPTY where too few items are eligible.
    signals: Signals  # Named "scorer: signal".
    own_signals: dict[str, str]  # The name of each scorer's own signal.

    def best(self, scores: np.ndarray, n: int) -> Lists:
        """Take each user's n with the highest scores. Equal scores keep the order of the fused ranks."""
        scores = np.where(self.items == EMPTY, -np.inf, scores).astype(np.float32)
        return Lists(self.items, scores).reordered(np.argsort(-scores, axis=1, kind="stable")[:, :n])

    def stacked(self, names: tuple[str, ...]) -> np.ndarray:
        """These signals as (users, signals, candidates). One that the data no longer gives is 0."""
        out = np.empty((len(self.items), len(names), self.items.shape[1]), np.float32)
        for position, name in enumerate(names):
            out[:, position] = self.signals.get(name, 0)
        return out


class UserBlock:
    """A block of users. It caches each scorer's fold-in of them, which all their lists share."""

    def __init__(self, histories: Histories) -> None:
        self.histories = histories
        self._readings = {histories.norms: histories}
        self._folded: dict[Scorer, Any] = {}

    def folded_in(self, scorer: Scorer, norms: Norms) -> Any:
        """What the scorer knows of the users, whose histories it reads by these norms."""
        if scorer not in self._folded:
            histories = self._readings.setdefault(norms, replace(self.histories, norms=norms))
            self._folded[scorer] = scorer.fold_in(histories)
        return self._folded[scorer]


def candidate_count(n: int) -> int:
    """How many candidates a list of n is chosen from."""
    return max(FEWEST_CANDIDATES, min(CANDIDATES_PER_PLACE * n + SPARE_CANDIDATES, n + 500))


def find_candidates(panel: Panel, users: UserBlock, eligible: Eligible, count: int) -> Candidates:
    """The items that the scorers rank highest together."""
    folded = {name: users.folded_in(scorer, norms) for name, (scorer, norms) in panel.items()}
    proposed = {name: scorer.propose(folded[name], eligible, count) for name, (scorer, _) in panel.items()}
    fused = _fused([lists for each in proposed.values() for lists in each], len(eligible.allowed), count)

    # Scorers never meet EMPTY. The user's first candidate stands in for it.
    items = np.where(fused.items == EMPTY, fused.items[:, :1].clip(0), fused.items)
    signals, own_signals = {FUSED: fused.scores.clip(0)}, {}
    for name, (scorer, _) in panel.items():
        named = {f"{name}: {signal}": values for signal, values in scorer.score(folded[name], items).items()}
        signals |= named
        own_signals[name] = next(iter(named))
    return Candidates(fused.items, signals, own_signals)


def map_blocks(
    work: Callable[..., tuple], dataset: Dataset, norms: Norms, eligibles: Sequence[Eligible], count: int
) -> tuple[np.ndarray, ...]:
    """Call work(users, *their eligibles) on small blocks of users, and join the arrays that it gives end to end.

    `count` is each user's number of candidates. Only a block's results are kept. A shard runs where it is stored.
    """
    allowed = [eligible.allowed for eligible in eligibles]

    def of_shard(pairs: Rows, *others: Rows) -> tuple[np.ndarray, ...]:
        def of_block(rows: slice) -> tuple:
            its_pairs, events, *barred = (part.between(rows.start, rows.stop) for part in (pairs, *others))
            with thread_budget(1):  # This job has one core, and all that it calls runs on that.
                return work(UserBlock(Histories(its_pairs, events, norms)), *map(Eligible, allowed, barred))

        parts = map_slices(of_block, len(pairs), max(CANDIDATES_PER_BLOCK // count, 8))
        return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    return dataset.ratings.by_user.stacked(of_shard, dataset.events, *(each.barred for each in eligibles))


def _fused(proposals: list[Lists], item_count: int, count: int) -> Lists:
    ranks = np.concatenate([np.arange(lists.items.shape[1]) for lists in proposals])
    items = np.hstack([lists.items for lists in proposals]).astype(np.int32, copy=False)
    fused = Lists.blank(len(items), count)
    fuse_ranks(items, (1 / (ranks + RANK_OFFSET)).astype(np.float32), item_count, fused.scores, fused.items)
    return fused
