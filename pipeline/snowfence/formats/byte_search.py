"""Finding the ids in bytes that cannot be decoded, such as half a line.

The list of forgotten people holds only digests, so an id cannot be searched for as text. Instead, everything in the
bytes that could be an id is picked out, in each layer of encoding that a tracker or a collector adds.
"""

import io
import re
import string
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec

from snowfence.formats import batches
from snowfence.formats.b64 import decode_base64
from snowfence.formats.compression import read_chunks
from snowfence.formats.errors import CorruptArchive

LATIN_1 = "cp1252"  # which is what senders mean by it

_DEPTH = 4  # a bad row quotes a line, whose body is base64, whose entities are base64 or escaped
_MOST_CHUNKS = 256  # of a compressed batch
_PRINTABLE = bytes(range(0x20, 0x7F))
_BASE64 = frozenset(f"{string.ascii_letters}{string.digits}+/_-".encode())
_SEPARATORS = frozenset(bytes(range(0x21)) + b"\"'`&=,;:<>\\{}[]()/?#")
# Splitting a translated copy is several times quicker than a regular expression.
_ONLY_BASE64 = bytes(byte if byte in _BASE64 else 0x20 for byte in range(256))
_ONLY_WORDS = bytes(0x20 if byte in _SEPARATORS else byte for byte in range(256))
# Each pattern starts with a literal, for which the search is quick.
_IN_JSON = re.compile(rb'uid"\s*:\s*(?:"((?:[^"\\]|\\.){1,1024}+)"|(-?\d{1,40}))')
_IN_QUERY = re.compile(rb"uid=([^&;\x00-\x20]{1,1024})")
_NAME_START = re.compile(rb"(?<![A-Za-z0-9_])(d|t?n)?\Z")
_ENTITIES = re.compile(rb'x(?:(?<=\bcx)|(?<=\bue_px))(?:"\s*:\s*"|=)[A-Za-z0-9+/_-]+')
_UUID = re.compile(r"-(?<=([0-9a-fA-F]{8})-)((?:[0-9a-fA-F]{4}-){3}[0-9a-fA-F]{12})")
_BASE64_RUN = re.compile(rb"[^ ]{37,}")  # a UUID has only such characters too, and is shorter
_FEWEST_UNPRINTABLE = 4  # bytes that any stretch of base64 gives if it is decoded from the wrong place
_SHORTEST_WORD, _LONGEST_WORD = 5, 255
_SHORTEST_NUMBER = 8  # a shorter one, with no name beside it, is more likely a size or a status


class Traces(NamedTuple):
    users: set[str]  # the values that are named as a user id
    named: set[str]  # those that are named as any kind of id
    cookies: set[tuple[str, str]]  # the parameter and value of each cookie that stands beside the user ids
    texts: list[bytes]  # each layer, decoded

    def others(self) -> set[str]:
        """Returns the named values, and any word that is long enough to be an id."""
        return self.named | words(b" ".join(self.texts))


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode(LATIN_1, "replace")


def unquoted(text: str | bytes) -> str:
    """Undoes percent escapes, whether they are of UTF-8 or of Latin-1."""
    return _text(unquote_to_bytes(text))


def words(text: bytes) -> set[str]:
    """Returns what could be an id, though nothing says that it is one."""
    apart = text.translate(_ONLY_WORDS)
    spaced = apart.decode(errors="replace")
    if "\ufffd" in spaced:  # those bytes are either binary data beside a word, or letters of Latin-1 within one
        spaced = " ".join(
            [spaced.replace("\ufffd", " "), *(_text(word) for word in apart.split() if not word.isascii())]
        )
    spaced = spaced.replace(". ", " ").rstrip(".")
    found = {word for word in set(spaced.split()) if _SHORTEST_WORD <= len(word) <= _LONGEST_WORD}
    found -= {word for word in filter(str.isdigit, found) if len(word) < _SHORTEST_NUMBER}
    return found.union(map("-".join, _UUID.findall(spaced)))


def _unpacked(data: bytes) -> bytes:
    chunks: list[bytes] = []
    with suppress(CorruptArchive):
        for chunk in islice(read_chunks(io.BytesIO(data), data[:16]), _MOST_CHUNKS):
            chunks.append(chunk)
    return b"".join(chunks)


def _unescaped(data: bytes) -> Iterator[bytes]:
    """Yields the bytes, and then the same with one escaping after another undone."""
    for _ in range(_DEPTH):
        yield data
        if b'\\"' in data:
            data = data.replace(b'\\"', b'"').replace(b"\\\\", b"\\")
        elif b"%" in data and (plainer := unquote_to_bytes(data)) != data:
            data = plainer
        else:
            return


def _within_base64(text: bytes) -> Iterator[bytes]:
    for run in _BASE64_RUN.findall(text.translate(_ONLY_BASE64)):
        for start in range(4):  # the run may have lost its first characters, or gained some
            decoded = decode_base64(run[start:])
            unprintable = len(decoded.translate(None, _PRINTABLE))
            if unprintable * 5 < len(decoded) * 2 or decoded.startswith(batches.MAGIC):
                yield decoded
            if unprintable < _FEWEST_UNPRINTABLE:
                break


def _named(text: bytes, pattern: re.Pattern[bytes]) -> Iterator[tuple[str, str]]:
    """Yields each of the parameters `uid`, `duid`, `nuid` and `tnuid` with its value."""
    for found in pattern.finditer(text):
        if start := _NAME_START.search(text, max(found.start() - 2, 0), found.start()):
            with suppress(msgspec.DecodeError):
                value = found[found.lastindex or 1]
                is_json = pattern is _IN_JSON
                decoded = msgspec.json.decode(f'"{_text(value)}"') if is_json else unquoted(value.replace(b"+", b" "))
                name = f"{start[0].decode()}uid"
                yield name, decoded
                if not is_json and "%" in decoded:  # CloudFront escapes a query a second time
                    yield name, unquoted(decoded)


def _search(data: bytes, depth: int, traces: Traces) -> None:
    spellings, has_own_ids = list(_unescaped(data)), False
    for text, pattern in product(spellings, (_IN_JSON, _IN_QUERY)):
        named = list(_named(text, pattern))
        # Once the tracker's own ids are found, a `uid` that lies deeper is only part of some page's address.
        traces.users.update(value for name, value in named if name == "uid" and not has_own_ids)
        traces.cookies.update(pair for pair in named if pair[0] != "uid" and not has_own_ids)
        traces.named.update(value for _, value in named)
        has_own_ids = has_own_ids or any(name in ("uid", "duid") for name, _ in named)
    text = spellings[-1]
    if has_own_ids:
        text = _ENTITIES.sub(b" ", text)  # they say whose event it is only where the tracker's own ids are lost
    traces.texts.append(text)
    if depth:
        for inner in [_unpacked(data)] if data.startswith(batches.MAGIC) else _within_base64(text):
            _search(inner, depth - 1, traces)


def traces_in(data: bytes, depth: int = _DEPTH) -> Traces:
    """Returns the possible ids in some bytes, and in up to `depth` layers of base64 or compression within them."""
    traces = Traces(set(), set(), set(), [])
    _search(data, depth, traces)
    return traces
