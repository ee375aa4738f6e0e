"""EASE: each item regressed on the others."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from mfcore.data.signal import Signal
from mfcore.kernels.dense import inverse
from mfcore.kernels.sparse import add_cooccurrences
from mfcore.models.interest import InterestTrainer, Links
from mfcore.models.trainer import Auto, Positive
from mfcore.threads import map_rows

USUAL_PENALTY = 200.0
MOST_ITEMS = 4000
# Each item's penalty also grows by this share of its own count, and a user's row counts less the longer it is.
PENALTY_PER_PICK, ACTIVITY_POWER = 0.5, 0.25


class EASE(InterestTrainer):
    """Minimises |X - X B|^2 + penalty |B|^2 with a zero diagonal: B = -P / diag(P), for P = inv(X' X + penalty)."""

    name: ClassVar[str] = "ease"

    penalty: Positive | Auto = "auto"
    """The L2 penalty on the weights. "auto" is tuned by a run."""
    items: Annotated[int, Field(ge=1, le=20_000)] | Auto = "auto"
    """How many of the most picked items are linked. "auto" grows with the data, up to 4,000."""

    def at_strength(self, strength: float) -> "EASE":
        return self.model_copy(update={"penalty": strength * USUAL_PENALTY}) if self.penalty == "auto" else self

    def learn(self, signal: Signal) -> Links:
        assert self.penalty != "auto"
        rows = signal.by_user
        size = int(np.clip(8 * np.sqrt(len(rows.indices)), 1000, MOST_ITEMS)) if self.items == "auto" else self.items
        head = np.argsort(-signal.popularity(signal.half_life_days), kind="stable")[:size]
        key = f"cooccurrences {size} {signal.half_life_days}"
        if key not in signal.ratings.derived:
            signal.ratings.derived[key] = _cooccurrences(signal, head)
        system = signal.ratings.derived[key].copy()
        np.fill_diagonal(system, (1 + PENALTY_PER_PICK) * system.diagonal() + self.penalty)
        weights = inverse(system)
        weights /= -weights.diagonal()
        np.fill_diagonal(weights, 0)
        return Links.of(head, weights)


def _cooccurrences(signal: Signal, head: np.ndarray) -> np.ndarray:
    counts = signal.by_user.counts
    weights = np.maximum(counts, 1) ** -ACTIVITY_POWER
    weights *= counts.sum() / max(weights @ counts, 1e-9)
    by_item = signal.by_item.take(head)
    by_user = by_item.transposed()
    by_item = by_item.with_values(by_item.values * weights.astype(np.float32)[by_item.indices])
    lower = np.zeros((len(head), len(head)), np.float32)
    arrays = [array for rows in (by_item, by_user) for array in (rows.indptr, rows.indices, rows.values)]
    map_rows(lambda start, stop: add_cooccurrences(start, stop, *arrays, lower), by_item.indptr * 16)
    return lower + np.tril(lower, -1).T
