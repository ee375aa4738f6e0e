"""The history of runs: what is live, what can be rolled back to, and what is pruned."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

import duckdb

from mfcore.errors import AuditError, InputError, MfrecError
from mfcore.warehouse.models import drop_model, kept_models
from mfcore.warehouse.workspace import Connection, Workspace, swap_in

KEPT_RUNS = 1000


@dataclass
class Run:
    """A row of the `runs` table."""

    run_id: int
    kind: str
    status: str
    started_at: datetime
    seconds: float | None = None
    model_run_id: int | None = None
    note: str = ""
    training_key: str = ""
    listing_key: str = ""
    summary: dict[str, Any] = field(default_factory=dict)


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


class History:
    """Needs the workspace's turn."""

    def __init__(self, workspace: Workspace, connection: Connection) -> None:
        self.workspace, self.connection = workspace, connection
        rows = connection.sql(f"SELECT {', '.join(column.name for column in fields(Run))} FROM runs ORDER BY run_id")
        self.runs = [Run(*row[:-1], summary=json.loads(row[-1])) for row in rows.fetchall()]  # type: ignore[misc]
        self._published_id = self._read_published_id()
        for run in self.runs:
            if run.status == "running":  # Its process died. The published file knows whether that was after the swap.
                run.status = "published" if run.run_id == self._published_id else "interrupted"
                self.save(run)

    def _read_published_id(self) -> int:
        # From the Parquet copy if need be: a client that has the file open for writing locks it.
        for table in ("run_info", self.workspace.parquet / "run_info.parquet"):
            with suppress(duckdb.Error, InputError):
                if isinstance(table, str):
                    with self.workspace.read() as published:
                        return published.sql("SELECT run_id FROM run_info").fetchall()[0][0]
                return self.connection.read_parquet(str(table)).select("run_id").fetchall()[0][0]
        return 0

    def get(self, run_id: int | None) -> Run | None:
        return next((run for run in self.runs if run.run_id == run_id), None)

    def latest(self, kind: str | None = None) -> Run | None:
        """The last run that published: with no kind, the live one."""
        return next(
            (run for run in reversed(self.runs) if run.status == "published" and kind in (None, run.kind)), None
        )

    def live_training(self) -> Run | None:
        live = self.latest()
        return live and self.get(live.model_run_id)

    def to_restore(self, run_id: int = 0) -> Run:
        """The training whose model this run published. For 0, the kept one before the live model."""
        kept, live = self._restorable(), self.live_training()
        if not run_id:
            run_id = max((earlier for earlier in kept if live and earlier < live.run_id), default=0)
        run = self.get(run_id)
        if not (training := run and self.get(run.model_run_id)) or training.run_id not in kept:
            cause = f"Run {run_id} has no kept model" if run_id else "No model from before the live one is kept"
            raise InputError(f"{cause}. The kept ones are: {', '.join(map(str, kept)) or 'none'}.")
        return training

    def _restorable(self) -> list[int]:
        published = {run.run_id: run for run in self.runs if run.status == "published"}
        is_sample = (live := self.latest()) and live.summary["is_sample"]
        kept = kept_models(self.connection)
        return [
            run_id for run_id in kept if run_id in published and published[run_id].summary["is_sample"] == is_sample
        ]

    @contextmanager
    def recording(self, kind: str) -> Iterator[Run]:
        """A new run, which is saved with the way that it ended."""
        run = Run(max([self._published_id, *(run.run_id for run in self.runs)]) + 1, kind, "running", now())
        started = perf_counter()
        self.runs.append(run)
        self.save(run)
        try:
            yield run
        except BaseException as error:
            if run.status == "running":
                failure = "failed" if isinstance(error, Exception) else "interrupted"
                run.status = "refused" if isinstance(error, AuditError) else failure
                run.note = str(error) if isinstance(error, MfrecError | OSError) else type(error).__name__
            run.seconds = perf_counter() - started
            with suppress(duckdb.Error, OSError):  # On a full disk, the next run settles it.
                self.save(run)
            raise
        run.seconds = perf_counter() - started
        self.save(run)

    def save(self, run: Run) -> None:
        row = asdict(run) | {"summary": json.dumps(run.summary)}
        self.connection.execute(
            f"MERGE INTO runs USING (SELECT {', '.join(f'${name} AS {name}' for name in row)}) USING (run_id) "
            "WHEN MATCHED THEN UPDATE BY NAME WHEN NOT MATCHED THEN INSERT BY NAME",
            row,
        )
        copy = self.workspace.scratch / "runs.json"
        settings = live.summary["settings"] if (live := self.latest()) else {}
        copy.write_text(json.dumps({"runs": self.overview(), "settings": settings}, default=str))
        swap_in(copy, self.workspace.history)

    def overview(self) -> list[dict[str, Any]]:
        """What `mfrec runs` shows."""
        kept, live = self._restorable(), self.latest()
        return [
            {name: getattr(run, name) for name in ("run_id", "started_at", "kind", "status", "model_run_id", "seconds")}
            | {name: run.summary.get(name) for name in ("winner", "rmse", "ndcg", "ratings")}
            | {"live": run is live, "kept": run.run_id in kept, "note": run.note}
            for run in self.runs
        ]

    def prune(self, models: int) -> None:
        """Keep the latest models and the live one, and the latest runs."""
        live = self.latest()
        kept = {*self._restorable()[-models:], live and live.model_run_id}
        for run_id in set(kept_models(self.connection)) - kept:
            drop_model(self.connection, run_id)
        self.runs = [run for run in self.runs[:-KEPT_RUNS] if run.run_id in kept or run is live] + self.runs[
            -KEPT_RUNS:
        ]
        self.connection.execute("DELETE FROM runs WHERE run_id NOT IN ?", [[run.run_id for run in self.runs]])
