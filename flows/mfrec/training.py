"""The steps from ratings to a trained recommender."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from mfcore.data.centring import centre
from mfcore.data.dataset import Dataset
from mfcore.data.signal import Signal
from mfcore.data.split import Split, split
from mfcore.errors import InputError
from mfcore.evaluation.audit import winners
from mfcore.evaluation.contest import Candidate, Contest, train_candidate
from mfcore.evaluation.interest_choice import ListContest, choose_ranking, tune_interest
from mfcore.evaluation.list_quality import ListJudge
from mfcore.models.catalogue import INTEREST_TRAINERS, RATING_TRAINERS
from mfcore.models.interest import InterestTrainer
from mfcore.models.trainer import RatingTrainer
from mfcore.ranking.recommender import Recommender
from mfrec.settings import Settings
from mfrec.steps import Steps, Work


class Training:
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        """Raises InputError if the settings do not suit the ratings."""
        ratings = dataset.ratings
        self.settings, self.ratings = settings, ratings
        by_rating = settings.ranking == "predicted_rating"
        if ratings.implicit and by_rating:
            raise InputError('ranking = "predicted_rating" needs ratings, and this data has none.')
        self.left_out: dict[str, str] = {}  # Each model's reason.
        self.trainers: list[RatingTrainer] = [] if ratings.implicit else self._able(settings.models, RATING_TRAINERS)
        self.interests: list[InterestTrainer] = (
            [] if by_rating else self._able(settings.interest_models, INTEREST_TRAINERS)
        )
        # A split by time can turn out impossible, and that must be known before the load is committed.
        self._early_split = self._split() if settings.split in ("time", "user_latest") else None

    def _able(self, names: list[str], known: dict[str, Any]) -> list[Any]:
        """Those of these trainers that can work on the ratings."""
        asked = self.settings.trainers(names, known)
        for trainer in asked:
            if self.settings.shards and not trainer.takes_shards:
                self.left_out[trainer.name] = "cannot train on shards"
            elif getattr(trainer, "needs_times", False) and not self.ratings.by_user.has_times:
                if "all" not in names:
                    raise InputError(f"{trainer.name} needs timestamps, and the ratings have none.")
                self.left_out[trainer.name] = "needs timestamps"
        if not (able := [trainer for trainer in asked if trainer.name not in self.left_out]):
            others = " or ".join(name for name, trainer in known.items() if trainer.takes_shards)
            raise InputError(f"{' and '.join(names)} cannot train on shards. Name {others} too.")
        return able

    def _split(self) -> Split:
        return split(self.ratings, self.settings.split, self.settings.validation_share, self.settings.seed)

    def run(self, steps: Steps, place: Callable[..., Work[Any]]) -> tuple[Recommender, dict[str, Any]]:
        """The winner, refitted on all the ratings, and the scores that chose it.

        `place` binds a training to its data, and decides where it runs: `partial` for here, or `Cluster.remote`.
        """
        for name, reason in self.left_out.items():
            steps.say(f"{name} is left out: it {reason}.")
        refits, scores = self._compete(steps, place)
        models = dict(
            zip(refits, steps.run_together({f"Refit {name}": work for name, work in refits.items()}), strict=True)
        )
        rating, interest = (
            next((models[name] for name in known if name in models), None)
            for known in (RATING_TRAINERS, INTEREST_TRAINERS)
        )
        return Recommender(rating, interest, rmse=scores["rmse"]).aligned(self.ratings), scores

    def _compete(self, steps: Steps, place: Callable[..., Work[Any]]) -> tuple[dict[str, Work[Any]], dict[str, Any]]:
        sides = steps.run("Split", lambda _: self._early_split or self._split())
        judge = steps.run("Mean-centre" if self.trainers else "Weigh events", lambda _: self._prepare(sides))
        results = steps.run_together(
            {f"Train {trainer.name}": place(train_candidate, trainer, sides) for trainer in self.trainers}
            | {f"Train {trainer.name}": place(tune_interest, trainer, judge) for trainer in self.interests}
        )
        candidates, tuned = results[: len(self.trainers)], results[len(self.trainers) :]
        for candidate in candidates:
            if candidate.failure:
                steps.say(f"{candidate.trainer.name} cannot win. {candidate.failure}")
        contest = steps.run("Compare RMSE", lambda _: self._compare(candidates, sides)) if candidates else None
        rater = Recommender(contest.winner.model, rmse=contest.winner.rmse) if contest else Recommender()
        lists = steps.run("Compare lists", lambda _: choose_ranking(tuned, rater, judge, sides.method != "random"))

        refits: dict[str, Work[Any]] = {}
        if contest:
            refits[contest.winner.trainer.name] = place(Candidate.refit, contest.winner, self.ratings)
        if entry := lists.winner:
            refits[entry.name] = place(lambda won, ratings, _: won.refit(ratings), entry, self.ratings)
        scores = self._scores(contest, lists, sides)
        sides.train.derived.clear()  # It refers back to itself, so it would outstay the refit otherwise.
        return refits, scores

    def _prepare(self, sides: Split) -> ListJudge:
        """Do once what the candidates would otherwise all race to do."""
        for trainer in self.trainers:
            _ = centre(sides.train, trainer.centring), sides.validation.rated()
        if self.interests:
            _ = Signal.of(sides.train).by_item
        return ListJudge(sides, self.settings.top_n, self.settings.keep_seen)

    def _compare(self, candidates: list[Candidate], sides: Split) -> Contest:
        floor = next((candidate for candidate in candidates if candidate.trainer.name == "baseline"), None)
        return Contest.judge(
            candidates, floor or train_candidate(self.settings.trainers(["baseline"], RATING_TRAINERS)[0], sides)
        )

    def _scores(self, contest: Contest | None, lists: ListContest, sides: Split) -> dict[str, Any]:
        settings = self.settings
        entries = [
            {"model": entry.name, "seconds": entry.seconds, "winner": entry is lists.winner} for entry in lists.entries
        ]
        left_out = [{"model": name, "winner": False, "note": f"left out: {why}"} for name, why in self.left_out.items()]
        scores: dict[str, Any] = {
            "leaderboard": (contest.leaderboard() if contest else entries) + left_out,
            "list_quality": lists.table(),
            "learning_curves": contest.learning_curves() if contest else [],
            "error_by_activity": contest.error_by_activity(sides) if contest else [],
            "split": sides.method,
            "validation_ratings": len(sides.validation),
            "interest_mix": lists.winner and asdict(lists.winner.model.mix),
            # NDCG can be compared between runs only where this is the same.
            "judged_by": [
                sides.method,
                settings.validation_share,
                settings.top_n,
                settings.keep_seen,
                settings.ranking,
                self.ratings.implicit,
            ],
        }
        rated, ranked = winners(scores)
        return scores | {
            "winner": rated["model"],
            "ranking": ranked["model"],
            "rmse": rated.get("rmse"),
            "ndcg": ranked["ndcg"],
        }
