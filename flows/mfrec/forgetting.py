"""Erasing people from all that is stored and published. It is no flow: Prefect must not see the ids."""

from dataclasses import replace

from mfcore.errors import DeliveryError
from mfcore.sources.values import both_spellings
from mfcore.warehouse.forget import erase
from mfcore.warehouse.publish import withdraw
from mfcore.warehouse.runs import History
from mfcore.warehouse.transaction import transaction
from mfrec.report import write_report
from mfrec.running import deliver_run
from mfrec.steps import Steps


def forget_users(history: History, user_ids: list[str]) -> int:
    """Erase the users, and count their events.

    It reads no source and no rule, so nothing outside the workspace can stop it.
    """
    with transaction(history, "forget") as current:
        staged, live = current.staged, history.live()
        spellings = both_spellings(user_ids)
        removed = erase(history, spellings)
        note = f"Erased {len(user_ids):,} users and their {removed:,} events."
        has_tables = staged.write_without(spellings)
        if has_tables and live:
            write_report(history, live, staged.database, staged.report)
        elif has_tables:
            history.workspace.report.unlink(missing_ok=True)
        else:
            # Whatever is left of the published files may hold the users, and cannot be edited.
            withdraw(history.workspace)
            note += " No published tables could be read. `mfrec update` makes them again." if live else ""
        current.commit(replace(current.run, status="done", note=note))
    return removed


def deliver_erasure(history: History, address: str) -> None:
    """Erase the users from PostgreSQL too.

    Call this after `forget_users`, once the warehouse has been closed and so rid of the users' bytes.
    """
    if history.live() and (last := history.last_committed()):
        try:
            deliver_run(history, last, address, Steps())
        except DeliveryError as error:
            state = "The users are erased from the workspace, but not yet from PostgreSQL."
            raise DeliveryError(f"{state} {error}") from None
