"""Links to items that hardly anyone has picked yet, by way of the known items that they resemble."""

import numpy as np

from mfcore.data.rows import Rows
from mfcore.models.scorers.links import LinkScorer, best_of_product, neighbour_count

# An item is new while it has at most this many users. So few say less about it than its description does.
MOST_USERS_WHILE_NEW = 2
# An item with no close match borrows little: its weights are averaged with this much of nothing.
DOUBT = 0.05


def new_item_scorer(alike: Rows, together: Rows | None, is_new: np.ndarray) -> LinkScorer:
    """`alike` links items by their squared content cosine, and `together` by their users.

    A new item is linked from the items that it resembles. It also borrows their links: whoever would be led to those is
    led to it.
    """
    resemblance = alike.select(np.repeat(is_new, alike.counts))
    links = {"resemblance": resemblance.transposed()}
    if together:
        closeness = resemblance.with_values(resemblance.values**1.5)
        shares = closeness.scaled(1 / (closeness.row_sums(closeness.values) + DOUBT))
        links["borrowed"] = best_of_product(
            together, shares.transposed(), is_new, neighbour_count(len(is_new))
        ).to_rows(len(is_new))
    return LinkScorer(links, "all")
