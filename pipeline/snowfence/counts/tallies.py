"""Hourly counts of parts, so that a question about millions of rows reads thousands.

A part under one mask never changes, so its counts are kept in the lake's cache, a file for each day. They hold no
path, offending value or raw record.
"""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from snowfence.lake.checksums import CheckedFile, Unreadable
from snowfence.lake.entries import Kind, Part
from snowfence.lake.sealing import SealedWriter
from snowfence.lake.views import Connection, naming_damage, open_duckdb, shown_sql
from snowfence.model.days import DAY_MS, day_start
from snowfence.model.errors import SnowfenceError
from snowfence.model.sql import literal
from snowfence.storage import Store

T = TypeVar("T")

HOUR_MS = DAY_MS // 24
WORTH_KEEPING = 10_000  # a day's new rows. Fewer are counted again as quickly as they are stored
_FORMAT = 3
_ROWS_AT_ONCE = 1_000_000
_TEXT = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class Shape:
    """What is counted, as names and their SQL. Rows are grouped by the texts that are no aggregates."""

    kind: Kind
    texts: Mapping[str, str]
    numbers: Mapping[str, str] = field(default_factory=dict)
    reals: Mapping[str, str] = field(default_factory=dict)  # numbers that are not whole

    @cached_property
    def schema(self) -> pa.Schema:
        """`hour`, `first` and `last` are times in milliseconds. A text is empty rather than null."""
        numbers = ((name, pa.int64()) for name in ("hour", "first", "last", "rows", *self.numbers))
        reals = ((name, pa.float64()) for name in self.reals)
        return pa.schema([("part", pa.uint64()), *((name, _TEXT) for name in self.texts), *numbers, *reals])

    @cached_property
    def empty(self) -> pa.Table:
        return self.schema.empty_table()

    def sql(self, rows: str, parts: Sequence[Part]) -> str:
        """Returns the SQL that counts `rows`, which is SQL for the stored rows of those parts, each with
        its `_file`.
        """
        own = [f"coalesce({sql}, '') AS _{name}" for name, sql in self.texts.items()]
        own += [f"{sql} AS _{name}" for name, sql in (*self.numbers.items(), *self.reals.items())]
        named = [f'_{name} AS "{name}"' for name in self.schema.names[1:]]
        files = ", ".join(f"({literal(part.file.rpartition('/')[2])}, {version(part)}::UBIGINT)" for part in parts)
        hour = f"ms - (ms % {HOUR_MS} + {HOUR_MS}) % {HOUR_MS}"  # `//` would round a time before 1970 up
        return f"""
            SELECT part, {", ".join(named)} FROM (
                SELECT hash(parse_filename(_file)) AS file, {hour} AS _hour, min(ms) AS _first, max(ms) AS _last,
                       count(*) AS _rows, {", ".join(own)}
                FROM (SELECT *, epoch_us(collector_tstamp) // 1000 AS ms FROM ({rows})) GROUP BY ALL
            ) JOIN (VALUES {files}) files(name, part) ON file = hash(name)"""


# The failures of one cause can be described differently, as when one value is null and another is a string.
# Sorting them, or `list_distinct`, would take a third of the whole count's time.
_ADD_IF_NEW = "CASE WHEN contains(texts, text) THEN texts ELSE concat(texts, chr(10), text) END"
MESSAGES = f"list_reduce([p.message FOR p IN problems], lambda texts, text: {_ADD_IF_NEW}, '')"
_LABELS = {name: name for name in ("app_id", "v_tracker", "event", "run_id")}
FAILURES = Shape("failures", {"outcome": "outcome", "cause": "cause", **_LABELS, "messages": MESSAGES})
VOLUME = Shape("events", _LABELS)


def version(part: Part) -> int:
    """Stands for the rows that a part shows. No name of a file or a mask is ever used again."""
    return xxhash.xxh3_64_intdigest((part.mask or part.file).encode())


def showing(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if not part.is_attached and part.shown.outcomes > part.shown.duplicates]


def of_parts(table: pa.Table, versions: Iterable[int]) -> pa.Table:
    return table.filter(pc.is_in(table["part"], pa.array(list(versions), pa.uint64())))


def batches(parts: Iterable[Part]) -> Iterator[list[Part]]:
    """Yields the parts in groups, each as large as one query should read."""
    some, rows = list[Part](), 0
    for part in parts:
        some.append(part)
        if (rows := rows + max(part.rows, 2000)) >= _ROWS_AT_ONCE:
            yield some
            some, rows = [], 0
    yield from [some] * bool(some)


