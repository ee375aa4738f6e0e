"""The one audit that guards every publish."""

from dataclasses import dataclass, replace
from typing import NoReturn

import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.errors import AuditError, InputError
from mfcore.evaluation.audit import audit_data, audit_fit, audit_training
from mfcore.evaluation.soundness import audit_model
from mfcore.evaluation.variety import lacks_variety
from mfcore.ranking.new_items import new_items
from mfcore.ranking.recommender import Recommender
from mfcore.ranking.rules import ListPlan
from mfcore.ranking.tables import listed_data
from mfcore.warehouse.audit import audit_tables, new_source_digests, sample_lists, sample_ratings
from mfcore.warehouse.files import swap_in
from mfcore.warehouse.ratings import seen_events_sql
from mfcore.warehouse.runs import Run
from mfrec.draft import Draft
from mfrec.report import write_report
from mfrec.session import Session


@dataclass(frozen=True)
class AuditResult:
    faults: list[str]  # The tables or the model are wrong.
    doubts: list[str]  # The data or the scores look wrong.
    is_first: bool  # With no lists to keep, doubtful ones are better than none.
    force: bool

    @property
    def findings(self) -> str:
        return " ".join(self.faults + self.doubts)

    @property
    def is_refusal(self) -> bool:
        return not self.force and bool(self.faults or (self.doubts and not self.is_first))

    @property
    def was_forced(self) -> bool:
        return self.force and bool(self.doubts)

    @property
    def remark(self) -> str:
        """Return what the note of a publish says of the findings, or empty text."""
        if not self.findings:
            return ""
        why = "It was forced past the audit" if self.force else "It is the first, so it stands"
        return f" {why}: {self.findings}"


def audit(session: Session, draft: Draft) -> AuditResult:
    """Check the staged tables, and compare with the last training, so that losses cannot creep in bit by bit."""
    connection, run, inputs, training = session.connection, draft.run, draft.inputs, draft.training
    recommender = replace(draft.model, rules=inputs.rules)
    dataset = listed_data(inputs.dataset, inputs.lists)
    aligned = recommender.aligned(dataset)
    faults = [
        fault for name, plan in inputs.lists.items() for fault in _audit_list(session, aligned, dataset, name, plan)
    ]
    faults += audit_model(recommender)

    reference = session.history.reference()
    if reference and reference.data.is_sample != run.data.is_sample:
        reference = None
    doubts = audit_data(run.data, reference.data) if reference else []
    if run.kind == "train":
        earlier_scores = reference.scores if reference and reference.kind == "train" else {}
        doubts += audit_training(run.scores, earlier_scores)
    else:
        # A forced update or rollback has accepted this model's fit already.
        is_accepted = reference and reference.kind != "train" and reference.model_run_id == training.run_id
        if draft.trained.rating and recommender.rating and not is_accepted:
            doubts += audit_fit(draft.trained.rating, recommender.rating, sample_ratings(connection), training.scores)
        doubts = doubts or _still_refused(session)
    return AuditResult(faults, doubts, is_first=reference is None, force=session.request.force)


def _audit_list(session: Session, model: Recommender, dataset: Dataset, name: str, plan: ListPlan) -> list[str]:
    connection, staged, rules = session.connection, session.transaction.staged.database, plan.rules
    new_ids = dataset.items.values.filter(new_items(replace(model, rules=rules), dataset)) if rules.new_slots else ()
    seen_query = seen_events_sql(session.settings)
    faults = audit_tables(connection, staged, plan, seen_query=seen_query, name=name, new_items=new_ids)
    if rules.variety and not faults:
        taken = sample_lists(connection, staged, plan.apart_from).drop("rank")
        excluded = taken if rules.exclude is None else pl.concat([rules.exclude, taken])
        recommender = replace(model, rules=replace(rules, exclude=excluded))
        if lacks_variety(recommender, dataset, plan.n, sample_lists(connection, staged, [name])):
            faults.append(f"The list {name} holds as many near-duplicates as it would with no variety.")
    return faults


def _still_refused(session: Session) -> list[str]:
    """Doubt an update that read the data of a refused training, as an update has no validation of its own."""
    refusals = [run for run in session.history.open_refusals() if run.new_sources]
    new_sources = new_source_digests(session.connection) if refusals else set()
    for refused in reversed(refusals):
        if new_sources.issuperset(refused.new_sources):
            return [f"It read the data that run {refused.run_id} was refused for, and no training has passed since."]
    return []


def refuse(session: Session, run: Run, result: AuditResult) -> NoReturn:
    """Keep nothing of the run but its line in the history and its report."""
    staged = session.transaction.staged
    note = (
        f"The audit failed, so the live tables stay as they were and nothing was stored. {result.findings} "
        "Correct or remove the cause, or pass --force to publish anyway."
    )
    refused = replace(run, status="refused", note=note, new_sources=sorted(new_source_digests(session.connection)))
    write_report(session.history, refused, staged.database, staged.report)
    session.transaction.abort(refused)
    swap_in(staged.report, session.workspace.report)
    raise AuditError(note)


def check_model_suits(training: Run, run: Run) -> None:
    """Refuse to put a model to data of another kind. Not even force overrules this."""
    if training.data.is_sample != run.data.is_sample:
        raise InputError(f"Run {training.run_id} was trained on the sample. Train with `mfrec run`.")
    if training.data.implicit != run.data.implicit:
        kind = "implicit data" if training.data.implicit else "ratings"
        raise InputError(
            f"The model of run {training.run_id} is for {kind}, and the data is not. Train with `mfrec run`."
        )
