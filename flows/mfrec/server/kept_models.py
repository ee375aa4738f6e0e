"""Listing the kept models on the rollback deployment's page and in its form."""

from copy import deepcopy
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import actions, filters

from mfrec import layout
from mfrec.layout import Row
from mfrec.server.markdown import table

HEADING = "\n\nKept models:\n\n"


def kept_model_rows(runs: list[Row]) -> list[Row]:
    """Return a row for each kept model, the latest first. `runs` is the history, as `mfrec runs` gets it."""
    live_model = next((run["model_run_id"] for run in runs if run["live"]), None)
    rows = [
        {
            "run": f"{run['run_id']} ★ live" if run["run_id"] == live_model else run["run_id"],
            "winner": run["winner"],
            "NDCG": run["ndcg"],
            "RMSE": run["rmse"],
            "trained": f"{run['started_at'][:16]} UTC",
        }
        for run in reversed(runs)
        if run["kept"]
    ]
    return layout.without_empty_columns(rows)


def show_kept_models(client: SyncPrefectClient, deployment: Any, runs: list[Row]) -> None:
    if not (models := kept_model_rows(runs)):
        return
    description = _with_listing(deployment.description, table(models))
    if description != deployment.description:
        schema = deepcopy(deployment.parameter_openapi_schema)
        field = schema["properties"]["run"]
        field["description"] = _with_listing(field.get("description"), " ".join(map(_sentence, models)))
        change = actions.DeploymentUpdate(description=description, parameter_openapi_schema=schema)
        client.update_deployment(deployment.id, change)


def _with_listing(text: str | None, listing: str) -> str:
    return (text or "").partition(HEADING)[0] + HEADING + listing


def _sentence(model: Row) -> str:
    """Describe a model for a form, which shows one plain paragraph. Lines can break only between these sentences."""
    facts = [f"{name} {layout.cell(value)}" for name, value in model.items() if name != "run" and value is not None]
    return f"Run {model['run']}: {', '.join(facts)}.".replace(" ", "\N{NO-BREAK SPACE}")


def show_on_work_pools(config: str, runs: list[Row]) -> None:
    """List the kept models on the work pools' deployments of this settings file, which no `mfrec serve` updates."""
    with get_client(sync_client=True) as client:
        rollbacks = filters.FlowFilter(name=filters.FlowFilterName(any_=["rollback"]))
        for deployment in client.read_deployments(flow_filter=rollbacks):
            if deployment.work_pool_name and deployment.parameters.get("config") == config:
                show_kept_models(client, deployment, runs)
