"""Lists beside a floor, on the same users. This imports nothing heavy, because `mfrec runs` needs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import hypot, sqrt
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    from mfcore.evaluation.list_quality import Quality

Standing = Literal["better", "level", "worse", "unknown"]

FLOOR_NAMES = ("most_popular", "recent_popular", "own_history")
# With fewer users, even the standard error is chance.
FEWEST_USERS = 20
# A lead counts once it is this many paired standard errors.
BEYOND_CHANCE = 2.0


@dataclass(frozen=True)
class Comparison:
    """Each figure is a mean over the users, so that comparisons can be pooled exactly."""

    floor: str = "most_popular"
    users: int = 0
    ndcg: float = 0.0
    floor_ndcg: float = 0.0
    hit_rate: float = 0.0
    floor_hit_rate: float = 0.0
    mean_squared_lift: float = 0.0

    @classmethod
    def of(cls, lists: "Quality", floors: Mapping[str, "Quality"], name: str) -> Self:
        """Beside the floor of this name."""
        floor, lifts = floors[name], lists.ndcg_by_user - floors[name].ndcg_by_user
        hit_rates = lists.figures["hit_rate"], floor.figures["hit_rate"]
        return cls(name, len(lifts), lists.ndcg, floor.ndcg, *hit_rates, float((lifts**2).mean()))

    @classmethod
    def of_table(cls, list_quality: Sequence[Mapping[str, Any]]) -> Self:
        """The winner of a training's `list_quality`, beside the best of its floors."""
        judged = [row for row in list_quality if row.get("ndcg") is not None]
        if not (won := next((row for row in judged if row["winner"]), None)):
            return cls()
        floor = max((row for row in judged if row["model"] in FLOOR_NAMES), key=lambda row: row["ndcg"])
        # The table pairs each row only with most_popular. For another floor, both of these err on the high side.
        error = min(hypot(won[name], floor[name]) for name in ("ndcg_se", "ndcg_lift_se"))
        mean_square = (won["ndcg"] - floor["ndcg"]) ** 2 + error**2 * (won["users"] - 1)
        hit_rates = won.get("hit_rate", 0.0), floor.get("hit_rate", 0.0)
        return cls(floor["model"], won["users"], won["ndcg"], floor["ndcg"], *hit_rates, mean_square)

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> Self:
        return cls(**{field.name: row[field.name] for field in fields(cls)})

    @classmethod
    def pooled(cls, parts: Sequence["Comparison"]) -> Self:
        """As if all their users had been judged at once. It is named after the floor that most of them met."""
        if not (users := sum(part.users for part in parts)):
            return cls()
        floor = max(FLOOR_NAMES, key=lambda name: sum(part.users for part in parts if part.floor == name))
        figures = [field.name for field in fields(cls) if field.name not in ("floor", "users")]
        means = {name: sum(getattr(part, name) * part.users for part in parts) / users for name in figures}
        return cls(floor, users, **means)

    @property
    def lift(self) -> float:
        return self.ndcg - self.floor_ndcg

    @property
    def lift_se(self) -> float:
        return sqrt(max(self.mean_squared_lift - self.lift**2, 0) / max(self.users - 1, 1))

    @property
    def standing(self) -> Standing:
        if self.users < FEWEST_USERS:
            return "unknown"
        if abs(self.lift) <= BEYOND_CHANCE * self.lift_se:
            return "level"
        return "better" if self.lift > 0 else "worse"
