"""Finding the schema that a URI names, with the same answer for every worker of a run."""

import os
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec

from snowfence.iglu.documents import parse_document, tidy
from snowfence.iglu.keys import ENTITY, EVENT, SchemaKey
from snowfence.iglu.locations import Ranked, open_location
from snowfence.iglu.problems import MAX_VALUE, Fault
from snowfence.iglu.registries import Folder, Overlay, Registry
from snowfence.iglu.schema import Schema
from snowfence.iglu.shapes import Node
from snowfence.model.errors import SnowfenceError
from snowfence.remote.concurrency import concurrently
from snowfence.storage import Store

MISS_SECONDS = 60.0
MAX_MISSES = 10_000
MAX_PINNED_MISSES = 500
_FETCHES_AT_ONCE = 16
_MAX_PART = 240  # no file has a longer name
_NAMED, _SUPERSEDING, _USED, _INCOMPLETE = "schemas", "superseding", "used", "unpinned-misses"
_BAD_URI = (
    "The schema's name is not an Iglu URI such as iglu:com.acme/cart/jsonschema/1-0-0. "
    "Correct the tracker, and recover these events with a rule that sets the name."
)


class Use(NamedTuple):
    """A schema that needs a typed column."""

    source: str  # ENTITY or EVENT
    uri: str
    document: Node
    gaps: bool = False  # values may be emptied after validation, so no field can be required


def used_schemas(pins: Store) -> Iterator[Use]:
    """Yields what a run's workers passed through `Schemas.entity` and `Schemas.event`."""
    return (msgspec.json.decode(pins.read(name), type=Use) for name, _ in _pin_names(pins, _USED))


def pinned_miss(pin: str, data: bytes) -> str | None:
    """Returns the URI of a schema, if the pin says that no registry had it."""
    return f"iglu:{pin.removeprefix(f'{_NAMED}/')}" if pin.startswith(f"{_NAMED}/") and not data else None


def without_misses(pins: Mapping[str, bytes], uris: Container[str | None]) -> dict[str, bytes]:
    """Returns pins that no longer name these missing schemas, and that say so to `Schemas.stale_pins`."""
    kept = {pin: data for pin, data in pins.items() if pinned_miss(pin, data) not in uris}
    return kept if len(kept) == len(pins) else kept | {_INCOMPLETE: b""}


def _pin_names(pins: Store, folder: str) -> Iterator[tuple[str, SchemaKey]]:
    for entry in pins.list(folder):
        if key := SchemaKey.parse("iglu:" + "/".join(entry.name.split("/")[-4:])):
            yield entry.name, key


class _Found(dict[str, Schema]):
    """Keeps the schemas that exist, so that asking for one again never enters Python."""

    def __init__(self, resolve: Callable[[str], Schema]) -> None:
        self._resolve = resolve

    def __missing__(self, uri: str) -> Schema:
        schema = self._resolve(uri)
        if not schema.fault or schema.fault.code not in ("schema_not_found", "bad_schema_uri"):
            self[uri] = schema
        return schema


