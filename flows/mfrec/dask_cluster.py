"""The Dask cluster that the `dask` setting names."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mfcore.errors import BusyError

if TYPE_CHECKING:
    from mfcore.cluster import Cluster

# Factors travel in the graph on purpose, and a full worker should spill in silence.
QUIET = {"distributed.admin.large-graph-warning-threshold": "1TB", "logging.distributed": "critical"}


@contextmanager
def open_cluster(address: str, threads: int, has_shards: bool, scratch: Path) -> Iterator["Cluster"]:
    """Connect to the cluster, or start a local one.

    Tasks stay in the flow's process and wait for their workers, which therefore need no route to Prefect.
    """
    import dask
    from distributed.system import MEMORY_LIMIT
    from prefect_dask import DaskTaskRunner

    from mfcore.cluster import Cluster

    # Without shards every worker would need all the ratings, so there is one, with all the threads and memory.
    workers = threads if has_shards else 1
    local: dict[str, Any] = {
        "n_workers": workers,
        "threads_per_worker": threads // workers,
        "memory_limit": MEMORY_LIMIT // workers,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": str(scratch / "dask"),
        "silence_logs": logging.CRITICAL,
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(QUIET))
        runner = DaskTaskRunner(cluster_kwargs=local) if address == "local" else DaskTaskRunner(address=address)
        try:
            client = stack.enter_context(runner).client
        except OSError:
            raise BusyError(f"No Dask scheduler answers at {address}.") from None
        if address == "local":
            client.run(_leave_ctrl_c_to_the_run)
        yield Cluster(client)


def _leave_ctrl_c_to_the_run() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
