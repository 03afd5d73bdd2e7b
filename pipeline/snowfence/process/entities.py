"""Reading and validating self-describing JSON. The rules of Snowplow's two envelopes are built in."""

import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from snowfence.adapters.tracker import CONTEXTS, UNSTRUCT_EVENT, envelope_addition
from snowfence.enrich.batch import Events
from snowfence.formats.b64 import decode_base64
from snowfence.formats.jsontext import parse_json
from snowfence.iglu import SchemaKey, Schemas
from snowfence.iglu.pruning import Places
from snowfence.iglu.schema import Schema
from snowfence.iglu.shapes import SMALL_NUMBER
from snowfence.model.fields import BY_COLUMN
from snowfence.model.outcomes import BadInput, Problem

_VALIDATION_INFO = "iglu:com.snowplowanalytics.iglu/validation_info/jsonschema/1-0-0"
_OWN_SCHEMA = re.compile(rb'"schema":"(iglu:[^"]+)"')
_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/_=\r\n-]")
_encode, _encode_into = msgspec.json.encode, msgspec.json.Encoder().encode_into

_Checks = dict[str, Callable[[Any], bool]]  # by schema


class _Entity(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    schema: str
    data: Any


class _Invalid(NamedTuple):
    entity: _Entity
    places: Places


class _Contexts(msgspec.Struct, gc=False):
    schema: str
    data: list[_Entity]


class _Unstruct(msgspec.Struct, gc=False):
    schema: str
    data: _Entity


def _shallow_decoder(many: bool, levels: int = 6) -> Callable[[str | bytes], Any]:
    """Returns a decoder that reads nearly every envelope in one pass.

    Its type bounds the nesting and the size of numbers, so what it accepts needs no other check of either.
    """
    small = msgspec.Meta(ge=-SMALL_NUMBER, le=SMALL_NUMBER)
    scalar: Any = str | Annotated[int, small] | Annotated[float, small] | bool | None
    data = scalar
    for _ in range(levels):
        data = scalar | list[data] | dict[str, data]  # type: ignore[valid-type]
    options: dict[str, Any] = {"gc": False, "forbid_unknown_fields": True}
    entity = msgspec.defstruct("Entity", [("schema", str), ("data", data)], **options)
    held = list[entity] if many else entity  # type: ignore[valid-type]
    return msgspec.json.Decoder(msgspec.defstruct("Envelope", [("schema", str), ("data", held)], **options)).decode


class _Envelope(NamedTuple):
    type: type
    decode_shallow: Callable[[str | bytes], Any]
    written_as: str
    holds: str


_ENVELOPES = {
    "contexts": _Envelope(_Contexts, _shallow_decoder(True), CONTEXTS, "an array of `schema` and `data` pairs"),
    "unstruct_event": _Envelope(_Unstruct, _shallow_decoder(False), UNSTRUCT_EVENT, "one `schema` and `data` pair"),
}


def _unseen(data: Any) -> bool:
    return False


class Entities:
    """Validates the entities of one batch, and renames those whose schema is superseded.

    An invalid entity fails its event. What is written of it, for the incomplete event, is only its valid part.
    """

    def __init__(self, schemas: Schemas, events: Events) -> None:
        self._schemas, self._events = schemas, events
        self._superseded: dict[int, dict[str, str]] = {}
        self._validated: set[int] = set()  # the ids of arrays in `derived`
        self.unreadable: set[int] = set()  # rows whose text is not JSON at all
        self.event_schemas: list[str | None] = [None] * events.size  # of each `unstruct_event` that names one

    def read_sent(self, names: set[str]) -> None:
        """Fills the two JSON columns that trackers send. `names` are the parameters that occur in the batch."""
        for column in _ENVELOPES:
            if not names.isdisjoint(BY_COLUMN[column].params):
                self._events[column] = self._read(column)
        self._note_superseded()

    def check_derived(self, start: int) -> None:
        """Validates what enrichments have added to `derived` from `start` on."""
        derived = self._events.derived
        for step in range(start, len(derived)):
            texts = [text and self._read_derived(text, row) for row, text in enumerate(derived[step].to_pylist())]
            derived[step] = pa.array([text or None for text in texts], pa.string())
            self._validated.add(id(derived[step]))

    def finish_derived(self) -> None:
        """Our own entities need no validation, but the warehouse must still hear of their schemas."""
        self._note_superseded()
        for added in self._events.derived:
            if id(added) not in self._validated:
                for uri in set(_OWN_SCHEMA.findall(added.unique().buffers()[2] or b"")):
                    self._schemas.entity(uri.decode())

    def _read(self, column: str) -> pa.Array:
        """Validates one JSON column.

        Every event passes through this loop, so anything unusual is left to other methods.
        """
        _, decode, written_as, _ = _ENVELOPES[column]
        plain, encoded = BY_COLUMN[column].params
        single = column == "unstruct_event"
        written, ends = bytearray(), [0] * (self._events.size + 1)
        accepted: set[str] = set()
        invalid: list[_Invalid] = []
        usual_checks: _Checks = {}
        for row, params in enumerate(self._events.params):
            text = decode_base64(params[encoded]) if encoded in params else params.get(plain)
            if text is None:
                continue
            try:
                envelope, checks = decode(text), usual_checks
            except ValueError:
                envelope, checks = self._read_unusual(text, column, row), {}
                if envelope is None:
                    continue
            data = envelope.data
            if envelope.schema not in accepted or not data:
                if problem := _refuse(envelope, column):
                    self._events.fail(row, problem)
                    self._events.note_removed(row, column, _encode(envelope).decode())
                    continue
                accepted.add(envelope.schema)
            for entity in (data,) if single else data:
                if not checks.get(entity.schema, _unseen)(entity.data):
                    invalid += self._examine(entity, column, row, checks if checks is usual_checks else {})
            if invalid:
                envelope.data = data = self._without_invalid(data, invalid, column, row)
                invalid = []
                if not data:
                    continue
            if single:
                self.event_schemas[row] = data.schema
            if data:
                envelope.schema = written_as
            _encode_into(envelope, written, -1)
            ends[row + 1] = len(written)
        return _as_column(written, np.array(ends, np.int32))

    def _read_unusual(self, text: str | bytes, column: str, row: int) -> Any:
        value = text if isinstance(text, str) else text.decode(errors="replace")
        try:
            return msgspec.convert(parse_json(text, column), _ENVELOPES[column].type)
        except BadInput as bad:
            self.unreadable.add(row)
            encoded = self._events.params[row].get(BY_COLUMN[column].params[1], "")
            if _NOT_BASE64.search(encoded):  # which is read leniently, so it is blamed only now
                message = "The text is not base64. Check what sends it, and what passes it on."
                self._events.fail(row, Problem("not_base64", column, message, value=encoded))
            else:
                self._events.fail(row, *(msgspec.structs.replace(problem, value=value) for problem in bad.problems))
        except msgspec.ValidationError:
            message = f"The JSON is not an envelope that holds {_ENVELOPES[column].holds}. Correct the tracker."
            self._events.fail(row, Problem("not_entity", column, message, value=value))
        return None

    def _read_derived(self, text: str, row: int) -> bytes | None:
        try:
            entities = msgspec.convert(parse_json(f"[{text}]"), list[_Entity])
        except (BadInput, msgspec.ValidationError):
            message = "An enrichment gave something other than entities with `schema` and `data`. Correct it."
            self._events.fail(row, Problem("not_entity", "derived_contexts", message, value=text))
            return None
        invalid = [each for entity in entities for each in self._examine(entity, "derived_contexts", row, {})]
        if invalid:
            entities = self._without_invalid(entities, invalid, "derived_contexts", row)
        return _encode(entities)[1:-1]

    def _examine(
        self, entity: _Entity, column: str, row: int, checks: dict[str, Callable[[Any], bool]]
    ) -> list[_Invalid]:
        """Looks at an entity that may be invalid, superseded, or the first of its schema, whose check joins `checks`.

        Returns a list that holds the entity if it is invalid.
        """
        schema = self._schema(entity, column)
        if not schema.valid(entity.data):
            problems, places = schema.locate(entity.data, column)
            self._events.fail(row, *problems)
            return [_Invalid(entity, places)]
        if schema.uri == entity.schema:
            checks[entity.schema] = schema.is_plainly_valid
        else:
            self._superseded.setdefault(row, {})[entity.schema] = schema.uri
            entity.schema = schema.uri
        return []

    def _schema(self, entity: _Entity, column: str) -> Schema:
        return (self._schemas.event if column == "unstruct_event" else self._schemas.entity)(entity.schema)

    def _without_invalid(self, held: Any, invalid: list[_Invalid], column: str, row: int) -> Any:
        """Returns what an envelope holds, with each invalid entity cut down to its valid part or left out."""
        self._events.note_removed(row, column, _encode({"data": [each.entity for each in invalid]}).decode())
        lost = set()
        for entity, places in invalid:
            schema = self._schema(entity, column)
            entity.data = schema.valid_part(entity.data, places)
            if entity.data is None:
                lost.add(id(entity))
            else:
                self._examine(entity, column, row, {})
        if isinstance(held, list):
            return [entity for entity in held if id(entity) not in lost]
        if SchemaKey.parse(held.schema):
            self.event_schemas[row] = held.schema  # so the event keeps its name, even if it loses its data
        return None if lost else held

    def _note_superseded(self) -> None:
        if not self._superseded:
            return
        texts: list[bytes | None] = [None] * self._events.size
        for row, pairs in self._superseded.items():
            notes = [{"originalSchema": sent, "validatedWith": used.rpartition("/")[2]} for sent, used in pairs.items()]
            texts[row] = _encode([_Entity(_VALIDATION_INFO, note) for note in notes])[1:-1]
        self._events.derived.insert(0, pa.array(texts, pa.string()))


def _as_column(written: bytearray, ends: np.ndarray) -> pa.Array:
    """Texts that were written end to end, without a copy. A row that has none has 0 for its end."""
    present, offsets = np.packbits(ends[1:] > 0, bitorder="little"), np.maximum.accumulate(ends)
    return pa.Array.from_buffers(pa.string(), len(ends) - 1, [*map(pa.py_buffer, (present, offsets, written))])


def _refuse(envelope: _Contexts | _Unstruct, column: str) -> Problem | None:
    addition = envelope_addition(envelope.schema, column)
    if addition is None:
        message = f"The envelope's schema is not Snowplow's {column} 1-0-*. Correct the tracker."
        return Problem("wrong_envelope", column, message, value=envelope.schema)
    if not envelope.data and addition == 0:
        return Problem("empty_contexts", column, "contexts 1-0-0 may not be empty. Send none, or use 1-0-1.")
    return None
