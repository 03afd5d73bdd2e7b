"""Turning batches of rows into parts."""

import weakref
from collections import defaultdict
from collections.abc import Set
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from snowfence.lake.anchors import anchor_spans, joined_spans, longest_wait
from snowfence.lake.data_files import file_name
from snowfence.lake.entries import ATTACHED, EVENT_KINDS, Counts, Kind, Part, Slice
from snowfence.lake.expired_rows import stripped
from snowfence.lake.expiry import STRIPPED_KINDS
from snowfence.lake.id_filters import FilteredWriter
from snowfence.lake.sealing import SealedWriter
from snowfence.lake.spans import Span
from snowfence.lake.strays import EventsWriter
from snowfence.model.days import DAY_MS, day_name
from snowfence.model.outcomes import Outcome
from snowfence.model.tables import EVENTS, INCOMPLETE
from snowfence.storage import Store

Place = tuple[str, int, int]  # source, record and event index

# What one row group may take in memory.
BUFFER_BYTES = {"events": 36 << 20, "failures": 8 << 20, "fixes": 8 << 20, "incomplete": 8 << 20}
PART_BYTES = 256 << 20  # stored, after which a file ends
_MOST_SLICES = 1024  # after which a file ends, since its entry in the ledger lists them
_MOST_OPEN = 16  # files of one writer
_GROUP_ROWS = 1 << 17

_OUTCOMES = [outcome.value for outcome in Outcome]
EVENT, COPY = _OUTCOMES.index(Outcome.EVENT), _OUTCOMES.index(Outcome.DUPLICATE)

_UNIQUE = {"event_key", "event_id", "event_fingerprint", "contexts", "unstruct_event", "raw", "record"}
# Parquet goes by the paths of a nested column's leaves.
_IN_PROBLEMS = [f"problems.list.element.{name}" for name in ("code", "field", "message", "schema", "path", "value")]
_FILTERED = ["collector_tstamp", "derived_tstamp", "app_id", "event", "event_name", "run_id", "cause", "outcome"]


def _writer_for(schema: pa.Schema) -> type[SealedWriter]:
    if schema.equals(EVENTS) or schema.equals(INCOMPLETE):
        return EventsWriter
    return FilteredWriter if "event_key" in schema.names else SealedWriter


