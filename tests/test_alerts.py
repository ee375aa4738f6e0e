"""What the addresses of `notify` are told."""

import socket
import subprocess
import sys

import pytest

import mfrec
from mfcore import InputError
from mfcore.errors import AuditError

KILLED_RUN = """
import os, sys, mfrec.alerts
with mfrec.alerts.Alerts.of({}, "", print).watching("update"):
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def shop(plain_shop, webhook):
    plain_shop.make_tiny().add_settings(f'notify = ["{webhook.address}"]')
    return plain_shop


def titles(webhook):
    return [notice["title"].removeprefix("mfrec: ") for notice in webhook.notices]


def test_one_notice_for_each_failure_and_one_on_recovery(shop, webhook):
    with pytest.raises(InputError):
        mfrec.run("missing.csv")
    with pytest.raises(InputError):
        mfrec.run(top_n=0)
    mfrec.run()
    mfrec.update()
    assert titles(webhook) == ["the training failed"] * 2 + ["recovered, the training went through"]
    assert "missing.csv does not exist" in webhook.notices[0]["message"]
    assert str(shop.workspace) in webhook.notices[0]["message"]
    assert shop.holders("secret-token") == set()


def test_an_update_is_no_recovery_from_a_refused_training(shop, webhook):
    mfrec.run()
    shop.ratings.head(200).write_csv("ratings.csv")
    with pytest.raises(AuditError):
        mfrec.run(changed_source="replace")
    shop.ratings.write_csv("ratings.csv")
    mfrec.update()
    assert titles(webhook) == ["the training was refused"] and "ratings fell" in webhook.notices[0]["message"]
    mfrec.run()
    assert titles(webhook)[1:] == ["recovered, the training went through"]


def test_the_next_run_tells_of_a_kill_and_no_notice_quotes_a_user(shop, webhook, monkeypatch):
    mfrec.run()
    subprocess.run([sys.executable, "-c", KILLED_RUN])
    monkeypatch.setattr("mfrec.running.store_sources", lambda *_: {}["person7"])
    with pytest.raises(KeyError):
        mfrec.update()
    assert titles(webhook) == ["the update crashed", "the update failed"] and "person" not in str(webhook.notices)


def test_a_notice_that_cannot_be_sent_fails_nothing(shop, webhook):
    with socket.socket() as deaf, pytest.warns(UserWarning) as warnings:
        deaf.bind(("127.0.0.1", 0))
        addresses = [f"json://127.0.0.1:{deaf.getsockname()[1]}/", "nonsense", webhook.address]
        with pytest.raises(InputError, match=r"missing\.csv"):
            mfrec.run("missing.csv", notify=addresses)
        assert mfrec.run(notify=addresses)["status"] == "published"
    said = " ".join(str(warning.message) for warning in warnings)
    assert "could not be sent to address 1" in said and "address 2 is not one" in said and len(webhook.notices) == 2
