"""The published tables that describe a run, as frames."""

import json

import polars as pl

from mfcore.ranking.recommender import Recommender
from mfcore.ranking.tables import Tables
from mfcore.warehouse.runs import Run, now
from mfcore.warehouse.workspace import FORMAT_VERSION
from mfrec.settings import Settings

SCORE_TABLES = ("leaderboard", "list_quality", "learning_curves", "error_by_activity")


def run_tables(run: Run, training: Run, model: Recommender, settings: Settings) -> Tables:
    """Return the training's scores, and `run_info`."""
    info = {name: run.summary[name] for name in ("winner", "ranking", "ratings", "users", "items", "is_sample")}
    info |= {name: getattr(run, name) for name in ("run_id", "kind", "model_run_id")}
    info |= {"published_at": now(), "settings": json.dumps(settings.public()), "format_version": FORMAT_VERSION}
    if rating := model.rating:
        info |= {"rating_offset": rating.offset, "lowest_rating": rating.scale[0], "highest_rating": rating.scale[1]}
    rows = {name: training.scores[name] for name in SCORE_TABLES} | {"run_info": [info]}
    frames = {name: pl.DataFrame(table, infer_schema_length=None) for name, table in rows.items()}
    # DuckDB cannot take a column that has no type. Left out, it is NULL all the same.
    return {name: frame.select(pl.exclude(pl.Null)) for name, frame in frames.items()}
