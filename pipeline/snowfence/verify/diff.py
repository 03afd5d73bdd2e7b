"""Events gained, lost and changed: between two states of the lake, or against Snowplow's own output.

Events are first matched on a few narrow columns. Only then are whole rows read, some thousands of pairs at a time.
Arrow reads them, because DuckDB takes some hundreds of megabytes to scan so many columns.
"""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.commit.shares import by_file, cut
from snowfence.ingest.listing import LogFile
from snowfence.lake.entries import Part
from snowfence.lake.keys import PARTS
from snowfence.lake.ledger import Snapshot
from snowfence.lake.rows import SHOWN, groups_during, read_mask, stream_numbered
from snowfence.lake.spans import Span, meets
from snowfence.lake.views import Connection, naming_damage, open_duckdb, shown_sql
from snowfence.model.days import Window
from snowfence.model.errors import UsageError
from snowfence.model.fields import BY_COLUMN, FIELDS, Kind
from snowfence.model.redaction import redact_field
from snowfence.model.sql import literal
from snowfence.model.tables import EVENTS
from snowfence.storage import Store

EXAMPLES = 3
SLICE_ROWS = 200_000  # matched at once, old and new together
PAIRS_AT_ONCE = 6144  # whose whole rows are in memory
BATCH_ROWS = 1024  # decoded at once

_PARTS_AT_ONCE = 8  # read from a bucket
_COLUMNS = [field.column for field in FIELDS]
# Snowplow's events have no key. Those that share an id are paired in this order, which is that of their arrival.
_ARRIVAL = (
    "collector_tstamp", "dvce_sent_tstamp", "dvce_created_tstamp", "page_url", "domain_userid", "event_fingerprint",
)  # fmt: skip

_SQL_TYPES = {
    **dict.fromkeys((Kind.INT, Kind.WIDTH, Kind.HEIGHT), "INTEGER"),
    **dict.fromkeys((Kind.DECIMAL, Kind.FLOAT), "DOUBLE"),
    Kind.BOOL: "BOOLEAN",
    Kind.TIME: "TIMESTAMPTZ",
}


