"""Finding a hidden value's copies elsewhere in its event, and hiding them the same way."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import NO_TEXT, Events
from snowfence.enrich.values import CACHE_SIZE, entities_in, joined
from snowfence.model.fields import BY_COLUMN, FIELDS, Kind

Hidden = defaultdict[int, dict[str, str]]
"""By row: each original value, and what took its place."""

DATE = re.compile(r"\d{4}-\d\d-\d\d([Tt ]\d\d:\d\d[\d:.+\-Zz]*)?")
# The columns that can hold a visitor's own text, as opposed to labels such as `platform` or `geo_country`.
_FREE_TEXT = re.compile(
    r"(?!.*_(urlscheme|currency|network)$)(?!refr_(medium|source))(page|refr|mkt|se|tr|ti|ip)_|.*user|domain_|etl_"
)
SEARCHED = tuple(
    field.column
    for field in FIELDS
    if field.kind is Kind.JSON or (field.kind in (Kind.TEXT, Kind.UUID) and _FREE_TEXT.match(field.column))
)

_SHORTEST = 5  # a shorter value turns up by chance
_UNMISTAKABLE = 20  # a value this long is a copy even in the middle of a word
_PLAIN = re.compile(rb"[a-z0-9._-]+")  # what no escaping changes
_SIMPLE = re.compile(rf"(?!{DATE.pattern}\Z)[\w.@+-]+")
_DECLARABLE = re.compile(r"[A-Za-z_$]\w*|[^@\d]*")
_ABSENT = b"A"  # in no lower-case text
# What would make a match a part of something longer: on its left, then on its right.
_JOINED = re.compile(rb"(?<!%[0-9a-f])(?<!%25[0-9a-f])[a-z0-9]\Z"), re.compile(rb"[a-z0-9]")
_JOINED_WORD = re.compile(_JOINED[0].pattern + rb"|[a-z0-9][._-]\Z"), re.compile(rb"[._-]?[a-z0-9]")


@lru_cache(CACHE_SIZE)
def _anchor(value: str) -> bytes:
    """Returns lower-case text that every spelling of the value contains."""
    if len(value) < _SHORTEST:
        return _ABSENT
    lower = value.encode().lower()
    return lower if _PLAIN.fullmatch(lower) else max(_PLAIN.findall(lower), key=len, default=b"")


@lru_cache(CACHE_SIZE)
def _is_simple(value: str) -> bool:
    """Returns whether it and its stand-in need no escape in JSON, and any property that holds it can hold a digest."""
    return _SIMPLE.fullmatch(value) is not None


@lru_cache(CACHE_SIZE)
def _spellings(value: str) -> tuple[bytes, ...]:
    """Returns the value as it is, in a URL, in a URL within a URL, and in JSON text."""
    if _PLAIN.fullmatch(plain := value.encode().lower()):
        return (plain,)
    once = {quote(value, safe) for safe in ("", "!'()*", "!'()*;/?:@&=+$,#")} | {quote_plus(value)}
    once |= {value.replace(" ", "%20"), value.replace(" ", "+"), value.replace("@", "%40")}
    found = {value, *once, *(quote(text, "") for text in once), msgspec.json.encode(value)[1:-1].decode()}
    return tuple(sorted({text.encode().lower() for text in found}))


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    if end - start >= _UNMISTAKABLE:
        return True
    left, right = _JOINED_WORD if text[start:end].isalpha() else _JOINED
    joined_left = text[start : start + 1].isalnum() and left.search(text, max(0, start - 2), start)
    return not joined_left and not (text[end - 1 : end].isalnum() and right.match(text, end))


def replace_copies(text: str, hidden: dict[str, str], *, blank: bool = False) -> str:
    """Returns `text` with each copy replaced by the value's stand-in or, if `blank`, by as many `x`."""
    data = text.encode()
    lower = data.lower()
    spans = []
    for value, stand_in in hidden.items():
        for spelling in _spellings(value):
            start = lower.find(spelling)
            while start >= 0:
                if _stands_alone(lower, start, end := start + len(spelling)):
                    spans.append((start, -end, stand_in))
                start = lower.find(spelling, end)
    pieces: list[bytes] = []
    done = 0
    for start, negative_end, stand_in in sorted(spans):  # the longest first, of those that start together
        if start >= done:
            new = b"x" * len(data[start:-negative_end].decode()) if blank else stand_in.encode()
            pieces += data[done:start], new
        done = max(done, -negative_end)
    return b"".join([*pieces, data[done:]]).decode() if spans else text


def _in_name(name: str, hidden: dict[str, str]) -> str:
    """An object may be keyed by address or id. A name that a schema could declare stays, as its column needs it."""
    return name if _DECLARABLE.fullmatch(name) else replace_copies(name, hidden)


def _in_data(value: Any, hidden: dict[str, str]) -> Any:
    if isinstance(value, str):
        if len(value) < _SHORTEST or (new := replace_copies(value, hidden)) == value:
            return value
        if DATE.fullmatch(value):  # its column could not hold a digest
            return None if value in hidden else value
        return new
    if isinstance(value, dict):
        return {_in_name(key, hidden): _in_data(item, hidden) for key, item in value.items()}
    if isinstance(value, list):
        return [new for item in value if (new := _in_data(item, hidden)) is not None or item is None]
    return None if isinstance(value, int) and str(value) in hidden else value


