"""What the flows do with their turn on a workspace."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.ratings import Ratings
from mfcore.errors import AuditError, InputError
from mfcore.evaluation.audit import audit_training
from mfcore.evaluation.soundness import audit_model
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.rules import Rules
from mfcore.ranking.tables import Tables, make_tables
from mfcore.threads import thread_budget
from mfcore.warehouse.audit import audit_tables
from mfcore.warehouse.ingest import Loaded, ingest, stored
from mfcore.warehouse.models import load_model, save_model
from mfcore.warehouse.publish import Staged
from mfcore.warehouse.ratings import Sharding
from mfcore.warehouse.rules import load_rules, rules_digest
from mfcore.warehouse.runs import History, Run, now
from mfcore.warehouse.workspace import FORMAT_VERSION
from mfrec.artifacts import show_data, show_decision, show_scores
from mfrec.dask_cluster import open_cluster
from mfrec.report import write_report
from mfrec.settings import Request
from mfrec.steps import Steps
from mfrec.training import Training

if TYPE_CHECKING:
    from mfcore.cluster import Cluster

SCORE_TABLES = ("leaderboard", "list_quality", "learning_curves", "error_by_activity")


class Job:
    loaded: Loaded
    rules: Rules

    def __init__(self, request: Request, history: History, run: Run, steps: Steps, force: bool) -> None:
        self.request, self.history, self.run, self.steps, self.force = request, history, run, steps, force
        self.workspace, self.connection = history.workspace, history.connection
        self._opened = ExitStack()

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def _cluster(self) -> "Cluster":
        with thread_budget() as budget:
            opener = partial(open_cluster, self.request.settings.dask, budget.threads, self.workspace.scratch)
        return self.steps.run("Connect to Dask", lambda _: self._opened.enter_context(opener()))

    def _sharding(self) -> Sharding | None:
        count = self.request.settings.shards
        return Sharding(count, self._cluster, self.workspace.scratch / "shards") if count else None

    def refresh(self, frames: Mapping[str, Any], retrain: bool) -> None:
        settings, trainings = self.request.settings, []
        self._ingest(frames, lambda dataset: trainings.append(Training(settings, dataset)))
        key = settings.training_key(self.loaded.ratings_key)
        last, live = self.history.latest("train"), self.history.live_training()
        if last and live and last.training_key == key and not retrain:
            self.steps.say(f"No training: the ratings and the model settings are as they were in run {last.run_id}.")
            self.run.kind = "update"
            self._reuse(live)
            return
        if last and not retrain:
            self.steps.say(f"Training: the ratings or the model settings have changed since run {last.run_id}.")
        on_workers = settings.dask and not settings.shards  # With shards, each candidate uses all the workers.
        recommender, scores = trainings.pop().run(self.steps, self._cluster.remote if on_workers else partial)
        self.run.training_key, self.run.summary = key, self.run.summary | scores
        if self.steps.has_ui:
            show_scores(scores)
        self._publish(recommender, self.run)

    def update(self, frames: Mapping[str, Any]) -> None:
        live = self.history.live_training()
        if live is None or (live.summary["is_sample"] and (frames or self.request.settings.sources)):
            raise InputError(
                "There is no model of these ratings to update yet. Train one with `mfrec run`, or refresh."
            )
        self._inherit()
        self._ingest(frames, lambda dataset: _check_suits(live, dataset.ratings))
        self._reuse(live)

    def rollback(self, run_id: int) -> None:
        training = self.history.to_restore(run_id)
        self._inherit()
        sharding = self._sharding()
        self._take(
            self.steps.run("Read the ratings", lambda _: stored(self.connection, self.request.settings, sharding))
        )
        if self.loaded.is_sample != training.summary["is_sample"]:
            raise InputError(f"Run {training.run_id} was trained on the sample. Train with `mfrec run`.")
        _check_suits(training, self.loaded.dataset.ratings)
        self._load_rules(self.loaded.dataset.ratings)
        self._reuse(training)

    def _inherit(self) -> None:
        if live := self.history.latest():
            self.request.inherit(live.summary["settings"])

    def _ingest(self, frames: Mapping[str, Any], check: Callable[[Dataset], None]) -> None:
        def load(progress: Any) -> Loaded:
            self.connection.begin()
            try:
                loaded = ingest(self.connection, self.request.settings, frames, progress, sharding)
                check(loaded.dataset)
                self._load_rules(loaded.dataset.ratings)
            except BaseException:
                self.connection.rollback()
                raise
            self.connection.commit()
            return loaded

        sharding = self._sharding()
        self._take(self.steps.run("Ingest", load))

    def _load_rules(self, ratings: Ratings) -> None:
        self.rules = load_rules(self.connection, self.request.settings, self.request.settings.encoding, ratings)

    def _take(self, loaded: Loaded) -> None:
        self.loaded, ratings = loaded, loaded.dataset.ratings
        self.run.summary = {
            "settings": self.request.record(),
            **{"ratings": len(ratings), "users": len(ratings.users), "items": len(ratings.items)},
            **{
                name: getattr(loaded, name)
                for name in ("added", "removed", "rejected", "filtered", "is_sample", "notes")
            },
            "implicit": ratings.implicit,
        }
        for note in loaded.notes:
            self.steps.say(note)
        if self.steps.has_ui:
            show_data(self.run.summary)

    def _listing_key(self, training: Run) -> str:
        parts = self.loaded.ratings_key, self.loaded.items_key, rules_digest(self.rules), self.request.settings.top_n
        return hashlib.sha256(repr((*parts, training.run_id)).encode()).hexdigest()

    def _reuse(self, training: Run) -> None:
        """Publish a kept model under today's ratings and rules."""
        live, workspace = self.history.latest(), self.workspace
        is_whole = all(path.exists() for path in (workspace.published, workspace.parquet, workspace.report))
        self.run.summary |= {name: training.summary[name] for name in ("winner", "ranking")}
        if live and live.listing_key == self._listing_key(training) and live.seconds and is_whole and not self.force:
            self.run.model_run_id = training.run_id
            self._decide("unchanged", f"Nothing has changed since run {live.run_id}, so its tables stay.")
            return
        model = self.steps.run(
            "Fold in", lambda _: load_model(self.connection, training.run_id).fold_in(self.loaded.dataset)
        )
        self._publish(model, training)

    def _publish(self, model: Recommender, training: Run) -> None:
        run, settings, staged = self.run, self.request.settings, Staged(self.workspace)
        recommender = replace(model, rules=self.rules)
        run.model_run_id, run.listing_key = training.run_id, self._listing_key(training)

        tables = self.steps.run("Make lists", lambda _: make_tables(recommender, self.loaded.dataset, settings.top_n))
        catalogue = pl.DataFrame(self.connection.table("items"))
        self.steps.run(
            "Write", lambda _: staged.write(tables | self._run_tables(model, training), catalogue, settings.threads)
        )
        concerns = self.steps.run("Audit", lambda _: self._audit(recommender, staged))

        def promote(_: Any) -> None:
            if training is run:
                self.connection.begin()
                save_model(self.connection, run.run_id, model)
                self.connection.commit()
            self.history.save(run)
            staged.promote()
            source = "" if training is run else f", with the model of run {training.run_id}"
            self._decide("published", f"Published run {run.run_id}{source}.{concerns}")
            self.history.prune(settings.keep_models)

        self.steps.run("Publish", promote)
        self.steps.run("Report", lambda _: write_report(self.history, run, self.workspace.published))

    def _run_tables(self, model: Recommender, training: Run) -> Tables:
        info = {
            name: self.run.summary[name] for name in ("winner", "ranking", "ratings", "users", "items", "is_sample")
        }
        info |= {name: getattr(self.run, name) for name in ("run_id", "kind", "model_run_id")}
        info |= {
            "published_at": now(),
            "settings": json.dumps(self.request.settings.public()),
            "format_version": FORMAT_VERSION,
        }
        if rating := model.rating:
            info |= {
                "rating_offset": rating.offset,
                "lowest_rating": rating.scale[0],
                "highest_rating": rating.scale[1],
            }
        rows = {name: training.summary[name] for name in SCORE_TABLES} | {"run_info": [info]}
        return {name: pl.DataFrame(table, infer_schema_length=None) for name, table in rows.items()}

    def _audit(self, recommender: Recommender, staged: Staged) -> str:
        """Raise AuditError, or return what is worth saying beside the publish."""
        run, live = self.run, self.history.live_training()
        faults = audit_tables(self.connection, staged.database, self.rules, self.request.settings.top_n)
        faults += audit_model(recommender)
        is_first = live is None or live.summary["is_sample"] != self.loaded.is_sample
        doubts = (
            audit_training(run.summary, live.summary if live and not is_first else {}) if run.kind == "train" else []
        )
        found = " ".join(faults + doubts)
        if (faults or (doubts and not is_first)) and not self.force:
            self._decide(
                "refused", f"The audit failed, so the live tables stay as they were. {found} --force publishes anyway."
            )
            write_report(self.history, run, staged.database)
            raise AuditError(run.note)
        return (
            found and f" {'It was forced past the audit' if self.force else 'It is the first, so it stands'}: {found}"
        )

    def _decide(self, status: str, note: str) -> None:
        self.run.status, self.run.note = status, note
        self.steps.log(note)
        if self.steps.has_ui:
            show_decision(status, note)


def _check_suits(training: Run, ratings: Ratings) -> None:
    if training.summary["implicit"] != ratings.implicit:
        kind = "implicit data" if training.summary["implicit"] else "ratings"
        raise InputError(
            f"The model of run {training.run_id} is for {kind}, and the data is not. Train with `mfrec run`."
        )
