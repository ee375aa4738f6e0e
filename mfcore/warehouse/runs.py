"""The history of runs: what is live, what can be rolled back to, and what is pruned."""

import json
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal, Self

from mfcore.data.summary import DataSummary
from mfcore.errors import InputError
from mfcore.sql import Connection
from mfcore.warehouse.files import swap_in
from mfcore.warehouse.queries import Row, select
from mfcore.warehouse.workspace import Workspace

KEPT_RUNS = 1000

Kind = Literal["train", "update", "rollback", "forget"]
Status = Literal["running", "published", "unchanged", "done", "refused", "failed", "interrupted"]


@dataclass(frozen=True)
class Run:
    """A row of the `runs` table. The fields from `data` on are stored together, as its `summary`."""

    run_id: int
    kind: Kind
    status: Status
    started_at: datetime
    seconds: float | None = None
    model_run_id: int | None = None
    note: str = ""
    training_key: str = ""
    listing_key: str = ""
    data: DataSummary = field(default_factory=DataSummary)
    settings: dict[str, Any] = field(default_factory=dict)  # What later runs may carry on with.
    new_sources: list[str] = field(default_factory=list)  # Of a refused run: the digests of what it alone read.
    was_forced: bool = False  # Whether it overruled the audit's doubts about the data or the scores.
    inputs_stamp: str = ""  # While this stays the same, an update has nothing to do.
    delivery_error: str = ""  # Why the tables did not reach `publish_to`. They are live in the workspace all the same.
    scores: dict[str, Any] = field(default_factory=dict)  # Of a training. Other runs name their model's winners.

    @property
    def is_committed(self) -> bool:
        return self.status in ("published", "unchanged", "done")

    @property
    def summary(self) -> dict[str, Any]:
        """Return the figures that people are shown."""
        return asdict(self.data) | self.scores

    def to_row(self) -> Row:
        summary = self.summary | {name: getattr(self, name) for name in _IN_SUMMARY}
        return {name: getattr(self, name) for name in _COLUMNS} | {"summary": json.dumps(summary)}

    @classmethod
    def from_row(cls, row: Row) -> Self:
        summary = json.loads(row["summary"])
        data = {each.name: summary.pop(each.name) for each in fields(DataSummary) if each.name in summary}
        others = {name: summary.pop(name) for name in _IN_SUMMARY if name in summary}
        return cls(**{name: row[name] for name in _COLUMNS}, **others, data=DataSummary(**data), scores=summary)


_IN_SUMMARY = ("settings", "new_sources", "was_forced", "inputs_stamp", "delivery_error")
_COLUMNS = [each.name for each in fields(Run) if each.name not in (*_IN_SUMMARY, "data", "scores")]


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


def kept_models(connection: Connection) -> list[int]:
    tables = connection.sql("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'models'").fetchall()
    return sorted(int(name.removeprefix("run_")) for (name,) in tables)


