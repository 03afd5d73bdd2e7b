"""The stream collectors' Thrift structs: CollectorPayload, and the SnowplowRawEvent before it."""

import codecs
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from pybase64 import b64decode

from snowfence.formats import batches
from snowfence.formats.addresses import forwarded_address
from snowfence.formats.b64 import decode_base64
from snowfence.formats.errors import malformed
from snowfence.formats.query import parse_query
from snowfence.formats.thrift_payload import (
    AGENT,
    BODY,
    COLLECTOR,
    CONTENT_TYPE,
    ENCODING,
    HEADERS,
    HOSTNAME,
    IP,
    NETWORK_ID,
    PATH,
    QUERY,
    REFERER,
    SCHEMA,
    TIMESTAMP,
    Payload,
    read_whole,
)
from snowfence.formats.thrift_wire import I64, LIST, STRUCT, CutOff, Damaged, Fields, read_struct, tag, write_struct
from snowfence.model.records import Record, Request

NAME = "thrift"
BASE64 = "thrift-base64"
SCHEMA_URI = "iglu:com.snowplowanalytics.snowplow/CollectorPayload/thrift/1-0-0"

_TIME, _HEADERS = tag(I64, TIMESTAMP), tag(LIST, HEADERS)
_LEGACY_TIME, _LEGACY_COLLECTOR, _LEGACY_PAYLOAD, _LEGACY_QUERY = tag(I64, 1), 20, tag(STRUCT, 41), 3
_FROM_LEGACY = {
    _LEGACY_TIME: _TIME, _LEGACY_COLLECTOR: COLLECTOR, 30: ENCODING, 40: IP, 45: HOSTNAME, 50: AGENT, 60: REFERER,
    tag(LIST, 70): _HEADERS, 80: NETWORK_ID,
}  # fmt: skip

_USUAL_SCHEMA = SCHEMA_URI.encode()
_KNOWN_SCHEMA = re.compile(re.escape(SCHEMA_URI[:-1]).encode() + rb"\d+")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_CHARSETS = ("iso8859", "cp", "koi8", "shift_jis", "euc", "gb", "big5")
TIMES = range(-62_135_596_800_000, 253_402_300_800_000)  # the years 1 to 9999
_USUAL_START = b"\x0b\x00\x64\x00\x00\x00"  # the address, of under 256 bytes, which the time follows
_TIME_START = b"\x0a\x00\xc8\x00\x00"  # the header of the time field, and the top bytes of any time since 1970
_time_field = struct.Struct(">3sq").unpack_from
_BASE64_LINE = re.compile(rb"\s*[CDHK][A-Za-z0-9+/_-]{7}[A-Za-z0-9+/_=-]*\s*")


def read_time(data: bytes) -> int | None:
    """Returns the struct's time, if that much of it is there."""
    if data.startswith(_USUAL_START) and len(data) > 273:
        header, ms = _time_field(data, 7 + data[6])
        if header == b"\x0a\x00\xc8":
            return ms if ms in TIMES else None
    fields: Fields = {}
    with suppress(Damaged):
        read_struct(data, 0, fields)
    ms = fields.get(_TIME, fields.get(_LEGACY_TIME))
    return ms if ms is not None and ms in TIMES else None


def is_payload(fields: Fields) -> bool:
    """Returns whether a struct is a collector's, and not some bytes that happen to parse."""
    return SCHEMA in fields or (_LEGACY_TIME in fields and _LEGACY_COLLECTOR in fields)


def from_base64(line: bytes) -> tuple[bytes, int | None] | None:
    """Returns the struct that a line holds, whole or not, and its time. The line may hold a compressed batch too."""
    try:
        data = b64decode(line, None, True)
    except ValueError:
        if not _BASE64_LINE.fullmatch(line):
            return None
        data = decode_base64(line)
    ms = read_time(data)
    if ms is None and data.find(b"/CollectorPayload/") < 0 and not data.startswith((_USUAL_START, *batches.MAGIC)):
        return None
    return data, ms


