"""BigQuery as a destination.

Google's client is imported only when a method is called, so a lake with no table never pays for it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from snowfence.destinations.base import DayFound, Destination, Move
from snowfence.destinations.bigquery.settings import TableName
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.model.days import Window
from snowfence.model.settings import Settings

if TYPE_CHECKING:
    from snowfence.commit.publish import Check
    from snowfence.destinations.bigquery.tables import Tables
    from snowfence.model.people import People
    from snowfence.process.already_loaded import Hit


class BigQueryDestination(Destination):
    """The events table that the settings name, and the tables beside it."""

    kind = "BigQuery"

    def __init__(self, settings: Settings) -> None:
        self._settings, self._table = settings, TableName.parse(settings.bigquery or "")
        self.name = str(self._table)
        self.repair = f"Delete {self._table.beside('head')}, and the next job loads the lake's rows again."

    def _tables(self, lake: Lake, purpose: str = "load") -> "Tables":
        from snowfence.destinations.bigquery.tables import Tables

        return Tables(self._settings, lake, purpose)

    def check_access(self) -> None:
        from snowfence.destinations.bigquery.client import BigQuery

        BigQuery(self._table, self._settings.warehouse).location()

    def open(self, lake: Lake) -> None:
        tables = self._tables(lake)
        head, found = tables.open()
        tables.check_permissions()
        self.keep_from(lake, head.commit)
        tables.seed_lake(found["events"], lake.head())

    def shown_commit(self, lake: Lake) -> int | None:
        head = self._tables(lake).head.read()
        return head.commit if head else None

    def plan(self, head: Snapshot) -> Move:
        from snowfence.destinations.bigquery.sync import plan

        return plan(self._settings, head)

    def audit(self, snapshot: Snapshot, window: Window) -> Mapping[str, DayFound]:
        from snowfence.destinations.bigquery.queries import Queries

        return Queries(self._settings, snapshot, "audit").audit(window)

    def relocate(self, lake: Lake) -> None:
        self._tables(lake).head.relocate()

    def purge(self, lake: Lake) -> Sequence[str]:
        return ["BigQuery's time travel and fail-safe storage, which keep deleted rows for up to 14 days in all."]

    def other_rows(self, lake: Lake, people: "People", columns: Sequence[str] = ()) -> Iterable[dict[str, Any]]:
        from snowfence.destinations.bigquery.erasure import other_rows

        return other_rows(self._tables(lake, "forget"), people, columns)

    def erase_other_rows(self, lake: Lake, people: "People") -> Mapping[str, int]:
        from snowfence.destinations.bigquery.erasure import erase_other_rows

        return erase_other_rows(self._tables(lake, "forget"), people)

    def other_rows_before(self, lake: Lake, day: str, *, delete: bool = False) -> Mapping[str, int]:
        from snowfence.destinations.bigquery.erasure import other_rows_before

        # Opening refuses a table that shows another lake.
        return other_rows_before(self._tables(lake, "retention"), day, (lambda: self.open(lake)) if delete else None)

    def gates(self) -> list["Check"]:
        from snowfence.destinations.bigquery.other_loaders import ForeignRows

        return [ForeignRows(self._settings)]


def find_in_table(settings: Settings, lake: Lake, hits: set["Hit"]) -> set["Hit"]:
    """Returns those of the events that another loader has already put in the table."""
    from snowfence.destinations.bigquery.already_loaded import already_loaded

    return already_loaded(settings, lake, hits)
