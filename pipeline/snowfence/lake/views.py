"""The lake in DuckDB: `events`, `failures`, `fixes`, `incomplete_events`, `runs` and `changes`.

Importing Arrow and NumPy would be a third of a short query's time, and `events` needs neither. So the modules that use
them are imported where they are needed.
"""

import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb

from snowfence.columns.view import reachable_columns, view_columns
from snowfence.lake.checksums import CheckedFile, naming_file
from snowfence.lake.entries import ATTACHED, ATTACHED_BY, Kind, Part
from snowfence.lake.ledger import Snapshot
from snowfence.model.days import ALL_TIME, Window
from snowfence.model.sql import literal
from snowfence.storage import Store, split_uri
from snowfence.storage.duckdb_files import original_error, register_files

Connection = duckdb.DuckDBPyConnection

ROW_VIEWS = ("events", "failures", "fixes", "incomplete_events")

_PROTOCOL = "lake"
_REMOTE_THREADS = 16  # DuckDB waits for one read on each thread, so a bucket needs more threads than cores


def duckdb_path(store: Store, name: str) -> str:
    """Returns the path by which DuckDB reads one of the lake's files with its checksums verified."""
    return f"{_PROTOCOL}://{store.uri(name)}"


@contextmanager
def _open_checked(path: str) -> Iterator[Any]:
    uri = path.removeprefix(f"{_PROTOCOL}://")
    store, name = split_uri(uri)
    with naming_file(uri), store.open(name) as file:
        yield CheckedFile(file, uri)


def parquet(store: Store, names: Sequence[str], options: str = "") -> str:
    """Returns SQL that reads files of a lake. Their paths are not patterns, whatever they contain."""
    paths = ", ".join(literal(duckdb_path(store, name)) for name in names)
    return f"read_parquet([{paths}], hive_partitioning = false{options})"


def open_duckdb(store: Store) -> Connection:
    """Returns a connection that can read the lake, downloads no extension, and spills outside the user's folder."""
    spill = os.path.join(tempfile.gettempdir(), f"snowfence-{uuid.uuid4().hex}")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": spill})
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    if store.remote:
        connection.execute(f"SET threads = {max(_REMOTE_THREADS, os.cpu_count() or 1)}")
    else:
        connection.execute("SET enable_external_file_cache = false")  # the system has its own
    register_files(connection, _PROTOCOL, _open_checked)
    store.attach(connection)
    return connection


@contextmanager
def naming_damage() -> Iterator[None]:
    """If a query fails because a file is damaged or out of reach, raises that in place of DuckDB's error."""
    try:
        yield
    except duckdb.Error as error:
        original = original_error(error)
        if original is None:
            raise
        raise original from None


def _shows_rows(part: Part) -> bool:
    return part.shown.outcomes > part.shown.duplicates


def shown_sql(connection: Connection, store: Store, kind: Kind, parts: Sequence[Part], *, named: bool = False) -> str:
    """Returns SQL for the parts' rows that count, as they are stored. `named` adds each row's file, as `_file`."""
    parts = [part for part in parts if part.kind == kind]
    selects = []
    if whole := [part.file for part in parts if not part.mask]:
        selects.append("SELECT * FROM " + parquet(store, whole, ", filename = '_file'" * named))
    if some := [part for part in parts if part.mask and (part.is_attached or _shows_rows(part))]:
        files = parquet(store, [part.file for part in some], ", filename = '_file', file_row_number = true")
        masks = parquet(store, [part.mask or "" for part in some])
        selects.append(
            f"SELECT * EXCLUDE ({'_file, ' * (not named)}file_row_number) FROM {files} kept ANTI JOIN {masks} mask "
            f"ON kept.file_row_number = mask.row AND parse_filename(_file) = parse_filename(mask.file)"
        )
    if not selects:
        from snowfence.model.tables import SCHEMAS

        connection.register(f"_no_{kind}", SCHEMAS[kind].empty_table())
        return f"SELECT * FROM _no_{kind}"
    return " UNION ALL ".join(selects)


def attached_sql(connection: Connection, store: Store, kind: Kind, parts: Sequence[Part]) -> str:
    """Returns SQL for the fixes or incomplete events whose outcomes show. `parts` must include those outcomes."""
    from snowfence.lake.changes import live_slices

    slices = live_slices(part for part in parts if part.kind == kind)
    outcomes = [part for part in parts if part.kind == ATTACHED[kind] and not slices.isdisjoint(live_slices([part]))]
    retired = [
        f"({literal(part.file.rpartition('/')[2])}, {literal(piece.run)}, {literal(piece.source)})"
        for part in parts
        for piece in part.slices
        if part.kind == kind and not piece.live
    ]
    rows = shown_sql(connection, store, kind, parts, named=bool(retired))
    if retired:
        rows = (
            f"SELECT * EXCLUDE (_file) FROM ({rows}) ANTI JOIN (VALUES {', '.join(retired)}) "
            "retired(_name, _run, _log) ON parse_filename(_file) = _name AND run_id = _run AND source = _log"
        )
    shown = shown_sql(connection, store, ATTACHED[kind], outcomes)
    return f"SELECT * FROM ({rows}) SEMI JOIN ({shown}) USING ({', '.join(ATTACHED_BY)})"


def _columns_shown(kind: Kind, raw: bool) -> str:
    from snowfence.model.redaction import redacted_columns
    from snowfence.model.tables import SCHEMAS

    return "*" if raw else redacted_columns(SCHEMAS[kind])


def _view_sql(connection: Connection, store: Store, name: str, parts: Sequence[Part], raw: bool) -> str:
    if name == "events":
        return shown_sql(connection, store, "events", parts)
    if name == "failures":
        rows = shown_sql(connection, store, "failures", parts)
        return f"SELECT {_columns_shown('failures', raw)} FROM ({rows}) WHERE outcome <> 'duplicate'"
    if name == "incomplete_events":
        return attached_sql(connection, store, "incomplete", parts)
    return f"SELECT {_columns_shown('fixes', raw)} FROM ({attached_sql(connection, store, 'fixes', parts)})"


def connect_parts(store: Store, parts: Sequence[Part]) -> Connection:
    """Opens `events`, without its typed columns, and `failures` over some parts."""
    connection = open_duckdb(store)
    for name in ("events", "failures"):
        connection.execute(f"CREATE VIEW {name} AS {_view_sql(connection, store, name, parts, raw=False)}")
    return connection


def connect(
    snapshot: Snapshot, window: Window = ALL_TIME, *, raw: bool = False, query: str | None = None
) -> Connection:
    """Opens the views over a window of days, with personal data in failures and fixes masked unless `raw`.

    Given the query to come, only the views and typed columns that it could name are made, which is quicker.
    """
    names = [name for name in (*ROW_VIEWS, "runs", "changes") if query is None or name in query.lower()]
    views, store = [name for name in names if name in ROW_VIEWS], snapshot.lake.store
    connection, parts = open_duckdb(store), snapshot.parts(window=window) if views else []
    typed = view_columns(reachable_columns(connection, snapshot.columns, query)) if "events" in names else []
    for name in views:
        rows = _view_sql(connection, store, name, parts, raw)
        if typed and name in ("events", "incomplete_events"):
            rows = f"SELECT *, {', '.join(typed)} FROM ({rows})"
        connection.execute(f"CREATE VIEW {name} AS {rows}")
    if "runs" in names:
        from snowfence.lake.history_tables import runs_table

        connection.register("runs", runs_table(snapshot))
    if "changes" in names:
        from snowfence.lake.history_tables import changes_table

        connection.register("changes", changes_table(snapshot, window))
    return connection
