"""The tables that are made from the ledger's entries: `runs` and `changes`."""

import pyarrow as pa

from snowfence.lake.change_log import change_rows
from snowfence.lake.ledger import Snapshot
from snowfence.model.days import Window
from snowfence.model.tables import TIME

_COUNTS = ("commit", "records", "events", "failures", "noise", "duplicates", "dropped")
_GATE = pa.struct(
    [
        (name, pa.float64() if name in ("value", "limit") else pa.string())
        for name in ("gate", "message", "override", "value", "limit", "day", "source")
    ]
)
RUNS = pa.schema(
    [
        *((name, pa.string()) for name in ("run", "status")),
        *((name, pa.int64()) for name in _COUNTS),
        *((name, pa.string()) for name in ("kind", "target")),
        *((name, TIME) for name in ("started", "finished")),
        *((name, pa.string()) for name in ("first_day", "last_day")),
        *((name, pa.int64()) for name in ("sources", "gained", "lost")),
        ("gates", pa.list_(_GATE)),
    ]
)
CHANGES = pa.schema(
    [
        ("commit", pa.int64()),
        *((name, pa.string()) for name in ("run", "kind")),
        ("committed", TIME),
        ("day", pa.date32()),
        *((name, pa.int64()) for name in ("added", "removed")),
        ("append_only", pa.bool_()),
        *((name, TIME) for name in ("first_tstamp", "last_tstamp")),
    ]
)


def runs_table(snapshot: Snapshot) -> pa.Table:
    return pa.Table.from_pylist([run.summary() for run in snapshot.runs()], RUNS)


def changes_table(snapshot: Snapshot, window: Window) -> pa.Table:
    return pa.Table.from_pylist([row for row in change_rows(snapshot) if str(row["day"]) in window], CHANGES)
