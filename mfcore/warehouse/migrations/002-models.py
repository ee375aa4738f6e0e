"""Kept models of format 1 become scorers in a fixed order, with the weights that their training chose."""

import json
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from mfcore.data.ids import UNKNOWN, Ids
from mfcore.data.norms import Norms
from mfcore.data.timeline import DAY
from mfcore.models.catalogue import INTEREST_TRAINERS
from mfcore.models.factor_model import FactorModel, Round
from mfcore.models.interest import InterestModel
from mfcore.models.ridge import Penalty, Prior
from mfcore.models.scorers.ease import EASE, DenseLinkScorer
from mfcore.models.scorers.factors import FactorScorer
from mfcore.models.scorers.popular import Popular
from mfcore.ranking.blend import BESTSELLERS, Blend
from mfcore.ranking.recommender import Recommender
from mfcore.sql import Connection
from mfcore.warehouse.models import save_model
from mfcore.warehouse.runs import kept_models

PANEL = 64  # Format 1 stored links in panels of this many targets.


def upgrade(connection: Connection) -> None:
    if run_ids := kept_models(connection):
        [(median_weight,)] = connection.sql("SELECT median(rating) FROM ratings WHERE rating > 0").fetchall()
        for run_id in run_ids:
            pieces = connection.sql(f"SELECT piece, bytes FROM models.run_{run_id:d}").fetchall()
            old = _read(b"".join(piece for _, piece in sorted(pieces)))
            save_model(connection, run_id, _converted(old, median_weight or 1.0))


def _read(data: bytes) -> Any:
    arrays = np.load(BytesIO(data), allow_pickle=False)
    unchanged: dict[str, Any] = {cls.__name__: cls for cls in (Round, Penalty, Prior)}

    def decode(entry: dict[str, Any]) -> Any:
        match entry:
            case {"array": name}:
                return arrays[name]
            case {"ids": ids}:
                return Ids(pl.Series(ids))
            case {"trainer": str(name), "settings": settings}:
                return INTEREST_TRAINERS[name](**settings)
            case {"class": name, "fields": fields}:
                values = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
                return unchanged.get(name, SimpleNamespace)(**values)
        return entry

    return json.loads(arrays["structure"].tobytes(), object_hook=decode)


def _converted(old: Any, median_weight: float) -> Recommender:
    fitted_to = {"user_fingerprints": old.user_fingerprints, "item_counts": old.item_counts}
    rating = old.rating and FactorModel(**vars(old.rating), **fitted_to)
    if not (interest := old.interest):
        return Recommender(rating, rmse=old.rmse)
    mix = interest.mix
    norms = Norms(True, median_weight)
    if rating:  # Format 1 gave every rating the same strength, and did not keep their spread.
        norms = Norms(False, rating.mean, spread=(rating.scale[1] - rating.scale[0]) / 4, liking_slope=0.0)
    if mix.trend_days:
        norms = replace(norms, half_lives=(mix.trend_days * DAY,) * 3, has_order=bool(mix.history_days))
    popular = InterestModel(Popular(), interest.items, norms, old.item_counts, None)
    models, weights = [popular], {}
    if interest.item_factors.size:
        scorer = FactorScorer(interest.trainer, interest.item_factors, old.item_counts)
        models.append(replace(popular, trainer=interest.trainer, scorer=scorer))
        if mix.factors:
            weights[f"{interest.trainer.name}: product"] = 1 - mix.links
    if interest.links and mix.links:
        models.append(replace(popular, trainer=EASE(), scorer=_links(interest)))
        weights[f"ease: {'lately' if norms.has_order else 'all'}"] = mix.links
    return Recommender(rating, models, rmse=old.rmse, order=Blend(weights or {BESTSELLERS: 1.0}))


def _links(interest: Any) -> DenseLinkScorer:
    """The bonuses for repeats and for trends become part of the links."""
    items, mix, recent = interest.links.items, interest.mix, interest.recent_popularity
    panels = interest.links.panels.reshape(-1, len(items), PANEL)
    weights = panels.transpose(1, 0, 2).reshape(len(items), -1)[:, : len(items)].copy()
    np.fill_diagonal(weights, mix.repeats / mix.links)
    expected = interest.popularity * (recent.sum() / max(interest.popularity.sum(), 1))
    floor = 0.1 * recent.mean() + 1e-9
    weights *= (((recent + floor) / (expected + floor)) ** mix.trend)[items]
    kept = np.flatnonzero(items != UNKNOWN)
    return DenseLinkScorer.of(items[kept], weights[np.ix_(kept, kept)], len(interest.items))
