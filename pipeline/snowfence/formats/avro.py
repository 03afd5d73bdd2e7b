"""Pub/Sub messages in Avro files: a stream's own archives, and those of a Cloud Storage subscription."""

import io
import json
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import fastavro
from fastavro.read import HEADER_SCHEMA
from fastavro.schema import SchemaParseException
from zlib_ng import zlib_ng

from snowfence.formats.errors import CorruptArchive
from snowfence.model.limits import MAX_BLOCK_BYTES, MIB

_VERSION_KEY, _VERSION = "snowfence.archive.version", "1"
_SCHEMA = {
    "type": "record",
    "name": "snowfence.Message",
    "fields": [
        {"name": "data", "type": "bytes"},
        {"name": "message_id", "type": "string"},
        {"name": "publish_time", "type": "long", "doc": "Epoch milliseconds."},
    ],
}
_SUBSCRIPTION_SCHEMAS = ("PubsubMessage", "PubsubMessageWithMetadata")
_MAX_HEADER_BYTES = _BLOCK_BYTES = MIB
_LEVEL = 2  # of compression. Level 1 makes an archive a quarter larger
_YEAR_10000 = 253_402_300_800_000
# fastavro has no error of its own for damage: it raises whatever the bytes lead it to.
_DAMAGE: tuple[Any, ...] = (
    *(ValueError, EOFError, LookupError, TypeError, AttributeError, OverflowError, MemoryError, RecursionError),
    *(SchemaParseException, zlib_ng.error),
)
_DAMAGED = "its Avro data is damaged"


class Message(NamedTuple):
    data: bytes
    message_id: str
    publish_time: int  # epoch milliseconds


def write_archive(file: IO[bytes], messages: Iterable[tuple[bytes, str, int]]) -> None:
    """fastavro writes the header and the rows. The blocks are packed here, since its zlib is half as fast."""
    marker, schema, rows = os.urandom(16), fastavro.parse_schema(_SCHEMA), iter(messages)
    fastavro.writer(file, _SCHEMA, [], "deflate", metadata={_VERSION_KEY: _VERSION}, sync_marker=marker)
    while True:
        block, count = io.BytesIO(), 0
        while block.tell() < _BLOCK_BYTES and (row := next(rows, None)):
            fastavro.schemaless_writer(block, schema, Message(*row)._asdict())
            count += 1
        if not count:
            return
        fastavro.schemaless_writer(file, "long", count)
        fastavro.schemaless_writer(file, "bytes", zlib_ng.compress(block.getbuffer(), _LEVEL, -zlib_ng.MAX_WBITS))
        file.write(marker)


def read_messages(file: IO[bytes]) -> Iterator[tuple[bytes, int | None]]:
    """Yields each message's data, and its publish time in epoch milliseconds if the file has one.

    Raises CorruptArchive after the last whole block, and for Avro that holds anything but messages.
    """
    try:
        header = _read_header(file)
        schema, units_per_ms = _message_schema(header["meta"])
        for count, block in _blocks(file, header):
            rows = io.BytesIO(block)
            for _ in range(count):
                row: Any = fastavro.schemaless_reader(rows, schema, None)
                time = row["publish_time"] // units_per_ms if "publish_time" in row else None
                yield row["data"], time if time is not None and 0 <= time < _YEAR_10000 else None
            if rows.tell() != len(block):
                raise CorruptArchive(_DAMAGED)
    except _DAMAGE:
        raise CorruptArchive(_DAMAGED) from None


def _cut_off() -> CorruptArchive:
    return CorruptArchive("its Avro data is cut off", cut_off=True)


def _read_header(file: IO[bytes]) -> Any:
    start = io.BytesIO(file.read(_MAX_HEADER_BYTES))
    try:
        header = fastavro.schemaless_reader(start, HEADER_SCHEMA, None)
    except (EOFError, IndexError):
        raise _cut_off() from None
    file.seek(start.tell())
    return header


def _message_schema(metadata: dict[str, bytes]) -> tuple[Any, int]:
    """Returns the schema to read rows with, and how many units of its publish time make a millisecond."""
    if metadata.get(_VERSION_KEY) == _VERSION.encode():
        return fastavro.parse_schema(_SCHEMA), 1
    schema = json.loads(metadata["avro.schema"])
    fields = {field["name"]: field for field in schema.get("fields", ())} if isinstance(schema, dict) else {}
    holds_bytes = "data" in fields and fields["data"]["type"] in ("bytes", {"type": "bytes"})
    if not holds_bytes or schema["name"].rpartition(".")[2] not in _SUBSCRIPTION_SCHEMAS:
        raise CorruptArchive(
            "it is an Avro file, but not a stream archive that this release of Snowfence reads, nor the messages of a "
            "Cloud Storage subscription that does not use its topic's schema"
        )
    if "publish_time" in fields:
        fields["publish_time"]["type"] = "long"  # which spares making a datetime of each
    return fastavro.parse_schema(schema), 1000


def _blocks(file: IO[bytes], header: dict[str, Any]) -> Iterator[tuple[int, bytes]]:
    """Yields each block's number of rows and its bytes. fastavro's own reader would unpack a block of any size."""
    codec = header["meta"].get("avro.codec", b"null")
    if codec not in (b"null", b"deflate"):
        raise CorruptArchive("its Avro blocks are compressed with a codec other than deflate")
    too_large = CorruptArchive(f"an Avro block in it is larger than {MAX_BLOCK_BYTES // MIB} MiB")
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        count, size = _read_size(file), _read_size(file)
        if size > MAX_BLOCK_BYTES:
            raise too_large
        block, marker = file.read(size), file.read(len(header["sync"]))
        if marker != header["sync"]:
            raise _cut_off() if len(marker) < len(header["sync"]) else CorruptArchive(_DAMAGED)
        if codec == b"deflate":
            block = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS).decompress(block, MAX_BLOCK_BYTES + 1)
        if len(block) > MAX_BLOCK_BYTES:
            raise too_large
        yield count, block


def _read_size(file: IO[bytes]) -> int:
    try:
        size: Any = fastavro.schemaless_reader(file, "long", None)
    except (EOFError, IndexError):
        raise _cut_off() from None
    if size < 0:
        raise CorruptArchive(_DAMAGED)
    return size
