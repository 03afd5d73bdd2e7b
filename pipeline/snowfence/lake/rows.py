"""Reading parts into Arrow, and the masks that hide some of their rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from snowfence.lake.checksums import BLOCK_BYTES, CheckedFile, naming_file
from snowfence.lake.data_files import file_name
from snowfence.lake.entries import Part
from snowfence.lake.spans import Span, inside, meets
from snowfence.lake.writing import positions, write_parquet
from snowfence.storage import Store
from snowfence.storage.ranges import LEAST_BYTES, Ranges

# Why a row is hidden. A mask file holds the name; in memory a row holds the position, and 0 if it shows.
REASONS = ("", "duplicate", "closed", "replaced")
SHOWN, DUPLICATE, CLOSED, REPLACED = range(4)

_SLICE_COLUMNS = ("run_id", "source")
_SEARCH_ROWS = 2048  # decoded at once, on the way to a row


def _leaf_names(file: pq.ParquetFile) -> list[str]:
    # `file.schema` would put the footer in a reference cycle, and a footer of a megabyte would then outlive its file.
    return pq.ParquetSchema(file.metadata).names


@dataclass(frozen=True)
class _Opened:
    stored: BinaryIO
    file: pq.ParquetFile

    def _bytes_of(self, group: int, columns: Sequence[int]) -> list[Span]:
        """Returns the ranges that hold the columns, in the whole blocks that the checksums cover."""
        metadata, spans = self.file.metadata.row_group(group), list[Span]()
        for column in map(metadata.column, columns):
            first = column.dictionary_page_offset or column.data_page_offset
            start = first // BLOCK_BYTES * BLOCK_BYTES
            if spans and start - spans[-1][1] < LEAST_BYTES:
                start = spans.pop()[0]
            spans.append((start, -(-(first + column.total_compressed_size) // BLOCK_BYTES) * BLOCK_BYTES))
        return spans

    def each_group(self, groups: Sequence[int], columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yields some columns of each of the row groups. From a bucket, the next ones are fetched meanwhile."""
        ranges = getattr(self.stored, "raw", None)
        ready: Iterator[None] = repeat(None)
        if isinstance(ranges, Ranges) and len(groups) > 1:
            places = [at for at, name in enumerate(_leaf_names(self.file)) if name in columns]
            ready = ranges.fetch_batches([self._bytes_of(group, places) for group in groups])
        for group, _ in zip(groups, ready, strict=False):
            yield self.file.read_row_group(group, columns, use_threads=False)

    def read(self, groups: Sequence[int], columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables(self.each_group(groups, columns)) if groups else self.file.read_row_groups([], columns)


@contextmanager
def _open(store: Store, name: str, **options: Any) -> Iterator[_Opened]:
    with naming_file(store.uri(name)), store.open(name) as file:
        checked = CheckedFile(file, store.uri(name), check_pages=False)
        # Reading ahead saves requests to a bucket. Its threads each keep the memory that they have used.
        options = {"page_checksum_verification": not checked.is_sealed, "pre_buffer": store.remote} | options
        yield _Opened(file, pq.ParquetFile(checked, **options))


@contextmanager
def open_parquet(store: Store, name: str, **options: Any) -> Iterator[pq.ParquetFile]:
    """Opens one of the lake's files, with Arrow's `options`. Reading what is missing or damaged raises `Unreadable`."""
    with _open(store, name, **options) as opened:
        yield opened.file


def read_columns(store: Store, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Returns every row of a file, hidden or not."""
    with _open(store, name) as opened:
        if columns:
            return opened.read(range(opened.file.num_row_groups), columns)
        return opened.file.read(columns, use_threads=False)


def read_mask(store: Store, part: Part) -> np.ndarray:
    """Returns, for each row of the part, the reason that it is hidden."""
    reasons = np.zeros(part.rows, np.int8)
    if part.mask:
        mask = read_columns(store, part.mask, ["row", "reason"])
        coded = mask["reason"].combine_chunks().dictionary_encode()
        codes = np.array([REASONS.index(name) for name in coded.dictionary.to_pylist()])
        reasons[mask["row"].to_numpy()] = codes[coded.indices.to_numpy()]
    return reasons


def write_mask(store: Store, operation: str, part: Part, reasons: np.ndarray) -> str | None:
    rows = np.flatnonzero(reasons)
    if not len(rows):
        return None
    name = file_name(f"masks/{part.day}", operation)
    mask = {"file": pa.repeat(part.file, len(rows)), "row": rows, "reason": pa.array(REASONS).take(reasons[rows])}
    write_parquet(store, name, pa.table(mask))
    return name


def shown_rows(store: Store, part: Part, columns: Sequence[str] | None = None, size: int = 8192) -> Iterator[pa.Table]:
    """Yields the rows of an events or failures part that count, some thousands at a time."""
    shown, start = read_mask(store, part) == SHOWN, 0
    with open_parquet(store, part.file) as file:
        for batch in file.iter_batches(size, columns=columns, use_threads=False):
            table = pa.Table.from_batches([batch])
            yield table.filter(shown[start : start + len(batch)]) if part.mask else table
            start += len(batch)


def slice_of_rows(part: Part, table: pa.Table) -> np.ndarray:
    """Returns, for each row of a table with the part's `run_id` and `source`, its position in `part.slices`."""
    runs, sources = (table[name].combine_chunks().dictionary_encode() for name in _SLICE_COLUMNS)
    run_at, source_at = ({name: at for at, name in enumerate(c.dictionary.to_pylist())} for c in (runs, sources))
    codes = np.array([run_at.get(s.run, -1) << 32 | source_at.get(s.source, -1) for s in part.slices], np.int64)
    order = np.argsort(codes)
    wanted = runs.indices.to_numpy().astype(np.int64) << 32 | sources.indices.to_numpy()
    return order[np.searchsorted(codes[order], wanted)]


def groups_during(
    store: Store, part: Part, columns: Sequence[str], spans: Sequence[Span]
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Yields the rows whose positions lie in the merged `spans`, hidden or not, and their numbers in the file.

    They come a row group at a time, and groups that lie outside the spans are not read. Each table also has
    `event_key` and `collector_tstamp`.
    """
    names = list(dict.fromkeys(["event_key", "collector_tstamp", *columns]))
    with _open(store, part.file, read_dictionary=[name for name in _SLICE_COLUMNS if name in names]) as opened:
        starts, groups = _group_starts(opened.file), list(range(opened.file.num_row_groups))
        if part.timed and len(groups) > 1:
            groups = [group for group, times in enumerate(group_spans(opened.file)) if meets(spans, times)]
        for group, table in zip(groups, opened.each_group(groups, names), strict=True):
            numbers = np.arange(starts[group], starts[group + 1])
            wanted = inside(spans, positions(table, part.timed))
            yield (table, numbers) if wanted.all() else (table.filter(wanted), numbers[wanted])


def read_numbered(store: Store, part: Part, columns: Sequence[str], numbers: np.ndarray) -> pa.Table:
    """Returns the rows that have the sorted `numbers`. Only their row groups are read, one at a time."""
    with _open(store, part.file) as opened:
        wanted = _rows_by_group(opened.file, numbers)
        return pa.concat_tables(map(pa.Table.take, opened.each_group(list(wanted), columns), wanted.values()))


def stream_numbered(
    store: Store, part: Part, columns: Sequence[str], numbers: np.ndarray, size: int
) -> Iterator[pa.Table]:
    """Yields the rows that have the sorted `numbers`. It reads `size` rows at a time, and not whole row groups."""
    with open_parquet(store, part.file) as file:
        for group, rows in _rows_by_group(file, numbers).items():
            yield from _stream_group(file, group, columns, rows, size)


def _stream_group(
    file: pq.ParquetFile, group: int, columns: Sequence[str], rows: np.ndarray, size: int
) -> Iterator[pa.Table]:
    """Yields the rows at some sorted places in a row group, and decodes no batch after the last of them."""
    batches = file.iter_batches(size, [group], columns, use_threads=False)
    for start, batch in zip(range(0, rows[-1] + 1, size), batches, strict=False):
        wanted = rows[(start <= rows) & (rows < start + size)] - start
        if len(wanted):
            # With `pa.table`, any one column would keep them all in memory.
            yield pa.Table.from_batches([batch if len(wanted) == len(batch) else batch.take(wanted)])


def rows_equal_to(
    store: Store, part: Part, column: str, value: str, among: Sequence[range], columns: Sequence[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the number and the `columns` of each row, hidden or not, in which `column` has a value.

    Only the row groups that meet the row numbers `among` are searched.
    """
    with _open(store, part.file) as opened:
        starts = _group_starts(opened.file).tolist()
        groups = [
            group
            for group, (start, stop) in enumerate(pairwise(starts))
            if any(start < rows.stop and rows.start < stop for rows in among)
        ]
        for group, searched in zip(groups, opened.each_group(groups, [column]), strict=True):
            places = pc.indices_nonzero(pc.equal(searched[column], pa.scalar(value, pa.string()))).to_numpy()
            if len(places):
                tables = _stream_group(opened.file, group, columns, places.astype(np.int64), _SEARCH_ROWS)
                rows = (row for table in tables for row in table.to_pylist())
                yield from zip((starts[group] + place for place in places.tolist()), rows, strict=True)


def _rows_by_group(file: pq.ParquetFile, numbers: np.ndarray) -> dict[int, np.ndarray]:
    """Returns the row groups that hold rows with the sorted `numbers`, each with the places of those rows in it."""
    starts = _group_starts(file)
    pieces = np.split(numbers, np.searchsorted(numbers, starts[1:-1]))
    return {group: rows - starts[group] for group, rows in enumerate(pieces) if len(rows)}


def group_spans(file: pq.ParquetFile) -> list[Span]:
    """Returns the first and last collector time of each row group."""
    column, metadata = _leaf_names(file).index("collector_tstamp"), file.metadata
    times = (metadata.row_group(group).column(column).statistics for group in range(file.num_row_groups))
    return [(each.min_raw // 1000, each.max_raw // 1000) for each in times]


def _group_starts(file: pq.ParquetFile) -> np.ndarray:
    """Returns the number of each row group's first row, and then the number of rows."""
    return np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))])
