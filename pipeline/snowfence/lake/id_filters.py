"""A Bloom filter of the event ids and event keys in each part, by which `trace` rules out nearly every row.

Parquet's own filters are found through the footer, and parsing that costs nearly as much as reading the ids. This one
ends the file's sealed data, so the checksums cover it too.

A file's rows are cut into stretches, which begin where a row group does. All the bits of one value lie in one 64-bit
word: the word at the value's place for the first stretch, the next word for the second, and so on. So one short read
tells which stretches may hold a value.

The filter is stored as its words, and then the first row of each stretch but the first, if there are any. Each of
those two lists ends with its length and a magic.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snowfence.lake.anchors import id_hashes
from snowfence.lake.checksums import CheckedFile, naming_file
from snowfence.lake.entries import Part
from snowfence.lake.sealing import SealedWriter
from snowfence.storage import Store

_COLUMNS = ("event_id", "event_key")
_WORD = np.dtype("<u8")
_VALUES_PER_WORD, _BITS_PER_VALUE = 4, 5  # so about one stretch in 200 is searched in vain
_LEAST_ROWS = 4096  # in a stretch. With many small ones, nearly every file would be opened in vain
_WORDS_MAGIC, _STARTS_MAGIC = b"SNOWFIND", b"SNOWROWS"
_END = struct.Struct("<Q8s")  # the length of a list, and its magic


def _digests(values: pa.ChunkedArray) -> np.ndarray:
    """Returns 32 bits for each value, which is all that a writer holds until its file ends."""
    return id_hashes(values).astype(np.uint32)


def _places(digests: np.ndarray, words: int) -> np.ndarray:
    return (digests.astype(_WORD) * np.uint64(words)) >> np.uint64(32)


def _bits(digests: np.ndarray) -> np.ndarray:
    """Returns, for each digest, the bits that it sets in its word."""
    scrambled, bits = digests * np.uint32(0x9E3779B1), np.zeros(len(digests), _WORD)
    for number in range(_BITS_PER_VALUE):
        bits |= np.uint64(1) << ((scrambled >> (26 - 6 * number)) & 63)
    return bits


def _stored_list(numbers: np.ndarray, magic: bytes) -> bytes:
    return numbers.tobytes() + _END.pack(len(numbers), magic) if len(numbers) else b""


class FilteredWriter(SealedWriter):
    """Writes a part, and ends its data with the filter."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._digests: list[tuple[int, np.ndarray]] = []  # each with the number of its stretch
        self._starts, self._rows = [0], 0
        super().__init__(*args, **options)

    def write_table(self, table: pa.Table, row_group_size: int | None = None) -> None:
        super().write_table(table, row_group_size)
        if self._rows - self._starts[-1] >= _LEAST_ROWS:
            self._starts.append(self._rows)
        self._rows += len(table)
        columns = (table[name].drop_null() for name in _COLUMNS if name in table.column_names)
        self._digests += [(len(self._starts) - 1, _digests(column)) for column in columns]

    def appendix(self) -> bytes:
        later_starts = np.array(self._starts[1:], _WORD)
        places = sum(len(digests) for _, digests in self._digests) // _VALUES_PER_WORD + 1
        words = np.zeros(places + len(later_starts), _WORD)
        for stretch, digests in self._digests:
            np.bitwise_or.at(words[stretch:], _places(digests, places), _bits(digests))
        return _stored_list(words, _WORDS_MAGIC) + _stored_list(later_starts, _STARTS_MAGIC)


class _StoredList(NamedTuple):
    file: CheckedFile
    offset: int
    length: int

    @classmethod
    def ending_at(cls, file: CheckedFile, end: int, magic: bytes) -> "_StoredList":
        """Returns the list that ends at an offset with this magic, or an empty list if none does."""
        if end >= _END.size:
            file.seek(end - _END.size)
            length, found = _END.unpack(file.read(_END.size))
            if found == magic:
                return cls(file, end - _END.size - length * _WORD.itemsize, length)
        return cls(file, end, 0)

    def read(self, first: int, count: int) -> tuple[int, ...]:
        self.file.seek(self.offset + first * _WORD.itemsize)
        return struct.unpack(f"<{count}Q", self.file.read(count * _WORD.itemsize)) if count else ()


@contextmanager
def _open_filter(store: Store, name: str) -> Iterator[tuple[_StoredList, list[int]]]:
    """Yields a file's words, of which it may have none, and the first row of each stretch."""
    uri = store.uri(name)
    with naming_file(uri), store.open(name) as stored:
        file = CheckedFile(stored, uri, check_pages=False)
        later = _StoredList.ending_at(file, file.sealed_bytes, _STARTS_MAGIC)
        starts = [0, *later.read(0, later.length)]
        yield _StoredList.ending_at(file, later.offset, _WORDS_MAGIC), starts


def verify_filter(store: Store, name: str) -> None:
    """Raises `Unreadable` if a file's filter is damaged."""
    with _open_filter(store, name) as (words, _):
        words.read(0, words.length)


class IdSearch:
    """Asks files about one event id or event key."""

    def __init__(self, store: Store, value: str) -> None:
        digests = _digests(pa.chunked_array([pa.array([value], pa.string())]))
        self._store, self._digest, self._bits = store, digests, int(_bits(digests)[0])

    def likely_rows(self, part: Part) -> list[range]:
        """Returns the stretches outside which no row has the value. A file of format 1 has no filter to narrow them."""
        with _open_filter(self._store, part.file) as (words, starts):
            if not words.length:
                return [range(part.rows)]
            place = int(_places(self._digest, words.length - len(starts) + 1)[0])
            stretches = zip(pairwise([*starts, part.rows]), words.read(place, len(starts)), strict=True)
            return [range(*bounds) for bounds, word in stretches if word & self._bits == self._bits]
