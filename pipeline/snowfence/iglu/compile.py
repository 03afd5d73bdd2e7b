"""From a schema as its author wrote it to a validator that follows Snowplow's rules."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import urldefrag

import jsonschema_rs

from snowfence.iglu.java_regex import translate
from snowfence.iglu.keys import SchemaKey
from snowfence.iglu.patterns import TimedPattern, is_linear
from snowfence.iglu.shapes import Node, bounds_of, shape_of

TIMED_PATTERN, UNRESOLVED_REF = "snowfencePattern", "snowfenceUnresolved"
Lookup = Callable[[SchemaKey], Node | None]

_NATIVE_FORMATS = {name: name for name in ("date-time", "date", "email", "hostname", "ipv4", "ipv6")}
_NATIVE_FORMATS["ip-address"] = "ipv4"
_COLORS = "aqua|black|blue|fuchsia|gray|green|lime|maroon|navy|olive|orange|purple|red|silver|teal|white|yellow"
# A pattern costs far less than a call into Python.
_FORMAT_PATTERNS = {
    "uuid": "^[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}$",
    "uri": r"^[a-zA-Z][a-zA-Z0-9+.\-]*:[!#-;=?-\[\]_a-z~]*$",
    "time": r"^(?:[01][0-9]|2[0-3]):[0-5][0-9]:(?:[0-5][0-9]|60)(?:\.[0-9]+)?$",
    "color": rf"^(?:#?(?:[0-9a-fA-F]{{3}}){{1,2}}|rgb\((?: *[0-9]{{1,3}}%? *,){{2}} *[0-9]{{1,3}}%? *\)|{_COLORS})$",
    "phone": r"^\+(?:[0-9] ?){6,14}[0-9]$",
    "alpha": "^(?:[a-zA-Z]+)$",
    "alphanumeric": "^(?:[a-zA-Z0-9]+)$",
    "utc-millisec": r"^(?:[0-9]+(?:\.[0-9]+)?)$",
    "style": "^(?:[^:;]+:[^;]+;?)+ *$",
}
FORMAT_OF_PATTERN = {pattern: name for name, pattern in _FORMAT_PATTERNS.items()}

_NAMED_CHILDREN = ("properties", "patternProperties", "definitions", "$defs", "dependencies")
_NOT_SCHEMAS = ("enum", "default", "examples", "self")
_DRAFT_4 = "http://json-schema.org/draft-04/schema"
_IGLU_URL = re.compile(r"https?://.*/schemas/((?:[^/]+/){3}[^/]+)")


class _Unresolved:
    def __init__(self, parent: object, reference: str, path: object) -> None:
        self._reference = reference

    def validate(self, value: Any) -> None:
        raise ValueError(self._reference)


def _loadable_time(text: str) -> bool:
    """Returns whether a well-formed date or time lies in the years 1 to 9999, in UTC."""
    try:
        moment = datetime.fromisoformat(re.sub(r":60(?=[.Z+-])", ":59", text.upper()))
        return moment.tzinfo is None or bool(moment.astimezone(UTC))
    except (ValueError, OverflowError):
        return False


_FORMAT_HOOKS = {"loadable-time": _loadable_time}
_KEYWORD_HOOKS = {TIMED_PATTERN: TimedPattern, UNRESOLVED_REF: _Unresolved}


class Compiled:
    """Raises ValueError for an invalid schema. `lookup` finds those that it refers to: no reference is ever fetched."""

    def __init__(self, document: Node, lookup: Lookup) -> None:
        self._lookup, self._referred = lookup, dict[str, Node]()
        self._base = str(document.get("id", ""))
        self.patterns: dict[str, str] = {}  # as compiled, and as written
        self.unresolved: list[str] = []
        self.backtracks_on_keys = self._has_references = False

        self._rewritten = self._rewrite(document)
        self.rules = self._validator(self._rewritten)
        self._shape = shape_of(document)
        self._must_be_object = bool(self._shape.properties) and document.get("type") != "object"

    @cached_property
    def bounds(self) -> jsonschema_rs.Draft4Validator:
        """Refuses the values that the schema allows but its columns cannot hold."""
        return self._validator(self._bounds(quick=False))

    def is_valid(self, data: Any) -> bool:
        return self.rules.is_valid(data) and self.bounds.is_valid(data)

    def quick_check(self) -> Callable[[Any], bool]:
        """Returns the function that `Schema.is_plainly_valid` describes."""
        bounds, rules = self._bounds(quick=True), self.rules
        if not bounds:
            return rules.is_valid
        if self._has_references:  # A reference could carry a bound to a place that it is not meant for.
            apart = self._validator(bounds)
            return lambda data: rules.is_valid(data) and apart.is_valid(data)
        return self._validator(_bounded(self._rewritten, bounds)).is_valid

    def _bounds(self, *, quick: bool) -> Node:
        bounds = bounds_of(self._shape, quick=quick)
        if self._must_be_object:
            return bounds | {"type": ["object", "null"] if self._shape.nullable else "object"}
        return bounds

    def _validator(self, schema: Node) -> jsonschema_rs.Draft4Validator:
        fancy = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000)
        # A validator that may call into Python is slower on all data, so it gets only the hooks that it uses.
        text = json.dumps([schema, self._referred])
        formats: dict[str, Any] = {name: hook for name, hook in _FORMAT_HOOKS.items() if name in text}
        keywords: dict[str, Any] = {name: hook for name, hook in _KEYWORD_HOOKS.items() if name in text}
        return jsonschema_rs.Draft4Validator(
            schema,
            validate_formats=True,
            formats=formats or None,
            keywords=keywords or None,
            pattern_options=fancy if self.backtracks_on_keys else jsonschema_rs.RegexOptions(),
            retriever=self._referred.__getitem__,
        )

    def _rewrite(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._rewrite(item) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str) and not self._can_follow(reference):
            self.unresolved.append(reference)
            return {UNRESOLVED_REF: reference}
        self._has_references |= reference is not None
        rewritten = {}
        for key, value in node.items():
            if key in _NAMED_CHILDREN and isinstance(value, dict):
                spell = self._key_pattern if key == "patternProperties" else str
                rewritten[key] = {spell(name): self._rewrite(child) for name, child in value.items()}
            elif key != "$schema":
                rewritten[key] = value if key in _NOT_SCHEMAS else self._rewrite(value)
        if isinstance(node.get("pattern"), str):
            self._rewrite_pattern(rewritten)
        if isinstance(node.get("format"), str):
            _rewrite_format(rewritten)
        return rewritten

    def _rewrite_pattern(self, node: Node) -> None:
        written = node.pop("pattern")
        if is_linear(translated := translate(written, linear=True)):
            node["pattern"], self.patterns[translated] = translated, written
        else:
            node[TIMED_PATTERN] = written

    def _key_pattern(self, written: str) -> str:
        self.backtracks_on_keys |= not is_linear(translated := translate(written, linear=True))
        return translated

    def _can_follow(self, reference: str) -> bool:
        address = urldefrag(reference).url
        if address in ("", _DRAFT_4, urldefrag(self._base).url) or address in self._referred:
            return True
        match = _IGLU_URL.fullmatch(address)
        key = SchemaKey.parse(f"iglu:{match[1]}" if match else address)
        if key is None or (document := self._lookup(key)) is None:
            return False
        self._referred[address] = {}  # it may refer back
        self._referred[address] = self._rewrite(document)
        return True


def _rewrite_format(node: Node) -> None:
    name = node.pop("format")
    if name in _NATIVE_FORMATS:
        node["format"] = _NATIVE_FORMATS[name]
    elif name in _FORMAT_PATTERNS and "pattern" not in node:
        node["pattern"] = _FORMAT_PATTERNS[name]
    elif name in _FORMAT_PATTERNS and isinstance(node.get("allOf", []), list):
        node["allOf"] = [*node.get("allOf", ()), {"pattern": _FORMAT_PATTERNS[name]}]


def _bounded(node: Node, bounds: Node) -> Node:
    """Returns `node` with each bound beside the rules for the same value, so that the data is walked once."""
    node, rest = dict(node), dict(bounds)
    if "properties" in rest and rest["properties"].keys() <= node.get("properties", {}).keys():
        inner = {key: _bounded(node["properties"][key], bound) for key, bound in rest.pop("properties").items()}
        node["properties"] = node["properties"] | inner
    if "items" in rest and isinstance(node.get("items"), dict):
        node["items"] = _bounded(node["items"], rest.pop("items"))
    return node | {"allOf": [*node.get("allOf", ()), rest]} if rest else node
