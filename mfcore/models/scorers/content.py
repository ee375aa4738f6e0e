"""Items whose titles and catalogue columns are alike."""

from typing import ClassVar

from pydantic import Field

from mfcore.data.dataset import Dataset
from mfcore.data.histories import latest_entries
from mfcore.data.rows import Rows
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.links import LinkScorer, best_of_product, neighbour_count

# A common word or category leads to a sample of its items, so that the cost does not grow with their square.
MOST_ITEMS_PER_TOKEN = 2000
# Among equally alike items, as within a genre, this power of popularity favours the better known.
TIE_BREAKING_POWER = 0.01


class Content(InterestTrainer):
    """Links by the squared cosine of TF-IDF vectors. They reach items that nobody has picked."""

    name: ClassVar[str] = "content"
    takes_shards: ClassVar[bool] = True
    is_relearnt: ClassVar[bool] = True

    columns: list[str] = Field(default=[])
    """The columns of the items file that describe an item. By default: the title, and all text and category columns."""

    def missing(self, dataset: Dataset) -> str:
        return "" if dataset.item_features(self.columns).size else "needs an items file with text"

    def learn(self, dataset: Dataset) -> LinkScorer:
        features, size = dataset.item_features(self.columns), len(dataset.items)
        items_of_tokens = latest_entries(features.transposed(), MOST_ITEMS_PER_TOKEN)
        scale = (dataset.picks.column_counts + 1.0) ** TIE_BREAKING_POWER
        cosines = best_of_product(features, items_of_tokens, scale, neighbour_count(size), Rows.identity(size)).to_rows(
            size
        )
        return LinkScorer({"cosine": cosines.with_values(cosines.values**2)})
