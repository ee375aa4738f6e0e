"""Erasing people from what the warehouse stores."""

import re
from dataclasses import replace

from mfcore.warehouse.keys import delete_users
from mfcore.warehouse.models import load_model, save_model
from mfcore.warehouse.runs import History, kept_models


def erase(history: History, user_ids: list[str]) -> int:
    """Remove the users from all that the warehouse holds, and count their events. The caller owns the transaction."""
    connection = history.connection
    removed = delete_users(connection, user_ids)
    connection.execute("DELETE FROM sent WHERE user_id IN ?::VARCHAR[]", [user_ids])
    for run_id in kept_models(connection):
        model = load_model(connection, run_id)
        if (without := model.without_users(user_ids)) is not model:
            save_model(connection, run_id, without)
    # An error can quote an id that stood in the wrong column, or in a setting.
    any_id = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, user_ids))})(?!\w)")
    for run in history.runs:
        if run.status == "failed" and any_id.search(run.note):
            history.save(replace(run, note="The cause was erased, as it may have named a forgotten user."))
    return removed
