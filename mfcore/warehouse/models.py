"""Kept models, stored as data: an .npz archive of plain arrays, one of which holds their structure as JSON."""

import dataclasses
import json
from io import BytesIO
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.ids import Ids
from mfcore.data.norms import Norms
from mfcore.data.rows import Rows
from mfcore.errors import InputError
from mfcore.models.catalogue import INTEREST_TRAINERS
from mfcore.models.factor_model import FactorModel, Round
from mfcore.models.interest import SCORER_CLASSES, InterestModel, InterestTrainer
from mfcore.models.ridge import Penalty, Prior
from mfcore.models.scorers.ease import Panels
from mfcore.ranking.blend import Blend
from mfcore.ranking.ranker import Ranker
from mfcore.ranking.recommender import Recommender
from mfcore.sql import Connection, query_frame

# With the scorers, the only classes that loading can make. Their names and fields are part of the format.
_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Recommender, FactorModel, Round, Penalty, Prior, InterestModel, Norms, Rows, Panels, Blend, Ranker)
}
WORD_BYTES = 8


def save_model(connection: Connection, run_id: int, recommender: Recommender) -> None:
    """Rules are left out: a model is always used under the day's own."""
    # DuckDB writes a long column of numbers straight to its file. BLOBs would go through its log, ten times slower.
    table, words = f"models.run_{run_id:d}", np.frombuffer(to_bytes(recommender), np.uint64)
    connection.execute(f"CREATE OR REPLACE TABLE {table} (word UBIGINT USING COMPRESSION uncompressed)")
    query_frame(connection, f"INSERT INTO {table} FROM frame", pl.DataFrame({"word": words}))


def load_model(connection: Connection, run_id: int) -> Recommender:
    """The scorers that only count are not stored, so `fold_in` must come before any list."""
    file = BytesIO()
    for batch in pl.scan_arrow_c_stream(connection.sql(f"FROM models.run_{run_id:d}")).collect_batches():
        file.write(batch["word"].to_numpy().data)
    return from_bytes(file.getvalue())


def to_bytes(recommender: Recommender) -> bytes:
    arrays: dict[str, Any] = {}
    id_numbers: dict[Ids, int] = {}  # Every scorer has the same item ids, and they are stored once.

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if isinstance(value, Ids):
            if value in id_numbers:
                return {"same ids": id_numbers[value]}
            id_numbers[value] = len(id_numbers)
            return {"ids": value.values.to_list()}
        if isinstance(value, InterestTrainer):
            return {"trainer": value.name, "settings": value.model_dump()}
        if isinstance(value, InterestModel) and value.trainer.is_relearnt:
            value = dataclasses.replace(value, scorer=None)
        if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value) if field.name != "rules"]
            return {"class": type(value).__name__, "fields": {name: getattr(value, name) for name in names}}
        return value.item()  # A NumPy scalar.

    structure = json.dumps(recommender, default=encode).encode()
    np.savez(file := BytesIO(), structure=np.frombuffer(structure, np.uint8), **arrays)
    file.write(bytes(-file.tell() % WORD_BYTES))  # An archive may be followed by padding.
    return file.getvalue()


def from_bytes(data: bytes) -> Recommender:
    arrays = np.load(BytesIO(data), allow_pickle=False)
    met_ids: list[Ids] = []

    def decode(entry: dict[str, Any]) -> Any:
        match entry:
            case {"array": str(name)}:
                return arrays[name]
            case {"ids": list(ids)}:
                met_ids.append(Ids(pl.Series(ids)))
                return met_ids[-1]
            case {"same ids": int(number)}:
                return met_ids[number]
            case {"trainer": str(name), "settings": settings}:
                return _known(INTEREST_TRAINERS, name)(**settings)
            case {"class": str(name), "fields": fields}:
                values = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
                return _known(SCORER_CLASSES | _CLASSES, name)(**values)
        return entry

    return json.loads(arrays["structure"].tobytes(), object_hook=decode)


def _known(classes: dict[str, Any], name: str) -> Any:
    if name not in classes:
        raise InputError(f"The kept model uses the scorer {name}, which this program lacks. Add it, or train anew.")
    return classes[name]