class Example(msgspec.Struct):
    change: str  # gained, lost or changed
    event_id: str
    column: str | None = None
    before: Any = None
    after: Any = None  # for a lost event, what it has become
    differs_at: int = 0  # how many characters the two values start with in common, which a mask may hide

    def excerpts(self, width: int) -> list[str | None]:
        """Returns at most so many characters of each value, from shortly before the place where they differ."""
        texts = [None if value is None else str(value) for value in (self.before, self.after)]
        is_long = max(len(text or "") for text in texts) > width
        start = max(0, self.differs_at - width // 3) if is_long else 0
        return [text and _excerpt(text, start, start + width) for text in texts]


def _excerpt(text: str, start: int, stop: int) -> str:
    return f"{'…' if start else ''}{text[start:stop]}{'…' if len(text) > stop else ''}"


class DayDiff(msgspec.Struct):
    day: str
    gained: int = 0
    lost: int = 0
    changed: int = 0
    same: int = 0
    columns: dict[str, int] = {}  # changed events, by column
    examples: list[Example] = []


def _same_json(one: str, other: str) -> bool:
    """Compares two JSON texts, whatever the order of keys and of entities, and however numbers are spelled."""
    try:
        first, second = msgspec.json.decode(one), msgspec.json.decode(other)
    except msgspec.DecodeError:
        return False
    for envelope in (first, second):
        if isinstance(envelope, dict) and isinstance(envelope.get("data"), list):
            envelope["data"].sort(key=lambda entity: msgspec.json.encode(entity, order="sorted"))
    return bool(first == second)


def _differing_rows(column: str, old: pa.ChunkedArray, new: pa.ChunkedArray) -> np.ndarray:
    """Returns the places at which the values of a column differ."""
    if old.equals(new):
        return np.arange(0)
    unequal = pc.not_equal(old, new)  # null if either value is
    differs = pc.coalesce(unequal, pc.xor(old.is_null(), new.is_null())).to_numpy().copy()
    if BY_COLUMN[column].kind is Kind.JSON:
        for row in np.flatnonzero(unequal.fill_null(False)):
            differs[row] = not _same_json(old[row].as_py(), new[row].as_py())
    return np.flatnonzero(differs)


def _changed(event_id: str, column: str, before: Any, after: Any, raw: bool) -> Example:
    are_texts = isinstance(before, str) and isinstance(after, str)
    shared = os.path.commonprefix([before, after]) if are_texts else ""  # noqa: RUF071 (these are no paths)
    shown = redact_field(column, before, raw), redact_field(column, after, raw)
    return Example("changed", event_id, column, *shown, differs_at=len(shared))


class _Side(NamedTuple):
    """The old events, or the new."""

    index: pa.Table  # for each event its `event_id`, the `pair` on which it is matched, and where it is stored
    read: Callable[[pa.Table], pa.Table]  # returns the events of some rows of the index, in the same order

    def first_ids(self, rows: np.ndarray, count: int) -> list[str]:
        """Returns the event ids of those of the rows that have the lowest pairs."""
        chosen = self.index.take(rows).sort_by("pair")
        return chosen["event_id"][: max(count, 0)].to_pylist()


def _lake_side(store: Store, parts: Sequence[Part], span: Span, columns: Sequence[str] = ()) -> _Side:
    """Returns the events that show in a span of time, paired on their keys. The index also has the `columns`."""
    names = ["event_key", "event_id", *columns]

    def indexed(table: pa.Table, place: int, rows: np.ndarray) -> pa.Table:
        table = table.select(names).rename_columns({"event_key": "pair"})
        return table.append_column("part", [np.full(len(rows), place)]).append_column("row", [rows])

    def index_of(place: int) -> list[pa.Table]:
        is_shown, groups = read_mask(store, parts[place]) == SHOWN, groups_during(store, parts[place], names, [span])
        return [indexed(table, place, rows).filter(is_shown[rows]) for table, rows in groups]

    wanted = [place for place, part in enumerate(parts) if part.kind == "events" and meets([span], part.span)]
    empty = indexed(EVENTS.empty_table(), 0, np.arange(0))
    index = pa.concat_tables(chain([empty], *store.each(index_of, wanted)))
    return _Side(index.combine_chunks(), partial(_read_from_lake, store, parts))


def _read_from_lake(store: Store, parts: Sequence[Part], index: pa.Table) -> pa.Table:
    rows = index["row"].to_numpy()
    places = dict(by_file(index["part"].to_numpy(), rows))

    def read(part: int) -> pa.Table:
        return pa.concat_tables(stream_numbered(store, parts[part], _COLUMNS, rows[places[part]], BATCH_ROWS))

    events, order = pa.concat_tables(store.each(read, places, _PARTS_AT_ONCE)), np.concatenate(list(places.values()))
    is_in_order = (np.diff(order) > 0).all()
    return events if is_in_order else events.take(np.argsort(order))


def _fate(connection: Connection, store: Store, parts: Sequence[Part], event_id: str) -> str | None:
    """Returns what a lost event has become among the failures of these parts, if anything."""
    why = "concat_ws(' ', outcome, cause, problems[1].code, coalesce(problems[1].schema, problems[1].field))"
    query = f"SELECT min({why}) FROM ({shown_sql(connection, store, 'failures', parts)}) WHERE event_id = ?"
    ((became,),) = connection.execute(query, [event_id]).fetchall()
    return became


class _Comparison:
    """Adds up what differs on one day.

    Args:
        day: The day.
        ignored: The columns that are not compared.
        fate: Says from its id what a lost event has become.
        raw: Whether examples show personal data.
    """

    def __init__(self, day: str, ignored: Sequence[str], fate: Callable[[str], str | None], raw: bool) -> None:
        self.found = DayDiff(day)
        self._columns, self._fate, self._raw = [name for name in _COLUMNS if name not in ignored], fate, raw

    def add(self, old: _Side, new: _Side) -> None:
        found = self.found
        partners = pc.index_in(new.index["pair"], old.index["pair"]).fill_null(-1).to_numpy()
        kept, gained = np.flatnonzero(partners >= 0), np.flatnonzero(partners < 0)
        lost = np.flatnonzero(np.bincount(partners[kept], minlength=len(old.index)) == 0)
        for event_id in new.first_ids(gained, EXAMPLES - found.gained):
            found.examples.append(Example("gained", event_id))
        for event_id in old.first_ids(lost, EXAMPLES - found.lost):
            found.examples.append(Example("lost", event_id, after=self._fate(event_id)))
        found.gained += len(gained)
        found.lost += len(lost)
        for start in range(0, len(kept), PAIRS_AT_ONCE):
            rows = kept[start : start + PAIRS_AT_ONCE]
            self._add_pairs(old.read(old.index.take(partners[rows])), new.read(new.index.take(rows)))

    def _add_pairs(self, old: pa.Table, new: pa.Table) -> None:
        found, counts, is_changed = self.found, Counter(self.found.columns), np.zeros(len(new), bool)
        for name in self._columns:
            rows = _differing_rows(name, old[name], new[name])
            for row in rows[: max(EXAMPLES - counts[name], 0)]:
                event_id, before, after = (values[row].as_py() for values in (new["event_id"], old[name], new[name]))
                found.examples.append(_changed(event_id, name, before, after, self._raw))
            counts[name] += len(rows)
            is_changed[rows] = True
        found.changed += int(is_changed.sum())
        found.same += int((~is_changed).sum())
        found.columns = dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0])))


