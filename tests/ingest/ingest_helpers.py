"""A folder with a workspace in it, and small tables to load."""

from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import pytest

from mfcore.errors import InputError
from mfcore.sources.settings import SourceSettings
from mfcore.warehouse.ingest import check_sources, ingest
from mfcore.warehouse.workspace import Workspace

HEADER = "user_id,item_id,rating"


def rows(count=24, first_user=1):
    """Distinct pairs with half stars from 1 to 5."""
    return [(str(first_user + n // 4), str(101 + n % 7), 1 + n * 5 % 9 / 2) for n in range(count)]


def csv(table, header=HEADER, delimiter=","):
    lines = [header.split(",")] * bool(header) + list(table)
    return "".join(delimiter.join(map(str, line)) + "\n" for line in lines)


class Site:
    def __init__(self, folder: Path):
        self.folder = folder
        self.workspace = Workspace(folder / "workspace")
        self.open_things = ExitStack()

    def write(self, content, name="ratings.csv"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    @cached_property
    def warehouse(self):
        """It stays open until `close`, as opening it costs as much as a small load."""
        self.open_things.enter_context(self.workspace.turn())
        return self.open_things.enter_context(self.workspace.open())

    def close(self):
        self.open_things.close()
        vars(self).pop("warehouse", None)

    @contextmanager
    def connection(self):
        """The warehouse, in a transaction."""
        self.warehouse.begin()
        try:
            yield self.warehouse
        except BaseException:
            self.warehouse.rollback()
            raise
        self.warehouse.commit()

    def load(self, *sources, frames=None, accept=lambda ratings: None, **options):
        settings = SourceSettings(sources=list(sources), **options)
        check_sources(settings)
        with self.connection() as connection:
            loaded = ingest(connection, settings, frames or {})
            accept(loaded.dataset.ratings)
            return loaded

    def refusal(self, *sources, **options):
        with pytest.raises(InputError) as error:
            self.load(*sources, **options)
        return str(error.value)

    def sql(self, query):
        with self.connection() as connection:
            return connection.sql(query).fetchall()

    def ratings(self):
        return self.sql("SELECT user_id, item_id, rating FROM ratings ORDER BY ALL")
