"""Erasing people, down to the bytes."""

from mfcore.warehouse.keys import forget_users
from mfcore.warehouse.models import kept_models, load_model, save_model
from mfcore.warehouse.publish import Staged
from mfcore.warehouse.workspace import Workspace, rewrite


def forget(workspace: Workspace, user_ids: list[str]) -> int:
    """Remove the users from all that is stored and published, and count their events. Needs the workspace's turn.

    It reads no source and no rule, so nothing outside the workspace can stop it. It is safe to repeat after a crash.
    """
    fresh = workspace.scratch / "warehouse.duckdb"
    with workspace.open() as connection:
        connection.begin()
        removed = forget_users(connection, user_ids)
        for run_id in kept_models(connection):
            model = load_model(connection, run_id)
            if (without := model.without_users(user_ids)) is not model:
                save_model(connection, run_id, without)
        connection.commit()
        rewrite(connection, fresh)
    workspace.replace_warehouse(fresh)
    workspace.report.unlink(missing_ok=True)
    if workspace.published.exists():
        staged = Staged(workspace)
        staged.write_without(user_ids)
        staged.promote(keep_previous=False)
    return removed
