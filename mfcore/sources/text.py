"""A file of text, perhaps in gzip, as pieces that end where lines do."""

import codecs
import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TextIO

import polars as pl

from mfcore.errors import InputError
from mfcore.sources.table import Hints, Table

LONGEST_LINE = 2**24  # Characters.
MAX_EMPTY_LINES = 20_000_000
# A byte that cannot be decoded matters only in a column that is used. Until then this non-character stands for it.
UNDECODED = "\uffff"
codecs.register_error("mfrec", lambda error: (UNDECODED, getattr(error, "end", 0)))
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


@dataclass(frozen=True)
class TextFile:
    path: Path
    hints: Hints

    def start(self, size: int) -> str:
        """Read the first `size` characters."""
        with self._open() as stream:
            return self._tidy(stream.read(size))

    def measure(self, limit: int) -> tuple[int, str]:
        """Count the characters, up to just past a limit, and find the last that is not a space."""
        length, last = 0, ""
        with self._open() as stream:
            while length <= limit and (text := stream.read(2**22)):
                length += len(text)
                last = self._tidy(text).rstrip()[-1:] or last
        return length, last

    def pieces(self, size: int) -> Iterator[str]:
        """Read about `size` characters at a time, with plain line endings."""
        with self._open() as stream:
            while text := stream.read(size):
                rest = stream.readline(LONGEST_LINE)
                if len(rest) == LONGEST_LINE:
                    raise InputError(f"{self.path} has a line longer than {LONGEST_LINE:,} characters. Is it a table?")
                yield self._tidy(text + rest)

    def check_decoded(self, table: Table) -> None:
        """Refuse a table from this file that has bytes of another encoding in it."""
        is_garbled = pl.any_horizontal(pl.all().str.contains(UNDECODED, literal=True))
        if len(lines := table.lines.filter(table.rows.select(is_garbled).to_series())):
            self._refuse(f"is not {self.hints.encoding} text (line {lines[0]})")

    def check_filled(self, lines: int, rows: int) -> None:
        """Refuse a file whose lines so far gave next to no rows. A row may span several lines."""
        if lines - 10 * rows > MAX_EMPTY_LINES:
            raise InputError(f"{self.path} has over {MAX_EMPTY_LINES:,} empty lines. Is it a table?")

    def _open(self) -> TextIO:
        with self.path.open("rb") as file:
            opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with opener(self.path, "rb") as file:
            start = file.read(4)
        declared = (encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
        return opener(self.path, "rt", encoding=next(declared, self.hints.encoding), errors="mfrec")

    def _tidy(self, text: str) -> str:
        if "\0" in text:
            self._refuse(f"holds zero bytes, so it is damaged or not {self.hints.encoding} text")
        return text.replace("\ufeff", "").rstrip("\x1a")  # Files that were joined have a byte-order mark each.

    def _refuse(self, problem: str) -> NoReturn:
        option = f"{self.hints.option_prefix}encoding"
        raise InputError(
            f"{self.path} {problem}. Name its encoding with {option}, such as cp1252 (Windows) or latin-1."
        )
