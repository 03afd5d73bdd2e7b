"""Events, open failures or incomplete events out of the lake, a batch at a time."""

import gzip
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import IO, Literal, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from snowfence.columns.model import Columns
from snowfence.columns.typed import load_schema, load_tables
from snowfence.export import text as export_text
from snowfence.lake.attached import attached_rows
from snowfence.lake.failures import with_raw
from snowfence.lake.ledger import Snapshot
from snowfence.lake.pinned_names import PublicPaths
from snowfence.lake.rows import shown_rows
from snowfence.model.days import ALL_TIME, Window
from snowfence.model.errors import UsageError
from snowfence.model.outcomes import Outcome
from snowfence.model.redaction import redact_table
from snowfence.model.sections import AdapterSettings
from snowfence.model.tables import SCHEMAS
from snowfence.storage import scheme_of, split_uri

_BATCH_ROWS = {"events": 4096, "failures": 512}  # a failure holds its whole request


@dataclass(frozen=True)
class Selection:
    kind: Literal["events", "failures", "incomplete"]
    window: Window = ALL_TIME
    outcomes: tuple[str, ...] = (Outcome.FAILURE,)
    causes: tuple[str, ...] = ()
    raw: bool = False


def stored_rows(snapshot: Snapshot, selection: Selection, whole: bool = False) -> Iterator[pa.Table]:
    """Day by day, and not yet masked. `whole` gives each failure its record, and leaves out those that have none."""
    if selection.kind == "incomplete":
        for table in attached_rows(snapshot, "incomplete", selection.window):
            chosen = table.filter(pc.field("cause").isin(selection.causes)) if selection.causes else table
            if len(chosen):
                yield chosen
        return
    paths = PublicPaths(snapshot.lake)
    window = snapshot.expiry.with_records(selection.window) if whole else selection.window
    for part in snapshot.parts(selection.kind, window):
        tables = shown_rows(snapshot.lake.store, part, size=_BATCH_ROWS[selection.kind])
        if selection.kind == "failures":
            wanted = pc.field("outcome").isin(selection.outcomes)
            if selection.causes:
                wanted &= pc.field("cause").isin(selection.causes)
            tables = map(methodcaller("filter", wanted), tables)
            if part.is_format_1 and not selection.raw:
                tables = map(paths.table, tables)
            if whole:
                tables = with_raw(snapshot.lake.store, part, tables)
        yield from filter(len, tables)


def rows(snapshot: Snapshot, selection: Selection) -> Iterator[pa.Table]:
    """Yields the rows as the lake's views show them."""
    tables = stored_rows(snapshot, selection)
    return tables if selection.kind != "failures" or selection.raw else map(redact_table, tables)


def write(snapshot: Snapshot, selection: Selection, format: str, file: IO[bytes], adapters: AdapterSettings) -> int:
    """Returns the number of rows. `adapters` is that section of the settings, with which a request is split again."""
    count, schema = 0, SCHEMAS[selection.kind]

    def counted(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        nonlocal count
        for table in tables:
            count += len(table)
            yield table

    if format == "parquet":
        model = Columns() if selection.kind == "failures" else snapshot.columns
        _write_parquet(counted(rows(snapshot, selection)), schema, model, file)
    elif format in export_text.FORMATS:
        if format == "csv":
            file.write(export_text.csv_header(schema))
        file.writelines(map(export_text.FORMATS[format], counted(rows(snapshot, selection))))
    else:
        file.writelines(
            map(_bad_rows(format, selection.raw, adapters), counted(stored_rows(snapshot, selection, True)))
        )
    return count


def _bad_rows(format: str, raw: bool, adapters: AdapterSettings) -> Callable[[pa.Table], bytes]:
    from snowfence.export.bad_rows import CurrentRows, legacy_rows  # loads every adapter

    return CurrentRows(adapters, raw).lines if format == "bad-rows" else partial(legacy_rows, raw=raw)


def _write_parquet(tables: Iterable[pa.Table], schema: pa.Schema, model: Columns, file: IO[bytes]) -> None:
    """Writes the lake's columns, and after them the typed columns of the model."""
    whole = pa.schema([*schema, *load_schema(model, pa.schema([]))])
    with pq.ParquetWriter(file, whole, compression="zstd") as writer:
        for table in load_tables(tables, model, keep_json=True):
            writer.write_table(pa.table(table.columns, schema=whole))


@contextmanager
def open_output(location: str, snapshot: Snapshot) -> Iterator[IO[bytes]]:
    """Opens a file, or standard output for `-`.

    A file appears whole or not at all, and is gzipped if its name says so.
    """
    with ExitStack() as stack:
        file: IO[bytes]
        if location == "-":
            file = sys.stdout.buffer
        elif location.endswith("/") or os.path.isdir(location):
            raise UsageError(f"--out {location} is a folder. Name a file in it.")
        elif os.path.exists(location) and not os.path.isfile(location):
            file = stack.enter_context(open(location, "wb"))  # a pipe or a device must not be replaced
        else:
            store, name = split_uri(location if scheme_of(location) else os.path.realpath(location))
            lake = snapshot.lake.store
            if store.uri(name).startswith(lake.uri("") if lake.remote else os.path.realpath(lake.root) + "/"):
                raise UsageError(
                    f"--out {location} is inside the lake, which only jobs may change. Name another place."
                )
            file = stack.enter_context(store.writer(name))
        if location.lower().endswith(".gz"):
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0)))
        yield file
