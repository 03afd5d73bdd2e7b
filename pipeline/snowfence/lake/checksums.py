"""Checksums over every byte of a lake's Parquet file, verified as it is read.

Parquet's own checksums leave out page headers and the footer, and DuckDB ignores them. So a file gets a seal between
its data and its footer, where other Parquet readers never look: a digest for each block of data, and one for the
footer. A reader verifies only the blocks that it reads, so a narrow query of a large file stays cheap.

A file that format 1 wrote has no seal. Each of its columns is checked against Parquet's checksums when first read.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import xxhash

from snowfence.model.errors import SnowfenceError
from snowfence.storage.ranges import SeekableReader

BLOCK_BYTES = 1 << 16
REPAIR = "Restore it, or rebuild its day with `snowfence backfill`."

_DIGEST_BYTES = 8
MAGIC = b"SNOWSEAL"
SEAL_END = struct.Struct("<8sQ8s")  # the footer's digest, the length of the data, and the magic
PARQUET_END = struct.Struct("<I4s")  # the length of the footer, and Parquet's magic


class Unreadable(SnowfenceError):
    """A file that the ledger names is missing or damaged. Its `cause` is the file's URI."""

    def __init__(self, cause: str, remedy: str = f"{REPAIR} `snowfence audit` checks the others.") -> None:
        super().__init__(cause, remedy)

    def __str__(self) -> str:
        return f"The lake's file {self.cause} is missing or damaged. {self.remedy}"


@contextmanager
def naming_file(uri: str) -> Iterator[None]:
    """Turns a missing file, and Arrow's complaints about a file's content, into `Unreadable`."""
    try:
        yield
    except OSError as error:
        if error.errno and not isinstance(error, FileNotFoundError):
            raise  # only the system's errors have a number
        raise Unreadable(uri) from None
    except ValueError as error:
        from pyarrow import ArrowInvalid  # here, because a query of sealed files starts sooner without Arrow

        if not isinstance(error, ArrowInvalid):
            raise
        raise Unreadable(uri) from None


class CheckedFile(SeekableReader):
    """Reads a lake's Parquet file, and raises `Unreadable` rather than return a damaged byte.

    Args:
        file: The stored file.
        uri: Its name in an error.
        check_pages: Whether to verify the pages of a file that has no seal. Arrow can do that for itself.
    """

    def __init__(self, file: BinaryIO, uri: str, *, check_pages: bool = True) -> None:
        self._file, self._uri, self._position = file, uri, 0
        self._size = file.seek(0, io.SEEK_END)
        self.sealed_bytes, self._digests = 0, b""
        self._last_block = (-1, b"")
        self._unchecked: dict[tuple[int, int], range] = {}  # without a seal, the bytes of each row group's columns
        self.is_sealed = self._read_seal()
        if check_pages and not self.is_sealed:
            self._find_columns()

    def _stored(self, start: int, stop: int) -> bytes:
        self._file.seek(max(start, 0))
        data = self._file.read(stop - start) if start >= 0 else b""
        if len(data) != stop - start:
            raise Unreadable(self._uri)
        return data

    def _read_seal(self) -> bool:
        """Verifies the footer, and returns False if the file has no seal."""
        footer_bytes, _ = PARQUET_END.unpack(self._stored(self._size - PARQUET_END.size, self._size))
        seal_end = self._size - PARQUET_END.size - footer_bytes - SEAL_END.size
        ending = self._stored(max(seal_end, 0), self._size)
        if not ending.startswith(MAGIC, SEAL_END.size - len(MAGIC)):
            return False
        digest, self.sealed_bytes, _ = SEAL_END.unpack_from(ending)
        blocks = -(-self.sealed_bytes // BLOCK_BYTES)
        is_whole = self.sealed_bytes + blocks * _DIGEST_BYTES == seal_end
        if not is_whole or xxhash.xxh3_64_digest(ending[SEAL_END.size :]) != digest:
            raise Unreadable(self._uri)
        self._digests = self._stored(self.sealed_bytes, seal_end)
        return True

    def _find_columns(self) -> None:
        import pyarrow.parquet as pq

        with naming_file(self._uri):
            self._parquet = pq.ParquetFile(self._file, page_checksum_verification=True)
            for group in range(self._parquet.num_row_groups):
                columns = self._parquet.metadata.row_group(group)
                for number in range(columns.num_columns):
                    column = columns.column(number)
                    start = column.dictionary_page_offset or column.data_page_offset
                    self._unchecked[group, number] = range(start, start + column.total_compressed_size)

    def _check_columns(self, start: int, stop: int) -> None:
        touched = [place for place, span in self._unchecked.items() if span.start < stop and start < span.stop]
        for group, number in touched:
            with naming_file(self._uri):
                self._parquet.reader.read_row_group(group, column_indices=[number], use_threads=False)
            del self._unchecked[group, number]

    def _checked_data(self, start: int, stop: int) -> bytes:
        first, last = start // BLOCK_BYTES, (stop - 1) // BLOCK_BYTES
        # Columns are mostly read in order, so a read often begins in the block where the one before it ended.
        known = self._last_block[1] if self._last_block[0] == first else b""
        unread = first + 1 if known else first
        fresh = memoryview(b"")
        if unread <= last:
            fresh = memoryview(self._stored(unread * BLOCK_BYTES, min((last + 1) * BLOCK_BYTES, self.sealed_bytes)))
            blocks = [fresh[at : at + BLOCK_BYTES] for at in range(0, len(fresh), BLOCK_BYTES)]
            expected = self._digests[unread * _DIGEST_BYTES : (last + 1) * _DIGEST_BYTES]
            if b"".join(map(xxhash.xxh3_64_digest, blocks)) != expected:
                raise Unreadable(self._uri)
            self._last_block = (last, bytes(blocks[-1]))
        offset, fresh_offset = first * BLOCK_BYTES, unread * BLOCK_BYTES
        return known[start - offset : stop - offset] + fresh[max(start - fresh_offset, 0) : max(stop - fresh_offset, 0)]

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self._size)
        stop = self._position = self._size if size < 0 else min(start + size, self._size)
        self._check_columns(start, stop)
        data_end = max(start, min(stop, self.sealed_bytes))
        data = self._checked_data(start, data_end) if start < data_end else b""
        return data + self._stored(data_end, stop) if data_end < stop else data
