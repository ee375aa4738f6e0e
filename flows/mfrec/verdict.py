"""Whether the lists work, in words that need no glossary."""

from dataclasses import dataclass

from mfcore.evaluation.comparison import FEWEST_USERS, FLOOR_NAMES, Comparison, Standing
from mfrec.layout import Row, cell, plain_name, share

NOT_CAUSAL = "This measures how well the lists predict. Only an A/B test can show the sales that they cause."
_HEADLINES = {
    "better": "The lists beat {floor}.",
    "level": "The lists are not clearly better or worse than {floor}.",
    "worse": "The lists do worse than {floor}.",
    "unknown": "It is not known yet how good the lists are.",
}


@dataclass(frozen=True)
class Verdict:
    standing: Standing
    headline: str
    evidence: str

    @property
    def text(self) -> str:
        return f"{self.headline} {self.evidence}"


def of_validation(scores: Row) -> Verdict:
    """Judge the lists by the test in a training's summary."""
    comparison = Comparison.of_table(scores["list_quality"])
    judged = _verdict(comparison, "In a test on held-back events")
    if scores["ranking"] in FLOOR_NAMES:
        headline = f"The lists are {plain_name(scores['ranking'])}, as no learned order did as well."
        return Verdict("level", headline, judged.evidence)
    return judged


def of_live(pool: Row) -> Verdict:
    return _verdict(Comparison.of_row(pool), f"In use since run {pool['first_run_id']}")


def of_backtest(result: Row) -> Verdict:
    dates = "one past date" if len(result["dates"]) == 1 else f"{len(result['dates'])} past dates"
    return _verdict(Comparison.of_row(result["overall"]), f"Over {dates}")


def outdated(changes: list[str]) -> Verdict:
    """Withhold the verdict, because these settings have changed since the test."""
    evidence = (
        f"The model was tested with another {' and '.join(changes)}. `mfrec run` tests the lists as they are now."
    )
    return Verdict("unknown", _HEADLINES["unknown"], evidence)


def _verdict(comparison: Comparison, occasion: str) -> Verdict:
    floor = plain_name(comparison.floor)
    if comparison.standing == "unknown":
        evidence = f"{occasion}, fewer than {FEWEST_USERS} users had both a history and a later pick."
    elif comparison.ndcg and not comparison.hit_rate:  # A training that did not record hit rates.
        evidence = f"{occasion}, their NDCG is {cell(comparison.ndcg)}, against {cell(comparison.floor_ndcg)}."
    else:
        evidence = (
            f"{occasion}, {share(comparison.hit_rate)} of {comparison.users:,} returning users had something in "
            f"their list that they went on to pick, against {share(comparison.floor_hit_rate)} with {floor}."
        )
        if comparison.standing != "level" and comparison.lift * (comparison.hit_rate - comparison.floor_hit_rate) <= 0:
            evidence += " The verdict also counts how many picks a list holds, and how high up."
    return Verdict(comparison.standing, _HEADLINES[comparison.standing].format(floor=floor), evidence)
