"""The sizes of the generated data, and writing it to files."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl
import shop

from mfcore.data.sample import synthetic


class Shape(NamedTuple):
    rows: int
    users: int
    items: int


SHAPES = {
    "100K": Shape(100_000, 1000, 1700),
    "100K sparse": Shape(100_000, 16_000, 10_000),
    "300K": Shape(300_000, 6000, 3700),
    "1M": Shape(1_000_000, 6000, 3700),
    "1M, 100 items": Shape(1_000_000, 30_000, 100),
    "1M, 300,000 items": Shape(1_000_000, 22_000, 620_000),  # Half of the items that can be drawn never are.
    "1M, long tail": Shape(1_000_000, 50_000, 40_000),
    "2M": Shape(2_000_000, 20_000, 8000),
    "10M": Shape(10_000_000, 70_000, 10_700),
    "100M": Shape(100_000_000, 480_000, 17_700),
}


@dataclass(frozen=True)
class Workload:
    """What a group of cases is given."""

    folder: Path  # Its own, and empty at the start.
    scale: float
    libmf: str | None
    postgres: str | None

    def scaled(self, count):
        return max(round(count * self.scale), 1)

    def shape(self, name):
        """Users and items go by the root of the scale, which keeps the density."""
        rows, users, items = SHAPES[name]
        return Shape(self.scaled(rows), *(max(round(count * self.scale**0.5), 30) for count in (users, items)))


def ratings_frame(shape, seed=0):
    return pl.DataFrame(list(synthetic(*shape, seed)), ["user_id", "item_id", "rating"])


def write_ratings(shape, path, seed=0):
    ratings_frame(shape, seed).write_csv(path)


def write_more_ratings(shape, path):
    """1% more, of the same users and items."""
    write_ratings(shape._replace(rows=shape.rows // 100), path, seed=1)


def write_shop(folder, lengths, items, description_words=0, later_share=0.0):
    """events.csv and items.csv, with the newest share of the events apart in later.csv."""
    events = shop.events(lengths, items)
    earlier = round(len(events) * (1 - later_share))
    folder.mkdir(exist_ok=True)
    events.head(earlier).write_csv(folder / "events.csv")
    events.slice(earlier).write_csv(folder / "later.csv")
    shop.catalogue(items, description_words).write_csv(folder / "items.csv")