class Tallies:
    def __init__(self, store: Store, shape: Shape) -> None:
        self._store, self.shape, self._stopped = store, shape, False
        self._digest = xxhash.xxh3_64_hexdigest(repr((_FORMAT, shape)).encode())[:8]

    @cached_property
    def connection(self) -> Connection:
        return open_duckdb(self._store)

    def interrupt(self) -> None:
        """Ends another thread's count with an error."""
        self._stopped = True
        self.connection.interrupt()

    def _own(self, parts: Iterable[Part]) -> list[Part]:
        return showing(part for part in parts if part.kind == self.shape.kind)

    def count(self, parts: Iterable[Part]) -> Iterator[tuple[str, pa.Table]]:
        """Yields counts made straight from the files. A day may come in several pieces."""
        for some in batches(self._own(parts)):
            if self._stopped:
                raise SnowfenceError("The count was stopped.")
            with naming_damage():
                rows = shown_sql(self.connection, self._store, self.shape.kind, some, named=True)
                table = self.connection.sql(self.shape.sql(rows, some)).to_arrow_table()
            days = table["hour"].to_numpy() // DAY_MS * DAY_MS
            for day in dict.fromkeys(part.day for part in some):
                yield day, table.filter(days == day_start(day)).cast(self.shape.schema)

    def joined(self, tables: Iterable[pa.Table]) -> pa.Table:
        return pa.concat_tables(list(tables) or [self.shape.empty])

    def of_days(self, parts: Iterable[Part]) -> dict[str, pa.Table]:
        """Returns the counts of some days, given all their parts. Only the parts that the cache lacks are read."""
        listed: dict[str, dict[int, Part]] = {}
        for part in self._own(parts):
            listed.setdefault(part.day, {})[version(part)] = part
        pieces, new = dict[str, list[pa.Table]](), dict[str, list[Part]]()
        for day, (known, table) in zip(listed, self._each(self._cached, listed), strict=True):
            pieces[day] = [table if known <= listed[day].keys() else of_parts(table, listed[day])]
            new[day] = [part for name, part in listed[day].items() if name not in known]
        for day, table in self.count(part for own in new.values() for part in own):
            pieces[day].append(table)
        found = {day: self.joined(tables) for day, tables in pieces.items()}
        # In a bucket a small file costs as much as a large one. Many small days add up.
        least = WORTH_KEEPING if self._store.remote else 500
        costs = {day: sum(max(part.rows, least) for part in own) for day, own in new.items() if own}
        many = sum(costs.values()) >= 20 * WORTH_KEEPING
        kept = [day for day, cost in costs.items() if many or cost >= WORTH_KEEPING]
        self._each(lambda day: self._keep(day, found[day]), kept)
        return found

    def _each(self, work: Callable[[str], T], days: Collection[str]) -> list[T]:
        if len(days) < 2:  # the monitor asks for one day at a time, which repays no thread
            return list(map(work, days))
        with ThreadPoolExecutor(16 if self._store.remote else 2) as pool:
            return list(pool.map(work, days))

    def _name(self, day: str) -> str:
        return f"cache/counts/{day}.{self.shape.kind}.{self._digest}.parquet"

    def _cached(self, day: str) -> tuple[set[int], pa.Table]:
        """Returns the parts that were counted, and their counts."""
        with suppress(OSError, pa.ArrowException, Unreadable):  # a damaged cache is as good as none
            data = CheckedFile(io.BytesIO(self._store.read(self._name(day))), self._name(day), check_pages=False)
            table = pq.ParquetFile(data, page_checksum_verification=True).read(use_threads=False)
            if table.schema == self.shape.schema:
                return set(table["part"].unique().to_pylist()), table
        return set(), self.joined([])

    def _keep(self, day: str, table: pa.Table) -> None:
        sink = io.BytesIO()
        packed = ["part", "hour", "rows", *self.shape.texts, *self.shape.numbers]
        with SealedWriter(
            sink, table.schema, use_dictionary=packed, write_statistics=False, write_page_checksum=True
        ) as writer:
            writer.write_table(table)
        with suppress(OSError, SnowfenceError):  # looking at a lake needs no right to write to it
            self._store.put(self._name(day), sink.getvalue())
