"""`mfrec serve`, the Prefect UI in a browser, and a work pool."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from support import ROOT, post, until

pytestmark = pytest.mark.services
PREFECT = [sys.executable, "-m", "prefect"]


def processes_of(folder):
    """Those that were started with the folder in their environment."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder).encode() in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_bytes())
    return found


@contextmanager
def serving(shop, *words, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | variables
    server = shop.start("serve", "--port", "0", "--json", *words, env=environment | {"HOME": str(shop.folder / "home")})
    try:
        info = json.loads(server.stdout.readline() or pytest.fail(server.stderr.read()))
        yield info | {"next_line": lambda: json.loads(server.stdout.readline())}
    finally:
        server.send_signal(signal.SIGTERM)
        errors = server.communicate(timeout=60)[1]
    assert (server.returncode, errors) == (0, "")
    until(lambda: not processes_of(shop.folder / "home"), 10)
    assert not (shop.folder / "home/.prefect").exists()


def deployment(api, name):
    return httpx.get(f"{api}/deployments/name/{name}/{name}").raise_for_status().json()


def trigger(api, name, **body):
    return post(api, f"/deployments/{deployment(api, name)['id']}/create_flow_run", **body)


def ending(api, run):
    def final_state():
        state = httpx.get(f"{api}/flow_runs/{run['id']}").json().get("state") or {}
        return state.get("type") in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

    return until(final_state, 180)


def tasks(api, run):
    return {task["name"]: task for task in post(api, "/task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})}


def open_form(page, server, name):
    """By the clicks that an operator makes."""
    page.goto(f"{server['ui']}/v2/deployments")
    page.locator(f"a[href*='{deployment(server['api'], name)['id']}']").first.click()
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Custom run").click()
    page.get_by_text("The length of each list.").wait_for()
    return page.locator("main").inner_text().replace("\N{NO-BREAK SPACE}", " ")


def submit(page):
    def attempt():
        with page.expect_response("**/create_flow_run") as reply:
            page.get_by_role("button", name="Submit").click()
        return reply.value.status != 503 and reply.value.json()

    return until(attempt)


def test_an_operator_trains_reads_the_result_and_rolls_back(shop, page):
    shop.add_settings('top_n = 7\nupdate_cron = "5 4 29 2 *"\nrefresh_cron = ""\ntimezone = "Asia/Tokyo"')
    with serving(shop) as server:
        api = server["api"]
        assert api.startswith("http://127.0.0.1:")
        schedule = deployment(api, "update")["schedules"][0]["schedule"]
        assert (schedule["cron"], schedule["timezone"]) == ("5 4 29 2 *", "Asia/Tokyo")
        assert deployment(api, "rollback")["schedules"] == [] and "Args" not in deployment(api, "update")["description"]
        assert "already running" in shop.command("serve", "--port", "0").stderr

        assert "cron" not in open_form(page, server, "refresh")
        page.get_by_label("Run Name").fill("spring sale")
        page.get_by_label("seed").first.fill("3")
        page.get_by_label("more settings").first.fill("als.factors = 6")
        run = submit(page)
        assert ending(api, run)["type"] == "COMPLETED"
        assert server["next_line"]()["message"] == "Published run 1. The winner is als."
        chosen = "SELECT settings->>'seed', settings->>'top_n', settings->>'$.als.factors' FROM run_info"
        assert shop.sql(chosen).row(0) == ("3", "7", "6")
        assert {"Ingest", "Train als", "Train ease", "Compare RMSE", "Audit"} < set(
            until(lambda: "Publish" in (found := tasks(api, run)) and found)
        )
        first_lists = shop.lists()

        assert shop.command("run", "--models", "baseline", PREFECT_API_URL="").returncode == 0
        page.goto(f"{server['ui']}/v2/runs")
        for text in ("run 2 · baseline", "run 1", "als"):
            page.get_by_text(text, exact=True).first.wait_for()
        page.get_by_role("link", name="spring sale").click()
        page.get_by_text("The winner is als").first.wait_for()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("Run 1: published").first.click()
        page.get_by_text("Leaderboard").first.wait_for()

        until(lambda: "2 ★ live" in deployment(api, "rollback")["description"])
        form = open_form(page, server, "rollback")
        assert "Run 2 ★ live: winner baseline, NDCG 0." in form and "Run 1: winner als" in form and "seed" not in form
        page.get_by_label("run (Optional)").first.fill("1")
        assert ending(api, submit(page))["type"] == "COMPLETED"
        assert shop.lists().equals(first_lists)
        until(lambda: "1 ★ live" in deployment(api, "rollback")["description"])


def test_a_failure_is_told_once_in_the_log_the_terminal_and_a_notice(shop, webhook):
    shop.make_tiny().add_settings(f'notify = "{webhook.address}"')
    with serving(shop, "--refresh-cron=", "--update-cron=") as server:
        api = server["api"]
        run = trigger(api, "refresh", parameters={"settings": {"item_condition": "stok > 0"}})
        assert ending(api, run)["message"].startswith("item_condition failed")
        assert server["next_line"]()["state"] == "Failed"
        logs = [log["message"] for log in post(api, "/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})]
        assert sum("stok" in line for line in logs) == 1 and not any("--" in line for line in logs)

        settings = (config := shop.folder / "mfrec.toml").read_text()
        config.write_text("top_n = ")  # The addresses are lost with the file, so those of the start are used.
        assert "not TOML" in ending(api, trigger(api, "refresh"))["message"]
        config.write_text(settings)
        unfit = trigger(api, "refresh", parameters={"settings": {"top_n": "many"}}, enforce_parameter_schema=False)
        assert ending(api, unfit)["type"] == "FAILED" and until(lambda: len(webhook.notices) == 3, 20)
        assert ending(api, trigger(api, "refresh"))["type"] == "COMPLETED"
        assert [notice["type"] for notice in webhook.notices] == ["failure"] * 3 + ["success"]
    assert shop.holders("secret-token") == set()


def test_cancel_stops_a_training_and_so_does_stopping_the_server(shop, webhook):
    endless = {"settings": {"models": ["bayesian_als"], "bayesian_als": {"sweeps": 10_000_000}}}

    def statuses():
        return [run["status"] for run in json.loads(shop.command("runs", "--json", "--dir", "served").stdout)]

    # The trigger's own settings must not displace the workspace that was passed here.
    with serving(shop, "--refresh-cron=", "--update-cron=", "--dir", "served", "--notify", webhook.address) as server:
        api = server["api"]
        run = trigger(api, "refresh", parameters=endless)
        until(lambda: "Train bayesian_als" in tasks(api, run))
        post(api, f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
        assert ending(api, run)["type"] == "CANCELLED"
        until(lambda: statuses() == ["interrupted"], 20)  # Not "running", as it would be had the process been killed.
        slow = "(SELECT max(md5(range::VARCHAR)) FROM range(100_000_000_000)) > ''"
        run = trigger(api, "refresh", parameters={"settings": {"item_condition": slow}})
        until(lambda: tasks(api, run).get("Ingest", {}).get("state_type") == "COMPLETED")
        post(api, f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
        assert ending(api, run)["type"] == "CANCELLED"
        until(lambda: statuses() == ["interrupted"] * 2, 20)
        run = trigger(api, "refresh", parameters=endless)
        until(lambda: "Train bayesian_als" in tasks(api, run))
        assert webhook.notices == []  # Whoever cancels a run needs no telling.
    assert [notice["title"] for notice in webhook.notices] == ["mfrec: the training crashed"]


def test_a_training_that_fell_due_while_the_server_was_stopped_is_made_up(shop, webhook):
    def coming(api):
        return post(api, "/flow_runs/filter", sort="EXPECTED_START_TIME_ASC")

    schedules = "--update-cron=", "--refresh-cron", f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"
    with serving(shop, *schedules) as server:
        [run, *_] = until(lambda: coming(server["api"]))
    home = shop.workspace / ".mfrec/prefect"
    assert [path.stat().st_mode & 0o077 for path in (home, home / "prefect.db")] == [0, 0]
    with closing(sqlite3.connect(home / "prefect.db")) as database, database:
        # In place of waiting for half a day.
        move = "UPDATE flow_run SET expected_start_time = ?1, next_scheduled_start_time = ?1 WHERE id = ?2"
        assert database.execute(move, ["2020-01-01 00:00:00.000000", run["id"]]).rowcount == 1
    with serving(shop, *schedules, "--notify", webhook.address) as server:
        assert ending(server["api"], run)["name"] == "Completed"
        assert shop.value("SELECT count(*) FROM recommendations") == 2500

        (shop.folder / "mfrec.toml").write_text('models = ["bayesian_als"]\nbayesian_als = {sweeps = 10_000_000}')
        with shop.start("run", "--notify", webhook.address, env=os.environ | {"PREFECT_API_URL": ""}) as endless:
            assert "stored ratings" in endless.stderr.readline()
            [killed] = post(server["api"], "/flow_runs/filter", flow_runs={"state": {"type": {"any_": ["RUNNING"]}}})
            endless.kill()
        assert ending(server["api"], killed)["type"] == "CRASHED"
        assert until(lambda: webhook.notices)[0]["title"] == "mfrec: the training crashed"


def test_a_server_that_needs_a_login_does_not_stop_other_shells(shop):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    api, login = f"http://127.0.0.1:{port}/api", "admin:secret"
    own = {"PREFECT_HOME": str(shop.folder / "theirs"), "PREFECT_SERVER_API_AUTH_STRING": login, "PREFECT_API_URL": api}

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(f"{api}/health")

    words = f"server start --host 127.0.0.1 --port {port} --no-ui --no-services".split()
    with subprocess.Popen([*PREFECT, *words], env=os.environ | own, stdout=subprocess.DEVNULL) as theirs:
        try:
            until(is_up)
            variables = {"PREFECT_API_URL": api, "PREFECT_API_AUTH_STRING": login, "PREFECT_HOME": own["PREFECT_HOME"]}
            with serving(shop, "--update-cron=", "--refresh-cron=", **variables):
                assert shop.command("run", PREFECT_API_URL="").returncode == 0
            failed = shop.command("update", PREFECT_API_URL=api)
            assert failed.returncode == 2 and "needs a login" in failed.stderr
        finally:
            theirs.terminate()


def test_a_worker_runs_the_deployments_and_skips_a_backlog(shop, prefect_server):
    api, environment = prefect_server, os.environ | {"MFREC_CONFIG": str(shop.folder / "mfrec.toml")}
    for words in (
        "work-pool create mfrec --type process",
        f"--no-prompt deploy --all --prefect-file {ROOT}/deployments/prefect.yaml",
    ):
        subprocess.run([*PREFECT, *words.split()], env=environment, check=True, capture_output=True)
    for name in ("refresh", "update"):  # The real schedules must not fire in the middle of the test.
        httpx.post(f"{api}/deployments/{deployment(api, name)['id']}/pause_deployment").raise_for_status()

    def late(hours, **body):
        due = (datetime.now(UTC) - timedelta(hours=hours)).isoformat()
        return trigger(api, "refresh", state={"type": "SCHEDULED", "state_details": {"scheduled_time": due}}, **body)

    backlog = [late(hours, tags=["auto-scheduled"]) for hours in (48, 24)]
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"), timeout=60)) as database, database:
        # Only the scheduler can set this flag, and it makes no runs for the past.
        database.executemany("UPDATE flow_run SET auto_scheduled = 1 WHERE id = ?", [[run["id"]] for run in backlog])
    by_hand = late(72, parameters={"retrain": True})
    with subprocess.Popen([*PREFECT, "worker", "start", "--pool", "mfrec"], stdout=subprocess.DEVNULL) as worker:
        try:
            assert [ending(api, run)["name"] for run in (*backlog, by_hand)] == ["Skipped", "Completed", "Completed"]
        finally:
            worker.terminate()
    assert "★ live" in deployment(api, "rollback")["description"]
    assert shop.value("SELECT count(*) FROM recommendations") == 2500
