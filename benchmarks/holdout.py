"""A 90/10 split that mfrec knows nothing of, and scores on the held-out tenth."""

import hashlib

import numpy as np
import polars as pl

from mfcore.sources.cleaning import clean
from mfcore.sources.find import find_sources
from mfcore.sources.settings import SourceSettings

LIST_LENGTH = 10


def read_split(path, seed=0, implicit=False):
    """Training and test frames of user_id, item_id and rating. A pair's side comes from the MD5 of its ids."""
    settings = SourceSettings(sources=[path], implicit=implicit)
    pieces = []
    clean(find_sources(settings)[0], settings, pieces.append)
    events = pl.concat(pieces).cast({pl.Categorical: pl.String})
    pairs = events.group_by("user_id", "item_id", maintain_order=True).agg(rating=pl.col("value").max())
    digests = (hashlib.md5(f"{seed}|{user}|{item}".encode()).digest() for user, item, _ in pairs.iter_rows())
    is_held = pl.Series([int.from_bytes(digest[8:], "little") / 2**64 < 0.1 for digest in digests])
    return pairs.filter(~is_held), pairs.filter(is_held)


def rmse(predicted, actual):
    actual = np.asarray(actual)
    return float(np.sqrt(np.mean((np.clip(predicted, actual.min(), actual.max()) - actual) ** 2)))


def ndcg(lists, train, test, implicit=False):
    """NDCG@10 of lists (user_id, rank, item_id), over known users with a held-out rating above the training mean."""
    liked = test.filter(pl.col("user_id").is_in(train["user_id"].implode()))
    liked = liked if implicit else liked.filter(pl.col("rating") > train["rating"].mean())
    found = liked.join(lists.filter(pl.col("rank") <= LIST_LENGTH), on=["user_id", "item_id"], how="left")
    by_user = found.group_by("user_id").agg(pl.len(), gain=(1 / (pl.col("rank") + 1).log(2)).sum())
    ideal = np.cumsum(1 / np.log2(np.arange(LIST_LENGTH) + 2))[by_user["len"].clip(1, LIST_LENGTH) - 1]
    return float((by_user["gain"] / ideal).mean())


def numbered(train, test):
    """(users, items, ratings) of both sides with ids from 0, and the ids. Unknown ids get the next number."""
    ids = [train[column].unique().sort() for column in ("user_id", "item_id")]

    def arrays(frame):
        numbers = (
            frame[known.name].replace_strict(known, range(len(known)), default=len(known)).to_numpy().astype(np.int32)
            for known in ids
        )
        return (*numbers, frame["rating"].to_numpy().astype(np.float64))

    return arrays(train), arrays(test), ids
