"""Which items are alike: for similar items, and for the reason behind a recommendation."""

from functools import partial

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.lists import Eligible, Lists
from mfcore.data.rows import Rows
from mfcore.kernels import top
from mfcore.models.scorers.implicit_als import ImplicitALS
from mfcore.models.scorers.vectors import unit
from mfcore.models.top_products import best_products
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.rules import Rules
from mfcore.threads import map_rows

# Who picks an item says more about its kind than how they rate it.
SHARE_OF_RATINGS = 0.4
# An item with this many users counts half as similar as its factors say. It is less where no item has many.
HALF_TRUST = 10
# Neighbours come from the most picked items, so many that all pairs stay within this.
MOST_PAIRS = 2_500_000_000


class Likeness:
    """The cosine between items' factors in both models, discounted for items that few users know."""

    def __init__(self, recommender: Recommender, dataset: Dataset) -> None:
        self.recommender, self.dataset = recommender, dataset
        self.counts = dataset.ratings.by_user.column_counts
        parts = []
        if (rating := recommender.rating) and rating.item_factors.any():
            typical = np.average(rating.item_factors, axis=0, weights=self.counts).astype(np.float32)
            parts.append(unit(rating.item_factors - typical) * SHARE_OF_RATINGS**0.5)
        if scorer := recommender.factor_scorer:
            parts.append(unit(scorer.factors) * (1 - SHARE_OF_RATINGS) ** 0.5)
        self.directions = unit(np.hstack(parts or [ImplicitALS(penalty=3).item_factors(dataset)]))
        trust = self.counts / (self.counts + min(HALF_TRUST, self.counts.max() / 4))
        self.trusted = self.directions * trust[:, None].astype(np.float32)

    def similar_items(self, n: int) -> Lists:
        """Each item's n nearest others among those that the rules allow."""
        count = len(self.counts)
        allowed = self.recommender.rules.allowed(self.dataset.items)
        allowed[np.argsort(-self.counts * allowed, kind="stable")[max(MOST_PAIRS // count, n + 1) :]] = False
        others = Eligible(allowed, Rows.identity(count))
        return best_products(self.directions, self.trusted, np.zeros(count, np.float32), others, n)

    def reasons(self, lists: Lists) -> np.ndarray:
        """For each entry of all users' lists, the nearest item that the user liked, or EMPTY.

        Liked means rated above the mean. For a user with no such rating, it is the best that they gave.
        A blocked item is no reason, and neither is another item of the same list.
        """
        ratings = self.dataset.ratings
        liked = self.dataset.picks if ratings.implicit else ratings.by_user.transform(partial(_liked, ratings.mean))
        is_shown = Rules(block=self.recommender.rules.block).allowed(ratings.items)
        if not is_shown.all():
            liked = liked.transform(lambda block: block.select(is_shown[block.indices]))
        return liked.stacked(partial(_closest, self.trusted), lists.items)


def _liked(mean: float, rows: Rows) -> Rows:
    values, has_any = np.nan_to_num(rows.values, nan=-np.inf), rows.counts > 0
    best = np.repeat(np.maximum.reduceat(values, rows.indptr[:-1][has_any]), rows.counts[has_any])
    return rows.select((values > mean) | (values == best))


def _closest(vectors: np.ndarray, liked: Rows, listed: np.ndarray) -> np.ndarray:
    out = np.empty_like(listed)
    arrays = (listed, liked.indptr, liked.indices, vectors, out)
    map_rows(lambda start, stop: top.closest_in_history(start, stop, *arrays), liked.indptr * listed.shape[1])
    return out
