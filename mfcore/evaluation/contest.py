"""Rating models, trained and compared on the same validation ratings."""

from dataclasses import astuple, dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from mfcore.data.ratings import Ratings
from mfcore.data.split import Split
from mfcore.errors import Cancelled, MfrecError, TrainingError
from mfcore.evaluation.search import climb
from mfcore.models.factor_model import FactorModel
from mfcore.models.trainer import RatingTrainer
from mfcore.threads import Progress

PENALTY_RATIO = 1.25
USUAL_ATTEMPTS = 3
# Past this many ratings, a penalty is searched only for a candidate within this ratio of the best RMSE.
ALWAYS_TUNED, WITHIN_REACH = 500_000, 1.005
ACTIVITY_BANDS = (0, 1, 5, 20, 100, 500)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trained model and its errors on the validation ratings, or the reason that there are none."""

    trainer: RatingTrainer
    model: FactorModel | None = None
    errors: np.ndarray | None = None
    strength: float = 1.0
    seconds: float = 0.0
    failure: str = ""
    is_untuned: bool = False

    @property
    def rmse(self) -> float:
        return np.inf if self.errors is None else float(np.sqrt(np.square(self.errors).mean()))

    def refit(self, ratings: Ratings, progress: Progress | None = None) -> FactorModel:
        """Train again, with the penalty and the stopping point that validation chose."""
        assert self.model
        stop_at = self.model.rounds if self.trainer.can_overfit else None
        return self.trainer.fit(ratings, strength=self.strength, stop_at=stop_at, progress=progress)


def train_candidate(trainer: RatingTrainer, split: Split, progress: Progress = lambda done: None) -> Candidate:
    """Train on one side and judge on the other. A failure is a result.

    On small data the search over an automatic penalty follows at once. On large data it is left to `tune`.
    """
    untuned = Candidate(trainer)
    return _search(untuned, split, progress, may_climb=len(split.train) <= ALWAYS_TUNED)


def worth_tuning(candidates: list[Candidate]) -> list[Candidate]:
    """Those whose search is still to come, and could change the winner or improve it."""
    best = min(candidate.rmse for candidate in candidates)
    return [each for each in candidates if each.is_untuned and each.rmse <= WITHIN_REACH * best < np.inf]


def tune(candidate: Candidate, split: Split, progress: Progress = lambda done: None) -> Candidate:
    return _search(candidate, split, progress, may_climb=True)


def _search(start: Candidate, split: Split, progress: Progress, may_climb: bool) -> Candidate:
    trainer, started, attempts = start.trainer, perf_counter(), 0
    held, climbs = split.validation.rated(), may_climb and start.trainer.is_tunable

    def attempt(strength: float) -> Candidate:
        nonlocal attempts
        attempts += 1
        if strength == 1.0 and start.model:
            return start
        planned = max(attempts, USUAL_ATTEMPTS) if climbs else 1
        try:
            model = trainer.fit(
                split.train, held, strength=strength, progress=lambda done: progress((attempts - 1 + done) / planned)
            )
        except Cancelled:
            raise
        except Exception as error:
            return Candidate(trainer, failure=str(error) if isinstance(error, MfrecError) else repr(error))
        users = model.users.find(held.users.values)[held.by_user.row_of_entries()]
        items = model.items.find(held.items.values)[held.by_user.indices]
        return Candidate(trainer, model, model.predict_rows(users, items) - held.values, strength)

    best = climb(attempt, lambda candidate: candidate.rmse, PENALTY_RATIO) if climbs else attempt(1.0)
    return replace(best, seconds=start.seconds + perf_counter() - started, is_untuned=trainer.is_tunable and not climbs)


@dataclass(frozen=True, eq=False)
class Contest:
    """The candidates, best first, and the baseline, which can win only if it is one of them."""

    candidates: list[Candidate]
    floor: Candidate

    @classmethod
    def judge(cls, candidates: list[Candidate], floor: Candidate) -> "Contest":
        ranked = sorted(candidates, key=lambda candidate: candidate.rmse)
        if ranked[0].failure:
            reasons = " ".join(candidate.failure for candidate in ranked)
            raise TrainingError(f"No candidate is left, so nothing was published. {reasons}")
        return cls(ranked, floor)

    @property
    def winner(self) -> Candidate:
        return self.candidates[0]

    def leaderboard(self) -> list[dict[str, Any]]:
        everyone = dict.fromkeys([*self.candidates, self.floor])
        return [self._row(candidate) for candidate in sorted(everyone, key=lambda candidate: candidate.rmse)]

    def _row(self, candidate: Candidate) -> dict[str, Any]:
        row = {"model": candidate.trainer.name, "seconds": candidate.seconds, "winner": candidate is self.winner}
        if candidate.errors is None or self.winner.errors is None:
            return row | {"note": candidate.failure}
        gap = candidate.rmse - self.winner.rmse
        # The difference of two RMSEs is the difference of their squares over their sum.
        paired = np.square(candidate.errors) - np.square(self.winner.errors)
        error = standard_error(paired) / ((candidate.rmse + self.winner.rmse) or 1)
        notes = {"floor": candidate not in self.candidates, "near tie": not row["winner"] and abs(gap) <= 2 * error}
        notes["too far behind to be tuned"] = candidate.is_untuned
        return row | {
            "rmse": candidate.rmse,
            "rmse_se": standard_error(np.square(candidate.errors)) / (2 * candidate.rmse or 1),
            "mae": float(np.abs(candidate.errors).mean()),
            "rmse_gap": gap,
            "rmse_gap_se": error,
            "note": ", ".join(note for note, applies in notes.items() if applies),
        }

    def learning_curves(self) -> list[dict[str, Any]]:
        return [
            {"model": candidate.trainer.name, "round": number, "train_rmse": loss**0.5, "validation_rmse": error}
            for candidate in self.candidates
            if candidate.model
            for number, loss, error in map(astuple, candidate.model.history)
        ]

    def error_by_activity(self, split: Split) -> list[dict[str, Any]]:
        """The winner's and the baseline's RMSE, by how many training ratings the user has."""
        held = split.validation
        counts = split.train.by_user.stacked(lambda block: block.row_sums(~np.isnan(block.values)))
        bands = np.digitize(np.repeat(counts, held.by_user.counts)[~np.isnan(held.values)], ACTIVITY_BANDS) - 1
        winner, floor = (
            np.bincount(bands, np.square(one.errors)) for one in (self.winner, self.floor) if one.errors is not None
        )
        return [
            {
                "min_user_ratings": ACTIVITY_BANDS[band],
                "ratings": int(count),
                "rmse": float(np.sqrt(winner[band] / count)),
                "baseline_rmse": float(np.sqrt(floor[band] / count)),
            }
            for band, count in enumerate(np.bincount(bands))
            if count
        ]


def standard_error(values: np.ndarray) -> float:
    """The standard error of the values' mean."""
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0
