"""The training that the settings ask for."""

from typing import Any

from mfcore.data.dataset import Dataset
from mfcore.ranking.recommender import Recommender
from mfcore.training import Place, train
from mfcore.training_plan import Plan
from mfrec.settings import TRAINERS, Settings
from mfrec.steps import Steps


class Training:
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        sections = {name: getattr(settings, name) for name in TRAINERS if hasattr(settings, name)}
        self.plan, self.dataset = Plan(settings, sections, settings.top_n, settings.keep_seen), dataset

    def run(self, steps: Steps, place: Place) -> tuple[Recommender, dict[str, Any]]:
        return train(self.dataset, self.plan, steps, place)