class History:
    """The runs that the warehouse records. Whoever uses this must hold the lock of `Workspace.turn`."""

    def __init__(self, workspace: Workspace, connection: Connection) -> None:
        self.workspace, self.connection = workspace, connection
        self.reload()

    def reload(self) -> None:
        self.runs = [Run.from_row(row) for row in select(self.connection, "FROM runs ORDER BY run_id")]

    def get(self, run_id: int | None) -> Run | None:
        return next((run for run in self.runs if run.run_id == run_id), None)

    def _published(self) -> list[Run]:
        """Return the runs that published, the latest first."""
        return [run for run in reversed(self.runs) if run.status == "published"]

    def live(self) -> Run | None:
        return next(iter(self._published()), None)

    def live_training(self) -> Run | None:
        live = self.live()
        return live and self.get(live.model_run_id)

    def last_training(self) -> Run | None:
        """Return the last training that published. After a rollback, this is not the live one."""
        return next((run for run in self._published() if run.kind == "train"), None)

    def reference(self) -> Run | None:
        """Return the run that the audit compares with: the last training, unless a later publish was forced past it."""
        return next((run for run in self._published() if run.kind == "train" or run.was_forced), None)

    def open_refusals(self) -> list[Run]:
        """Return the trainings that were refused since the reference."""
        since = reference.run_id if (reference := self.reference()) else 0
        return [run for run in self.runs if (run.kind, run.status) == ("train", "refused") and run.run_id > since]

    def last_committed(self) -> Run | None:
        return next((run for run in reversed(self.runs) if run.is_committed), None)

    def earlier_settings(self) -> dict[str, Any]:
        """Return the settings of the last run that went through, even if it found nothing to change."""
        return next((run.settings for run in reversed(self.runs) if run.is_committed and run.settings), {})

    def to_restore(self, run_id: int = 0) -> Run:
        """Return the training whose model this run published. Run 0 stands for the kept one before the live model."""
        kept, live = self._restorable(), self.live_training()
        if not run_id:
            run_id = max((earlier for earlier in kept if live and earlier < live.run_id), default=0)
        run = self.get(run_id)
        training = run and self.get(run.model_run_id)
        if not training or training.run_id not in kept:
            cause = f"Run {run_id} has no kept model" if run_id else "No model from before the live one is kept"
            raise InputError(f"{cause}. The kept ones are: {', '.join(map(str, kept)) or 'none'}.")
        return training

    def _restorable(self) -> list[int]:
        """Return the runs whose models can be restored.

        A model of the sample does not count once there is real data.
        """
        published = self._published()
        alike = {run.run_id for run in published if run.data.is_sample == published[0].data.is_sample}
        return [run_id for run_id in kept_models(self.connection) if run_id in alike]

    def save(self, run: Run) -> None:
        """Add the run, or replace its row. The caller owns any transaction."""
        row = run.to_row()
        self.connection.execute(
            f"MERGE INTO runs USING (SELECT {', '.join(f'${name} AS {name}' for name in row)}) USING (run_id) "
            "WHEN MATCHED THEN UPDATE BY NAME WHEN NOT MATCHED THEN INSERT BY NAME",
            row,
        )
        by_id = {each.run_id: each for each in (*self.runs, run)}
        self.runs = list(by_id.values())

    def write_copy(self) -> None:
        """Write the history to a file, for the commands that must not wait for the warehouse."""
        draft = self.workspace.scratch / "runs.json"
        draft.write_text(json.dumps({"runs": self.overview(), "settings": self.earlier_settings()}, default=str))
        swap_in(draft, self.workspace.history_copy)

    def overview(self) -> list[Row]:
        """Return what `mfrec runs` shows."""
        kept, live = self._restorable(), self.live()
        return [
            {name: getattr(run, name) for name in ("run_id", "started_at", "kind", "status", "model_run_id", "seconds")}
            | {name: run.scores.get(name) for name in ("winner", "rmse", "ndcg", "judged_by")}
            | {"ratings": run.data.ratings or None, "live": run is live, "kept": run.run_id in kept}
            | {"note": f"{run.note} {run.delivery_error}".strip(), "undelivered": bool(run.delivery_error)}
            for run in self.runs
        ]

    def prune(self, models: int) -> None:
        """Keep the latest models and the live one, the latest runs, and the runs that later ones go by."""
        kept = set(self._restorable()[-models:])
        if live := self.live_training():
            kept.add(live.run_id)
        for run_id in set(kept_models(self.connection)) - kept:
            self.connection.execute(f"DROP TABLE models.run_{run_id:d}")
        needed = [self.live(), self.reference(), *self.open_refusals()[-1:], *self.runs[-KEPT_RUNS:]]
        kept |= {run.run_id for run in needed if run}
        self.runs = [run for run in self.runs if run.run_id in kept]
        self.connection.execute("DELETE FROM runs WHERE run_id NOT IN ?", [sorted(kept)])
