"""Erasing people or expired days from the rows that no move reaches: other loaders', backups and staging tables.

BigQuery computes the same digests as the lake, so no id appears in a query or in the history of jobs.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from snowfence.destinations.bigquery import sql
from snowfence.destinations.bigquery.bounds import partition_column
from snowfence.destinations.bigquery.client import JobFailed, schema_of
from snowfence.destinations.bigquery.duplicates import OTHERS
from snowfence.destinations.bigquery.settings import TableName
from snowfence.destinations.bigquery.tables import Tables
from snowfence.model.people import FOREVER, ID_COLUMNS, USER, People
from snowfence.model.sql import literal

DIGESTS_AT_ONCE = 100_000  # a request may have 10 MB

_MOST_CLAUSES = 500
_LASTING = r"incomplete|backup_\d{8}_\d{6}_\w+"  # these can hold the rows of other loaders, or of a lake that was lost
_STAGING = r"stage_[0-9a-f]{16}"

Query = tuple[str, dict[str, Any]]


def _digest(column: str) -> str:
    return f"SUBSTR(TO_HEX(SHA256(CONCAT(@key, {column}))), 1, 16)"


class _Rows(NamedTuple):
    """Some rows of one table."""

    name: TableName
    table_bytes: int
    where: str
    parameters: dict[str, Any]

    def query(self, tables: Tables, start: str, action: str) -> Iterator[dict[str, Any]]:
        statement, size = f"{start} FROM {self.name.sql} WHERE {self.where}", self.table_bytes
        try:
            return tables.bigquery.query(
                statement, self.parameters, action=f"{action} {self.name}", expected_bytes=size
            )
        except JobFailed:
            if tables.bigquery.table(self.name):
                raise
            return iter(())  # it was a staging table, and its job has dropped it


def _tables_to_search(tables: Tables, suffixes: str) -> Iterator[TableName]:
    wanted = re.compile(rf"{re.escape(tables.name.table)}_({suffixes})")
    yield tables.name
    yield from (tables.name.beside(found[1]) for found in map(wanted.fullmatch, tables.bigquery.table_names()) if found)


def _other_rows(
    tables: Tables, suffixes: str, needed: Sequence[str], conditions: Callable[[], Iterable[Query]]
) -> Iterator[_Rows]:
    """Yields the rows that are not the lake's and meet each condition, in the tables that have the needed columns."""
    for name in _tables_to_search(tables, suffixes):
        table = tables.bigquery.table(name)
        columns = {column["name"].lower() for column in schema_of(table)} if table else set()
        if table and columns.issuperset(needed):
            # The rows may be in any partition. This satisfies a table that requires a filter on its partitions.
            by = partition_column(table)
            every_day = f"({by} IS NULL OR {by} >= '0001-01-01')" if by else "TRUE"
            not_ours = OTHERS if "lake_id" in columns else "TRUE"
            for condition, parameters in conditions():
                where = f"{every_day} AND {not_ours} AND {condition}"
                yield _Rows(name, table.num_bytes or 0, where, parameters | {"lake_id": tables.lake.id})


def _rows_of(tables: Tables, people: People) -> Iterator[_Rows]:
    return _other_rows(tables, f"{_LASTING}|{_STAGING}", ID_COLUMNS, lambda: _conditions(people))


def _conditions(people: People) -> Iterator[Query]:
    """Yields conditions that together select the people's rows."""
    clauses, parameters, size = list[str](), dict[str, Any](), 0
    anonymous = f"({USER} IS NULL OR {USER} IN ({', '.join(map(literal, sorted(people.placeholders)))}))"

    def whole() -> Query:
        return f"({' OR '.join(clauses)})", parameters | {"key": people.key}

    for kind in ID_COLUMNS:
        entries = people.of_kind(kind)
        for until in np.unique(entries["until"]).tolist():
            digests = np.unique(entries["digest"][entries["until"] == until]).tolist()
            for start in range(0, len(digests), DIGESTS_AT_ONCE):
                name, some = f"digests_{len(clauses)}", digests[start : start + DIGESTS_AT_ONCE]
                tests = [f"{_digest(kind)} IN UNNEST(@{name})"]
                tests += [] if kind == USER else [anonymous]
                tests += [] if until == FOREVER else [f"UNIX_MILLIS(collector_tstamp) < {until}"]
                clauses.append(f"({' AND '.join(tests)})")
                parameters[name], size = [f"{digest:016x}" for digest in some], size + len(some)
                if size >= DIGESTS_AT_ONCE or len(clauses) == _MOST_CLAUSES:
                    yield whole()
                    clauses, parameters, size = [], {}, 0
    if clauses:
        yield whole()


def other_rows(tables: Tables, people: People, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    selected = f"SELECT {', '.join(columns)}" if columns else "SELECT *"
    for rows in _rows_of(tables, people):
        yield from ({"place": str(rows.name)} | row for row in rows.query(tables, selected, "search"))


def _erase_and_record(tables: Tables, rows: _Rows, kind: str) -> None:
    """No commit tells of these events, so the changes table gets rows with no `lake_id`. dbt's models depend on it."""
    events = f"FROM {rows.name.sql} WHERE {rows.where}"
    record = (
        f"INSERT INTO {tables.name_of('changes').sql} "
        "(kind, committed, load_tstamp, day, added, removed, append_only, first_tstamp, last_tstamp) "
        f"SELECT '{kind}', CURRENT_TIMESTAMP(), CURRENT_TIMESTAMP(), DATE(collector_tstamp) AS erased_day, 0, "
        f"COUNT(*), FALSE, MIN(collector_tstamp), MAX(collector_tstamp) {events} GROUP BY erased_day"
    )
    tables.bigquery.query(
        sql.transaction(record, f"DELETE {events}"),
        rows.parameters,
        action=f"erase from {rows.name}",
        expected_bytes=2 * rows.table_bytes,
    )


def _erase(tables: Tables, rows: _Rows, kind: str) -> None:
    if rows.name == tables.name:
        _erase_and_record(tables, rows, kind)
    else:
        rows.query(tables, "DELETE", "erase from")


def _count(tables: Tables, each: Iterable[_Rows], if_any: Callable[[_Rows], None]) -> Counter[str]:
    """Counts the rows by table, and hands on those that exist."""
    counts = Counter[str]()
    for rows in each:
        if found := sum(row["found"] for row in rows.query(tables, "SELECT COUNT(*) AS found", "search")):
            if_any(rows)
            counts[str(rows.name)] += found
    return counts


def erase_other_rows(tables: Tables, people: People) -> Counter[str]:
    """A job whose staging table loses rows began before the erasure's own move, so it plans again anyway."""
    return _count(tables, _rows_of(tables, people), lambda rows: _erase(tables, rows, "forget"))


def other_rows_before(tables: Tables, day: str, before_deleting: Callable[[], None] | None) -> Counter[str]:
    """Counts the rows, and deletes them if it is told what to do first.

    Backups are included, since a rollback would put their rows back.
    """

    def expire(rows: _Rows) -> None:
        if before_deleting:
            before_deleting()
            _erase(tables, rows, "retention")

    condition: Query = f"collector_tstamp < TIMESTAMP {literal(day)}", {}
    return _count(tables, _other_rows(tables, _LASTING, ["collector_tstamp"], lambda: [condition]), expire)
