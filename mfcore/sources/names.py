"""The names that people give to their columns."""

import re

USER = "(user|customer|cust|reviewer|member|visitor|client|shopper|buyer|reader|listener|rater|viewer|person)"
ITEM = "(item|movie|film|product|book|artist|track|song|article|game|anime|business|recipe|joke|video|content)"
_EVENT = "(event|action|behaviou?r|interaction|activity)"
_KEY = "(id|no|nr|num|number|key|code|idx|uuid)"

# For each role, the surest names come first.
USUAL_NAMES = {
    "user": [f"{USER}{_KEY}|id{USER}|uid", USER, f"{USER}name|account{_KEY}"],
    "item": [f"{ITEM}{_KEY}|id{ITEM}|iid|stockcode", "isbn(1[03])?|asin|sku|ean|upc", ITEM, "parentasin"],
    "rating": [
        f"({ITEM}|user|my|star|review|overall)?ratings?(value)?|stars?|overall",
        "(review)?score|vote|grade|liked?",
    ],
    "weight": [
        "weight|quantity|qty|(play|click|view|listen|purchase)(s|counts?)|counts?",
        "(?!.*(stock|avail|inventory|onhand|min|max|perunit|return|refund))(.*(quantity|qty).*|units(sold|ordered)?)",
        "(n|num|numberof|total)(plays|clicks|views|listens|purchases|units)",
    ],
    "event": [f"{_EVENT}type", f"{_EVENT}name", _EVENT],
    "time": [
        "(unix)?timestamp(ms|utc)?|ts|unix(review)?time|epoch|rated(at|on)|datetime",
        "(invoice|order|purchase|review|rating|event|transaction)?(date|time|timestamp)|daterated",
        "updated(at|on)?",
        "created(at|on)?",
    ],
    "title": [f"{ITEM}?title", f"{ITEM}?name", "description|label", ITEM],
}


def normalised(name: str) -> str:
    """Return the name as it is compared.

    User-ID, userId and user_id are one name. So are MongoDB's userId.$oid and RecBole's user_id:token.
    """
    return re.sub(r"\.\$\w+|:(token|float)$|[\W_]", "", name.casefold())


def names_for_role(names: list[str], role: str) -> list[str]:
    """Return the names that fit the role best. Several are a tie."""
    for pattern in USUAL_NAMES[role]:
        if matches := [name for name in names if re.fullmatch(pattern, normalised(name))]:
            return matches
    return []


# Words such as "Action" are cells as often as names, so the names of event types do not mark a header.
_ANY_USUAL = re.compile("|".join(["id", *("|".join(USUAL_NAMES[role]) for role in USUAL_NAMES if role != "event")]))


def count_usual_names(cells: list[str]) -> int:
    """Count the different usual column names that a row holds."""
    return len({name for name in map(normalised, cells) if len(name) < 40 and _ANY_USUAL.fullmatch(name)})
