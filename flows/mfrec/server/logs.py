"""Keeping a run's log short. Prefect would log an error four times, and a line for each task that ends."""

import logging
from traceback import walk_tb

FLOW_NAMES = ("refresh", "update", "rollback")


def drop_repeats() -> None:
    for name in ("prefect.task_runs", "prefect.flow_runs"):
        logging.getLogger(name).addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    """Say whether to keep a record.

    The flows log their own outcome, and only an unexpected error keeps its traceback.
    """
    error = record.exc_info[1] if record.exc_info else None
    if error and record.getMessage().startswith("Engine execution exited"):  # This record names no flow.
        return all(frame.f_globals.get("__name__") != "mfrec.flows" for frame, _ in walk_tb(error.__traceback__))
    if getattr(record, "flow_name", "") not in FLOW_NAMES:  # The process may run the user's own flows too.
        return True
    is_of_a_task = record.name == "prefect.task_runs"
    return not (record.getMessage().startswith("Finished in state") or (error and is_of_a_task))
