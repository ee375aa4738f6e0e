"""Users' text as SQL, for the places that take no parameter."""

from pathlib import Path


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quoted_text(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"
