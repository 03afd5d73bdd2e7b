"""The fields of a CollectorPayload, and a quick way to read a sound one with Apache Thrift's C decoder.

That decoder cannot say what is wrong with a struct, or read part of one, so `thrift_wire` reads all the others.
"""

import io
from typing import Any

import msgspec
from thrift.protocol.fastbinary import decode_binary
from thrift.Thrift import TException

from snowfence.formats.thrift_wire import I64, LIST, STRING, Fields, tag
from snowfence.model.limits import MAX_HEADERS

SCHEMA, IP, TIMESTAMP, ENCODING, COLLECTOR, AGENT, REFERER = 31337, 100, 200, 210, 220, 300, 310
PATH, QUERY, BODY, HEADERS, CONTENT_TYPE, HOSTNAME, NETWORK_ID = 320, 330, 340, 350, 360, 400, 410

_BYTES = {SCHEMA: "schema", ENCODING: "encoding", QUERY: "query", BODY: "body"}
_TEXTS = {
    IP: "ip", COLLECTOR: "collector", AGENT: "useragent", REFERER: "referer", PATH: "path",
    CONTENT_TYPE: "content_type", HOSTNAME: "hostname", NETWORK_ID: "network_id",
}  # fmt: skip


class Payload(msgspec.Struct, gc=False):
    """In its texts, bytes that are not UTF-8 have become U+FFFD."""

    schema: bytes | None = None
    time: int | None = None
    encoding: bytes | None = None
    query: bytes | None = None
    body: bytes | None = None
    ip: str | None = None
    collector: str | None = None
    useragent: str | None = None
    referer: str | None = None
    path: str | None = None
    content_type: str | None = None
    hostname: str | None = None
    network_id: str | None = None
    headers: tuple[str, ...] = ()

    @classmethod
    def of(cls, fields: Fields) -> "Payload":
        """Takes the fields as `thrift_wire` reads them."""
        values = {name: fields.get(number) for number, name in _BYTES.items()}
        values |= {name: fields[number].decode(errors="replace") for number, name in _TEXTS.items() if number in fields}
        headers = tuple(header.decode(errors="replace") for header in fields.get(tag(LIST, HEADERS)) or ())
        return cls(time=fields.get(tag(I64, TIMESTAMP)), headers=headers, **values)


def _layout() -> list[Any]:
    """Describes the struct as Thrift's compiler would: each field's id, type and name, at the position of its id."""
    fields: dict[int, tuple[int, str, Any]] = {number: (STRING, name, "BINARY") for number, name in _BYTES.items()}
    fields |= {number: (STRING, name, "UTF8") for number, name in _TEXTS.items()}
    fields |= {TIMESTAMP: (I64, "time", None), HEADERS: (LIST, "headers", (STRING, "UTF8", True))}  # a tuple
    positions: list[Any] = [None] * (max(fields) + 1)
    for number, field in fields.items():
        positions[number] = (number, *field, None)
    return [Payload, tuple(positions)]


_LAYOUT = _layout()


class _Transport(msgspec.Struct, gc=False):
    """What the decoder asks of a transport. Thrift's own classes take longer to make than to use."""

    cstringio_buf: io.BytesIO

    @staticmethod
    def cstringio_refill(partial: bytes, wanted: int) -> None:
        raise EOFError


class _Protocol(msgspec.Struct, gc=False):
    trans: _Transport
    string_length_limit: int | None = None
    container_length_limit: int = MAX_HEADERS


def read_whole(data: bytes) -> Payload | None:
    """Returns the payload if the bytes are exactly one struct. Of a field that comes twice, the last is kept."""
    payload, source = Payload(), io.BytesIO(data)
    try:
        decode_binary(payload, _Protocol(_Transport(source)), _LAYOUT)
    except (EOFError, TypeError, ValueError, OverflowError, TException):
        return None
    return payload if source.tell() == len(data) else None
