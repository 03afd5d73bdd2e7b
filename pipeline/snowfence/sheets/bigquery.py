"""Loaded tables in BigQuery, beside the events table. Each follows its ledger entry, one transaction at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from snowfence.destinations.base import after_commit
from snowfence.destinations.bigquery.settings import TableName
from snowfence.lake.keys import SUBMISSIONS, sheet_table_key
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.model.errors import UsageError
from snowfence.model.settings import Settings
from snowfence.sheets.submissions import Submission, find
from snowfence.sheets.table_rows import read_rows
from snowfence.sheets.tables import LINEAGE, Load, Table

if TYPE_CHECKING:
    from snowfence.destinations.bigquery.layout import Schema

_LOG = logging.getLogger(__name__)
_FORMAT = 1
_MAX_STEPS = 20
_TYPES = {"text": "STRING", "integer": "INT64", "number": "FLOAT64", "boolean": "BOOL"}
_SYNONYMS = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}


def bigquery_name(settings: Settings, table: str) -> TableName:
    return TableName.parse(settings.bigquery or "")._replace(table=table)


def _types(table: Table) -> dict[str, str]:
    return {name: _TYPES.get(kind, kind.upper()) for name, kind in (*table.columns, *LINEAGE.items())}


def _schema(types: dict[str, str]) -> "Schema":
    return [{"name": name, "type": kind, "mode": "NULLABLE"} for name, kind in types.items()]


class Mirror:
    """One table. Its rows say which loads it has; a head row beside it lets only one writer at a time commit."""

    def __init__(self, settings: Settings, lake: Lake, table: str) -> None:
        from snowfence.destinations.bigquery.client import BigQuery

        self._lake, self._key, self._settings = lake, sheet_table_key(table), settings
        self.name = bigquery_name(settings, table)
        self._head, self._client = self.name.beside("sheet_head"), BigQuery(self.name, settings.warehouse, "sheet")

    def _query(self, sql: str, **parameters: Any) -> list[dict[str, Any]]:
        return list(self._client.query(sql, parameters, action=f"update {self.name}", altered=True))

    def _keep(self, name: TableName) -> None:
        if table := self._client.table(name):
            self._client.keep(table)

    def shown_commit(self) -> int | None:
        """Returns the commit that the table shows, or None before the first load.

        Refuses a table that this lake did not make.
        """
        made = self._client.table(self._head)
        rows = self._query(f"SELECT * FROM {self._head.sql}") if made else []
        table = self._client.table(self.name)
        ours = len(rows) == 1 and (rows[0].get("format"), rows[0].get("lake_id")) == (_FORMAT, self._lake.id)
        if (made or table) and not (ours and (table is None or set(LINEAGE) <= {f.name for f in table.schema})):
            raise UsageError(
                f"{self.name} was not made by this lake's sheets, so it is left alone. Name another --table."
            )
        if made and rows[0]["commit"] > self._lake.head().number:
            raise UsageError(f"{self.name} shows a later state than {self._lake.store.root} has. Name the newer lake.")
        return rows[0]["commit"] if made else None

    @contextmanager
    def _stage(self, table: Table, loads: tuple[Load, ...]) -> Iterator[tuple[TableName, "Schema"]]:
        # BigQuery takes a Parquet timestamp for an instant, so a time without a zone travels as text.
        types = {name: "STRING" if kind == "DATETIME" else kind for name, kind in _types(table).items()}
        rows = read_rows(self._lake.store, table, loads)
        fields = [(field.name, pa.string() if types[field.name] == "STRING" else field.type) for field in rows.schema]
        with self._client.stage_rows(self.name, rows.cast(pa.schema(fields)), _schema(types)) as stage:
            yield stage, _schema(types)

    def _reshape(self, table: Table, shown: dict[str | None, int]) -> None:
        """Replaces columns and rows in one step, since a transaction cannot change a table's columns."""
        if None in shown:
            raise UsageError(
                f"{self.name} needs other columns, but has rows that Snowfence did not write. "
                "Move the rows whose _run_id is null elsewhere, and run the command again."
            )
        if self._client.has_row_policies(self.name):
            raise UsageError(
                f"{self.name} needs other columns, and overwriting it would remove its row access policies. "
                "Drop those policies, run the command again, and create them again."
            )
        columns = ", ".join(f"CAST(`{name}` AS {kind}) AS `{name}`" for name, kind in _types(table).items())
        with self._stage(table, table.loads) as (stage, _):
            if self._lake.head().get(self._key, Table) == table:  # else a later load has overtaken this one
                self._client.query(f"SELECT {columns} FROM {stage.sql}", action=f"update {self.name}", into=self.name)

    def _step(self, start: int, head: Snapshot) -> bool:
        """Does the next thing that is needed. Returns whether the table was found to show `head`."""
        from snowfence.destinations.bigquery import sql

        table, found = head.get(self._key, Table), self._client.table(self.name)
        if found is None:
            if table:
                self._client.create(self.name, _schema(_types(table)))
            return table is None
        counts = self._query(f"SELECT _run_id AS run, COUNT(*) AS size FROM {self.name.sql} GROUP BY run")
        shown = {row["run"]: row["size"] for row in counts}
        if table and _types(table) != {f.name: _SYNONYMS.get(f.field_type, f.field_type) for f in found.schema}:
            self._reshape(table, shown)
            return False
        loads = table.loads if table else ()
        missing = tuple(load for load in loads if shown.get(load.run, 0) != load.rows)
        kept = {load.run for load in loads if load not in missing}
        if not missing and shown.keys() - {None} <= kept:
            return True
        statements = [
            f"UPDATE {self._head.sql} SET `commit` = @commit WHERE `commit` = @start",
            sql.expect_rows(1, "Another job has moved the table"),
            f"DELETE FROM {self.name.sql} WHERE _run_id IS NOT NULL AND _run_id NOT IN UNNEST(@kept)",
        ]
        parameters = {"commit": head.number, "start": start, "kept": ["", *kept]}
        if table is None or not missing:
            self._query(sql.transaction(*statements), **parameters)
            return False
        with self._stage(table, missing) as (stage, staged):
            statements.append(sql.insert(self.name, _schema(_types(table)), stage, staged))
            statements.append(sql.expect_rows(sum(load.rows for load in missing), "Staged rows are missing"))
            self._query(sql.transaction(*statements), **parameters)
        return False

    def follow(self) -> None:
        """Shows the lake's latest state. Doing it twice, or while another job does, changes nothing more."""
        from snowfence.destinations.bigquery.client import JobFailed
        from snowfence.destinations.bigquery.location import dataset_location
        from snowfence.destinations.bigquery.tables import Tables

        Tables(self._settings, self._lake).head.refuse_copy()
        for _ in range(_MAX_STEPS):
            start, head = self.shown_commit(), self._lake.head()  # the lake second, so it is never behind
            if start is None and head.get(self._key, Table) is None:
                return
            if start is None:
                self._client.ensure_dataset(lambda: dataset_location(self._settings.warehouse, self._lake.store))
                self._query(
                    f"CREATE TABLE IF NOT EXISTS {self._head.sql} AS "
                    f"SELECT {_FORMAT} AS format, @id AS lake_id, 0 AS `commit`",
                    id=self._lake.id,
                )
                self._keep(self._head)
                continue
            try:
                if self._step(start, head):
                    return
            except JobFailed:
                if self.shown_commit() == start:
                    raise
        raise JobFailed(f"{self.name} keeps changing while it is loaded. Stop what else writes to it, and try again.")


def sync_all(settings: Settings, lake: Lake) -> None:
    """Brings every table that was ever loaded up to date: after a crash, or when BigQuery is added to a lake."""
    entries = (entry for _, entry in lake.head().scan(SUBMISSIONS, Submission)) if settings.bigquery else ()
    for name in sorted({entry.table for entry in entries if entry.verdict == "passed"}):
        with after_commit():
            try:
                Mirror(settings, lake, name).follow()
            except UsageError as error:  # someone else's table is no reason to fail a job about events
                _LOG.warning("The spreadsheet table %s is not in step with the lake. %s", name, error)


def sync(settings: Settings, lake: Lake, run: str) -> None:
    """Brings the table of a submission up to date, if BigQuery is in use."""
    if settings.bigquery:
        Mirror(settings, lake, find(lake.head(), run).table).follow()
