"""All that lists are made from: who did what and when, and the catalogue."""

from dataclasses import dataclass

import polars as pl

from mfcore.data.ratings import Ratings


@dataclass(frozen=True, eq=False)
class Dataset:
    ratings: Ratings
    catalogue: pl.DataFrame | None = None  # item_id, title and the user's own columns.
    event_types: tuple[str, ...] = ()  # The names that `Rows.types` counts through.
    seen_types: tuple[str, ...] | None = None  # Only these keep an item out of its user's list. None means all.
