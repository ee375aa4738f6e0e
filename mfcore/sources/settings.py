"""Where the data is and how to read it. This imports nothing heavy, because `--help` needs it."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from mfcore.options import Options

COLUMN_ROLES = "user", "item", "rating", "time", "event"


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) or hasattr(value, "__fspath__") else value


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def split_commas(value: Any) -> list[str]:
    """Split text at its commas, as the command line gives several values. Each element of a list is split likewise."""
    parts = [part.strip() for text in _as_list(value) for part in str(text).split(",")]
    return [part for part in parts if part]


def split_pairs(value: Any) -> dict[str, str]:
    """Read text such as view=1,purchase=10."""
    pairs = (part.partition("=") for part in split_commas(value))
    return {name: number for name, _, number in pairs}


def _as_names(value: Any) -> list[str]:
    return [name.lower() for name in split_commas(value)]


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]


class SourceSettings(Options):
    sources: Texts = Field(default=[])
    """Files, folders, globs or postgresql:// addresses that hold the ratings."""
    table: str = ""
    """The table of a database source, or the sheet of a workbook, when it has several."""
    query: str = ""
    """The SELECT to run on a database source, in place of a table."""
    encoding: str = "utf-8"
    """The encoding of text sources, such as cp1252 or utf-16."""
    delimiter: str = ""
    """What separates the fields of text sources. Found from the file when empty."""
    user_column: Text = ""
    """The column of user ids: a name, or a position from 1."""
    item_column: Text = ""
    """The column of item ids: a name, or a position from 1."""
    rating_column: Text = ""
    """The column of ratings or weights: a name, a position from 1, or "none"."""
    time_column: Text = ""
    """The column of times: a name, a position from 1, or "none"."""
    event_column: Text = ""
    """The column of event types, such as view and purchase: a name, a position from 1, or "none"."""
    events: dict[str, float] = Field(default={})
    """A weight for each type of event, such as view=1,purchase=10. Other types weigh 1."""
    seen_events: Annotated[list[str], BeforeValidator(_as_names)] = Field(default=[])
    """Only events of these types keep an item out of its user's list. By default all do."""
    decimal_mark: Literal["auto", "point", "comma"] = "auto"
    """What comes before the decimals, where numbers such as 1.250 leave that unclear."""
    date_format: str = ""
    """How dates are written, such as %d/%m/%Y, where that is unclear. A time of day may follow."""
    where: str = ""
    """An SQL condition on the source's own columns. Only the rows that meet it are kept."""
    implicit: bool = False
    """The rows are clicks, plays or purchases, and their value is a weight, not a rating."""
    unrated: Texts = Field(default=[])
    """Values that mean "seen, but not rated", such as 0."""
    scale: list[float] = Field(default=[])
    """The lowest and the highest rating, such as 1,5. Values outside are rejected, and all inside are ratings."""
    max_rejected: float = Field(default=0.01, ge=0, le=1)
    """The share of unusable rows above which a load fails."""
    changed_source: Literal["mirror", "append", "replace"] = "mirror"
    """A changed source: mirror replaces its rows unless it looks cut short, replace always does, append adds."""
    overlap: Literal["ask", "merge", "add"] = "ask"
    """Equal events without times in several sources: merge counts them once, and add counts each."""
    missing_source: Literal["keep", "drop"] = "keep"
    """What happens to the rows of a file that no longer exists."""
    max_source_age_hours: float = Field(default=0, ge=0)
    """Fail when even the newest source file is older than this. 0 turns the check off."""
    items: Text = ""
    """A file or database of items: ids, titles and any other columns."""
    items_table: str = ""
    """The table or sheet of the items, when there are several."""
    items_encoding: str = "utf-8"
    """The encoding of the items file."""
    items_id_column: Text = ""
    """The id column of the items file: a name, or a position from 1."""
    items_title_column: Text = ""
    """The title column of the items file: a name, a position from 1, or "none"."""
    changed_items: Literal["mirror", "replace"] = "mirror"
    """A changed items file: mirror replaces the items unless it looks cut short, and replace always does."""

    @field_validator("events", mode="before")
    @classmethod
    def _split_events(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            value = split_pairs(value)
        return {str(name).strip().lower(): weight for name, weight in value.items()}

    @field_validator("scale", mode="before")
    @classmethod
    def _split_scale(cls, value: Any) -> Any:
        return [end for part in _as_list(value) for end in str(part).replace(",", " ").split()]

    @field_validator("scale")
    @classmethod
    def _check_scale(cls, ends: list[float]) -> list[float]:
        if ends and (len(ends) != 2 or ends[0] >= ends[1]):
            raise ValueError("give the lowest rating and then the highest, such as 1,5")
        return ends

    @field_validator("encoding", "items_encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try utf-8, cp1252, latin-1 or utf-16") from None
        return name

    @property
    def is_implicit(self) -> bool:
        """Return whether the settings say that the data is implicit. Any setting about event types says as much."""
        return bool(self.implicit or self.events or self.seen_events or self.event_column.lower() not in ("", "none"))

    @property
    def given_columns(self) -> dict[str, str]:
        """Map each role to the column that the settings name for it, or to empty text."""
        return {role: getattr(self, f"{role}_column") for role in COLUMN_ROLES}

    def reading(self) -> str:
        """Return the settings that decide which events a source gives, as JSON."""
        columns = {f"{role}_column" for role in COLUMN_ROLES}
        others = {"encoding", "delimiter", "decimal_mark", "date_format", "where", "implicit", "unrated", "scale"}
        if self.overlap == "merge":
            others.add("overlap")
        resolved = self.model_copy(update={"implicit": self.is_implicit})
        return resolved.model_dump_json(include=columns | others, exclude_defaults=True)


def without_password(text: str) -> str:
    """Return the text, less the password of any database address in it."""
    text = re.sub(r"(?i)(password\s*=\s*)('[^']*'|[^&\s\"]*)", r"\1***", text)
    return re.sub(r'(://[^:/\s"]*):(?!\d+/[^@\s]*\?)(?:[^\s"]*@|[^@/\n]*@)', r"\1@", text)
