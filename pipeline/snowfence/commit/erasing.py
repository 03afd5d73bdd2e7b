"""Finding forgotten people in one part, and rewriting it without them.

An erased event or failure leaves a stub among the failures, with the outcome `forgotten`. A stub has the row's key,
time and place in its log, and nothing else, so every record is still accounted for. Fixes and incomplete events count
for nothing, and just go.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import groupby

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.commit.sent_ids import spellings
from snowfence.ingest.reports import WRITE
from snowfence.lake.rewriting import Edit, Rewrite, kind_and_day, rewrite, row_groups
from snowfence.model.outcomes import BadRow, Outcome, cause_of
from snowfence.model.people import ID_COLUMNS, Ids, People
from snowfence.model.records import Record
from snowfence.model.tables import FAILURES, LINEAGE
from snowfence.process.events import FORGOTTEN
from snowfence.process.forgetting import Screen
from snowfence.process.tables import raw_column
from snowfence.storage import Store

PLACE = ["event_key", "source", "record", "collector_tstamp"]
_OF_RECORD = ["source", "record", "format", "collector_tstamp", "timed", "occurrence", "outcome"]
OF_RECORD = [*_OF_RECORD, "raw"]  # what `StoredRecords` reads
_IN_STUB = {*(name for name, _ in LINEAGE), "collector_tstamp", "etl_tstamp", "stage", "format", "timed", "occurrence"}
_RECORDS_AT_ONCE = 1024


class Found(msgspec.Struct, omit_defaults=True):
    """What one file holds of the people. It has none of their ids."""

    file: str
    rows: list[int] = []
    keys: list[str] = []  # of those rows, and of the notes on their ids
    records: dict[str, list[int]] = {}  # by source, the records that hold any of their events
    shared_rows: list[int] = []  # failures of whole requests, of which only some events are theirs
    shares_records: bool = False  # other people's failures store some of those records
    schemas: set[int] = set()  # the list's digest of each schema that other people's failures name

    def __bool__(self) -> bool:
        return bool(self.keys or self.shares_records)

    def add(self, table: pa.Table, theirs: np.ndarray, start: int) -> None:
        rows = table.select(PLACE).filter(theirs)
        self.keys += rows["event_key"].to_pylist()
        places = (start + np.flatnonzero(theirs)).tolist(), rows["source"].to_pylist(), rows["record"].to_pylist()
        for row, source, record in zip(*places, strict=True):
            if record is not None:  # a note of an event's ids has none. It goes with its event, and is not counted
                self.rows.append(row)
                self.records.setdefault(source, []).append(record)

    def add_shared(self, rows: np.ndarray, records: Iterable[Record]) -> None:
        self.shared_rows += rows.tolist()
        for record in records:
            self.shares_records = True
            self.records.setdefault(record.source, []).append(record.number)


def records_in(found: Iterable[Found]) -> dict[str, frozenset[int]]:
    """Returns by source the records that hold any of the people's events."""
    records = defaultdict[str, set[int]](set)
    for source, numbers in (item for each in found for item in each.records.items()):
        records[source].update(numbers)
    return {source: frozenset(numbers) for source, numbers in records.items()}


def stubs_for(rows: pa.Table) -> pa.Table:
    """Returns the stub of each event or failure."""
    if not len(rows):
        return FAILURES.empty_table()
    fixed = {
        "outcome": Outcome.FORGOTTEN.value,
        "stage": WRITE,
        "type": BadRow.ENRICHMENT.value,
        "cause": cause_of([FORGOTTEN]),
        "problems": [msgspec.structs.asdict(FORGOTTEN)],
        "raw": b"",
        "format": "",
        "timed": True,
        "occurrence": 0,
    }
    columns = [
        rows[field.name]
        if field.name in _IN_STUB and field.name in rows.column_names
        else pa.repeat(pa.scalar(fixed.get(field.name), field.type), len(rows))
        for field in FAILURES
    ]
    return pa.table(columns, schema=FAILURES)


