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
USUAL_SCORERS = [
    *("next_item", "ease", "local_ease", "implicit_als", "cooccurrence", "user_knn"),
    *("transitions", "sequence_knn", "content", "repeats", "popular"),
]


class TrainingOptions(Options):
    models: Names = Field(default=["funk_svd", "als", "bayesian_als"])
    """The rating models that compete, or "all"."""
    interest_models: Names = Field(default=USUAL_SCORERS)
    """The scorers whose signals order the lists, or "all". Each runs only where the data allows."""
    ranking: Literal["likely_liked", "predicted_rating"] = "likely_liked"
    """The order of lists: what a user is likely to pick and like, or the predicted rating alone."""
    split: Literal["auto", "random", "time", "user_latest"] = "auto"
    """Which events are held back. With auto, lists are judged by time where there are times, and RMSE at random."""
    validation_share: float = Field(default=0.1, gt=0, le=0.5)
    """The share held back for RMSE, and again for lists. By time, large data holds back half as much for lists."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Decides the split and every model's start."""
