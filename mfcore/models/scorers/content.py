"""Items whose titles and catalogue columns are alike."""

from typing import ClassVar

from pydantic import Field

from mfcore.data.dataset import Dataset
from mfcore.data.histories import latest_entries
from mfcore.data.item_features import item_features
from mfcore.data.rows import Rows
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.links import LinkScorer, best_of_product

NEIGHBOURS = 200
MOST_ITEMS_PER_TOKEN = 2000


class Content(InterestTrainer):
    """Links by the cosine of TF-IDF vectors."""

    name: ClassVar[str] = "content"
    takes_shards: ClassVar[bool] = True
    is_relearnt: ClassVar[bool] = True

    columns: list[str] = Field(default=[])
    """The columns of the items file that describe an item. By default: the title, and all text and category columns."""

    def missing(self, dataset: Dataset) -> str:
        return (
            ""
            if item_features(dataset.catalogue, dataset.items, self.columns).size
            else "needs an items file with text"
        )

    def learn(self, dataset: Dataset) -> LinkScorer:
        features = item_features(dataset.catalogue, dataset.items, self.columns)
        size = len(features)
        postings = latest_entries(features.transposed(), MOST_ITEMS_PER_TOKEN)
        scale = (dataset.picks.column_counts + 1.0) ** 0.01
        links = best_of_product(features, postings, scale, NEIGHBOURS, Rows.identity(size)).to_rows(size)
        return LinkScorer({"cosine": links.with_values(links.values**2)})
