"""Rows that this lake did not write. They hold a backfill of their days, until `--adopt` moves them to a backup."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from snowfence.commit.gates import Evidence
from snowfence.destinations.bigquery import bounds, sql, writes
from snowfence.destinations.bigquery.client import schema_of
from snowfence.destinations.bigquery.duplicates import OTHERS
from snowfence.destinations.bigquery.settings import TableName
from snowfence.destinations.bigquery.tables import Tables
from snowfence.formats import bad_rows
from snowfence.lake.entries import Breach
from snowfence.lake.keys import ADOPTIONS
from snowfence.lake.ledger import Snapshot
from snowfence.model.days import Window
from snowfence.model.settings import Settings

STREAMING_BUFFER = timedelta(minutes=90)  # the longest that streamed rows stay out of a transaction's reach


class Adoption(msgspec.Struct, frozen=True):
    """Its key is `adopt/<run>`. Being in the ledger, it is finished after a crash and undone by a rollback."""

    table: str
    backup: str
    days: tuple[str, ...]


def _other_rows(snapshot: Snapshot, table: Any, days: Sequence[str]) -> str:
    extent = bounds.extent_of_days(snapshot, table, Window(min(days), max(days)))
    has_ours = any(column["name"] == "lake_id" for column in schema_of(table))
    return f"{bounds.within(table, extent)} AND {bounds.on_days(days)} AND {OTHERS if has_ours else 'TRUE'}"


class ForeignRows:
    """A gate. It concerns the days for which a backfill brings events from logs, and no others."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __call__(self, evidence: Evidence) -> Iterator[Breach]:
        # Bad rows add to what the old pipeline loaded, and could never stand in for it.
        logs = {uri for uri, read in evidence.proposal.report.reads.items() if read.format != bad_rows.NAME}
        days = sorted({day for (day, uri), counts in evidence.counts.items() if counts.events and uri in logs})
        if evidence.proposal.plan.job.kind != "backfill" or not days:
            return
        tables, run = Tables(self._settings, evidence.before.lake), evidence.proposal.run
        name, table = tables.name, tables.existing()
        rows = tables.bigquery.query(
            f"SELECT DATE(collector_tstamp) AS day, COUNT(*) AS found FROM {name.sql} "
            f"WHERE {_other_rows(evidence.after, table, days)} GROUP BY day ORDER BY day",
            {"lake_id": tables.lake.id},
            action=f"look for other loaders' rows in {name}",
        )
        if not (found := {str(row["day"]): row["found"] for row in rows}):
            return
        fate = "--adopt moves them to a permanent backup."
        if "adopt" in evidence.terms.overrides:
            backup = name.beside(f"backup_{run.replace('-', '_')}_{evidence.after.number}")
            evidence.entries[f"{ADOPTIONS}{run}"] = Adoption(str(name), str(backup), tuple(found))
            fate = f"Publishing moves them to {'a backup' if evidence.terms.stage else backup}, which is kept."
        for day, count in found.items():
            message = f"On {day}, {name} has {count:,} rows that this lake did not write. {fate}"
            yield Breach("foreign_rows", message, "adopt", count, 0, day)
        if table.streaming_buffer and max(found) >= str((datetime.now(UTC) - STREAMING_BUFFER).date()):
            message = (
                f"Another loader is streaming into {name}, and BigQuery cannot yet delete its rows of {max(found)}. "
                "Stop that loader and wait 90 minutes, or backfill earlier days."
            )
            yield Breach("streaming_buffer", message, None, day=max(found))


def _changes(table: str, before: Snapshot, after: Snapshot, window: Window) -> Iterator[tuple[bool, Adoption]]:
    """Yields whether each adoption is new or undone, and its days that lie in the window."""
    for _, old, new in before.diff(after, ADOPTIONS, Adoption):
        for adoption in (old, new):
            days = tuple(day for day in adoption.days if day in window) if adoption else ()
            if adoption and adoption.table == table and days:
                yield adoption is new, Adoption(table, adoption.backup, days)


def adopted_days(table: str, before: Snapshot, after: Snapshot, window: Window) -> tuple[str, ...]:
    """Returns the days on which other loaders' rows leave the table, or come back."""
    return tuple(sorted({day for _, adoption in _changes(table, before, after, window) for day in adoption.days}))


def _has_rows(tables: Tables, backup: TableName, days: Sequence[str]) -> bool:
    query = f"SELECT 1 AS found FROM {backup.sql} WHERE {bounds.on_days(days)} LIMIT 1"
    return any(tables.bigquery.query(query, action=f"query {backup}"))


def adoptions(tables: Tables, table: Any, before: Snapshot, after: Snapshot, window: Window) -> list[writes.Statement]:
    """Returns the statements that put back what rolled-back runs adopted, and then take away what new ones adopt."""
    restoring, adopting, name = list[writes.Statement](), list[writes.Statement](), tables.name
    for is_new, adoption in _changes(str(name), before, after, window):
        backup = TableName.parse(adoption.backup)
        if is_new:
            # A table that is loaded anew meets its old adoptions again, and those took their rows long ago.
            if tables.bigquery.create(backup, schema_of(table)).num_rows and _has_rows(tables, backup, adoption.days):
                continue
            kept, where = tables.bigquery.widen(backup, schema_of(table)), _other_rows(after, table, adoption.days)
            adopting.append(f"{sql.insert(backup, schema_of(kept), name, schema_of(table))} WHERE {where}")
            adopting.append(writes.delete(name, table, where))
        elif saved := tables.bigquery.table(backup):  # deleting a backup gives its rows up
            present = {column["name"].lower() for column in schema_of(table)}
            columns = [column for column in schema_of(saved) if column["name"].lower() in present]
            restoring.append(writes.insert(name, table, backup, columns, {}, bounds.on_days(adoption.days)))
    return restoring + adopting
