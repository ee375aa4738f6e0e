"""The settings that each flow's form in the Prefect UI offers. Imports no Prefect."""

import re
import tomllib
from typing import Any, Literal, get_args, get_origin

from pydantic import ConfigDict, Field, create_model

from mfcore.errors import InputError
from mfcore.options import Options
from mfcore.sources.settings import SourceSettings
from mfcore.training_options import TrainingOptions
from mfrec.options import AllOptions, ScheduleOptions
from mfrec.request import ALWAYS_INHERITED, NOT_INHERITED, merged

# In the environment of the flows of `mfrec serve`, as JSON: what it was `passed`, and the `notify` of its start.
# They are no parameters of the deployments, as Prefect would show those, and a trigger's own would replace them.
SERVED = "MFREC_SERVED_SETTINGS"

_FLAG = re.compile(r'(?P<verb>[Pp]ass )?(?<![\w/-])--(?P<flag>[a-z-]+)(?P<rest>=| ""| [a-z_]+\b)?')
_RULES = ["top_n", "item_condition", "block"]
_READING = ["sources", "items", "changed_source"]
_TRAINING = ["models", "split", "seed"]


class Form(Options):
    """The common settings are fields. Any other comes in `more`, or through the API under its own name."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=False)  # Looking for their source is slow.

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        schema = handler(core_schema)
        handler.resolve_ref_schema(schema).pop("additionalProperties", None)  # The UI would offer to add fields.
        return schema


def _form(name: str, settings: list[str], example: str) -> Any:
    fields: dict[str, Any] = {}
    for setting in settings:
        field = AllOptions.model_fields[setting]
        description = f"{field.description} {_how_long(setting)}"
        fields[setting] = field.rebuild_annotation(), Field(field.default, title=setting, description=description)
    more = f"Any other setting, written as in the settings file, such as {example}. Prefect stores what you type."
    fields["more"] = str, Field("", title="more settings", description=more)
    return create_model(name, __base__=Form, **fields)


def _how_long(setting: str) -> str:
    if setting in NOT_INHERITED:
        return "For this run only."
    until = "you give another" if setting in ALWAYS_INHERITED else "the next refresh"
    return f"Lasts until {until}, unless the settings file has it."


RefreshForm = _form("RefreshForm", _RULES + _READING + _TRAINING, "als.factors = 64")
UpdateForm = _form("UpdateForm", _RULES + _READING, "keep_seen = true")
RollbackForm = _form("RollbackForm", _RULES, "keep_seen = true")


def read_form(form: dict[str, Any], kind: str, passed: dict[str, Any]) -> dict[str, Any]:
    """Return the form's settings, over those `passed` to `mfrec serve`.

    One that this kind of run ignores is an error.
    """
    given = dict(form)
    try:
        given = merged(tomllib.loads(given.pop("more", "")), given)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'"more settings" is not TOML: {error}.') from None
    for name, value in given.items():
        if name == "dir" and passed and value != passed["dir"]:
            raise InputError(f"dir cannot be changed here: this deployment serves {passed['dir']}.")
        if value != passed.get(name) and (reason := _why_unused(name, value, kind)):
            raise InputError(f"{name} would have no effect: {reason}.")
    return merged(passed, given)


def _why_unused(name: str, value: Any, kind: str) -> str:
    is_section = name not in AllOptions.model_fields and isinstance(value, dict)
    if name in ScheduleOptions.model_fields:
        return "the schedules are set when the flows are deployed"
    if kind != "train" and (is_section or name in TrainingOptions.model_fields):
        return "only refresh trains"
    if kind == "rollback" and name in SourceSettings.model_fields.keys() - ALWAYS_INHERITED - {"encoding"}:
        return "a rollback reads no source"
    return ""


def without_flags(text: str) -> str:
    """Rewrite a message for the UI, so that options of the command line go by the names of their settings."""

    def as_setting(match: re.Match[str]) -> str:
        verb, name, rest = match["verb"] or "", match["flag"].replace("-", "_"), match["rest"] or ""
        if name == "force":
            return f"{verb and 'turn on '}force{rest}"
        if not (field := AllOptions.model_fields.get(name)):
            return match[0]
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if rest.strip() in choices or rest == ' ""':
            rest = ' = "{}"'.format(rest.strip(' "'))
        elif rest == "=":
            rest = " = "
        return verb.replace("pass", "set").replace("Pass", "Set") + name + rest

    return _FLAG.sub(as_setting, text)
