"""What each list may hold. This imports nothing heavy, because `--help` needs it."""

import re
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, create_model, model_validator

from mfcore.options import Options
from mfcore.ranking import MAIN
from mfcore.sources.settings import Text, split_commas, split_pairs


def _as_parts(value: Any) -> Any:
    return split_commas(value) if isinstance(value, str | list | tuple) else value


def _as_caps(value: Any) -> Any:
    return split_pairs(value) if isinstance(value, str | list) else value


class ListRules(Options):
    block: Text = ""
    """A file of item ids that are never recommended."""
    allow: Text = ""
    """A file of the only item ids that are recommended."""
    item_condition: str = ""
    """An SQL condition on the items table, such as stock > 0. Only the items that meet it are recommended."""
    min_ratings: int = Field(default=1, ge=0)
    """Recommend only items with at least this many ratings. 0 admits catalogue items that nobody has touched."""
    exclude: Text = ""
    """A file of user and item ids: each item is kept out of that user's list."""
    keep_seen: bool = False
    """Let lists hold items that their user already has, as for repeat purchases."""
    only_seen: bool = False
    """List only items that the user already has, as for "buy again"."""
    max_per: Annotated[dict[str, PositiveInt], BeforeValidator(_as_caps)] = Field(default={})
    """A cap on the items of a list that share a value of an items column, such as brand=2."""
    variety: float = Field(default=0.0, ge=0, le=1)
    """From 0 to 1: how far near-duplicates of a list's earlier items are pushed down."""
    rest_days: float = Field(default=0.0, ge=0, le=3650)
    """Leave out what `mfrec sent` recorded for this list and user within this many days."""
    new_slots: int = Field(default=0, ge=0)
    """How many places of each list are kept for items that few or no users know yet."""
    apart_from: Annotated[list[str], BeforeValidator(_as_parts)] = Field(default=[])
    """Other lists on the same page. What those hold for a user stays out of this one."""


if TYPE_CHECKING:

    class ListSettings(ListRules):
        top_n: int | None = None

else:
    # In a `[lists.NAME]` section, None stands for what the top level says.
    ListSettings = create_model(
        "ListSettings",
        __base__=Options,
        top_n=(int | None, Field(default=None, ge=1, le=10_000, description="The length of this list.")),
        **{
            name: (field.rebuild_annotation() | None, Field(default=None, description=field.description))
            for name, field in ListRules.model_fields.items()
        },
    )


class RuleSettings(ListRules):
    """The main list's rules, and the named lists."""

    lists: dict[str, ListSettings] = Field(default={})
    """More lists by name, each with its own top_n and rules. What one leaves out comes from the top level."""

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        for name in self.lists:
            if name == MAIN or not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"lists: {name!r} cannot name a list. Use letters, digits, _ and -, and not {MAIN}")
        self.rules_by_list()
        return self

    def rules_by_list(self) -> dict[str, ListRules]:
        """Return all the rules of each list, the main one too. A list comes after those that it keeps apart from."""
        top_level = {name: getattr(self, name) for name in ListRules.model_fields}
        rules = {MAIN: ListRules(**top_level)}
        for name, section in self.lists.items():
            own = section.model_dump(exclude_none=True, exclude={"top_n"})
            rules[name] = ListRules(**top_level | {"apart_from": []} | own)
        earlier = {name: each.apart_from for name, each in rules.items()}
        if unknown := [other for others in earlier.values() for other in others if other not in rules]:
            raise ValueError(f"apart_from: there is no list {unknown[0]!r}. The lists are {', '.join(rules)}")
        try:
            return {name: rules[name] for name in TopologicalSorter(earlier).static_order()}
        except CycleError as cycle:
            circle = " and ".join(sorted(set(cycle.args[1])))
            raise ValueError(f"apart_from: it goes in a circle through {circle}. One list must choose first") from None

    def length_of(self, name: str, top_n: int) -> int:
        """Return the length of one list, where `top_n` is that of the main list."""
        return top_n if name == MAIN else self.lists[name].top_n or top_n
