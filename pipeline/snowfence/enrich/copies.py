"""Finding a hidden value's copies elsewhere in its event, and hiding them the same way."""

import re
from collections import defaultdict
from functools import lru_cache, partial
from operator import eq
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import Events, byte_lengths, per_value
from snowfence.enrich.spans import Spans
from snowfence.enrich.values import CACHE_SIZE, entities_in, joined, replace_rows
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

_HIDDEN = pa.schema([("row", pa.int64()), ("value", pa.string()), ("stand_in", pa.string())])

_SHORTEST = 5  # a shorter value turns up by chance
_UNMISTAKABLE = 20  # a value this long is a copy even in the middle of a word
_PLAIN = re.compile(rb"[a-z0-9._-]+")  # what no escaping changes
_UNESCAPED = r"^[\w.@+-]+$"  # such a value and its stand-in stand in JSON as they are
_MOST_PROPERTIES = 16  # an event that repeats a value more often is parsed, which is then as quick
_DECLARABLE = re.compile(r"[A-Za-z_$]\w*|[^@\d]*")
_ABSENT = b"A"  # in no lower-case text
# What would make a match a part of something longer: on its left, then on its right.
_JOINED = re.compile(rb"(?<!%[0-9a-f])(?<!%25[0-9a-f])[a-z0-9]\Z"), re.compile(rb"[a-z0-9]")
_JOINED_WORD = re.compile(_JOINED[0].pattern + rb"|[a-z0-9][._-]\Z"), re.compile(rb"[._-]?[a-z0-9]")


def _anchor(value: str) -> bytes:
    """Returns lower-case text that every spelling of the value contains."""
    if len(value) < _SHORTEST:
        return _ABSENT
    lower = value.encode().lower()
    return lower if _PLAIN.fullmatch(lower) else max(_PLAIN.findall(lower), key=len, default=b"")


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


def _in_text(limit: int, text: str, hidden: dict[str, str]) -> str:
    new = replace_copies(text, hidden)
    fits = len(new.encode("utf-16-le")) // 2 <= limit
    return new if fits else replace_copies(text, hidden, blank=True)


def _in_entities(text: str, hidden: dict[str, str]) -> str:
    envelope, changed = msgspec.json.decode(text), False
    for entity in entities_in(envelope):
        if (data := _in_data(entity["data"], hidden)) != entity["data"]:
            entity["data"], changed = data, True
    return msgspec.json.encode(envelope).decode() if changed else text


def _sought(events: Events, originals: dict[str, pa.Array], hidden: Hidden) -> pa.RecordBatch:
    """Returns each event's hidden values. If an event has one twice, the first stand-in counts."""
    rows = pa.array(np.arange(events.size))
    found = [
        pa.record_batch([rows, before, events[name]], schema=_HIDDEN).filter(pc.not_equal(before, events[name]))
        for name, before in reversed(originals.items())
    ]
    noted = [(row, value, stand_in) for row, values in hidden.items() for value, stand_in in values.items()]
    sought = pa.concat_batches([*found, pa.record_batch(pa.array(noted, pa.struct(_HIDDEN)))])
    return sought.append_column("anchor", per_value(sought["value"], _anchor, pa.binary()))


def _suspects(text: Spans, sought: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
    """Returns the values whose anchor is in their event's text, and where it first is. Most texts hold none."""
    rows = sought["row"].to_numpy()
    places = text.find(sought["anchor"].to_pylist(), text.starts[rows], text.ends[rows])
    return sought.filter(places >= 0), places[places >= 0]


def _as_properties(values: pa.Array) -> np.ndarray:
    """Returns the bytes of each value as JSON has it after a property's name."""
    return pc.binary_join_element_wise(':"', values, '"', "").view(pa.binary()).to_numpy(zero_copy_only=False)


def _replace_properties(text: Spans, suspects: pa.RecordBatch, places: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The usual copy in JSON is a property's whole value, which needs no parsing.

    Returns the column with those copies hidden, and the rows that were left as they are since they may hold others.
    """
    values, rows = suspects["value"], suspects["row"].to_numpy()
    anchors, properties = suspects["anchor"].to_numpy(zero_copy_only=False), _as_properties(values)
    before_anchor = np.fromiter(map(bytes.find, map(bytes.lower, properties), anchors), np.int64, len(rows))
    sizes = byte_lengths(values) + len(':""')
    is_date = pc.match_substring_regex(values, f"^{DATE.pattern}$")  # its property could not hold a digest
    is_usual = pc.and_not(pc.match_substring_regex(values, _UNESCAPED), is_date).to_numpy(zero_copy_only=False)
    found: list[tuple[np.ndarray, np.ndarray]] = []
    left = np.arange(len(rows))  # the suspects that have another match, which is at `places`
    while len(left) and len(found) < _MOST_PROPERTIES:
        starts = places - before_anchor[left]
        ends = starts + sizes[left]
        is_usual[left] &= np.fromiter(map(eq, text.between(starts, ends), properties[left]), bool, len(left))
        found.append((left, starts))
        places = text.find(anchors[left], ends, text.ends[rows[left]])
        goes_on = is_usual[left] & (places >= 0)
        left, places = left[goes_on], places[goes_on]
    is_usual[left] = False
    unusual_rows = rows[~is_usual]
    which, starts = map(np.concatenate, zip(*found, strict=True))
    in_usual_row = ~np.isin(rows[which], unusual_rows)
    starts, firsts = np.unique(starts[in_usual_row], return_index=True)
    which = which[in_usual_row][firsts]
    return text.replaced(starts, starts + sizes[which], _as_properties(suspects["stand_in"].take(which))), unusual_rows


def _hide_in(events: Events, column: str, sought: pa.RecordBatch) -> None:
    text, field = Spans(events[column]), BY_COLUMN[column]
    suspects, places = _suspects(text, sought)
    if len(suspects) and field.kind is Kind.JSON:
        events[column], unusual_rows = _replace_properties(text, suspects, places)
        suspects = suspects.filter(np.isin(suspects["row"].to_numpy(), unusual_rows))
    hidden: Hidden = defaultdict(dict)
    for row, value, stand_in in zip(*(suspects[name].to_pylist() for name in _HIDDEN.names), strict=True):
        hidden[row].setdefault(value, stand_in)
    rewrite = _in_entities if field.kind is Kind.JSON else partial(_in_text, field.limit or 0)
    texts = zip(hidden, events[column].take(pa.array(hidden.keys(), pa.int64())).to_pylist(), strict=True)
    replace_rows(events, column, {row: rewrite(old, hidden[row]) for row, old in texts if old})


def hide_copies(events: Events, originals: dict[str, pa.Array], hidden: Hidden) -> None:
    """Hides copies of what `hidden` holds, and of the values that columns held before they were rewritten."""
    sought = _sought(events, originals, hidden)
    columns = [name for name in SEARCHED if name not in originals and events[name].null_count < events.size]
    # Trackers put their ids in `contexts` too, so it is searched alone. A copy anywhere else is rare.
    if "contexts" in columns:
        columns.remove("contexts")
        _hide_in(events, "contexts", sought)
    if columns:
        suspects, _ = _suspects(Spans(joined(*(events[name] for name in columns))), sought)
        for name in columns if len(suspects) else ():
            _hide_in(events, name, suspects)
    _spellings.cache_clear()  # values can be of any size, so none outlives its batch
