"""Some users' pasts, in the forms that scorers read."""

from dataclasses import dataclass, replace

import numpy as np

from mfcore.data.caching import unlocked_cached_property
from mfcore.data.ids import scramble
from mfcore.data.norms import Norms
from mfcore.data.rows import Rows
from mfcore.data.timeline import Timeline
from mfcore.kernels.simd import padded
from mfcore.threads import balanced_spans

# Links are learnt from, and followed from, at most this many of a user's items.
LONGEST_HISTORY = 1000
# The share of its weight that an item keeps with each later moment.
DECAYS = {"latest": 0.0, "recent": 0.7, "lately": 0.95}
MOST_EVENT_TYPES = 8
# Choosing among entries takes about 60 bytes for each, so a large matrix is done in parts.
ENTRIES_AT_ONCE = 1_000_000


@dataclass(frozen=True, eq=False)
class Histories:
    """A row for each user, with no ids. Whatever is derived for a user comes from their own row alone."""

    pairs: Rows  # One entry for each item: its rating or summed weight, and its latest time.
    events: Rows  # One entry for each event. For ratings, these are the pairs.
    norms: Norms

    def __len__(self) -> int:
        return len(self.pairs)

    @unlocked_cached_property
    def picks(self) -> Rows:
        """The strength with which each user picked each item."""
        return self._picked.with_values(self.norms.strengths(self._picked.values))

    @unlocked_cached_property
    def timeline(self) -> Timeline:
        """The order of `picks`."""
        return Timeline.of(self.picks)

    @unlocked_cached_property
    def weightings(self) -> dict[str, np.ndarray]:
        """Ways to weigh the entries of `picks`, by name. They are those that the data allows."""
        norms, strengths = self.norms, self.picks.values
        weightings = {"all": strengths}
        if norms.has_order:
            moments_back = self.timeline.moments_back.astype(np.float32)
            # Tiny weights are rounded up, because numbers below float32's normal range are slow.
            weightings |= {name: strengths * np.maximum(decay**moments_back, 1e-6) for name, decay in DECAYS.items()}
        if not norms.implicit:
            weightings["liked"] = norms.standardised(self._picked.values)
        for number, name in enumerate(norms.event_types[:MOST_EVENT_TYPES]):
            of_type = self.events_of_type(number)
            weightings[f"type {name}"] = of_type.holds(self.picks.row_of_entries(), self.picks.indices).astype("f")
        return weightings

    @unlocked_cached_property
    def weighting_table(self) -> np.ndarray:
        """The same with a column for each weighting, as kernels take it."""
        return padded(np.column_stack(list(self.weightings.values())))

    def events_of_type(self, number: int) -> Rows:
        events = self.events
        return events.select(np.zeros(events.size, bool) if events.types is None else events.types == number)

    def weighted(self, name: str) -> Rows:
        """The picks under this weighting, or under "all" where the data does not allow it. Faint ones are left out."""
        weights = self.weightings.get(name, self.picks.values)
        rows = replace(self.picks.with_values(weights), times=None, types=None)
        return rows if name == "all" else rows.select(np.abs(weights) > 0.02)

    def latest(self, most: int = LONGEST_HISTORY) -> "Histories":
        """Each user's latest items, at most so many."""
        pairs = latest_entries(self.pairs, most)
        return self if pairs is self.pairs else replace(self, pairs=pairs)

    @unlocked_cached_property
    def capped(self) -> "Histories":
        return self.latest()

    @unlocked_cached_property
    def _picked(self) -> Rows:
        return self.norms.picked(self.pairs)


def latest_entries(rows: Rows, most: int) -> Rows:
    """At most so many entries of each row. Among those of one moment, a hash of the row's own entries decides."""
    if not (rows.counts > most).any():
        return rows
    spans = balanced_spans(rows.indptr, rows.size // ENTRIES_AT_ONCE + 1)
    return rows.select(np.concatenate([_is_latest(rows.between(*span), most) for span in spans]))


def _is_latest(rows: Rows, most: int) -> np.ndarray:
    is_long = rows.counts > most
    long = rows.take(np.flatnonzero(is_long))
    salts = np.repeat(long.row_sums(long.indices, np.uint64), long.counts)
    draws = (scramble(salts << 32 | long.indices) >> 11) / 2.0**53
    moments_back = Timeline.of(long).moments_back
    places = Timeline.of(replace(long, times=draws - moments_back)).moments_back
    keep = np.repeat(~is_long, rows.counts)
    keep[~keep] = places < most
    return keep