class Schemas:
    """Searches `overlay` (documents by URI), then each location in order, then the built-in schemas.

    `get(uri)` never returns None. `entity(uri)` and `event(uri)` also note in the pins that the schema needs a column,
    unless `admit` gives a reason why it can have none.
    """

    def __init__(
        self,
        locations: Sequence[str],
        pins: Store | None = None,
        cache: Store | None = None,
        overlay: Mapping[str, Any] | None = None,
        admit: Callable[[Use], str | None] = lambda use: None,
    ) -> None:
        self._named = [open_location(os.fspath(location), cache) for location in locations]
        built_in = Folder(str(files("snowfence.schemas")), "the built-in schemas")
        self._groups = [[Ranked(Overlay(overlay))] if overlay else [], *self._named, [Ranked(built_in)]]
        self._pins, self._pinned_misses = pins, 0
        self._misses: dict[str, tuple[float, Schema]] = {}
        self.gaps = False  # set by whatever empties values after validation
        self._admit = admit
        self.get: Callable[[str], Schema] = _Found(self._resolve).__getitem__
        self.entity: Callable[[str], Schema] = _Found(partial(self._use, ENTITY)).__getitem__
        self.event: Callable[[str], Schema] = _Found(partial(self._use, EVENT)).__getitem__

    def registries(self) -> list[Registry]:
        """Returns the registries that the user named."""
        return [ranked.registry for group in self._named for ranked in group]

    def describe(self) -> list[dict[str, Any]]:
        """Returns the registries that the user named, without secrets."""
        return [
            {"registry": ranked.registry.name, "priority": ranked.priority, "vendor_prefixes": list(ranked.prefixes)}
            for group in self._named
            for ranked in group
        ]

    def keys(self) -> list[SchemaKey]:
        """Returns every schema of the registries that can be listed, in order. A static HTTP registry cannot."""
        return sorted({key for group in self._groups for ranked in group for key in ranked.registry.keys()})  # noqa: SIM118

    def written(self, key: SchemaKey) -> Schema:
        """Returns exactly that version of a schema, even if another supersedes it."""
        return self._compile(key, self._pinned(_NAMED, key))

    def stale_pins(self) -> bool:
        """Returns whether any pinned schema would resolve differently today."""
        if (pins := self._pins) is None:
            return False
        return bool(pins.stat(_INCOMPLETE)) or any(
            pins.read(name) != self._fetch(folder, key, afresh=True)
            for folder in (_NAMED, _SUPERSEDING)
            for name, key in _pin_names(pins, folder)
        )

    def pin_ahead(self, earlier: Store) -> None:
        """Pins, all at once, today's copies of the schemas that an earlier run used. This run will likely need them."""

        def fetch(key: SchemaKey) -> bytes:
            with suppress(SnowfenceError):  # the trouble is only this run's if an event names the schema
                return self._fetch(_NAMED, key)
            return b""

        keys = sorted({key for _, key in _pin_names(earlier, _USED)})
        for key, data in zip(keys, concurrently(fetch, keys, _FETCHES_AT_ONCE), strict=True):
            if data and self._pins:
                self._pins.create(f"{_NAMED}/{key.path}", data)

    def _order(self, key: SchemaKey) -> list[Registry]:
        return [ranked.registry for group in self._groups for ranked in sorted(group, key=lambda r: r.rank(key.vendor))]

    def _fetch(self, folder: str, key: SchemaKey, *, afresh: bool = False) -> bytes:
        """Returns a schema or, from the same registry, the one that supersedes it. Empty if there is none."""
        for registry in self._order(key):
            if (data := registry.read(key, afresh=afresh)) is not None:
                if folder == _SUPERSEDING:
                    successor = _successor(key, _parsed(data) or {})
                    data = registry.read(successor, afresh=afresh) if successor else None
                return b"" if data is None else tidy(data)
        return b""

    def _pinned(self, folder: str, key: SchemaKey) -> bytes:
        if not key.vendor.strip(".") or max(map(len, key[:3])) > _MAX_PART:
            return b""
        if (pins := self._pins) is None:
            return self._fetch(folder, key)
        name = f"{folder}/{key.path}"
        with suppress(FileNotFoundError):
            return pins.read(name)
        if not (data := self._fetch(folder, key)):
            self._pinned_misses += 1
            if self._pinned_misses == MAX_PINNED_MISSES + 1:
                pins.create(_INCOMPLETE, b"")
            if self._pinned_misses > MAX_PINNED_MISSES:
                return data
        return data if pins.create(name, data) else pins.read(name)

    def _compile(self, key: SchemaKey, data: bytes) -> Schema:
        if not data:
            places = ", ".join(registry.name for registry in self._order(key))
            remedy = "Publish it" if self._named else "Name a registry that has it with --schemas"
            return _not_found(key, f"The schema was not found in {places}. {remedy}")
        try:
            document = parse_document(data)
        except ValueError as error:
            return Schema.invalid(key.uri, str(error))
        return Schema.compile(key.uri, document, lambda other: _parsed(self._pinned(_NAMED, other)))

    def _resolve(self, uri: str) -> Schema:
        if (miss := self._misses.get(uri)) and time.monotonic() < miss[0]:
            return miss[1]
        if (key := SchemaKey.parse(uri)) is None:
            return Schema(uri, None, Fault("bad_schema_uri", _BAD_URI, value=str(uri)[:MAX_VALUE]))
        schema = self._superseded(key, self.written(key))
        if schema.fault and schema.fault.code == "schema_not_found" and len(uri) <= MAX_VALUE:
            if len(self._misses) >= MAX_MISSES:
                self._misses.clear()
            self._misses[uri] = (time.monotonic() + MISS_SECONDS, schema)
        return schema

    def _superseded(self, key: SchemaKey, schema: Schema) -> Schema:
        if schema.document is None or schema.document.get("$supersededBy") is None:
            return schema
        if (successor := _successor(key, schema.document)) is None:
            return Schema.invalid(key.uri, "`$supersededBy` must name a later version, as in 1-0-1", schema.document)
        if data := self._pinned(_SUPERSEDING, key):
            return self._compile(successor, data)
        cause = f"The schema is superseded by {successor.version}, which was not found in the same registry."
        return _not_found(key, f"{cause} Publish it there")

    def _use(self, source: str, uri: str) -> Schema:
        schema = self.get(uri)
        if schema.fault or schema.document is None:
            return schema
        use = Use(source, schema.uri, schema.document, self.gaps)
        if refusal := self._admit(use):
            return Schema(schema.uri, schema.document, Fault("table_full", refusal))
        if self._pins and not self._pins.stat(name := f"{_USED}/{source}/{uri.removeprefix('iglu:')}"):
            self._pins.put(name, msgspec.json.encode(use))
        return schema


def _not_found(key: SchemaKey, advice: str) -> Schema:
    fault = Fault("schema_not_found", f"{advice}, then run `snowfence recover`.", for_author=f"{advice}.")
    return Schema(key.uri, None, fault)


def _parsed(data: bytes) -> Node | None:
    with suppress(ValueError):
        return parse_document(data)
    return None


def _successor(key: SchemaKey, document: Node) -> SchemaKey | None:
    successor = SchemaKey.parse(f"iglu:{key.family}/{document.get('$supersededBy')}")
    return successor if successor and successor > key else None
