"""Choosing the interest model and its settings by validation NDCG."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from mfcore.data.ratings import Ratings
from mfcore.data.signal import Signal
from mfcore.evaluation.list_quality import ListJudge, Quality
from mfcore.evaluation.search import climb
from mfcore.models.implicit_als import ImplicitALS
from mfcore.models.interest import InterestModel, InterestTrainer, Mix, Popular
from mfcore.ranking.recommender import Recommender
from mfcore.threads import Progress

PENALTY_RATIO = 2.5
LINK_SHARES = (0.9, 0.6, 0.3)
TREND_POWERS = (0.5, 1.0)
REPEAT_BONUSES = (0.1, 0.3, 1.0)
# Half-lives, as shares of the time that the data spans.
USUAL_TREND_SPAN, HISTORY_SPANS = 1 / 32, (1 / 3, 1 / 12)


@dataclass(frozen=True, eq=False)
class Entry:
    """An interest model in the running."""

    name: str
    model: InterestModel
    quality: Quality
    linker: InterestTrainer | None = None  # What trained the model's links, if it has any.
    seconds: float = 0.0

    def refit(self, ratings: Ratings, mix: Mix | None = None) -> InterestModel:
        """The same settings on other ratings."""
        mix = mix or self.model.mix
        signal = Signal.of(ratings, mix.history_days)
        links = self.linker.fit(signal).links if self.linker else None
        return replace(self.model.trainer.fit(signal), links=links).mixed(signal, mix)


def tune_interest(trainer: InterestTrainer, judge: ListJudge, progress: Progress = lambda done: None) -> Entry:
    """Train one interest model by itself, with a search over an automatic penalty."""
    started, attempts = perf_counter(), 0

    def attempt(strength: float) -> Entry:
        nonlocal attempts
        progress(attempts / (attempts + 2))
        attempts += 1
        model = trainer.at_strength(strength).fit(judge.train)
        return Entry(trainer.name, model, judge(Recommender(interest=model)), model.trainer if model.links else None)

    is_tunable = trainer.at_strength(1.0) is not trainer
    best = climb(attempt, lambda entry: -entry.quality.ndcg, PENALTY_RATIO) if is_tunable else attempt(1.0)
    return replace(best, seconds=perf_counter() - started)


@dataclass(frozen=True, eq=False)
class ListContest:
    """The ways to order lists that were tried, and the plain ones to compare them with."""

    entries: list[Entry]  # Best first. With none, lists go by predicted rating.
    yardsticks: dict[str, Quality]

    @property
    def winner(self) -> Entry | None:
        return self.entries[0] if self.entries else None

    def table(self) -> list[dict[str, Any]]:
        qualities = {entry.name: entry.quality for entry in self.entries} | self.yardsticks
        winner = self.winner.name if self.winner else "predicted_rating"
        return [
            {"model": name, "winner": name == winner} | quality.beside(self.yardsticks["most_popular"])
            for name, quality in sorted(qualities.items(), key=lambda named: -named[1].ndcg)
        ]


def choose_ranking(tuned: list[Entry], rater: Recommender, judge: ListJudge, by_time: bool) -> ListContest:
    """Judge each interest model as it would be published: beside the winning rating model, and with recency."""
    signal = Signal.of(judge.train)
    popular = Popular().fit(signal)
    yardsticks = {"most_popular": judge(Recommender(interest=popular))}
    if rater.rating:
        rater = rater.reindexed(judge.train.users, judge.train.items)
        yardsticks["predicted_rating"] = judge(rater)

    span = signal.span_days if by_time else 0.0
    trend_days = 0.0
    if span:

        def recent(multiple: float) -> tuple[float, Quality]:
            days = multiple * USUAL_TREND_SPAN * span
            return days, judge(Recommender(interest=popular.mixed(signal, Mix(trend_days=days))))

        trend_days, yardsticks["recent_popular"] = climb(recent, lambda tried: -tried[1].ndcg, 2.0)

    def judged(entry: Entry, model: InterestModel) -> Entry:
        return replace(entry, model=model, quality=judge(replace(rater, interest=model)))

    def varied(entry: Entry, setting: str, values: Iterable[float]) -> Entry:
        """Go through the values for as long as each is better than the last."""
        for value in values:
            mix = replace(entry.model.mix, **{setting: value})
            model = entry.refit(judge.train, mix) if setting == "history_days" else replace(entry.model, mix=mix)
            if (tried := judged(entry, model)).quality.ndcg <= entry.quality.ndcg:
                break
            entry = tried
        return entry

    with_factors = [entry for entry in tuned if entry.model.item_factors.size]
    partner = max(with_factors, key=lambda entry: entry.quality.ndcg, default=None)
    entries = []
    for entry in tuned:
        model, mix = entry.model, Mix(trend_days=trend_days)
        if entry.linker:
            # Links reach only the most picked items. Factors, brought to the same scale, score the rest.
            partner = partner or tune_interest(ImplicitALS(seed=entry.linker.seed), judge)
            scale = min(entry.quality.typical_score / max(partner.quality.typical_score, 1e-9), 10.0)
            model, mix = replace(partner.model, links=model.links), replace(mix, factors=scale, links=LINK_SHARES[0])
        elif partner and entry not in with_factors:
            model, mix = partner.model, replace(mix, factors=0.0)  # They still say which items are alike.
        entry = judged(entry, model.mixed(signal, mix))
        entry = varied(entry, "trend", TREND_POWERS if span and mix.factors else ())
        entry = varied(entry, "links", LINK_SHARES[1:] if entry.linker else ())
        entries.append(varied(entry, "repeats", REPEAT_BONUSES if entry.linker and judge.rules.keep_seen else ()))
    entries.sort(key=lambda entry: -entry.quality.ndcg)
    if entries and span and entries[0].model.mix.factors:
        entries[0] = varied(entries[0], "history_days", (share * span for share in HISTORY_SPANS))
    return ListContest(entries, yardsticks)
