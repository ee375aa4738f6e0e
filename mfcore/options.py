"""The base of every settings class."""

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """Immutable and strict: a misspelt setting is an error. Each field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )
