"""Reading again a user id that was sent in Latin-1, and so loads with U+FFFD in place of each accented letter.

`möller` and `müller` then look the same. Only the bytes of the request tell whose event it is.
"""

from contextlib import suppress
from functools import lru_cache

import msgspec

from snowfence.formats.byte_search import LATIN_1, traces_in
from snowfence.process.events import RawEvent

GARBLED = "\ufffd"


class _Payload(msgspec.Struct):
    data: list[msgspec.Raw]


@lru_cache(1)
def raw_elements(body: bytes | None) -> list[msgspec.Raw]:
    """Returns the events of a POST's body byte for byte, whatever their encoding. Any other body has none."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode((body or b"").removeprefix(b"\xef\xbb\xbf"), type=_Payload).data
    return []


def user_as_sent(event: RawEvent) -> str | None:
    """Returns the event's user id, with its accents if the request has them and leaves no doubt."""
    garbled = event.params.get("uid")
    if not garbled or GARBLED not in garbled:
        return garbled
    elements = raw_elements(event.request.body)
    is_in_body = event.index < len(elements) and "uid" not in event.request.query
    traces = traces_in(bytes(elements[event.index]) if is_in_body else event.record.data)
    for values in (traces.users, traces.others()):
        fitting = [value for value in values if value.encode(LATIN_1, "replace").decode(errors="replace") == garbled]
        if len(fitting) == 1:
            return fitting[0]
    return garbled
