"""Training as of past dates, and judging each date's lists by what followed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mfcore.data.dataset import Dataset
from mfcore.data.timeline import DAY, fair_time_quantiles
from mfcore.errors import InputError
from mfcore.evaluation.comparison import Comparison
from mfcore.evaluation.list_quality import Outcomes, Quality
from mfcore.evaluation.live import judge_floors, popularity
from mfcore.evaluation.order_choice import MOST_USERS
from mfcore.ranking.rules import Rules
from mfcore.threads import Progress
from mfcore.training import train
from mfcore.training_plan import Plan

# By default the periods together hold about this share of the events.
JUDGED_SHARE = 0.2
# A few stray times must not stretch the periods, so the data ends where this share of the events has happened.
NEARLY_ALL = 0.999
# The earliest training needs at least this share of the events.
LEAST_TRAINING_SHARE = 0.05
MOST_DATES = 50


@dataclass(frozen=True)
class Period:
    """A span in seconds since 1970. The lists are made at its start, and stay as they are until its end."""

    start: float
    end: float


@dataclass(frozen=True, eq=False)
class Trial:
    period: Period
    lists: Quality
    floors: dict[str, Quality]  # Empty where nobody could be judged.


def choose_periods(dataset: Dataset, count: int, days: float = 0) -> list[Period]:
    """Equally long periods, one after another, up to the end of the data. With no `days`, the data decides."""
    if not 1 <= count <= MOST_DATES:
        raise InputError(f"--dates must be from 1 to {MOST_DATES}.")
    if not 0 <= days < np.inf:
        raise InputError("--days must be a positive number.")
    if not dataset.norms.half_lives:
        raise InputError(
            "A backtest needs events at different times, and these have none. Name their column with --time-column. "
            "Without times, `mfrec run` judges the lists on events held back at random."
        )
    shares = [LEAST_TRAINING_SHARE, 1 - JUDGED_SHARE, NEARLY_ALL]
    earliest, usual_start, end = fair_time_quantiles(dataset.events.sampled(), shares).tolist()
    length = days * DAY or (end - usual_start) / count
    if not days and length > DAY:
        length = length // DAY * DAY
    if not length:
        raise InputError("The latest events all have the same time. Say with --days how long each period is.")
    if end - count * length < earliest:
        raise InputError(
            f"{count} periods of {length / DAY:g} days leave too little to train on, as nearly all the events fall "
            f"within {(end - earliest) / DAY:,.1f} days. Lower --dates or --days."
        )
    edges = [end - back * length for back in range(count, -1, -1)]
    return [Period(start, stop) for start, stop in pairwise(edges)]


def try_period(
    dataset: Dataset, period: Period, plan: Plan, rules: Rules, progress: Progress = lambda done: None
) -> Trial:
    """Do a whole training on nothing later than the period's start, and judge its lists by the period's events."""
    dataset = dataset.with_whole_catalogue()
    before, later = dataset.as_of(period.start), dataset.after(period.start, period.end)
    outcomes = Outcomes.of(before, later.ratings, rules.keep_seen, MOST_USERS)
    if not len(outcomes):
        return Trial(period, Quality.unknown(), {})
    recommender, _ = train(before, plan)
    progress(0.9)
    judged_users = before.reindexed(outcomes.users, before.items)
    lists = replace(recommender, rules=rules).top_n(judged_users, plan.top_n)
    floors = judge_floors(popularity(recommender, before), rules, before, outcomes, plan.top_n)
    return Trial(period, outcomes.judge_frame(lists, plan.top_n), floors)


def beside_best_floor(trials: Sequence[Trial]) -> list[Comparison]:
    """Compare each trial with the floor that did best over all of them.

    Taking the best at each date would credit the floors with their luck.
    """
    judged = [trial for trial in trials if trial.floors]
    if not judged:
        raise InputError("No user has both a history and a later pick in any period. Raise --days.")
    shared = [name for name in judged[0].floors if all(name in trial.floors for trial in judged)]
    best = max(shared, key=lambda name: sum(trial.floors[name].ndcg_by_user.sum() for trial in judged))
    return [Comparison.of(trial.lists, trial.floors, best) if trial.floors else Comparison(best) for trial in trials]
