"""What the forms of the Prefect UI offer and accept, and how errors are worded there."""

import pytest

from mfcore import InputError
from mfrec.server.forms import RefreshForm, RollbackForm, UpdateForm, read_form, without_flags

SERVED = {"dir": "/srv/shop", "refresh_cron": "0 3 * * *"}


def test_a_form_offers_what_its_flow_uses_and_submits_no_default():
    for kind, form in (("train", RefreshForm), ("update", UpdateForm), ("rollback", RollbackForm)):
        fields = form.model_json_schema()["properties"]
        assert len(fields) <= 10 and not any("default" in field for field in fields.values())
        assert read_form(dict.fromkeys(fields.keys() - {"more"}, "any"), kind, {})
        assert "Lasts until" in fields["block"]["description"]
    assert "For this run only" in UpdateForm.model_json_schema()["properties"]["sources"]["description"]


def test_more_settings_join_the_fields_and_those_of_serve():
    form = {"top_n": 5, "more": "top_n = 6\nals.biases = false", "als": {"factors": 8}}
    assert read_form(form, "train", SERVED) == SERVED | {"top_n": 5, "als": {"biases": False, "factors": 8}}


@pytest.mark.parametrize(
    ("kind", "form", "cause"),
    [
        ("train", {"more": 'update_cron = ""'}, "update_cron would have no effect"),
        ("update", {"models": ["als"]}, "only refresh trains"),
        ("update", {"more": "als.factors = 8"}, "only refresh trains"),
        ("rollback", {"sources": ["a.csv"]}, "reads no source"),
        ("train", {"dir": "/srv/shpo"}, "serves /srv/shop"),
        ("train", {"more": "top_n: 5"}, "not TOML"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(kind, form, cause):
    with pytest.raises(InputError, match=cause):
        read_form(form, kind, SERVED)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("If it is, pass --changed-source replace, or", 'If it is, set changed_source = "replace", or'),
        ("or pass --force to publish anyway", "or turn on force to publish anyway"),
        ("Pass --scale=1,5. --where left out 3", "Set scale = 1,5. where left out 3"),
        ('as in --block "".', 'as in block = "".'),
        ("/data/--items/a--block.csv and --unknown", "/data/--items/a--block.csv and --unknown"),
    ],
)
def test_messages_name_settings_and_not_flags(message, shown):
    assert without_flags(message) == shown
