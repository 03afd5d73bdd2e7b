"""Compares what trackers sent in events that have the same id and device time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from snowfence.commit.duplicate_rules import Rows, groups, lies_near
from snowfence.commit.shares import by_file
from snowfence.lake.anchors import device_times
from snowfence.lake.entries import Part
from snowfence.lake.rows import read_numbered
from snowfence.model.fields import BY_COLUMN, FIELDS, Kind
from snowfence.storage import Store

# These describe the request, so they can differ between two attempts to send one event.
_OF_THE_REQUEST = ("dvce_sent_tstamp", "user_ipaddress", "network_userid", "useragent", "v_collector")
CONTENT = [field.column for field in FIELDS if field.params and field.column not in _OF_THE_REQUEST]
_PLAIN_CONTENT = [*(name for name in CONTENT if BY_COLUMN[name].kind is not Kind.JSON), "event_name"]
_IF_TIMELESS = ("useragent", "event_fingerprint")  # without a device time, an id says too little


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        return pa.chunked_array([list(map(repr, column.to_pylist()))], pa.string())
    return (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).cast(pa.string())


def digests_of(table: pa.Table) -> np.ndarray:
    """Returns a hash of each row. Stored text has no control characters, so they part the values and stand for null.

    DuckDB's `hash` will not do: texts that differ only in every eighth byte have just 256 hashes among them.
    """
    texts = pc.binary_join_element_wise(
        *map(_as_text, table.columns), "\x1f", null_handling="replace", null_replacement="\0"
    )
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts.cast(pa.binary()).to_pylist()), np.uint64, len(table))


def _read_plain_content(store: Store, rows: Rows, parts: dict[int, Part]) -> pa.Table:
    files = list(by_file(rows["file"], rows["row"]))

    def read(each: tuple[int, np.ndarray]) -> pa.Table:
        number, places = each
        return read_numbered(store, parts[number], [*_PLAIN_CONTENT, *_IF_TIMELESS], rows["row"][places])

    order = np.argsort(np.concatenate([places for _, places in files]))
    table = pa.concat_tables(store.each(read, files, limit=4)).take(order)
    timeless = device_times(table).is_null()
    more = {name: pc.if_else(timeless, table[name], None) for name in _IF_TIMELESS}
    return pa.table({name: table[name] for name in _PLAIN_CONTENT} | more)


def has_whole_copy(store: Store, rows: Rows, parts: dict[int, Part]) -> np.ndarray:
    """Returns for each row whether it is an incomplete event that was also sent at another time, and then loaded.

    The event must have every value that the incomplete one still has. Entities are not compared, since they were cut.

    Args:
        store: The lake's files.
        rows: Live rows of both kinds, with `file`, `row`, `time`, `is_incomplete` and `drops_retries`.
        parts: The parts that hold them, by number.
    """
    content, whole = _read_plain_content(store, rows, parts), ~rows["is_incomplete"]
    filled = np.column_stack([column.is_valid().to_numpy() for column in content.columns])
    found = np.zeros(len(rows), bool)
    for columns in np.unique(filled[~whole], axis=0):
        compared = np.flatnonzero(whole | (filled == columns).all(axis=1))
        alike = groups(pa.array(digests_of(content.select(np.flatnonzero(columns).tolist()).take(compared))))
        found[compared] |= lies_near(alike, rows["time"][compared] // 1000, whole[compared])
    return found & ~whole & rows["drops_retries"]
