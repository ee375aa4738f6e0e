"""Kept models, stored as data: an .npz archive of plain arrays, one of which holds their structure as JSON."""

import dataclasses
import json
from io import BytesIO
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.ids import Ids
from mfcore.models.catalogue import INTEREST_TRAINERS
from mfcore.models.factor_model import FactorModel, Round
from mfcore.models.interest import InterestModel, InterestTrainer, Links, Mix
from mfcore.models.ridge import Penalty, Prior
from mfcore.ranking.recommender import Recommender
from mfcore.sql import Connection, query_frame

# The only classes that loading can make. Their names and fields are part of the format.
_CLASSES: dict[str, Any] = {
    cls.__name__: cls for cls in (Recommender, FactorModel, Round, Penalty, Prior, InterestModel, Links, Mix)
}
PIECE_BYTES = 4 << 20


def save_model(connection: Connection, run_id: int, recommender: Recommender) -> None:
    """Rules are left out: a model is always used under the day's own."""
    data = to_bytes(recommender)
    pieces = pl.DataFrame({"bytes": [data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES)]})
    table = f"models.run_{run_id:d}"
    connection.execute(f"CREATE OR REPLACE TABLE {table} (piece INTEGER, bytes BLOB USING COMPRESSION uncompressed)")
    query_frame(connection, f"INSERT INTO {table} FROM frame", pieces.with_row_index())


def load_model(connection: Connection, run_id: int) -> Recommender:
    pieces = connection.sql(f"SELECT piece, bytes FROM models.run_{run_id:d}").fetchall()
    return from_bytes(b"".join(piece for _, piece in sorted(pieces)))


def to_bytes(recommender: Recommender) -> bytes:
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if isinstance(value, Ids):
            return {"ids": value.values.to_list()}
        if isinstance(value, InterestTrainer):
            return {"trainer": value.name, "settings": value.model_dump()}
        if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value) if field.name != "rules"]
            return {"class": type(value).__name__, "fields": {name: getattr(value, name) for name in names}}
        return value.item()  # A NumPy scalar.

    structure = json.dumps(recommender, default=encode).encode()
    np.savez(file := BytesIO(), structure=np.frombuffer(structure, np.uint8), **arrays)
    return file.getvalue()


def from_bytes(data: bytes) -> Recommender:
    arrays = np.load(BytesIO(data), allow_pickle=False)

    def decode(entry: dict[str, Any]) -> Any:
        match entry:
            case {"array": name}:
                return arrays[name]
            case {"ids": ids}:
                return Ids(pl.Series(ids))
            case {"trainer": str(name), "settings": settings}:
                return INTEREST_TRAINERS[name](**settings)
            case {"class": name, "fields": fields}:
                return _CLASSES[name](**{key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()})
        return entry

    return json.loads(arrays["structure"].tobytes(), object_hook=decode)
