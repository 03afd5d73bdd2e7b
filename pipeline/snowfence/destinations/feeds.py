"""The sets of rows that a destination can follow. Each becomes one table there.

To add a set, add it to `FEEDS`. BigQuery then needs one line in `bigquery/layout.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.lake.change_log import change_rows
from snowfence.lake.entries import Kind, Part, Run
from snowfence.lake.history_tables import CHANGES, RUNS
from snowfence.lake.keys import RUN_ENTRIES
from snowfence.lake.ledger import Snapshot
from snowfence.lake.rows import read_columns
from snowfence.model import tables
from snowfence.model.redaction import redact_table
from snowfence.storage import Store

# A raw record is personal data from end to end, so it stays in the lake.
OPEN_FAILURES = pa.schema(f for f in tables.FAILURES if f.name not in ("outcome", "raw", "timed", "occurrence"))


@dataclass(frozen=True)
class PartFeed:
    """The rows that show in one kind of the lake's parts. Rows with the same `event_key` come and go together."""

    kind: Kind
    schema: pa.Schema  # the columns that are read from the parts
    count: Callable[[Part], int]  # how many of a part's rows can belong to the feed, by the ledger
    select: Callable[[Store, Part], np.ndarray] | None = None  # which rows belong to it, if not all do
    convert: Callable[[pa.Table], pa.Table] | None = None  # makes rows fit to leave the lake, in the same schema
    typed: bool = False  # whether the JSON columns of events become typed columns
    key: str = "event_key"


@dataclass(frozen=True)
class LedgerFeed:
    """Rows that are made from the ledger's entries."""

    schema: pa.Schema
    changes: Callable[[Snapshot, Snapshot], tuple[list[str], list[dict[str, Any]]]]  # keys that go, and rows that come
    key: str  # a column of text


def _is_failure(store: Store, part: Part) -> np.ndarray:
    return pc.equal(read_columns(store, part.file, ["outcome"])["outcome"], "failure").to_numpy()


def _changed_runs(before: Snapshot, after: Snapshot) -> tuple[list[str], list[dict[str, Any]]]:
    changed = list(before.diff(after, RUN_ENTRIES, Run))
    return [old.run for _, old, _ in changed if old], [new.summary() for _, _, new in changed if new]


def _new_changes(before: Snapshot, after: Snapshot) -> tuple[list[str], list[dict[str, Any]]]:
    return [], change_rows(after, before.number)


FEEDS: dict[str, PartFeed | LedgerFeed] = {
    "events": PartFeed("events", tables.EVENTS, lambda part: part.shown.events, typed=True),
    "failures": PartFeed("failures", OPEN_FAILURES, lambda part: part.shown.failures, _is_failure, redact_table),
    "incomplete": PartFeed("incomplete", tables.INCOMPLETE, lambda part: part.rows, typed=True),
    "fixes": PartFeed("fixes", tables.FIXES, lambda part: part.rows, convert=redact_table),
    "runs": LedgerFeed(RUNS, _changed_runs, key="run"),
    "changes": LedgerFeed(CHANGES, _new_changes, key="run"),
}
