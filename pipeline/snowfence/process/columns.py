"""From parameters to typed columns, a whole batch at a time."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from snowfence.adapters.tracker import PARAMETERS
from snowfence.enrich.batch import NO_TEXT, Events, byte_lengths, clean_text, per_value, rows_where
from snowfence.enrich.values import replace_rows
from snowfence.model.fields import BY_COLUMN, FIELDS, FROM_REQUEST, Field, Kind
from snowfence.model.outcomes import Problem
from snowfence.model.records import Params
from snowfence.model.tables import TIME
from snowfence.process import values
from snowfence.process.events import RawEvent, id_from_key

MILLIS = pa.timestamp("ms", "UTC")
_SIZE = pa.struct([("width", pa.int32()), ("height", pa.int32())])


@dataclass(frozen=True, slots=True)
class _Reader:
    """`parse` is the rule. Values that `plain` picks are so sure to pass it that Arrow may `cast` them instead."""

    parse: Callable[[str], Any]
    type: pa.DataType
    plain: Callable[[pa.Array], pa.Array] | None = None
    cast: Callable[[pa.Array], pa.Array] | None = None


def _digits(most: int, text: pa.Array) -> pa.Array:
    digits, sizes = pc.ascii_is_decimal(text), byte_lengths(text)
    return digits if sizes.max() <= most else pc.and_(digits, pa.array(sizes <= most))


def _uuids(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, f"^{values.UUID}$")


def _plain_sizes(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, "^[0-9]{1,9}x[0-9]{1,9}$")


def _as_sizes(text: pa.Array) -> pa.Array:
    numbers = pc.split_pattern(text, "x").cast(pa.list_(pa.int32()))
    sides = [pc.list_element(numbers, side) for side in range(2)]
    return pa.StructArray.from_arrays(sides, type=_SIZE, mask=text.is_null())


_READERS = {
    Kind.INT: _Reader(values.integer, pa.int32(), partial(_digits, 9), lambda text: text.cast(pa.int32())),
    Kind.TIME: _Reader(values.millis, MILLIS, partial(_digits, 14), lambda text: text.cast(pa.int64()).cast(MILLIS)),
    Kind.UUID: _Reader(values.uuid, pa.string(), _uuids, pc.ascii_lower),
    Kind.DECIMAL: _Reader(values.decimal, pa.float64()),
    Kind.BOOL: _Reader(values.boolean, pa.bool_()),
    Kind.WIDTH: _Reader(values.size, _SIZE, _plain_sizes, _as_sizes),
}
_CHOICES = {"event": _Reader(values.event_type, pa.string()), "platform": _Reader(values.platform, pa.string())}
_HEIGHTS = {field.params: field.column for field in FIELDS if field.kind is Kind.HEIGHT}
_SENT = [field for field in FIELDS if field.params and field.kind not in (Kind.JSON, Kind.HEIGHT)]
_REQUIRED = {
    "event": "The event has no type in the parameter `e`. Set it in the tracker.",
    "v_collector": "The record does not name its collector's version. Check the collector, or set it with a rule.",
}
_CHECKED = [field for field in _SENT if field.kind in _READERS or field.column in (*_CHOICES, *_REQUIRED)]
_UNCHECKED = [field for field in _SENT if field not in _CHECKED]
_CHECKED_NAMES = {name for field in _CHECKED for name in field.params}


class Columns:
    """Fills a batch in two goes: first what can fail an event, and the bulky text once the rows have their order."""

    def __init__(self, params: Sequence[Params]) -> None:
        self.names = set().union(*params)

    def read_checked(self, raw: Sequence[RawEvent], events: Events) -> None:
        self._read_fields(raw, events, _CHECKED, _CHECKED_NAMES)
        for column, message in _REQUIRED.items():
            for row in rows_where(events[column].is_null()):
                if not any(problem.field == column for problem in events.problems.get(row, ())):
                    events.fail(row, Problem("missing", column, message))

    def read_rest(self, raw: Sequence[RawEvent], events: Events) -> None:
        self._read_fields(raw, events, _UNCHECKED, PARAMETERS - _CHECKED_NAMES)
        if not self.names <= PARAMETERS:
            events.irregular = pa.array([not PARAMETERS.issuperset(each) for each in events.params], pa.bool_())
        without_id = [row for row in rows_where(events["event_id"].is_null()) if "eid" not in raw[row].params]
        replace_rows(events, "event_id", {row: id_from_key(raw[row].key) for row in without_id})
        events["collector_tstamp"] = pa.array([event.record.time * 1000 for event in raw], TIME)
        events.headers = [event.request.headers for event in raw]

    def _read_fields(self, raw: Sequence[RawEvent], events: Events, fields: list[Field], names: Set[str]) -> None:
        present = list(self.names & names)
        by_name = pa.array(events.params, pa.struct([(name, pa.string()) for name in present]))
        events.param_columns |= {name: by_name.field(name) for name in present}
        for field in fields:
            choices = [events.param_columns[name] for name in reversed(field.params) if name in self.names]
            if field.column == "page_url":
                choices = [clean_text(text) for text in choices]  # an empty URL gives way to the referer
            if field.column in FROM_REQUEST and all(text.null_count for text in choices):
                seen = map(attrgetter(f"request.{FROM_REQUEST[field.column]}"), raw)
                choices.append(pa.array(list(seen), pa.string()))
            if choices:
                _read(events, field, pc.coalesce(*choices) if len(choices) > 1 else choices[0])


def _read(events: Events, field: Field, text: pa.Array) -> None:
    reader = _CHOICES.get(field.column) or _READERS.get(field.kind)
    if field.column == "user_ipaddress":
        text = _first_address(text)
    if reader is None:
        events[field.column] = clean_text(text)
        return
    typed = _typed(events, field.column, text, reader)
    if field.kind is Kind.WIDTH:
        events[field.column], events[_HEIGHTS[field.params]] = typed.flatten()
    else:
        events[field.column] = typed.cast(TIME) if field.kind is Kind.TIME else typed


def _first_address(text: pa.Array) -> pa.Array:
    if pc.match_substring_regex(text, "[, |]").true_count:
        return pc.replace_substring_regex(text, "(?s)[, |].*", "")
    return text


def _typed(events: Events, column: str, text: pa.Array, reader: _Reader) -> pa.Array:
    if not (reader.plain and reader.cast):
        return _parse_each(events, column, text, reader)
    plain = reader.plain(text)
    if not plain.false_count:
        return reader.cast(text)
    odd = _parse_each(events, column, pc.if_else(plain, NO_TEXT, text), reader)
    return pc.coalesce(reader.cast(pc.if_else(plain, text, NO_TEXT)), odd)


def _parse_each(events: Events, column: str, text: pa.Array, reader: _Reader) -> pa.Array:
    refused: dict[str, Problem] = {}

    def parse(value: str) -> Any:
        try:
            return reader.parse(value)
        except values.BadValue as bad:
            refused[value] = Problem(bad.code, column, bad.message, value=value)
            return None

    typed = per_value(text, parse, reader.type)
    if refused:
        bad_rows = pc.is_in(text, pa.array(list(refused), pa.string()))
        for row, value in zip(rows_where(bad_rows), text.filter(bad_rows).to_pylist(), strict=True):
            events.fail(row, refused[value])
            events.note_removed(row, column, value)
    return typed


def check_lengths(events: Events) -> None:
    for column, text in events.columns.items():
        limit = BY_COLUMN[column].limit
        # No text has more UTF-16 units than UTF-8 bytes, so nearly every column is cleared by its offsets.
        if limit is None or text.null_count == len(text) or (sizes := byte_lengths(text)).max() <= limit:
            continue
        for row in (sizes > limit).nonzero()[0].tolist():
            value = text[row].as_py() or ""
            if (length := len(value.encode("utf-16-le")) // 2) > limit:
                message = (
                    f"The value has {length} characters; the column holds {limit}. "
                    "Shorten it in the tracker, and recover these events with a truncate rule."
                )
                events.fail(row, Problem("too_long", column, message, value=value))
