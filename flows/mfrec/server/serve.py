"""`mfrec serve`: a Prefect server, the deployments, and a runner for them."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from threading import Event, Thread
from typing import Any

from pydantic import ValidationError

from mfcore.errors import InputError
from mfcore.warehouse.ownership import check_new_folder
from mfrec.alerts import Alerts
from mfrec.request import Request
from mfrec.server import NO_TELEMETRY, Server, announce
from mfrec.server.client import explaining_logins
from mfrec.server.forms import SERVED
from mfrec.settings import Settings

# Runs take turns on the workspace in any case. This only bounds the processes that wait.
RUNS_AT_ONCE = 4
SECONDS_BETWEEN_POLLS = 2

Callback = Callable[[dict[str, Any]], None]


def serve(passed: dict[str, Any], config: str, port: int, on_ready: Callback, on_run: Callback) -> None:
    """Serve until interrupted. `on_run` is told of each run of the deployments that ends."""
    request = Request(passed, config)
    settings = request.settings
    as_given = settings.model_dump(mode="json", exclude_unset=True, include=set(passed)) | {"dir": settings.dir}
    warn = partial(print, file=sys.stderr)
    alerts = partial(Alerts.of, as_given, request.config or "", warn, fallback=settings.notify)
    alerts().check_addresses()
    workspace = request.workspace
    check_new_folder(workspace)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with ExitStack() as stack:
        address_file = stack.enter_context(announce(workspace))
        server = None
        if not os.environ.get("PREFECT_API_URL"):
            server = stack.enter_context(closing(Server(workspace.internal / "prefect", port)))
        # The flows' processes inherit this.
        os.environ.update(server.environment if server else NO_TELEMETRY)
        from prefect import serve as run_deployments
        from prefect.settings import get_current_settings

        from mfrec.server.watcher import Watcher

        schedules = {"refresh": settings.refresh_cron, "update": settings.update_cron, "rollback": ""}
        parameters = {"config": str(request.config or "")}
        os.environ[SERVED] = json.dumps({"passed": as_given, "notify": settings.notify})
        deployments = [_deployment(flow, cron, settings, parameters) for flow, cron in schedules.items()]
        if server:
            server.wait()
        with explaining_logins():
            ids = {flow: deployment.apply() for flow, deployment in zip(schedules, deployments, strict=True)}
        if server or not _has_login():  # Another shell may not have it, so its runs do without such a server.
            address_file.write_text(os.environ["PREFECT_API_URL"])
        stopped = Event()
        stack.callback(stopped.set)
        addresses = {"ui": get_current_settings().ui_url, "api": os.environ["PREFECT_API_URL"]}
        on_ready(
            addresses | {"workspace": str(workspace.folder), "schedules": schedules, "timezone": settings.timezone}
        )
        watcher = Watcher(workspace, ids, alerts, on_run)
        Thread(target=watcher.watch, args=[stopped], daemon=True).start()
        run_deployments(
            *deployments,
            limit=RUNS_AT_ONCE,
            query_seconds=SECONDS_BETWEEN_POLLS,
            print_starting_message=False,
            pause_on_shutdown=False,  # Pausing deletes the coming runs, so none would be made up after a restart.
        )


def _has_login() -> bool:
    from prefect.settings import get_current_settings

    prefect = get_current_settings()
    return any((prefect.api.key, prefect.api.auth_string, prefect.client.custom_headers, "@" in str(prefect.api.url)))


def _deployment(flow: str, cron: str, settings: Settings, parameters: dict[str, Any]) -> Any:
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.types.entrypoint import EntrypointType

    from mfrec import flows

    try:
        schedules = [CronSchedule(cron=cron, timezone=settings.timezone)] if cron else []
    except ValidationError as invalid:
        raise InputError(f"The schedule of {flow} is wrong: {invalid.errors()[0]['msg']}") from None
    return getattr(flows, flow).to_deployment(
        settings.deployment_prefix + flow,
        schedules=schedules,
        parameters=parameters,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