def read_fields(data: bytes) -> Fields:
    """Returns a whole struct's fields, under CollectorPayload's ids whichever struct it is."""
    fields: Fields = {}
    try:
        end = read_struct(data, 0, fields)
    except CutOff:
        message = "The Thrift record ends before its last field. It was cut short when it was written or copied."
        raise malformed("truncated_record", "record", message) from None
    except Damaged:
        if data.startswith(batches.MAGIC):
            raise batches.refusal(data) from None
        end = 0
    if not is_payload(fields) or (end < len(data) and data[end:].strip()):
        message = "The record is not a collector's Thrift struct. Check --format, and that only collectors write here."
        raise malformed("not_thrift", "record", message)
    if SCHEMA not in fields:
        current = {new: fields[old] for old, new in _FROM_LEGACY.items() if old in fields}
        return current | {PATH: b"/i", QUERY: fields.get(_LEGACY_PAYLOAD, {}).get(_LEGACY_QUERY)}
    if fields[SCHEMA] != _USUAL_SCHEMA and not _KNOWN_SCHEMA.fullmatch(fields[SCHEMA]):
        message = "The Thrift record is not a CollectorPayload 1-0-*. Check which collector wrote it."
        raise malformed("unknown_payload_schema", "schema", message, fields[SCHEMA].decode(errors="replace"))
    return fields


def _may_have_two_times(data: bytes) -> bool:
    """Text seldom has the byte that is the time field's id, and looking for one byte is far quicker than for five."""
    return data.find(TIMESTAMP) != data.rfind(TIMESTAMP) and data.count(_TIME_START) != 1


def decode(record: Record) -> Request:
    # The quick decoder would not notice a struct that was cut short and joined to the next, which has a time too.
    payload = None if _may_have_two_times(record.data) else read_whole(record.data)
    if payload is None or payload.schema != _USUAL_SCHEMA or payload.time != record.time:
        payload = Payload.of(read_fields(record.data))
    if payload.path is None:
        raise malformed("missing_path", "path", "The Thrift record has no path. Check which collector wrote it.")
    if not record.timed:
        message = "The Thrift record has no time within the years 1 to 9999. Check the collector's clock."
        raise malformed("missing_time", "collector_tstamp", message)
    headers, network_id = payload.headers, payload.network_id
    if network_id and not network_id.islower() and _UUID.fullmatch(network_id):
        network_id = network_id.lower()
    return Request(
        time=record.time,
        path=payload.path,
        collector=payload.collector or "",
        query=parse_query(payload.query, _charset((payload.encoding or b"")[:40])) if payload.query else {},
        body=payload.body,
        content_type=payload.content_type,
        ip=forwarded_address(headers) or payload.ip,
        useragent=payload.useragent,
        referer=payload.referer,
        network_id=network_id,
        hostname=payload.hostname,
        headers=headers,
    )


@lru_cache(64)
def _charset(name: bytes) -> str:
    """Python's codecs include some that are no charsets, so only the known families are honoured."""
    with suppress(LookupError, ValueError):
        if (codec := codecs.lookup(name.decode()).name).startswith(_CHARSETS):
            return codec
    return "utf-8"


def encode(
    *,
    time: int,
    path: str,
    collector: str,
    query: str | bytes | None = None,
    body: str | bytes | None = None,
    content_type: str | None = None,
    ip: str | None = None,
    useragent: str | None = None,
    referer: str | None = None,
    network_id: str | None = None,
    hostname: str | None = None,
    headers: Iterable[str] = (),
    encoding: str = "UTF-8",
) -> bytes:
    """Builds a CollectorPayload. The arguments are a Request's fields, except that `query` is still as it was sent."""
    return write_struct({
        IP: ip, TIMESTAMP: time, ENCODING: encoding, COLLECTOR: collector, AGENT: useragent, REFERER: referer,
        PATH: path, QUERY: query, BODY: body, HEADERS: tuple(headers) or None, CONTENT_TYPE: content_type,
        HOSTNAME: hostname, NETWORK_ID: network_id, SCHEMA: SCHEMA_URI,
    })  # fmt: skip