def diff_states(before: Snapshot, after: Snapshot, window: Window, *, raw: bool = False) -> Iterator[DayDiff]:
    """Matches events by key. It reads only the parts that differ. Examples are redacted unless `raw`."""
    days: dict[str, tuple[list[Part], list[Part]]] = {}
    for _, *pair in before.diff(after, PARTS, Part):
        for side, part in enumerate(pair):
            if part and part.day in window:
                days.setdefault(part.day, ([], []))[side].append(part)
    store = after.lake.store
    with naming_damage(), open_duckdb(store) as connection:
        for day, (old, new) in sorted(days.items()):
            comparison = _Comparison(day, ["etl_tstamp"], partial(_fate, connection, store, new), raw)
            # Rows with one key have one time, so a day is matched a slice of time at a time, in flat memory.
            for span in _time_slices([part for part in (*old, *new) if part.kind == "events"]):
                comparison.add(_lake_side(store, old, span), _lake_side(store, new, span))
            yield comparison.found


def _whole_span(parts: Sequence[Part]) -> Span:
    return min((part.span[0] for part in parts), default=0), max((part.span[1] for part in parts), default=0)


def _time_slices(parts: Sequence[Part]) -> list[Span]:
    return [(start, stop - 1) for start, stop in pairwise(cut(parts, _whole_span(parts), SLICE_ROWS))]


def _load_snowplow(connection: Connection, files: Sequence[LogFile]) -> None:
    for store in {file.store.root: file.store for file in files}.values():
        store.attach(connection)
    paths = ", ".join(literal(glob.escape(file.uri)) for file in files)
    text = ", ".join(f"'{field.column}': 'VARCHAR'" for field in FIELDS)
    typed = ", ".join(f"CAST({f.column} AS {_SQL_TYPES.get(f.kind, 'VARCHAR')}) AS {f.column}" for f in FIELDS)
    options = "delim = '\t', quote = '', escape = '', header = false, auto_detect = false, hive_partitioning = false"
    try:
        connection.execute(f"""
            CREATE TEMP TABLE snowplow AS SELECT {typed}
            FROM read_csv([{paths}], columns = {{{text}}}, {options}, max_line_size = 33554432)
            WHERE collector_tstamp IS DISTINCT FROM 'collector_tstamp' AND concat(*COLUMNS(*)) <> ''""")
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        found = "; ".join(line for line in str(error).splitlines()[:3] if line and not line.startswith("Original Line"))
        raise UsageError(
            f"These are not Snowplow's enriched events, 131 values to a line between tabs ({found})."
        ) from None
    columns = ", ".join(field.column for field in FIELDS if field.kind is Kind.JSON)
    query = f"SELECT count(*), count(*) FILTER (starts_with(coalesce({columns}), '\"')) FROM snowplow"
    ((events, quoted),) = connection.execute(query).fetchall()
    if quoted:
        raise UsageError("These files have quoted values, as a spreadsheet saves them. Use those that Snowplow wrote.")
    if not events:
        raise UsageError("Snowplow's files hold no events, so there is nothing to compare. Check the path.")


def _paired_by_id(connection: Connection, index: pa.Table) -> pa.Table:
    """Returns an index whose pairs are made from event ids. It must have the columns of `_ARRIVAL`."""
    arrival = ", ".join(_ARRIVAL)
    pair = f"concat(event_id, '/', row_number() OVER (PARTITION BY event_id ORDER BY {arrival}))"
    paired = connection.from_arrow(index).select(f"{pair} AS pair, event_id, part, row")
    return paired.order("part, row").to_arrow_table().combine_chunks()


def _snowplow_side(connection: Connection, day: str) -> _Side:
    def read(index: pa.Table) -> pa.Table:
        query = "SELECT snowplow.* FROM wanted JOIN snowplow ON snowplow.rowid = wanted.row ORDER BY place"
        connection.register("wanted", pa.table({"row": index["row"], "place": np.arange(len(index))}))
        return connection.sql(query).to_arrow_table()

    columns = f"event_id, {', '.join(_ARRIVAL)}, 0 AS part, rowid AS row"
    index = connection.sql(f"SELECT {columns} FROM snowplow WHERE collector_tstamp::DATE = '{day}'").to_arrow_table()
    return _Side(_paired_by_id(connection, index), read)


def diff_snowplow(
    snapshot: Snapshot, files: Sequence[LogFile], window: Window, *, raw: bool = False
) -> Iterator[DayDiff]:
    """Matches events by id, on each day that Snowplow's files hold. `lost` are in those files and not in the lake."""
    if not files:
        raise UsageError("There are no files of enriched events at that path.")
    store = snapshot.lake.store
    with naming_damage(), open_duckdb(store) as connection:
        _load_snowplow(connection, files)
        days = connection.execute("SELECT DISTINCT collector_tstamp::DATE::TEXT FROM snowplow ORDER BY 1").fetchall()
        for (day,) in days:
            if day is None:
                raise UsageError("An event in Snowplow's files has no collector_tstamp, so it belongs to no day.")
            if day in window:
                parts = snapshot.parts(window=Window(day, day))
                ours = _lake_side(store, parts, _whole_span(parts), _ARRIVAL)
                ours = ours._replace(index=_paired_by_id(connection, ours.index))
                comparison = _Comparison(day, ["etl_tstamp", "v_etl"], partial(_fate, connection, store, parts), raw)
                comparison.add(_snowplow_side(connection, day), ours)
                yield comparison.found
