"""The three parts of a model of what users pick: its settings, what it learnt, and the two together with item ids."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.histories import Histories
from mfcore.data.ids import UNKNOWN, Ids, take_rows
from mfcore.data.lists import Eligible, Lists
from mfcore.data.norms import Norms
from mfcore.data.ratings import Ratings
from mfcore.data.rows import Rows
from mfcore.models.trainer import Seed
from mfcore.options import Options
from mfcore.threads import thread_budget

Signals = dict[str, np.ndarray]  # Inputs of the ranker by name, each (users, candidates) or able to broadcast to that.
SCORER_CLASSES: dict[str, type] = {}  # Every subclass of Scorer, by the name that it is stored under.


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """What was learnt about items. It knows no user's id, and meets each one as a history.

    Its fields are stored as they are. An array has a row for each item, and a `Rows` links items to items.
    """

    def __init_subclass__(cls) -> None:
        SCORER_CLASSES[cls.__name__] = cls

    def fold_in(self, users: Histories) -> Any:
        """Whatever `propose` and `score` need to know of these users, such as their vectors."""
        return users

    def propose(self, users: Any, eligible: Eligible, n: int) -> list[Lists]:
        """Each user's n best eligible items, by one measure or several. The first is the scorer's own list."""
        return []

    @abstractmethod
    def score(self, users: Any, candidates: np.ndarray) -> Signals:
        """Signals for the item rows (users, candidates). The first is the scorer's own, and higher is better."""

    def reindexed(self, old_rows: np.ndarray, old_count: int) -> Self:
        """With these of its item rows, in this order. UNKNOWN gives an item of which nothing is known."""
        new_row_of = np.full(old_count + 1, UNKNOWN)
        new_row_of[old_rows] = np.arange(len(old_rows))

        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: moved(part) for name, part in value.items()}
            if isinstance(value, Rows):
                return value.take(old_rows).renumbered(new_row_of[:-1], len(old_rows))
            return take_rows(value, old_rows) if isinstance(value, np.ndarray) else value

        return replace(self, **{field.name: moved(getattr(self, field.name)) for field in fields(self)})


def relative(scores: np.ndarray) -> np.ndarray:
    """Each user's scores over the largest of them in size, so that long and short histories compare."""
    return scores / np.maximum(np.abs(scores).max(axis=-1, keepdims=True), np.float32(1e-20))


class InterestTrainer(Options):
    """Settings that can `fit` a scorer."""

    name: ClassVar[str]
    takes_shards: ClassVar[bool] = False
    # Whether it only counts, and so is quick. Then it is not stored, and each update learns it anew.
    is_relearnt: ClassVar[bool] = False
    # Whether it has a `resume` of its own. Otherwise its scorer is dropped after validation, to free the memory.
    resumes: ClassVar[bool] = False

    seed: Seed = 0

    @abstractmethod
    def learn(self, dataset: Dataset) -> Scorer: ...

    def missing(self, dataset: Dataset) -> str:
        """What the data lacks for this scorer, such as "needs timestamps". It is empty if the scorer can run."""
        return ""

    def resume(self, scorer: Any, dataset: Dataset) -> Scorer:
        """Learn from data that has grown since this scorer learnt from it. By default that starts from nothing."""
        return self.learn(dataset)

    def update(self, scorer: Any, dataset: Dataset) -> Scorer:
        """Take in what is new with no training. The scorer has the data's items already."""
        return scorer

    def fit(self, data: Ratings | Dataset, start: Scorer | None = None) -> "InterestModel":
        """Train. `start` is a scorer that this trainer learnt from an earlier part of the data, with the same items."""
        dataset = Dataset.of(data)
        with thread_budget():
            return self.model_of(self.resume(start, dataset) if start else self.learn(dataset), dataset)

    def model_of(self, scorer: Scorer, dataset: Dataset) -> "InterestModel":
        return InterestModel(self, dataset.items, dataset.norms, dataset.picks.column_counts, scorer)


@dataclass(frozen=True, eq=False)
class InterestModel:
    trainer: InterestTrainer
    items: Ids
    norms: Norms  # Of the data that it learnt from.
    counts: np.ndarray  # Each item's users in that data.
    scorer: Scorer | None  # None while it waits to be relearnt, after it was stored.

    def reindexed(self, items: Ids) -> "InterestModel":
        """With rows for exactly these ids."""
        if items.values.equals(self.items.values):
            return replace(self, items=items)
        rows = self.items.find(items.values)
        scorer = self.scorer and self.scorer.reindexed(rows, len(self.items))
        return replace(self, items=items, counts=take_rows(self.counts, rows), scorer=scorer)

    def updated(self, dataset: Dataset) -> "InterestModel":
        """With the data's items, present and event types. Other norms stay, as the ranker knows their meaning."""
        norms = replace(self.norms, now=dataset.norms.now or self.norms.now, event_types=dataset.event_types)
        dataset = dataset.under(replace(norms, event_weights=dataset.event_weights))
        if self.trainer.is_relearnt:
            return self.trainer.fit(dataset)
        return self.trainer.model_of(self.trainer.update(self.reindexed(dataset.items).scorer, dataset), dataset)
