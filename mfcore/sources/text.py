"""A stream of bytes as pieces of text that end where rows do."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from mfcore.errors import InputError

LONGEST_CELL = 2**17  # Characters.
_QUOTED_CELL = r'(?m)(?:^|[,;:|\t] *)"[^"]*(?:""[^"]*)*(?:"|\z)'


def whole_lines(name: str, stream: Any, encoding: str, option_prefix: str, size: int) -> Iterator[str]:
    """About `size` bytes at a time, with plain line endings. There is at least one piece."""
    advice = f"Name its encoding with {option_prefix}encoding, such as cp1252 (Windows), latin-1 or utf-16."
    decoder, text, lines_before = codecs.getincrementaldecoder(encoding)(), "", 0
    while True:
        data = stream.read(size)
        is_last = len(data) < size
        try:
            text += decoder.decode(data, is_last)
        except UnicodeError as error:
            line = lines_before + data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(f"{name} is not {encoding} text (line {line}). {advice}") from None
        if "\0" in text:
            raise InputError(f"{name} holds zero bytes, so it is damaged or not {encoding} text. {advice}")
        lines_before += data.count(b"\n")
        text = text.replace("\ufeff", "")  # Files that were joined have a BOM each.
        if is_last:
            yield _plain_endings(text).rstrip("\x1a")
            return
        settled = text.rstrip("\r")  # The rest of this line ending may be still to come.
        text = _plain_endings(settled) + text[len(settled) :]
        if end := end_of_lines(text):
            yield text[:end]
            text = text[end:]


def _plain_endings(text: str) -> str:
    if "\r" not in text:
        return text
    text = re.sub(r"\r+\n", "\n", text) if "\r\r\n" in text else text.replace("\r\n", "\n")
    return text.replace("\r", "\n")


def end_of_lines(text: str) -> int:
    """Just after the last line break outside a quoted cell. A quote that stays open for long is a stray one."""
    last = end = text.rfind("\n") + 1
    while '"' in text and text[0] != "{" and 0 < end > last - LONGEST_CELL:
        cell = pl.Series([text[:end]]).str.extract_all(_QUOTED_CELL).list.last().item() or ""
        if not cell.endswith("\n"):
            return end
        end = text.rfind("\n", 0, end - len(cell)) + 1
    return last
