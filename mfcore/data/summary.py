"""The counts that describe a run's data."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataSummary:
    """What a run read. All is empty for a run that did not get so far."""

    ratings: int = 0
    users: int = 0
    items: int = 0
    catalogue_items: int = 0
    scale: list[float] | None = None  # The lowest and the highest rating.
    implicit: bool = False
    is_sample: bool = False
    added: int = 0
    removed: int = 0
    rejected: int = 0
    filtered: int = 0
    notes: list[str] = field(default_factory=list)
