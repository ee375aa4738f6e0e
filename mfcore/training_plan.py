"""What a training is asked to do, and which of its models the data allows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mfcore.data.dataset import Dataset
from mfcore.data.shards import ShardedRows
from mfcore.errors import InputError
from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.models.interest import InterestTrainer
from mfcore.models.scorers.factors import FactorTrainer
from mfcore.models.trainer import RatingTrainer
from mfcore.training_options import TrainingOptions

NO_SHARDS = "cannot train on shards"


@dataclass(frozen=True)
class Lineup:
    """The trainers that will run, and for each of the others the reason why not."""

    raters: list[RatingTrainer]
    interests: list[InterestTrainer]
    raters_out: dict[str, str]
    interests_out: dict[str, str]

    def notes(self) -> list[str]:
        notes = [f"{name} is left out: it {reason}." for name, reason in self.raters_out.items()]
        if self.interests:
            names_by_reason: dict[str, list[str]] = {}
            for name, reason in self.interests_out.items():
                names_by_reason.setdefault(reason, []).append(name)
            left_out = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in names_by_reason.items())
            used = f"Scorers: {', '.join(trainer.name for trainer in self.interests)}."
            notes.append(f"{used} Left out: {left_out}." if left_out else used)
        return notes


@dataclass(frozen=True)
class Plan:
    options: TrainingOptions = field(default_factory=TrainingOptions)
    sections: Mapping[str, Any] = field(
        default_factory=dict
    )  # Trainers by name, where their settings are not the usual.
    top_n: int = 10
    keep_seen: bool = False

    def trainer(self, name: str) -> Any:
        """With its section's settings, and the training's seed unless the section has one."""
        trainer = self.sections.get(name) or (RATING_TRAINERS | INTEREST_TRAINERS)[name]()
        return trainer if "seed" in trainer.model_fields_set else trainer.model_copy(update={"seed": self.options.seed})

    def lineup(self, dataset: Dataset) -> Lineup:
        """Raises InputError if the options do not suit the data."""
        by_rating = self.options.ranking == "predicted_rating"
        if dataset.ratings.implicit and by_rating:
            raise InputError('ranking = "predicted_rating" needs ratings, and this data has none.')
        raters, raters_out = ([], {}) if dataset.ratings.implicit else self._raters(dataset)
        interests, interests_out = ([], {}) if by_rating else self._interests(dataset)
        return Lineup(raters, interests, raters_out, interests_out)

    def _raters(self, dataset: Dataset) -> tuple[list[RatingTrainer], dict[str, str]]:
        names, left_out = self.options.models, {}
        asked = [self.trainer(name) for name in (RATING_TRAINERS if "all" in names else names)]
        for trainer in asked:
            if _is_sharded(dataset) and not trainer.takes_shards:
                left_out[trainer.name] = NO_SHARDS
            elif trainer.needs_times and not dataset.events.has_times:
                if "all" not in names:
                    raise InputError(f"{trainer.name} needs timestamps, and the ratings have none.")
                left_out[trainer.name] = "needs timestamps"
        if len(left_out) == len(asked):
            others = " or ".join(name for name, trainer in RATING_TRAINERS.items() if trainer.takes_shards)
            raise InputError(f"{' and '.join(names)} {NO_SHARDS}. Name {others} too.")
        return [trainer for trainer in asked if trainer.name not in left_out], left_out

    def _interests(self, dataset: Dataset) -> tuple[list[InterestTrainer], dict[str, str]]:
        names = self.options.interest_models
        asked = [self.trainer(name) for name in (INTEREST_TRAINERS if "all" in names else names)]
        reasons = {
            trainer.name: NO_SHARDS if _is_sharded(dataset) and not trainer.takes_shards else trainer.missing(dataset)
            for trainer in asked
        }
        able = [trainer for trainer in asked if not reasons[trainer.name]]
        # Similar items and reasons need factors, and popularity keeps every list full.
        if not any(isinstance(trainer, FactorTrainer) for trainer in able) and names != ["popular"]:
            able.append(self.trainer("implicit_als"))
        if "popular" not in reasons:
            able.append(self.trainer("popular"))
        return able, {name: reason for name, reason in reasons.items() if reason}


def _is_sharded(dataset: Dataset) -> bool:
    return isinstance(dataset.ratings.by_user, ShardedRows)
