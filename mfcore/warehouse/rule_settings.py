"""What may be recommended. This imports nothing heavy, because `--help` needs it."""

from pydantic import Field

from mfcore.options import Options
from mfcore.sources.settings import Text


class RuleSettings(Options):
    block: Text = ""
    """A file of item ids that are never recommended."""
    allow: Text = ""
    """A file of the only item ids that are recommended."""
    item_condition: str = ""
    """An SQL condition on the items table, such as stock > 0. Only the items that meet it are recommended."""
    min_ratings: int = Field(default=1, ge=0)
    """Recommend only items with at least this many ratings."""
    exclude: Text = ""
    """A file of user and item ids: each item is kept out of that user's list."""
    keep_seen: bool = False
    """Let lists hold items that their user already has, as for repeat purchases."""
