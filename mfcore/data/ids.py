"""The users' own ids, and the dense row numbers that stand for them inside."""

import zlib
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mfcore.errors import InputError

UNKNOWN = -1


def as_series(ids: Any) -> pl.Series:
    """Whole numbers stay numbers, as does a float column that holds nothing else. Anything else becomes text."""
    if not isinstance(ids, pl.Series):
        if hasattr(ids, "__array__"):
            ids = np.asarray(ids)
            ids = ids.tolist() if ids.dtype == object else np.atleast_1d(ids)
        ids = pl.Series([ids] if isinstance(ids, str | int) else ids, strict=False)
    if ids.dtype.is_float():
        ids = ids.fill_nan(None)
        if (ids % 1 == 0).all():
            ids = ids.cast(pl.Int64)
    return ids if ids.dtype.is_integer() else ids.cast(pl.String)


class Ids:
    """Distinct ids in sorted order, so that row numbers do not depend on the order of the input."""

    def __init__(self, values: pl.Series) -> None:
        self.values = values.alias("id")

    @classmethod
    def factorise(cls, ids: Any) -> tuple["Ids", np.ndarray]:
        """The distinct ids, and each given id's row number."""
        series = as_series(ids)
        if series.has_nulls():
            raise InputError(f"The id at position {series.is_null().arg_max()} is missing.")
        if series.dtype.is_integer() and len(series):
            numbers = series.to_numpy()
            if numbers.min() >= 0 and (largest := int(numbers.max())) < 4 * len(numbers):
                present = np.zeros(largest + 1, bool)
                present[numbers] = True
                rows = numbers if present.all() else (np.cumsum(present, dtype=np.uint32) - 1)[numbers]
                return cls(pl.Series(np.flatnonzero(present)).cast(series.dtype)), rows.astype(np.uint32)
        distinct = cls(series.unique().sort())
        return distinct, distinct.find(series).astype(np.uint32)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> "Ids":
        """The ids where a mask is true, or in these rising rows."""
        if rows.dtype != bool:
            return Ids(self.values.gather(rows))
        return self if rows.all() else Ids(self.values.filter(rows))

    def shuffled(self) -> np.ndarray:
        """The row numbers in an order that a hash of the ids decides."""
        return np.argsort(scramble(self.hashes), kind="stable")

    def find(self, ids: Any) -> np.ndarray:
        """The row number of each id, or UNKNOWN. 42 and "42" are one id."""
        if ids is self.values:
            return np.arange(len(self))
        wanted, known = as_series(ids).alias("id"), self.values
        if wanted.dtype != known.dtype:
            common = pl.Int128 if wanted.dtype.is_integer() and known.dtype.is_integer() else pl.String
            wanted, known = wanted.cast(common), known.cast(common)
        found = wanted.to_frame().join(known.to_frame().with_row_index(), on="id", how="left", maintain_order="left")
        return found["index"].cast(pl.Int64).fill_null(UNKNOWN).to_numpy()

    def including(self, ids: Any) -> "Ids":
        """These ids and the given ones."""
        more = as_series(ids).filter(self.find(ids) == UNKNOWN).cast(self.values.dtype, strict=False).drop_nulls()
        return Ids(pl.concat([self.values, more]).unique().sort()) if len(more) else self

    @cached_property
    def hashes(self) -> np.ndarray:
        """A number for each id that is the same on every machine and in every release."""
        return np.array([zlib.crc32(text.encode()) for text in self.values.cast(pl.String).to_list()], np.uint64)


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """array[rows], with zeros for UNKNOWN."""
    taken = np.zeros((len(rows), *array.shape[1:]), array.dtype)
    taken[rows != UNKNOWN] = array[rows[rows != UNKNOWN]]
    return taken


def scramble(numbers: np.ndarray) -> np.ndarray:
    """Hash 64-bit numbers with the SplitMix64 finaliser."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))
