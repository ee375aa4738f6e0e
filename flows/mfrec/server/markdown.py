"""Text and tables for the Prefect UI."""

import re

from mfrec import layout
from mfrec.layout import Row


def escaped(text: str) -> str:
    """Escape text, so that Markdown shows it as it is."""
    return re.sub(r"[\\`*_\[\]<>|&!#~:@]", r"\\\g<0>", " ".join(text.splitlines()))


def table(rows: list[Row]) -> str:
    lines = [
        list(rows[0]),
        ["---"] * len(rows[0]),
        *([escaped(layout.cell(value)) for value in row.values()] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
