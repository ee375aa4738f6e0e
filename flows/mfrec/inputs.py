"""The step that reads: the sources, the items and the rules."""

import hashlib
from dataclasses import dataclass, replace

import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.data.summary import DataSummary
from mfcore.ranking import MAIN
from mfcore.ranking.rules import ListPlan, Rules
from mfcore.ranking.tables import check_size
from mfcore.warehouse.ingest import Ingested, read_stored
from mfcore.warehouse.loading import Load
from mfcore.warehouse.rules import lists_digest, load_lists, notes_on_ineffective_rules
from mfcore.warehouse.runs import Run
from mfcore.warehouse.workspace import FORMAT_VERSION
from mfrec.session import Session


@dataclass(frozen=True)
class Inputs:
    """All that lists are made from, but for the model."""

    run: Run  # So far: its number, its settings and what it read.
    dataset: Dataset
    catalogue: pl.DataFrame
    lists: dict[str, ListPlan]  # By name, the main list too.
    ratings_key: str
    key: str  # Changes with anything here that shapes the lists.

    @property
    def rules(self) -> Rules:
        return self.lists[MAIN].rules

    def listing_key(self, training: Run) -> str:
        """Return a digest that changes whenever the published tables would."""
        return hashlib.sha256(f"{self.key} {training.run_id}".encode()).hexdigest()


def read_inputs(session: Session, load: Load) -> Inputs:
    """Read the stored events, the catalogue and the rules. `load` is what this run has just stored."""
    settings, steps, connection = session.settings, session.steps, session.connection
    sharding = session.sharding()
    ingested = steps.run("Read the ratings", lambda _: read_stored(connection, settings, sharding, load))
    catalogue = ingested.dataset.catalogue
    assert catalogue is not None  # The warehouse always has one, if only an empty one.
    whole = ingested.dataset.with_whole_catalogue()
    with session.resolved.explaining_rules():
        lists = load_lists(connection, settings, settings.top_n, settings.encoding, whole)
    check_size(whole, lists)

    notes = (
        ingested.notes
        + session.resolved.describe_rules()
        + notes_on_ineffective_rules(settings, lists, settings.encoding, whole)
    )
    for note in notes:
        steps.say(note)
    run = replace(session.transaction.run, data=_summary(ingested, catalogue, notes), settings=session.resolved.record)
    key = repr((ingested.ratings_key, ingested.items_key, lists_digest(lists), FORMAT_VERSION))
    return Inputs(run, ingested.dataset, catalogue, lists, ingested.ratings_key, key)


def _summary(ingested: Ingested, catalogue: pl.DataFrame, notes: list[str]) -> DataSummary:
    ratings = ingested.dataset.ratings
    return DataSummary(
        ratings=len(ratings),
        users=len(ratings.users),
        items=len(ratings.items),
        catalogue_items=len(catalogue),
        scale=None if ratings.implicit else list(ratings.scale),
        implicit=ratings.implicit,
        is_sample=ingested.is_sample,
        added=ingested.added,
        removed=ingested.removed,
        rejected=ingested.rejected,
        filtered=ingested.filtered,
        notes=notes,
    )
