"""The catalogue as TF-IDF vectors, over the words of its text and the values of its categories."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from mfcore.data.ids import UNKNOWN, Ids
from mfcore.data.rows import Rows
from mfcore.errors import InputError

# Of a long description, only this many characters are read. The start says most, and the cost stays bounded.
LONGEST_TEXT = 600
# A column is of categories if its typical value has at most this many words.
CATEGORY_WORDS = 3
# Scripts that put no spaces between words. Their text is read as overlapping pairs of characters.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[\w&&[^_{_UNSPACED}]]+"
_LINK = r"(?i)\b(https?://|www\.)\S+|\S+\.(jpe?g|png|gif|webp|svg|html?)\b|</?\w+[^>]*>"
_AMOUNT = r"(?i)^(\p{Sc}|[a-z]{3} )? ?[-+]?\d[\d\s.,:/-]*(\p{Sc}|%|[a-z]{1,3})?$"


def item_features(catalogue: pl.DataFrame | None, items: Ids, columns: Sequence[str] = ()) -> Rows:
    """A row of unit length for each item, or an empty one. Tokens that no two items share are left out."""
    catalogue = pl.DataFrame(schema={"item_id": pl.String}) if catalogue is None else catalogue
    if unknown := [name for name in columns if name not in catalogue.columns]:
        raise InputError(
            f"content.columns: the items have no column {unknown[0]!r}. Theirs are {', '.join(catalogue.columns)}."
        )
    rows = pl.Series("row", items.find(catalogue["item_id"]))
    chosen = columns or [column.name for column in catalogue.drop("item_id") if _describes(column)]
    parts = [_tokens(rows, catalogue[name]) for name in chosen]
    tokens = pl.concat([pl.DataFrame(schema={"row": pl.Int64, "token": pl.String}), *parts])
    tokens = tokens.filter(pl.col("row") != UNKNOWN, pl.col("token") != "").unique()
    tokens = tokens.with_columns(items=pl.len().over("token"))
    rarity = np.log(len(items) / tokens["items"].to_numpy())
    lengths = np.sqrt(np.bincount(tokens["row"].to_numpy(), rarity**2, len(items)))
    tokens = tokens.with_columns(value=rarity).filter(pl.col("items") > 1, pl.col("value") > 0)
    if tokens.is_empty():
        return Rows.empty(len(items), 0)
    vocabulary, token_index = Ids.factorise(tokens["token"])
    row_index, values = tokens["row"].to_numpy().astype(np.uint32), tokens["value"].to_numpy().astype(np.float32)
    features = Rows.sorted(row_index, token_index, values, None, (len(items), len(vocabulary)))
    return features.scaled(1 / np.maximum(lengths, 1e-9))


def _describes(column: pl.Series) -> bool:
    """Whether a column says what an item is. Prices, stock levels and dates do not, and they change by the hour."""
    if column.dtype in (pl.List(pl.String), pl.Categorical, pl.Enum):
        return True
    if column.dtype != pl.String or not column.count():
        return False
    return column.name == "title" or column.str.contains(_AMOUNT).sum() < column.count() / 2


def _tokens(rows: pl.Series, column: pl.Series) -> pl.DataFrame:
    """Pairs of row and token. Words count alike in every text column, but a category's value carries its column."""
    text = column.cast(pl.List(pl.String)).list.join("|") if column.dtype.is_nested() else column.cast(pl.String)
    text = text.str.head(LONGEST_TEXT).str.replace_all(_LINK, " ").str.normalize("NFKC").str.to_lowercase()
    cells = pl.DataFrame({"row": rows, "text": text}).drop_nulls()
    values = cells.select("row", token=pl.col("text").str.split("|")).explode("token")
    values = values.with_columns(pl.col("token").str.strip_chars()).filter(pl.col("token") != "")
    words_in_values = values["token"].str.count_matches(rf"{_WORD}|[{_UNSPACED}]{{2}}")
    is_repeated = values["token"].n_unique() <= len(values) / 2
    if column.name != "title" and is_repeated and (words_in_values <= CATEGORY_WORDS).sum() >= len(values) / 2:
        return values.with_columns(token=f"{column.name}=" + pl.col("token"))
    shifted = pl.col("text").str.replace_all(rf"[{_UNSPACED}]([{_UNSPACED}]*)", " ${1}")
    pair = rf"[{_UNSPACED}]{{2}}"
    words = pl.concat_list(pl.col("text").str.extract_all(rf"{_WORD}|{pair}"), shifted.str.extract_all(pair))
    return cells.select("row", token=words).explode("token").drop_nulls()
