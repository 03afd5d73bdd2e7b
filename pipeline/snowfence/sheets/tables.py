"""Loaded tables. Each is one ledger entry, `table/<name>`, so a load is whole and `rollback` undoes it."""

import re
from typing import Any, Literal

import msgspec

from snowfence.lake.keys import SHEET_TABLES
from snowfence.lake.ledger import Snapshot
from snowfence.model.errors import UsageError
from snowfence.sheets.findings import Choices

Mode = Literal["replace", "append"]

LINEAGE = {"_run_id": "text", "_source": "text", "_sheet": "text", "_row": "integer"}
"""No header can become one of these, since a column's name starts with a letter."""

_VIEWS = ("events", "failures", "fixes", "incomplete_events", "runs", "changes")


class Load(msgspec.Struct, frozen=True):
    run: str
    file: str
    rows: int


class Table(msgspec.Struct, frozen=True, omit_defaults=True):
    columns: tuple[tuple[str, str], ...]  # name and type, in order
    loads: tuple[Load, ...]
    mode: Mode | None = None  # as last stated
    remembered: Choices = Choices()

    @property
    def rows(self) -> int:
        return sum(load.rows for load in self.loads)


def table_name(text: str) -> str:
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,127}", name):
        raise UsageError(
            "A table's name has letters, digits and underscores, and starts with a letter. Correct --table."
        )
    if name in _VIEWS:
        raise UsageError(f"The lake already has a view named {name}. Give --table another name.")
    return name


def tables(snapshot: Snapshot) -> dict[str, Table]:
    return dict(snapshot.scan(SHEET_TABLES, Table))


def add_views(connection: Any, snapshot: Snapshot, query: str | None = None) -> None:
    """Gives a DuckDB connection a view of each table, or of those that the query could name."""
    from snowfence.lake.views import parquet

    names = {"text": "VARCHAR", "integer": "BIGINT", "number": "DOUBLE", "datetime": "TIMESTAMP"}
    for name, table in tables(snapshot).items():
        if query is None or name in query.lower() or re.search(r"(?i)\bshow\b|information_schema", query):
            files = parquet(snapshot.lake.store, [load.file for load in table.loads], ", union_by_name = true")
            columns = (f'"{c}"::{names.get(kind, kind)} AS "{c}"' for c, kind in (*table.columns, *LINEAGE.items()))
            # A table that was loaded before one of the lake's own views took its name keeps that name.
            connection.execute(f'CREATE OR REPLACE TEMP VIEW "{name}" AS SELECT {", ".join(columns)} FROM {files}')