def parquet_writer(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    """Returns a writer of one of the lake's Parquet files, which adds the checksums that its readers verify."""
    repeating = [f.name for f in schema if f.name not in _UNIQUE and not pa.types.is_timestamp(f.type)]
    return _writer_for(schema)(
        file,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=[*repeating, *_IN_PROBLEMS],
        write_statistics=_FILTERED,
        write_page_checksum=True,
        store_schema=False,
    )


def write_parquet(store: Store, name: str, table: pa.Table) -> int:
    """Returns the file's size."""
    with store.writer(name) as file:
        with parquet_writer(file, table.schema) as writer:
            writer.write_table(table, row_group_size=_GROUP_ROWS)
        return file.tell()


def milliseconds(table: pa.Table) -> np.ndarray:
    return table["collector_tstamp"].cast(pa.int64()).to_numpy() // 1000


def positions(table: pa.Table, timed: bool) -> np.ndarray:
    """Returns a number that a row shares with its duplicates: its time, or if it has none the start of its key."""
    return milliseconds(table) if timed else np.array([int(key[:12], 16) for key in table["event_key"].to_pylist()])


def span_of(table: pa.Table, timed: bool) -> tuple[int, int]:
    found = positions(table, timed)
    return int(found.min()), int(found.max())


def outcome_codes(failures: pa.Table) -> np.ndarray:
    return pc.index_in(failures["outcome"], pa.array(_OUTCOMES)).to_numpy()


def tally(groups: np.ndarray, outcomes: np.ndarray | int, size: int) -> list[list[int]]:
    """Counts the rows of each outcome, in the order of Counts, for each of `size` groups."""
    cells = np.bincount(groups * len(_OUTCOMES) + outcomes, minlength=size * len(_OUTCOMES))
    return cells.reshape(size, len(_OUTCOMES)).tolist()


def count_by_source(kind: Kind, table: pa.Table, starts: Set[Place] = frozenset()) -> dict[str, Counts]:
    """A record is counted at its first outcome: event 0, or the one in `starts`."""
    sources = table["source"].combine_chunks().dictionary_encode()
    names, at = sources.dictionary.to_pylist(), sources.indices.to_numpy()
    if kind in ATTACHED:
        return {name: Counts() for name in names}
    first = table["event_index"].fill_null(0).to_numpy() == 0
    if starts:
        places = zip(*(table[name].to_pylist() for name in ("source", "record", "event_index")), strict=True)
        first |= np.fromiter((place in starts for place in places), bool, len(table))
    records = np.bincount(at[first], minlength=len(names))
    outcomes = tally(at, outcome_codes(table) if kind == "failures" else EVENT, len(names))
    return {name: Counts(count, *row) for name, count, row in zip(names, records.tolist(), outcomes, strict=True)}


def _abandon(open_file: ExitStack) -> None:
    with suppress(OSError):  # closing writes too, and the disk may be why the task failed
        open_file.__exit__(GeneratorExit, GeneratorExit(), None)


class _OpenPart:
    """A file that is being written, a row group at a time."""

    def __init__(self, store: Store, name: str, schema: pa.Schema) -> None:
        self.name = name
        self._stack = ExitStack()
        self.file = self._stack.enter_context(store.writer(name))
        self._writer = self._stack.enter_context(parquet_writer(self.file, schema))
        self.counts: dict[str, Counts] = defaultdict(Counts)  # by source
        self.spans: list[Span] = []
        self.anchors: list[tuple[Span, ...]] = []
        self.rows = self.wait = 0
        # If the task fails, the file must not come into being, and its draft must not be left behind.
        self._abandon = weakref.finalize(self, _abandon, self._stack)

    def write(self, kind: Kind, table: pa.Table, timed: bool, starts: Set[Place]) -> None:
        self._writer.write_table(table, row_group_size=_GROUP_ROWS)
        self.rows += len(table)
        self.spans.append(span_of(table, timed))
        for source, counts in count_by_source(kind, table, starts).items():
            self.counts[source] += counts
        if kind in EVENT_KINDS:
            self.anchors.append(anchor_spans(table))
            self.wait = max(self.wait, longest_wait(table))

    def close(self) -> int:
        """Returns the file's size."""
        self._abandon.detach()
        with self._stack:
            self._writer.close()
            return self.file.tell()


class PartWriter:
    """Writes one run's rows of one kind, as a file for each day. A file ends early only if it grows very large."""

    def __init__(
        self, store: Store, kind: Kind, run: str, base: int, retries: bool = False, raw_before: str = ""
    ) -> None:
        self._store, self._kind, self._run, self._base, self._retries = store, kind, run, base, retries
        self._stripped_before = raw_before if kind in STRIPPED_KINDS else ""  # the records of those days have expired
        self._buffer: list[pa.Table] = []
        self._bytes = 0
        self._starts: set[Place] = set()
        self._open: dict[tuple[str, bool], _OpenPart] = {}  # by day and `timed`, the last to be written last
        self._parts: list[Part] = []

    def add(self, table: pa.Table, starts: Set[Place] = frozenset()) -> None:
        if len(table):
            self._starts |= starts
            self._buffer.append(table)
            # Failures of one large record share its bytes, until they are written.
            self._bytes += table.nbytes if self._kind == "failures" else table.get_total_buffer_size()
            if self._bytes > BUFFER_BYTES[self._kind]:
                self._flush()

    def close(self) -> list[Part]:
        self._flush()
        self._finish(list(self._open))
        return self._parts

    def _flush(self) -> None:
        if not self._buffer:
            return
        table = pa.concat_tables(self._buffer)
        self._buffer, self._bytes = [], 0
        groups = milliseconds(table) // DAY_MS * 2
        groups += table["timed"].to_numpy() if self._kind == "failures" else 1
        if (np.diff(groups) < 0).any():
            order = np.argsort(groups, kind="stable")
            table, groups = table.take(order), groups[order]
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(groups)) + 1, len(groups)]):
            day, timed = divmod(int(groups[start]), 2)
            self._write(table[start:stop], day_name(day), bool(timed))
        self._starts = set()

    def _write(self, table: pa.Table, day: str, timed: bool) -> None:
        part = self._open.pop((day, timed), None)
        if part is None:
            part = _OpenPart(self._store, file_name(f"{self._kind}/{day}", self._run), table.schema)
        self._open[day, timed] = part
        if day < self._stripped_before:
            table = stripped(self._kind, table)
        part.write(self._kind, table, timed, self._starts)
        if part.file.tell() >= PART_BYTES or len(part.counts) >= _MOST_SLICES:
            self._finish([(day, timed)])
        elif len(self._open) > _MOST_OPEN:
            self._finish(list(self._open)[: _MOST_OPEN // 2])

    def _finish(self, which: list[tuple[str, bool]]) -> None:
        ending = [self._open.pop(each) for each in which]
        for (day, timed), part, size in zip(which, ending, self._store.each(_OpenPart.close, ending), strict=True):
            self._parts.append(
                Part(
                    kind=self._kind,
                    day=day,
                    file=part.name,
                    size=size,
                    rows=part.rows,
                    span=(min(first for first, _ in part.spans), max(last for _, last in part.spans)),
                    slices=tuple(Slice(self._run, uri, self._base, part.counts[uri]) for uri in sorted(part.counts)),
                    timed=timed,
                    retries=self._retries,
                    anchors=joined_spans(part.anchors),
                    wait=part.wait,
                    stripped=day < self._stripped_before,
                )
            )
