"""The `sources` table: what each source has given the warehouse."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import polars as pl

from mfcore.sql import Connection, query_frame

SAMPLE = "the generated sample"


@dataclass(frozen=True)
class LedgerEntry:
    """A row of the `sources` table, where the fields are described."""

    load: int
    name: str
    path: str | None
    relative_name: str | None
    stamp: str | None
    file_digest: str | None
    reading: str
    row_count: int = 0
    most_rows: int = 0
    ends_mid_line: bool = False
    implicit: bool | None = None
    columns: str = ""

    @property
    def is_gone(self) -> bool:
        return self.path is not None and not Path(self.path).exists()

    @property
    def options(self) -> dict:
        """Return the settings that the source was read with."""
        return json.loads(self.reading)


_COLUMNS = ", ".join(f'"{field.name}"' for field in fields(LedgerEntry))


def read_ledger(connection: Connection) -> list[LedgerEntry]:
    """Return all the entries, oldest first."""
    return [LedgerEntry(*row) for row in connection.sql(f"SELECT {_COLUMNS} FROM sources ORDER BY load").fetchall()]


def write_ledger(connection: Connection, ledger: list[LedgerEntry]) -> None:
    schema = pl.DataFrame(connection.sql("FROM sources LIMIT 0")).schema
    connection.execute("DELETE FROM sources")
    query_frame(connection, "INSERT INTO sources BY NAME FROM frame", pl.DataFrame(list(map(asdict, ledger)), schema))
    connection.execute(
        "UPDATE rejects SET source = name FROM sources WHERE rejects.load = sources.load AND source <> name"
    )


def versions(ledger: list[LedgerEntry], name: str) -> list[LedgerEntry]:
    """Return a source's entries, oldest first. Only an appended source has several."""
    return sorted((entry for entry in ledger if entry.name == name), key=lambda entry: entry.load)


def of_loads(entries: list[LedgerEntry]) -> str:
    """Return an SQL condition for the events that came with these entries."""
    return f"load IN ({', '.join(str(entry.load) for entry in entries)})" if entries else "false"
