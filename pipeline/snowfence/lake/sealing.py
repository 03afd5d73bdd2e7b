"""Writing a Parquet file with the seal that `lake.checksums` describes and verifies."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from snowfence.lake.checksums import BLOCK_BYTES, MAGIC, PARQUET_END, SEAL_END


class _Sealer(io.RawIOBase):
    """Passes a Parquet writer's output on to a file, and inserts the seal before the footer."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._length = file, 0
        self._block, self._digests = xxhash.xxh3_64(), bytearray()
        self._ending: bytearray | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._ending is None:
            self._write_data(memoryview(data))
        else:
            self._ending += data
        return len(data)

    def _write_data(self, data: memoryview) -> None:
        self._file.write(data)
        while data:
            room = BLOCK_BYTES - self._length % BLOCK_BYTES
            piece, data = data[:room], data[room:]
            self._block.update(piece)
            self._length += len(piece)
            if len(piece) == room:
                self._digests += self._block.digest()
                self._block.reset()

    def finish(self, write_ending: Callable[[], None], appendix: bytes) -> None:
        """Ends the file with what `write_ending` writes: any last data, and the footer. `appendix` goes between."""
        self._ending = ending = bytearray()
        write_ending()
        start = len(ending) - PARQUET_END.size - PARQUET_END.unpack(ending[-PARQUET_END.size :])[0]
        self._write_data(memoryview(ending)[:start])
        self._write_data(memoryview(appendix))
        if self._length % BLOCK_BYTES:
            self._digests += self._block.digest()
        footer = ending[start:]
        self._file.write(self._digests + SEAL_END.pack(xxhash.xxh3_64_digest(footer), self._length, MAGIC) + footer)


class SealedWriter(pq.ParquetWriter):
    """A Parquet writer that seals its file as it closes."""

    def __init__(self, file: BinaryIO, schema: pa.Schema, **options: Any) -> None:
        self._sealer = _Sealer(file)
        super().__init__(self._sealer, schema, **options)

    def appendix(self) -> bytes:
        """Returns bytes that are no part of Parquet, to be stored and sealed after the data."""
        return b""

    def close(self) -> None:
        if self.is_open:
            self._sealer.finish(super().close, self.appendix())
