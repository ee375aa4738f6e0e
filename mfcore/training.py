"""From a dataset to a trained recommender.

    hold events back -> train rating models and scorers -> compare RMSE -> learn the order -> refit on everything

The rating models are compared within the training side, so nothing that the ranker learns from has seen its answers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, TypeVar

from mfcore.data.centring import centre
from mfcore.data.dataset import Dataset
from mfcore.data.ratings import Ratings
from mfcore.data.split import Split, method_for_lists, split
from mfcore.errors import InputError
from mfcore.evaluation import order_choice
from mfcore.evaluation.contest import Candidate, Contest, train_candidate, tune, worth_tuning
from mfcore.evaluation.examples import Cut
from mfcore.evaluation.list_quality import Outcomes
from mfcore.evaluation.order_choice import Choice, choose_order, learn_order, sampled
from mfcore.models.interest import InterestModel, InterestTrainer, Scorer
from mfcore.ranking.ranking import Order
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.rules import Rules
from mfcore.threads import Progress, thread_budget
from mfcore.training_plan import Lineup, Plan

Result = TypeVar("Result")
Work = Callable[[Progress], Result]
Place = Callable[..., Work[Any]]  # Binds work to its data, and decides where it runs: `locally`, or `Cluster.remote`.
Scores = dict[str, Any]

# A split by time holds back half of `validation_share` when that is still this many events. The nearer its cut is to
# the present, the more the scorers that the ranker learns from are like those that it will be used with.
PLENTY_OF_EVENTS = 8000


class InTurn:
    """Does each step at once, and says nothing. The flows bring steps that are tasks."""

    def say(self, text: str) -> None: ...

    def run(self, name: str, work: Work[Result]) -> Result:
        return work(lambda done: None)

    def run_together(self, works: dict[str, Work[Any]]) -> list[Any]:
        return [self.run(name, work) for name, work in works.items()]


def locally(function: Callable[[Any, Any, Progress], Result], subject: Any, data: Any) -> Work[Result]:
    """Bind a function that trains a model to its data. It runs in this process, once there is a slot for it."""

    def work(progress: Progress) -> Result:
        with thread_budget() as budget, budget.training_slots:
            budget.check_open()
            return function(subject, data, progress)

    return work


@dataclass(frozen=True, eq=False)
class Validation:
    """What the training side gave, and what was decided on it."""

    winner: Candidate | None
    resumable: dict[str, Scorer]  # By name, the scorers whose training can go on with all the data.
    order: Order
    repeat_order: Order | None
    scores: Scores


def train(
    data: Ratings | Dataset, plan: Plan | None = None, steps: Any = None, place: Place = locally
) -> tuple[Recommender, Scores]:
    """The recommender, fitted on all the data, and the figures of its validation."""
    plan, steps = plan or Plan(), steps or InTurn()
    with thread_budget():
        dataset = Dataset.of(data).with_whole_catalogue()
        lineup = plan.lineup(dataset)
        for note in lineup.notes():
            steps.say(note)
        validation = _validate(dataset, plan, lineup, steps, place)
        recommender = _refit(dataset, lineup, validation, steps, place)
        return replace(recommender, rules=Rules(keep_seen=plan.keep_seen)), validation.scores


def _validate(dataset: Dataset, plan: Plan, lineup: Lineup, steps: Any, place: Place) -> Validation:
    sides = steps.run("Split", lambda _: _split_for_lists(dataset.ratings, plan))
    before = dataset.with_ratings(sides.train).under(dataset.norms.before(sides.train))
    outcomes = sampled(Outcomes.of(before, sides.validation, plan.keep_seen, order_choice.MOST_USERS))
    can_judge = len(outcomes) >= order_choice.FEWEST_TO_JUDGE
    if not can_judge:
        steps.say("Too few users have both a history and a held-back pick, so the quality of the lists is unknown.")

    rated = sides.train if can_judge else dataset.ratings
    rating_sides = steps.run("Mean-centre", lambda _: _split_and_centre(rated, plan, lineup)) if lineup.raters else None
    results = steps.run_together(
        {f"Train {trainer.name}": place(train_candidate, trainer, rating_sides) for trainer in lineup.raters}
        | {f"Train {trainer.name}": place(_fit_timed, trainer, before) for trainer in lineup.interests if can_judge}
    )
    candidates, timed_models = results[: len(lineup.raters)], results[len(lineup.raters) :]
    if contenders := candidates and worth_tuning(candidates):
        tuned = steps.run_together(
            {f"Tune {each.trainer.name}": place(tune, each, rating_sides) for each in contenders}
        )
        candidates = [each for each in candidates if each not in contenders] + tuned
    for candidate in candidates:
        if candidate.failure:
            steps.say(f"{candidate.trainer.name} cannot win. {candidate.failure}")
    contest = steps.run("Compare RMSE", lambda _: _compare(candidates, rating_sides, plan)) if rating_sides else None

    winner, models = contest and contest.winner, [model for model, _ in timed_models]
    choice = Choice.unjudged(order_choice.FIXED if lineup.interests else "predicted_rating")
    order, repeat_order = choice.order, None
    if can_judge:
        fitted = Recommender(winner and winner.model, models, Rules(keep_seen=plan.keep_seen), winner and winner.rmse)
        cut = Cut(fitted.aligned(before), before, outcomes)
        choice, order, repeat_order = steps.run("Learn the order", lambda _: _learn_orders(cut, sides, plan))

    seconds = {model.trainer.name: seconds for model, seconds in timed_models}
    scores = _scores(contest, rating_sides or sides, choice, seconds, lineup)
    # NDCG can be compared between runs only where all this is the same.
    options = plan.options
    judged_by = ["held-out users", sides.method, options.validation_share, plan.top_n, plan.keep_seen, options.ranking]
    scores |= {"list_split": sides.method, "judged_by": [*judged_by, dataset.ratings.implicit]}
    # These copies leave behind what a scorer has cached for making lists.
    resumable = {
        model.trainer.name: replace(model.scorer) for model in models if model.scorer and model.trainer.resumes
    }
    return Validation(winner, resumable, order, repeat_order, scores)


def _split_for_lists(ratings: Ratings, plan: Plan) -> Split:
    asked, share = plan.options.split, plan.options.validation_share
    timed_share = share / 2 if len(ratings) * share / 2 >= PLENTY_OF_EVENTS else share
    method = method_for_lists(ratings, timed_share) if asked == "auto" else asked
    if method != "random":
        try:
            return split(ratings, method, timed_share)
        except InputError:  # One side may have only unrated entries.
            if asked != "auto":
                raise
    # The RMSE contest draws again from this split's training side, so it must draw by another seed.
    return split(ratings, "random", share, plan.options.seed + 2**31)


def _split_and_centre(ratings: Ratings, plan: Plan, lineup: Lineup) -> Split:
    """The sides of the RMSE contest, with the work done once that the candidates would otherwise all race to do."""
    options = plan.options
    sides = split(ratings, options.split, options.validation_share, options.seed)
    sides.validation.rated()
    for trainer in lineup.raters:
        centre(sides.train, trainer.centring)
    return sides


def _fit_timed(trainer: InterestTrainer, dataset: Dataset, progress: Progress) -> tuple[InterestModel, float]:
    started = perf_counter()
    return trainer.fit(dataset), perf_counter() - started


def _compare(candidates: list[Candidate], sides: Split, plan: Plan) -> Contest:
    floor = next((candidate for candidate in candidates if candidate.trainer.name == "baseline"), None)
    return Contest.judge(candidates, floor or train_candidate(plan.trainer("baseline"), sides))


def _learn_orders(cut: Cut, sides: Split, plan: Plan) -> tuple[Choice, Order, Order | None]:
    """The choice for the main list, then the orders for lists that may not hold seen items and for those that may."""
    choice = choose_order(cut, plan.top_n, plan.options.seed)
    if "repeats" not in cut.recommender.models:
        return choice, choice.order, None
    # Users come back to items, so another list, or a later update, may take the other view of `keep_seen`.
    recommender = replace(cut.recommender, rules=Rules(keep_seen=not plan.keep_seen))
    outcomes = sampled(Outcomes.of(cut.before, sides.validation, not plan.keep_seen, order_choice.MOST_USERS), 0.25)
    other = learn_order(Cut(recommender, cut.before, outcomes), plan.top_n, plan.options.seed)
    return (choice, other, choice.order) if plan.keep_seen else (choice, choice.order, other)


def _refit(dataset: Dataset, lineup: Lineup, validation: Validation, steps: Any, place: Place) -> Recommender:
    winner = validation.winner
    works = {f"Refit {winner.trainer.name}": place(Candidate.refit, winner, dataset.ratings)} if winner else {}
    for trainer in lineup.interests:
        works[f"Refit {trainer.name}"] = place(
            _refit_scorer, (trainer, validation.resumable.get(trainer.name)), dataset
        )
    models = steps.run_together(works)
    rating = models.pop(0) if winner else None
    orders = validation.order, validation.repeat_order
    return Recommender(rating, models, Rules(), winner.rmse if winner else None, *orders, dataset.seen_types).aligned(
        dataset
    )


def _refit_scorer(start: tuple[InterestTrainer, Scorer | None], dataset: Dataset, progress: Progress) -> InterestModel:
    trainer, scorer = start
    return trainer.fit(dataset, scorer)


def _scores(contest: Contest | None, sides: Split, choice: Choice, seconds: dict[str, float], lineup: Lineup) -> Scores:
    """What a run records of its training. With no ratings, the leaderboard is of the order and its scorers."""
    scorers = [{"model": trainer.name, "seconds": seconds.get(trainer.name, 0.0)} for trainer in lineup.interests]
    entries = [{"model": choice.name, "winner": True}] + [row | {"winner": False, "note": "scorer"} for row in scorers]
    left_out = [{"model": name, "winner": False, "note": f"left out: {why}"} for name, why in lineup.raters_out.items()]
    return {
        "leaderboard": (contest.leaderboard() if contest else entries) + left_out,
        "list_quality": choice.table(),
        "learning_curves": contest.learning_curves() if contest else [],
        "error_by_activity": contest.error_by_activity(sides) if contest else [],
        "scorers": scorers,
        "drivers": [{"scorer": name, "share": share} for name, share in choice.drivers.items()],
        "split": sides.method,
        "validation_ratings": len(sides.validation),
        "winner": contest.winner.trainer.name if contest else choice.name,
        "ranking": choice.name,
        "rmse": contest and contest.winner.rmse,
        "ndcg": choice.qualities[choice.name].figures["ndcg"],
    }
