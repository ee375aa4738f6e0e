"""The base of every settings class."""

from typing import Any

from pydantic import BaseModel, ConfigDict


def _describe_defaults(schema: dict[str, Any]) -> None:
    """Move defaults into the descriptions. A form submits any default as a choice, which would override the file."""
    schema.pop("description", None)
    for field in schema["properties"].values():
        if (default := field.pop("default", "")) not in ("", []) and not isinstance(default, dict):
            shown = ", ".join(default) if isinstance(default, list) else default
            field["description"] = f"{field.get('description', '')} Default: {shown}."


class Options(BaseModel):
    """Immutable and strict: a misspelt setting is an error. Each field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
        json_schema_extra=_describe_defaults,
    )
