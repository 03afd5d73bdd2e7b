"""The lake's hourly counts in DuckDB, for `failures` and the page to query."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from snowfence.counts.tallies import FAILURES, MESSAGES, Shape, Tallies, batches, of_parts, showing, version
from snowfence.lake.entries import Part
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.pinned_names import PublicPaths
from snowfence.lake.views import Connection, naming_damage, open_duckdb, parquet, shown_sql
from snowfence.model.sql import literal

_PROBLEM = "STRUCT(code TEXT, field TEXT, message TEXT, schema TEXT, path TEXT, value TEXT)"


def texts_sql(texts: Sequence[str]) -> str:
    return f"(SELECT unnest([{', '.join(map(literal, texts))}]::TEXT[]))"


def describe(connection: Connection, lake: Lake, parts: Mapping[str, Part]) -> pa.Table:
    """Returns the stage, type and problems of one failure of each cause, without values.

    Args:
        connection: One that can read the lake.
        lake: The lake.
        parts: For each cause, a part that has one of its failures.
    """
    table = connection.sql(f"""
        SELECT cause, stage, type, run_id, [struct_update(p, value := NULL::TEXT) FOR p IN problems] AS problems FROM (
            SELECT DISTINCT ON (cause) cause, stage, type, run_id, problems
            FROM {parquet(lake.store, sorted({part.file for part in parts.values()}))}
            WHERE cause IN {texts_sql(list(parts))})""").to_arrow_table()
    if any(part.is_format_1 for part in parts.values()):
        table = PublicPaths(lake).table(table)
    return table.drop_columns("run_id")


def with_messages(failures: str) -> str:
    """Returns SQL for stored failures with the column `messages`, so that a condition on counts fits them too."""
    return f"SELECT *, {MESSAGES} AS messages FROM ({failures})"


class Summary:
    """Keeps the view `counts`, and for failures the table `causes`, in step with the lake. Threads may share it."""

    def __init__(self, lake: Lake, shape: Shape) -> None:
        self._lake, self._store, self._shape, self._tallies = lake, lake.store, shape, Tallies(lake.store, shape)
        self._connection, self._lock = open_duckdb(lake.store), threading.Lock()
        self._counted: set[int] = set()
        self._described: set[int] = set()
        self._labelled: set[int] | None = None
        nulls = ", ".join(f"nullif({name}::TEXT, '') AS {name}" for name in shape.texts)
        self._as_counts = f"SELECT * REPLACE ({nulls}) FROM"
        self._table = shape.empty
        self._connection.register("tallies", self._table)
        self._connection.execute(f"CREATE VIEW counts AS {self._as_counts} tallies")
        self._connection.execute(f"CREATE TABLE causes (cause TEXT, stage TEXT, type TEXT, problems {_PROBLEM}[])")

    def parts(self, snapshot: Snapshot) -> dict[int, Part]:
        return {version(part): part for part in showing(snapshot.parts(self._shape.kind))}

    def uncounted(self, snapshot: Snapshot) -> int:
        """Returns the rows that `at` may have to read."""
        return sum(part.rows for name, part in self.parts(snapshot).items() if name not in self._counted)

    @contextmanager
    def at(self, snapshot: Snapshot) -> Iterator[Connection]:
        """Provides the tables as of a commit. No other thread changes them until the block ends."""
        with self._lock, naming_damage():
            self._update(self.parts(snapshot))
            yield self._connection

    def interrupt(self) -> None:
        """Ends another thread's count with an error."""
        self._tallies.interrupt()

    def list_labels(self) -> None:
        """Makes the tables `labels`, of every app, tracker and event type, and `wordings`. Call it inside `at`."""
        if self._labelled != self._counted:
            self._connection.execute("""
                CREATE OR REPLACE TABLE labels AS SELECT DISTINCT coalesce(label, '') AS label
                FROM (SELECT unnest([app_id, v_tracker, event]) AS label
                      FROM (SELECT DISTINCT app_id, v_tracker, event FROM counts));
                CREATE OR REPLACE TABLE wordings AS SELECT DISTINCT coalesce(messages, '') AS wording FROM counts""")
            self._labelled = self._counted

    def recount(self, parts: Sequence[Part], where: str) -> None:
        """Makes the table `recounted` of the stored rows that meet `where`. Call it inside `at`.

        It is like `counts`, but with no `messages`, which only a search needs.
        """
        shape = replace(self._shape, texts={**self._shape.texts, "messages": "NULL"})
        self._connection.execute("CREATE OR REPLACE TEMP TABLE recounted AS FROM counts LIMIT 0")
        for some in batches(parts):
            shown = shown_sql(self._connection, self._store, self._shape.kind, some, named=True)
            counted = shape.sql(f"SELECT * FROM ({with_messages(shown)}) WHERE {where}", some)
            self._connection.execute(f"INSERT INTO recounted {self._as_counts} ({counted})")

    def _update(self, parts: dict[int, Part]) -> None:
        if self._counted != parts.keys():
            # The cache goes by whole days. Of a day that is here already, the few new parts are counted afresh.
            new = [part for name, part in parts.items() if name not in self._counted]
            begun = {part.day for name, part in parts.items() if name in self._counted}
            tables = [self._table if self._counted <= parts.keys() else of_parts(self._table, parts)]
            tables += self._tallies.of_days(part for part in new if part.day not in begun).values()
            tables += (table for _, table in self._tallies.count(part for part in new if part.day in begun))
            self._table, self._counted = self._tallies.joined(tables), set(parts)
            self._connection.register("tallies", self._table)
        if self._shape is FAILURES and self._described != self._counted:
            query = "SELECT cause, max(part) FROM counts ANTI JOIN causes USING (cause) GROUP BY cause"
            if unknown := {cause: parts[name] for cause, name in self._connection.execute(query).fetchall()}:
                self._connection.from_arrow(describe(self._connection, self._lake, unknown)).insert_into("causes")
            self._described = self._counted
