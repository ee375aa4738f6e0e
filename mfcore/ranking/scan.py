"""The one way that lists are made: lay the items out for the kernel, then run blocks of users through it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mfcore.data.rows import Rows
from mfcore.kernels import top
from mfcore.kernels.dense import gram, times
from mfcore.kernels.top import EMPTY, PANEL, as_panels
from mfcore.threads import map_slices

USERS_PER_JOB = 256
# Below this many multiplications, looking for a shortcut costs more than it saves.
WORTH_BOUNDING = 2e9
# The cost of one closer look, in multiplications of the panel loop.
LOOK_COST = 600


@dataclass(frozen=True, eq=False)
class Lists:
    """Item row numbers (users, n), best first and EMPTY where they ran out, with their scores."""

    items: np.ndarray
    scores: np.ndarray

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the slot of each filled entry, in order."""
        rows, slots = np.nonzero(self.items != EMPTY)
        return rows, slots


@dataclass(frozen=True, eq=False)
class Exact:
    """item_bias + user_factors . item_factors, for the few items that come close to a list. See `kernels.top`."""

    mode: int
    user_factors: np.ndarray
    item_factors: np.ndarray
    item_bias: np.ndarray
    user_bias: np.ndarray
    spread: float = 1.0


@dataclass(frozen=True, eq=False)
class Scan:
    """score = max(floor, gain x (user_vectors . item_vectors + history @ links)), then changed by `exact`."""

    user_vectors: np.ndarray
    item_vectors: np.ndarray
    # Every item row, likely winners first: that breaks ties, and lists that fill soon are fast. EMPTY leaves a gap.
    order: np.ndarray
    gain: np.ndarray | float = 1.0
    floor: np.ndarray | float = -np.inf
    history: Rows | None = None  # Users x the first items of `order`.
    links: np.ndarray | None = None  # Between those items, as panels.
    exact: Exact | None = None

    def best(self, n: int, allowed: np.ndarray, barred: Rows) -> Lists:
        """Each user's n best among the allowed items (a mask) that are not in their row of `barred`."""
        return self._run(max(1, min(n, int(allowed.sum()))), allowed, barred)[0]

    def _run(self, n: int, allowed: np.ndarray, barred: Rows) -> tuple[Lists, int]:
        users, order = len(barred), self.order
        history = self.history or Rows.empty(users, 0)
        links = np.empty((0, PANEL), np.float32) if self.links is None else self.links
        exact = self.exact or Exact(top.AS_IS, *np.empty((2, 0, 0)), *np.empty((2, 0)))
        by_place = order if self.exact else order[:0]
        vectors, user_factors, user_bias, item_factors, item_bias = (
            np.require(array, np.float32, ["C", "W"])
            for array in (
                *(self.user_vectors[:users], exact.user_factors[:users], exact.user_bias[:users]),
                *(exact.item_factors[by_place], exact.item_bias[by_place]),
            )
        )
        gain, floor, is_allowed = (
            as_panels(np.broadcast_to(value, len(allowed))[order, None]) for value in (self.gain, self.floor, allowed)
        )
        is_allowed.ravel()[np.flatnonzero(order == EMPTY)] = 0
        floor[is_allowed == 0] = -np.inf
        allowed_bits = np.packbits(is_allowed > 0, axis=1, bitorder="little").view(np.uint64).ravel()
        panels, place_of = as_panels(self.item_vectors[order]), np.argsort(order)[-len(allowed) :]
        items = (panels, links, gain, floor, allowed_bits, place_of, item_factors, item_bias)
        work = partial(_scan_block, n, items, exact.mode, float(exact.spread))
        places, scores, looked_at = barred.stacked(work, history, vectors, user_factors, user_bias)
        return Lists(np.append(order, EMPTY).astype(np.int32)[places], scores), int(looked_at.sum())


def _scan_block(
    n: int, items: tuple, mode: int, spread: float,
    barred: Rows, history: Rows, vectors: np.ndarray, user_factors: np.ndarray, user_bias: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    panels, links, gain, floor, allowed_bits, place_of, item_factors, item_bias = items
    scores, places = np.empty((len(barred), n), np.float32), np.empty((len(barred), n), np.int32)

    def scan(rows: slice) -> int:
        edges = slice(rows.start, rows.stop + 1)
        return top.keep_best(
            *(vectors[rows], panels, history.indptr[edges], history.indices, history.values, links, history.columns),
            *(gain, floor, allowed_bits, barred.indptr[edges], barred.indices, place_of),
            *(mode, user_factors[rows], user_bias[rows], item_factors, item_bias, spread, scores[rows], places[rows]),
        )

    return places, scores, np.array(map_slices(scan, len(barred), USERS_PER_JOB))


def best_products(
    user_factors: np.ndarray, item_factors: np.ndarray, item_bias: np.ndarray, n: int, allowed: np.ndarray, barred: Rows
) -> Lists:
    """Exactly the best items by item_bias + user_factors . item_factors.

    Trained factors keep most of their weight in a few directions. The product along those, plus the product of the
    lengths of the rest, bounds a score from above at a fraction of the cost, and rules out nearly every item.
    """
    users, k = user_factors.shape
    sample = user_factors[:: users // 2048 + 1]
    spread = np.sqrt(
        np.abs(np.sum(item_factors @ gram(sample).astype(np.float32) * item_factors, axis=1)) / len(sample)
    )
    order = np.argsort(-(item_bias + item_factors @ sample.mean(axis=0) + 2 * spread), kind="stable")
    exact = Exact(top.REPLACED, user_factors, item_factors, item_bias, np.zeros(users, np.float32))
    if users * int(allowed.sum()) * k < WORTH_BOUNDING:
        return _bounded(exact, np.eye(k), k, order).best(n, allowed, barred)

    trial = replace(exact, user_factors=sample[:USERS_PER_JOB])
    directions = np.linalg.eigh(_balance(sample, item_factors))[1][:, ::-1]

    def cost(width: int) -> float:
        unbarred = Rows.empty(len(trial.user_factors), len(order))
        looked_at = _bounded(trial, directions, width, order)._run(n, allowed, unbarred)[1]
        return width * len(order) * len(unbarred) + LOOK_COST * looked_at

    width = k
    lowest = cost(k)
    while width > 6 and (narrower := cost(width * 2 // 3)) < lowest:
        width, lowest = width * 2 // 3, narrower
    return _bounded(exact, directions, width, order).best(n, allowed, barred)


def _balance(user_factors: np.ndarray, item_factors: np.ndarray) -> np.ndarray:
    """A matrix whose leading eigenvectors hold most of both sides' lengths."""
    of_users, of_items = gram(user_factors), gram(item_factors)
    return of_users / (of_users.trace() or 1) + of_items / (of_items.trace() or 1)


def _bounded(exact: Exact, directions: np.ndarray, width: int, order: np.ndarray) -> Scan:
    def vectors(factors: np.ndarray, bias: np.ndarray | float) -> np.ndarray:
        out = np.empty((len(factors), width + 2), np.float32)
        leading = times(factors, directions[:, :width], out=out[:, :width])
        whole, kept = (np.einsum("ij,ij->i", part, part) for part in (factors, leading))
        out[:, width] = np.sqrt(np.maximum(whole - kept, 0) + 1e-4 * whole)  # With room for rounding.
        out[:, width + 1] = bias
        return out

    item_vectors = vectors(exact.item_factors, exact.item_bias + 1e-5 * np.abs(exact.item_bias))
    return Scan(vectors(exact.user_factors, 1), item_vectors, order, exact=exact)