def with_listed_id(people: People, table: pa.Table) -> np.ndarray:
    """Says which rows have any id on the list. Only each column's distinct values are hashed."""
    found = np.zeros(len(table), bool)
    for column in ID_COLUMNS:
        if people.has(column) and (listed := people.find(column, table[column].unique().to_pylist())):
            found |= pc.is_in(table[column], pa.array(list(listed), pa.string())).to_numpy()
    return found


def ids_in(table: pa.Table) -> Ids:
    return Ids(*(table[column].to_pylist() for column in ID_COLUMNS))


def with_known_key(screen: Screen, table: pa.Table) -> np.ndarray:
    if not screen.keys:
        return np.zeros(len(table), bool)
    return np.fromiter(map(screen.keys.__contains__, table["event_key"].to_pylist()), bool, len(table))


def covered_rows(people: People, table: pa.Table, rows: np.ndarray) -> np.ndarray:
    """Returns those of the rows, each of which has a listed id, that are the people's."""
    listed = table.select([*ID_COLUMNS, "collector_tstamp"]).take(rows)
    times = (listed["collector_tstamp"].cast(pa.int64()).to_numpy() // 1000).tolist()
    return rows[people.covered(ids_in(listed), times.__getitem__)]


def their_rows(screen: Screen, table: pa.Table) -> np.ndarray:
    """Says which events, incomplete events or fixes are the people's."""
    theirs = with_known_key(screen, table)
    for spelled in spellings(screen.people, screen.sent, table) if ID_COLUMNS[0] in table.column_names else ():
        theirs[covered_rows(screen.people, spelled, np.flatnonzero(with_listed_id(screen.people, spelled)))] = True
    return theirs


class StoredRecords:
    """Rebuilds the record of each row of a failures part, given its row groups in order."""

    def __init__(self) -> None:
        self._latest: Record | None = None

    def of(self, table: pa.Table) -> list[Record | None]:
        """Rows of one record share one object. A stub has None."""
        columns = (table[name].cast(pa.int64()) if "tstamp" in name else table[name] for name in _OF_RECORD)
        records: list[Record | None] = []
        for raw, *fields in zip(table["raw"], *(column.to_pylist() for column in columns), strict=True):
            source, number, format, micros, timed, occurrence, outcome = fields
            data, latest = raw.as_py(), self._latest
            is_latest = latest and (latest.source, latest.number) == (source, number) and data in (None, latest.data)
            if outcome == Outcome.FORGOTTEN or (data is None and not is_latest):
                records.append(None)
                continue
            if not is_latest:
                self._latest = Record(source, number, format, data, micros // 1000, timed, occurrence)
            records.append(self._latest)
        return records


def in_batches(records: list[Record | None]) -> Iterator[list[Record]]:
    """Yields each of the records once."""
    distinct = list({id(record): record for record in records if record}.values())
    return (distinct[start : start + _RECORDS_AT_ONCE] for start in range(0, len(distinct), _RECORDS_AT_ONCE))


def examine_failures(
    screen: Screen, table: pa.Table, records: list[Record | None]
) -> tuple[np.ndarray, dict[int, Record]]:
    """Returns which failures are the people's, and by its `id` what stands in for each record that holds them."""
    changed = {name: new for batch in in_batches(records) for name, new in screen.redacted(batch).items()}
    erased = {name: screen.erased_indexes(new) for name, new in changed.items()}
    indexes = table["event_index"].to_pylist()
    # A record that could not be split has the key of its event 0, but may be other people's too.
    theirs = with_known_key(screen, table) & table["event_index"].is_valid().to_numpy()
    theirs &= pc.not_equal(table["outcome"], Outcome.FORGOTTEN.value).to_numpy()
    for row, record in enumerate(records if changed else ()):
        if id(record) in erased:
            gone = erased[id(record)]
            theirs[row] |= gone is None or indexes[row] in gone
    return theirs, changed


def _of_whole_requests(table: pa.Table, records: list[Record | None], changed: dict[int, Record]) -> np.ndarray:
    """Says which failures concern the whole of a record that holds any of the people."""
    return np.array([id(record) in changed for record in records], bool) & table["event_index"].is_null().to_numpy()


def schemas_in(people: People, failures: pa.Table) -> list[int]:
    return people.digests(failures["schema"].unique().drop_null().to_pylist()).tolist()


def search_part(store: Store, screen: Screen, file: str) -> Found:
    """Returns what a part holds of the people, in rows that show or are hidden."""
    found, start, stored = Found(file), 0, StoredRecords()
    kind = kind_and_day(file)[0]
    columns = {"failures": [*{*PLACE, *OF_RECORD}, "event_index", "schema"], "fixes": PLACE}
    for table in row_groups(store, file, columns.get(kind, [*PLACE, *ID_COLUMNS])):
        if kind == "failures":
            records = stored.of(table)
            theirs, changed = examine_failures(screen, table, records)
            shared = _of_whole_requests(table, records, changed) & ~theirs
            found.add_shared(start + np.flatnonzero(shared), changed.values())
            found.schemas.update(schemas_in(screen.people, table.select(["schema"]).filter(~theirs)))
        else:
            theirs = their_rows(screen, table)
        found.add(table, theirs, start)
        start += len(table)
    return found


def _without_values(problems: pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    cleared = [
        [problem | {"value": None} for problem in each] if is_cleared else each
        for each, is_cleared in zip(problems.to_pylist(), rows.tolist(), strict=True)
    ]
    return pa.array(cleared, problems.type)


def _edit_failures(screen: Screen, stored: StoredRecords, wanted: Mapping[str, Set[int]], table: pa.Table) -> Edit:
    """Stubs take the place of the people's rows, and the other rows get the redacted records."""
    records = stored.of(table)
    examined = [record if record and record.number in wanted.get(record.source, ()) else None for record in records]
    theirs, changed = examine_failures(screen, table, examined)
    if not changed and not theirs.any():
        return Edit(table)
    # A problem with a whole request may quote any of it.
    quoting = _of_whole_requests(table, records, changed)
    rows = table.drop_columns("raw")
    if quoting.any():
        cleared = _without_values(rows["problems"], quoting)
        rows = rows.set_column(rows.column_names.index("problems"), "problems", cleared)
    order = np.argsort(np.concatenate([np.flatnonzero(~theirs), np.flatnonzero(theirs)]))
    rows = pa.concat_tables([rows.filter(~theirs), stubs_for(rows.filter(theirs)).drop_columns("raw")]).take(order)
    raws = [
        b"" if is_theirs else changed.get(id(record), record).data if record else raw.as_py()
        for record, raw, is_theirs in zip(records, table["raw"], theirs.tolist(), strict=True)
    ]
    column = raw_column((same[0], len(same)) for same in (list(group) for _, group in groupby(raws, id)))
    return Edit(rows.add_column(FAILURES.get_field_index("raw"), FAILURES.field("raw"), column))


def erase_part(store: Store, screen: Screen, operation: str, file: str, records: Mapping[str, Set[int]]) -> Rewrite:
    """Writes a part again without the people.

    Args:
        store: The lake's files.
        screen: The people.
        operation: The id that starts the new files' names.
        file: The part.
        records: By source, the records in which a search has found the people. No others are decoded again.
    """
    kind, stored = kind_and_day(file)[0], StoredRecords()

    def edit(table: pa.Table) -> Edit:
        if kind == "failures":
            return _edit_failures(screen, stored, records, table)
        theirs = their_rows(screen, table)
        return Edit(table.filter(~theirs), theirs, stubs_for(table.filter(theirs)) if kind == "events" else None)

    return rewrite(store, operation, file, edit)
