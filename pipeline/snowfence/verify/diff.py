"""Events gained, lost and changed: between two states of the lake, or against Snowplow's own output.

Events are first matched on a few narrow columns. Only then are whole rows read, some thousands of pairs at a time.
Arrow reads them, because DuckDB takes some hundreds of megabytes to scan so many columns.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from tempfile import TemporaryFile
from typing import Any, NamedTuple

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
from snowfence.model.tables import EVENTS
from snowfence.storage import Store
from snowfence.verify.snowplow_events import SnowplowEvents

EXAMPLES = 3
SLICE_ROWS = 200_000  # matched at once, old and new together
BY_ID_ROWS = 40_000  # in memory at once where events are matched by id, which takes wider columns
PAIRS_AT_ONCE = 6144  # whose whole rows are in memory
BATCH_ROWS = 1024  # decoded at once

_PARTS_AT_ONCE = 8  # read from a bucket
_COLUMNS = [field.column for field in FIELDS]
# Snowplow's events have no key. Those that share an id are paired in this order, which is that of their arrival.
_ARRIVAL = (
    "collector_tstamp", "dvce_sent_tstamp", "dvce_created_tstamp", "page_url", "domain_userid", "event_fingerprint",
)  # fmt: skip

_PAIRING_MEMORY = "128MB"  # beyond which DuckDB works on disk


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
            for span in _time_slices([*old, *new], SLICE_ROWS):
                comparison.add(_lake_side(store, old, span), _lake_side(store, new, span))
            yield comparison.found


def _time_slices(parts: Sequence[Part], rows: int) -> list[Span]:
    """Returns spans of time that cover the parts' events, with about so many rows in each."""
    parts = [part for part in parts if part.kind == "events"]
    whole = min((part.span[0] for part in parts), default=0), max((part.span[1] for part in parts), default=0)
    return [(start, stop - 1) for start, stop in pairwise(cut(parts, whole, rows))]


def _writing(table: str, piece: int) -> str:
    """Returns the start of SQL that writes a piece of a table. Piece 0 makes the table anew."""
    return f"INSERT INTO {table}" if piece else f"CREATE OR REPLACE TABLE {table} AS"


class _Pairing:
    """Pairs Snowplow's events with the lake's by id, a day at a time, since those that share one may be hours apart."""

    def __init__(self, connection: Connection, theirs: SnowplowEvents, files: Sequence[LogFile]) -> None:
        self._connection, self._theirs = connection, theirs
        connection.execute(f"SET memory_limit = '{_PAIRING_MEMORY}'; SET threads = 1")
        self._fill("theirs", (events.select(["event_id", *_ARRIVAL, "offset"]) for events in theirs.take_in(files)))

    def _fill(self, name: str, tables: Iterable[pa.Table]) -> None:
        # The texts only break ties, for which any order will do that is the same on both sides.
        digests = ", ".join(f"hash({name}) AS {name}" for name in _ARRIVAL if BY_COLUMN[name].kind is not Kind.TIME)
        for number, table in enumerate(tables):
            self._connection.register("more", table)
            self._connection.execute(f"{_writing(name, number)} SELECT * REPLACE ({digests}) FROM more")
            self._connection.unregister("more")

    def days(self) -> list[str]:
        rows = self._connection.execute("SELECT DISTINCT collector_tstamp::DATE::TEXT FROM theirs ORDER BY 1")
        return [day for (day,) in rows.fetchall()]

    def _pair(self, day: str) -> None:
        """Makes the table `pairs`, a share of the ids at a time. A large join would exceed DuckDB's memory."""
        theirs = f"(FROM theirs WHERE collector_tstamp::DATE = '{day}')"
        ((rows,),) = self._connection.sql(f"SELECT (SELECT count(*) FROM {theirs}) + count(*) FROM ours").fetchall()
        place = f"row_number() OVER (PARTITION BY event_id ORDER BY {', '.join(_ARRIVAL)})"
        pair, shares = f"concat(event_id, '/', {place}) AS pair, event_id", rows // SLICE_ROWS + 1
        for share in range(shares):
            where = f"WHERE hash(event_id) % {shares} = {share}"
            self._connection.execute(f"""
                {_writing("pairs", share)}
                SELECT pair, coalesce(old.event_id, new.event_id) AS event_id, "offset", part, row
                FROM (SELECT {pair}, "offset" FROM {theirs} {where}) old
                FULL JOIN (SELECT {pair}, part, row FROM ours {where}) new USING (pair)""")

    def sides(self, store: Store, day: str, parts: Sequence[Part]) -> Iterator[tuple[_Side, _Side]]:
        """Yields a day's events in slices, Snowplow's and the lake's. The two of a pair are in the same slice."""
        spans = _time_slices(parts, BY_ID_ROWS)
        self._fill("ours", (_lake_side(store, parts, span, _ARRIVAL).index.drop_columns("pair") for span in spans))
        self._pair(day)
        for batch in self._connection.sql('FROM pairs ORDER BY part, row, "offset"').to_arrow_reader(BY_ID_ROWS):
            index = pa.Table.from_batches([batch])
            old, new = (index.filter(index[name].is_valid()) for name in ("offset", "row"))
            yield _Side(old, self._theirs.read), _Side(new, partial(_read_from_lake, store, parts))


def diff_snowplow(
    snapshot: Snapshot, files: Sequence[LogFile], window: Window, *, raw: bool = False
) -> Iterator[DayDiff]:
    """Matches events by id, on each day that Snowplow's files hold. `lost` are in those files and not in the lake."""
    if not files:
        raise UsageError("There are no files of enriched events at that path.")
    store = snapshot.lake.store
    # The pairs have a connection of their own, since any other query on it would end their stream.
    with naming_damage(), open_duckdb(store) as connection, open_duckdb(store) as own, TemporaryFile() as copy:
        pairing = _Pairing(own, SnowplowEvents(connection, copy), files)
        for day in filter(window.__contains__, pairing.days()):
            parts = snapshot.parts(window=Window(day, day))
            comparison = _Comparison(day, ["etl_tstamp", "v_etl"], partial(_fate, connection, store, parts), raw)
            for old, new in pairing.sides(store, day, parts):
                comparison.add(old, new)
            yield comparison.found
