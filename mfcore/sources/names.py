"""The names that people give to their columns."""

import re

_USER = "(user|customer|cust|reviewer|member|visitor|client|shopper|buyer|reader|listener|rater|viewer|person)"
_ITEM = "(item|movie|film|product|book|artist|track|song|article|game|anime|business|recipe|joke|video|content)"
_KEY = "(id|no|nr|num|number|key|code|idx|uuid)"

# For each role, the surest names come first.
USUAL_NAMES = {
    "user": [f"{_USER}{_KEY}|id{_USER}|uid", _USER, f"{_USER}name|account{_KEY}"],
    "item": [f"{_ITEM}{_KEY}|id{_ITEM}|iid|stockcode", "isbn(1[03])?|asin|sku|ean|upc", _ITEM, "parentasin"],
    "rating": [
        f"({_ITEM}|user|my|star|review|overall)?ratings?(value)?|stars?|overall",
        "(review)?score|vote|grade|liked?",
    ],
    "weight": ["weight|quantity|qty|(play|click|view|listen|purchase)(s|counts?)|counts?"],
    "time": [
        "(unix)?timestamp(ms|utc)?|ts|unix(review)?time|epoch|rated(at|on)|datetime",
        "(invoice|order|purchase|review|rating|event|transaction)?(date|time|timestamp)|daterated",
        "updated(at|on)?",
        "created(at|on)?",
    ],
    "title": [f"{_ITEM}?title", f"{_ITEM}?name", "description|label", _ITEM],
}


def plain(name: str) -> str:
    """User-ID, userId and user_id are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def usual(names: list[str], role: str) -> list[str]:
    """The names that fit the role best. More than one is a tie."""
    for pattern in USUAL_NAMES[role]:
        if matches := [name for name in names if re.fullmatch(pattern, plain(name))]:
            return matches
    return []


_ANY_USUAL = re.compile("|".join(["id", *(pattern for patterns in USUAL_NAMES.values() for pattern in patterns)]))


def count_usual(cells: list[str]) -> int:
    return len({name for name in map(plain, cells) if _ANY_USUAL.fullmatch(name)})
