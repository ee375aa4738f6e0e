"""Each user's best items by the product of two vectors, found without storing the other products."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels import top
from mfcore.kernels.dense import gram, matmul
from mfcore.kernels.shortlist import EMPTY
from mfcore.threads import map_slices

USERS_PER_JOB = 256
# Below this many multiplications, looking for a shortcut costs more than it saves.
WORTH_BOUNDING = 2e9
# One exact score costs as much as this many multiplications for the bounds.
EXACT_SCORE_COST = 1500


@dataclass(frozen=True, eq=False)
class ItemIndex:
    """Items, laid out for the kernel. Likely winners come first: that breaks ties, and fills lists early."""

    order: np.ndarray
    place_of: np.ndarray
    factors: np.ndarray  # A score is bias + user factors . item factors.
    bias: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray]  # The panels of quantised vectors that bound the scores, and their units.

    @classmethod
    def of(
        cls, factors: np.ndarray, promise: np.ndarray, bias: np.ndarray | None = None, bounds: np.ndarray | None = None
    ) -> "ItemIndex":
        """Index the items in descending order of `promise`.

        Items with a bias need `bounds`: vectors whose product with a user's own is no less than the score.
        """
        order = np.argsort(-promise, kind="stable")
        panels = top.quantised(_packed(factors if bounds is None else bounds), order, top.PANEL)
        bias = np.zeros(len(factors)) if bias is None else bias
        return cls(order, np.argsort(order), _packed(factors), _packed(bias), panels)

    def among_first(self, eligible: Eligible, most: int) -> Eligible:
        """Allow only the first `most` of the allowed items, in the index's order."""
        if len(self.order) <= most:
            return eligible
        allowed = np.zeros_like(eligible.allowed)
        allowed[self.order[eligible.allowed[self.order]][:most]] = True
        return Eligible(allowed, eligible.barred)

    def best(self, user_factors: np.ndarray, eligible: Eligible, n: int) -> Lists:
        return self.search(user_factors, user_factors, eligible, n)[0]

    def search(self, user_factors: np.ndarray, bounds: np.ndarray, eligible: Eligible, n: int) -> tuple[Lists, int]:
        """Return the lists, and how many scores needed the exact product."""
        is_allowed = np.zeros(-(-len(self.order) // top.PANEL) * top.PANEL, bool)
        is_allowed[: len(self.order)] = eligible.allowed[self.order]
        search_block = partial(self._search_block, np.packbits(is_allowed, bitorder="little").view(np.uint64), n)
        places, scores, exact_scores = eligible.barred.stacked(search_block, _packed(user_factors), _packed(bounds))
        return Lists(np.append(self.order, EMPTY).astype(np.int32)[places], scores), int(exact_scores.sum())

    def _search_block(
        self, allowed_bits: np.ndarray, n: int, barred: Rows, factors: np.ndarray, bounds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lists = Lists.blank(len(barred), n)

        def search(rows: slice) -> int:
            own = top.quantised(bounds, np.arange(rows.start, rows.stop), 1)
            theirs = barred.indptr[rows.start : rows.stop + 1], barred.indices, barred.values
            exact = factors[rows], self.factors, self.bias
            out = lists.scores[rows], lists.items[rows]
            return top.keep_best(own, self.bounds, allowed_bits, theirs, self.order, self.place_of, exact, *out)

        return lists.items, lists.scores, np.array(map_slices(search, len(barred), USERS_PER_JOB))


def _packed(array: np.ndarray) -> np.ndarray:
    return np.require(array, np.float32, ["C", "W"])


def best_products(
    user_factors: np.ndarray, item_factors: np.ndarray, item_bias: np.ndarray, eligible: Eligible, n: int
) -> Lists:
    """Exactly the best items by item_bias + user_factors . item_factors.

    Trained factors keep most of their weight in a few directions. The product along those, plus the product of the
    lengths of the rest, bounds a score from above at a fraction of the cost, and rules out nearly every item.
    """
    users, k = user_factors.shape
    n = eligible.longest(n)
    sample = user_factors[:: users // 2048 + 1]
    variances = np.einsum("ij,ij->i", matmul(item_factors, gram(sample)), item_factors) / len(sample)
    promise = item_bias + item_factors @ sample.mean(axis=0) + 2 * np.sqrt(np.abs(variances))

    # The biases are brought to the size of the factors, so that rounding loses neither beside the other.
    # A strong penalty can shrink the factors to nearly 0, so their size has a floor.
    factor_size = np.nanmax(np.abs(item_factors), initial=1e-6)
    bias_unit = np.nanmax(np.abs(item_bias), initial=0) / factor_size or 1.0
    scaled_bias = (item_bias + 1e-5 * np.abs(item_bias)) / bias_unit

    def search(directions: np.ndarray | None, factors: np.ndarray, eligible: Eligible) -> tuple[Lists, int]:
        item_vectors = _bounding_vectors(item_factors, directions, scaled_bias)
        index = ItemIndex.of(item_factors, promise, item_bias, item_vectors)
        return index.search(factors, _bounding_vectors(factors, directions, bias_unit * item_bias.any()), eligible, n)

    if users * int(eligible.allowed.sum()) * k < WORTH_BOUNDING:
        return search(None, user_factors, eligible)[0]

    directions = np.linalg.eigh(_balance(sample, item_factors))[1][:, ::-1]
    trial = sample[:USERS_PER_JOB]
    unbarred = Eligible(eligible.allowed, Rows.empty(len(trial), len(item_bias)))

    def cost(width: int) -> float:
        exact_scores = search(directions[:, :width], trial, unbarred)[1]
        return width * int(eligible.allowed.sum()) * len(trial) + EXACT_SCORE_COST * exact_scores

    width, lowest = k, k * int(eligible.allowed.sum()) * len(trial) + EXACT_SCORE_COST * n * len(trial)
    while width > 6 and (narrower := cost(width * 2 // 3)) < lowest:
        width, lowest = width * 2 // 3, narrower
    return search(directions[:, :width] if width < k else None, user_factors, eligible)[0]


def _balance(user_factors: np.ndarray, item_factors: np.ndarray) -> np.ndarray:
    """A matrix whose leading eigenvectors hold most of both sides' lengths."""
    of_users, of_items = gram(user_factors), gram(item_factors)
    return of_users / (of_users.trace() or 1) + of_items / (of_items.trace() or 1)


def _bounding_vectors(factors: np.ndarray, directions: np.ndarray | None, last: np.ndarray | float) -> np.ndarray:
    """Each row's position along the directions, the length of what those leave out, and `last`.

    With no directions, nothing is left out.
    """
    if directions is None:
        return np.column_stack([factors, np.broadcast_to(np.float32(last), len(factors))])
    width = directions.shape[1]
    out = np.empty((len(factors), width + 2), np.float32)
    leading = matmul(factors, directions, out=out[:, :width])
    whole, kept = (np.einsum("ij,ij->i", part, part) for part in (factors, leading))
    out[:, width] = np.sqrt(np.maximum(whole - kept, 0) + 1e-4 * whole)  # With room for rounding.
    out[:, width + 1] = last
    return out
