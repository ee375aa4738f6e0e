"""Listing the kept models on the rollback deployment's page and in its form."""

from copy import deepcopy
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import actions, filters

from mfrec.layout import Row
from mfrec.server.markdown import kept_models_table

HEADING = "\n\n**Kept models**\n\n"


def show_kept_models(client: SyncPrefectClient, deployment: Any, runs: list[Row]) -> None:
    def with_table(text: str | None) -> str:
        return (text or "").partition(HEADING)[0] + HEADING + kept_models_table(runs)

    description = with_table(deployment.description)
    if description != deployment.description:
        schema = deepcopy(deployment.parameter_openapi_schema)
        field = schema["properties"]["run"]
        field["description"] = with_table(field.get("description"))
        change = actions.DeploymentUpdate(description=description, parameter_openapi_schema=schema)
        client.update_deployment(deployment.id, change)


def show_on_work_pools(config: str, runs: list[Row]) -> None:
    """No `mfrec serve` keeps those deployments up to date. They are known by their settings file."""
    with get_client(sync_client=True) as client:
        rollbacks = filters.FlowFilter(name=filters.FlowFilterName(any_=["rollback"]))
        for deployment in client.read_deployments(flow_filter=rollbacks):
            if deployment.work_pool_name and deployment.parameters.get("config") == config:
                show_kept_models(client, deployment, runs)
