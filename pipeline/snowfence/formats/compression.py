"""A file's content in chunks of bounded size, whatever it was compressed with."""

import bz2
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import zstandard
from zlib_ng import zlib_ng

from snowfence.formats import lzop
from snowfence.formats.errors import CorruptArchive
from snowfence.model.limits import FREE_EXPANSION_BYTES, MAX_EXPANSION

CHUNK_BYTES = 1 << 18  # stays in the processor's cache from one step to the next
_PACKED_BYTES = 1 << 16  # about what fills one chunk, since input that is left over gets copied
_ERRORS: tuple[Any, ...] = (OSError, zlib_ng.error, zstandard.ZstdError)
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")

# Content that is still packed, whose bytes would otherwise pass for lines of garbage.
_UNREADABLE = {
    b"PK\x03\x04": "it is a zip archive, and must be unpacked first",
    b"\xfd7zXZ\x00": "it is an xz archive, and must be unpacked first",
    b"\x1f\x8b\x08": "it is compressed twice, and must be unpacked first",
    b"PAR1\x15": "it is a Parquet file, and CloudFront's logs are read only in the w3c, plain and JSON output formats",
}


def _gzip_member() -> Any:
    """Returns the decompressor that has the interface of bz2's. `decompressobj` copies its output as that grows."""
    return zlib_ng._ZlibDecompressor(wbits=31)


class _Zstd:
    """zstandard's decompressor with the interface of bz2's."""

    _STEP = 2048  # its output cannot be capped, but this much input gives at most 64 MiB

    def __init__(self) -> None:
        self._frame = zstandard.ZstdDecompressor().decompressobj()
        self._input = memoryview(b"")
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        rest, pieces = memoryview(data) if data else self._input, []
        while rest and max_length > 0 and not self._frame.eof:
            pieces.append(self._frame.decompress(rest[: self._STEP]))
            rest, max_length = rest[self._STEP :], max_length - len(pieces[-1])
        self._input, self.needs_input, self.eof = rest, not rest, self._frame.eof
        if self.eof:
            self.unused_data = self._frame.unused_data + rest
        return b"".join(pieces)


def read_chunks(stream: IO[bytes], magic: bytes) -> Iterator[bytes]:
    """`magic` is the start of the file, ten bytes or more."""
    if magic.startswith(b"\x1f\x8b\x08"):
        chunks = _members(stream, "gzip", _gzip_member)
    elif _BZIP2.match(magic):
        chunks = _members(stream, "bzip2", bz2.BZ2Decompressor)
    elif _ZSTD.match(magic):
        chunks = _members(stream, "zstd", _Zstd)
    elif magic.startswith(lzop.MAGIC):
        chunks = lzop.read_blocks(stream)
    elif magic in (b"\x1f", b"\x1f\x8b"):
        raise CorruptArchive("its gzip data is cut off", cut_off=True)
    else:
        chunks = iter(partial(stream.read, CHUNK_BYTES), b"")
    size = 0
    for chunk in chunks:
        if not size and chunk.startswith(tuple(_UNREADABLE)):
            raise CorruptArchive(next(reason for mark, reason in _UNREADABLE.items() if chunk.startswith(mark)))
        size += len(chunk)
        if size > FREE_EXPANSION_BYTES and size > MAX_EXPANSION * stream.tell():
            raise CorruptArchive(f"it unpacks to more than {MAX_EXPANSION:,} times its size, which no log does")
        for start in range(0, len(chunk), CHUNK_BYTES):
            yield chunk[start : start + CHUNK_BYTES]


def _members(stream: IO[bytes], name: str, start: Callable[[], Any]) -> Iterator[bytes]:
    """Archives that were joined end to end are one archive. Zeros may pad them."""
    data = b""
    while data or (data := stream.read(_PACKED_BYTES)):
        if not (data := data.lstrip(b"\0")):
            continue
        member = start()
        while not member.eof:
            if member.needs_input and not data and not (data := stream.read(_PACKED_BYTES)):
                raise CorruptArchive(f"its {name} data is cut off", cut_off=True)
            try:
                chunk = member.decompress(data, CHUNK_BYTES)
            except _ERRORS:
                raise CorruptArchive(f"its {name} data is damaged") from None
            data = b""
            yield chunk
        data = member.unused_data