def _in_text(limit: int, data: bytes, hidden: dict[str, str]) -> bytes:
    text = data.decode()
    new = replace_copies(text, hidden)
    fits = len(new.encode("utf-16-le")) // 2 <= limit
    return (new if fits else replace_copies(text, hidden, blank=True)).encode()


def _in_whole_values(text: bytes, lower: bytes, hidden: dict[str, str]) -> bytes | None:
    """The usual copy is a property's whole value, which needs no parsing. Returns None if there may be any other."""
    for value, stand_in in hidden.items():
        pieces = text.split(f':"{value}"'.encode()) if _is_simple(value) else [text]
        if lower.count(_anchor(value)) != len(pieces) - 1:
            return None
        text = f':"{stand_in}"'.encode().join(pieces)
    return text


def _in_entities(text: bytes, hidden: dict[str, str]) -> bytes:
    envelope, changed = msgspec.json.decode(text), False
    for entity in entities_in(envelope):
        if (data := _in_data(entity["data"], hidden)) != entity["data"]:
            entity["data"], changed = data, True
    return msgspec.json.encode(envelope) if changed else text


class _Sought(NamedTuple):
    """At most one hidden value per event."""

    values: list[str]
    stand_ins: list[str]
    anchors: list[bytes]


def _sought(original: pa.Array, stand_ins: pa.Array) -> _Sought:
    coded = pc.if_else(pc.equal(original, stand_ins), NO_TEXT, original).dictionary_encode("encode")
    values, places = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    # A value has one stand-in, so the events that share it can share its Python objects.
    firsts = np.unique(places, return_index=True)[1]
    lists = values, stand_ins.take(firsts).to_pylist(), [_anchor(value or "") for value in values]
    return _Sought(*(np.array(found, object)[places].tolist() for found in lists))


def _lower_bytes(texts: pa.Array) -> list[bytes]:
    """Bytes are quicker to search than text, and need no decoding."""
    return pc.ascii_lower(texts).fill_null("").cast(pa.binary()).to_pylist()


def _found_in(texts: list[bytes], anchors: list[bytes]) -> list[int]:
    """Returns the places at which the text holds the anchor. `in` is slower, as it first tries bytes as a number."""
    return np.flatnonzero(np.fromiter(map(bytes.find, texts, anchors), np.int64, len(texts)) >= 0).tolist()


def _suspects(lower: list[bytes], sought: list[_Sought], hidden: Hidden) -> Hidden:
    """Returns the values that each text may hold. Most hold none, which one search per value shows."""
    found: Hidden = defaultdict(dict)
    for row, values in hidden.items():
        for value, stand_in in values.items():
            if _anchor(value) in lower[row]:
                found[row][value] = stand_in
    for originals, stand_ins, anchors in sought:
        for row in _found_in(lower, anchors):
            found[row][originals[row]] = stand_ins[row]
    return found


def hide_copies(events: Events, originals: dict[str, pa.Array], hidden: Hidden) -> None:
    """Hides copies of what `hidden` holds, and of the values that columns held before they were rewritten."""
    sought = [_sought(original, events[name]) for name, original in originals.items()]
    columns = [name for name in SEARCHED if name not in originals and events[name].null_count < events.size]
    # Trackers put their ids in `contexts` too, so it is searched alone. A copy anywhere else is rare.
    if "contexts" in columns:
        columns.remove("contexts")
        lower = _lower_bytes(events["contexts"])
        _rewrite(events, "contexts", _suspects(lower, sought, hidden), lower)
    if columns and (suspects := _suspects(_lower_bytes(joined(*(events[name] for name in columns))), sought, hidden)):
        rows = [row for row, values in suspects.items() for _ in values]
        indices, anchors = pa.array(rows), [_anchor(value) for values in suspects.values() for value in values]
        for name in columns:
            texts = _lower_bytes(events[name].take(indices))
            lower_by_row = {rows[place]: texts[place] for place in _found_in(texts, anchors)}
            _rewrite(events, name, {row: suspects[row] for row in lower_by_row}, lower_by_row)
    for cached in (_anchor, _is_simple, _spellings):  # values can be of any size, so none outlives its batch
        cached.cache_clear()


def _rewrite(
    events: Events, column: str, suspects: dict[int, dict[str, str]], lower: list[bytes] | dict[int, bytes]
) -> None:
    """Hides the copies in the suspected rows of a column. `lower` has the text of each such row in lower case."""
    if not suspects:
        return
    texts, field = events[column].cast(pa.binary()).to_pylist(), BY_COLUMN[column]
    for row, hidden in suspects.items():
        if text := texts[row]:
            if field.kind is Kind.JSON:
                texts[row] = _in_whole_values(text, lower[row], hidden) or _in_entities(text, hidden)
            else:
                texts[row] = _in_text(field.limit or 0, text, hidden)
    events[column] = pa.array(texts, pa.binary()).view(pa.string())
