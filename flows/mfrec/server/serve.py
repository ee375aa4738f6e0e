"""`mfrec serve`: a Prefect server, the deployments, and a runner for them."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from threading import Event, Thread
from typing import Any

from pydantic import ValidationError

from mfcore.errors import InputError
from mfcore.warehouse.ownership import check_new_folder
from mfcore.warehouse.workspace import Workspace
from mfrec.server import NO_TELEMETRY, Server, announce
from mfrec.server.client import explaining_logins
from mfrec.settings import SERVED_SETTINGS, Request, Settings

# Runs take turns on the workspace in any case. This only bounds the processes that wait.
RUNS_AT_ONCE = 4
SECONDS_BETWEEN_POLLS = 2
SECONDS_BETWEEN_LOOKS_FOR_KILLED_RUNS = 10


def serve(request: Request, port: int, on_ready: Callable[[dict[str, Any]], None]) -> None:
    """Until interrupted."""
    settings, passed = request.settings, request.public()
    if any(passed[name] != getattr(settings, name) for name in ("sources", "items") if name in passed):
        raise InputError("Prefect would show this password. Put it in PGPASSWORD, or the address in the settings file.")
    workspace = Workspace(settings.dir)
    check_new_folder(workspace)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with ExitStack() as stack:
        address_file, server = stack.enter_context(announce(workspace)), None
        if not os.environ.get("PREFECT_API_URL"):
            server = stack.enter_context(closing(Server(workspace.internal / "prefect", port)))
        # The flows' processes inherit this.
        os.environ.update(server.environment if server else NO_TELEMETRY)
        from prefect import serve as run_deployments
        from prefect.settings import get_current_settings

        schedules = {"refresh": settings.refresh_cron, "update": settings.update_cron, "rollback": ""}
        parameters = {
            "config": str(request.config or ""),
            "settings": passed if request.config else passed | {"dir": settings.dir},
        }
        os.environ[SERVED_SETTINGS] = json.dumps(parameters["settings"])
        deployments = [_deployment(flow, cron, settings, parameters) for flow, cron in schedules.items()]
        if server:
            server.wait()
        with explaining_logins():
            for deployment in deployments:
                deployment.apply()
        if server or not _has_login():  # Another shell may not have it, so its runs do without such a server.
            address_file.write_text(os.environ["PREFECT_API_URL"])
        stack.callback((stopped := Event()).set)
        Thread(target=_watch_for_killed_runs, args=(workspace, stopped), daemon=True).start()
        addresses = {"ui": get_current_settings().ui_url, "api": os.environ["PREFECT_API_URL"]}
        on_ready(
            addresses | {"workspace": str(workspace.folder), "schedules": schedules, "timezone": settings.timezone}
        )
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


def _watch_for_killed_runs(workspace: Workspace, stopped: Event) -> None:
    from httpx import HTTPError

    from mfrec.server.flow_runs import mark_killed_runs

    while not stopped.is_set():
        with suppress(HTTPError):  # The next look tries again.
            mark_killed_runs(workspace)
        stopped.wait(SECONDS_BETWEEN_LOOKS_FOR_KILLED_RUNS)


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
