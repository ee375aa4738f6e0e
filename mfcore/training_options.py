"""The settings of a training. This imports nothing heavy, because `--help` needs it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mfcore.options import Options


def _split_names(value: Any) -> Any:
    parts = [value] if isinstance(value, str) else value
    return (
        list(dict.fromkeys(name for part in parts for name in str(part).replace(",", " ").split()))
        if isinstance(parts, list | tuple)
        else value
    )


Names = Annotated[list[str], BeforeValidator(_split_names), Field(min_length=1)]


class TrainingOptions(Options):
    models: Names = Field(default=["funk_svd", "als", "bayesian_als"])
    """The rating models that compete, or "all"."""
    interest_models: Names = Field(default=["ease", "implicit_als", "popular"])
    """The interest models that compete, or "all"."""
    ranking: Literal["likely_liked", "predicted_rating"] = "likely_liked"
    """The order of lists: the chance of liking an item times interest in it, or the predicted rating alone."""
    split: Literal["auto", "random", "time", "user_latest"] = "auto"
    """Which ratings are held back for validation. auto is by time for implicit data with times, or else random."""
    validation_share: float = Field(default=0.1, gt=0, le=0.5)
    """The share of the ratings that is held back."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Decides the split and every model's start."""
