"""What a schema's data looks like to a typed column, and the bounds that such columns put on it."""

from decimal import Decimal
from enum import StrEnum
from typing import Any
from urllib.parse import unquote

import msgspec

Node = dict[str, Any]

_MAX_DEPTH = 14  # BigQuery nests 15 levels, of which the column is one
_MAX_STEPS = 50_000  # branches that refer to branches can multiply without end
_INT64 = {"minimum": -(2**63), "maximum": 2**63 - 1}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}


class Kind(StrEnum):
    """BigQuery's names, but for ARRAY, which it calls a mode."""

    STRING = "STRING"
    BOOL = "BOOL"
    INT64 = "INT64"
    NUMERIC = "NUMERIC"  # a number known to have at most 28 digits before the point and 9 after
    FLOAT64 = "FLOAT64"
    DATE = "DATE"
    TIMESTAMP = "TIMESTAMP"
    JSON = "JSON"
    RECORD = "RECORD"
    ARRAY = "ARRAY"


_NUMBERS = {Kind.INT64, Kind.NUMERIC, Kind.FLOAT64}
_TEXTS = {Kind.STRING, Kind.DATE, Kind.TIMESTAMP}


class Shape(msgspec.Struct, frozen=True):
    kind: Kind | None  # None where null is the only value
    nullable: bool = False
    properties: dict[str, "Shape"] = {}
    required: frozenset[str] = frozenset()
    item: "Shape | None" = None  # None in an array that does not describe its items
    certain: bool = True  # False for a property that only some branches declare: others may send anything


ANYTHING = Shape(Kind.JSON, nullable=True)

# Most properties are one of these. The keywords are those that could make such a type's shape differ.
_PLAIN = {"string": Shape(Kind.STRING), "boolean": Shape(Kind.BOOL), "integer": Shape(Kind.INT64)}
_SHAPING = frozenset({"allOf", "oneOf", "anyOf", "format"})


def shape_of(document: Node) -> Shape:
    """Returns the shape of a valid schema's data.

    A document that lists properties describes an object, whatever it omits.
    """
    folder = _Folder(document)
    root = folder.flatten(document)
    return folder.shape({"type": ["object", "null"]} | root if "properties" in root else root, 0)


def _both(first: Node, second: Node) -> Node:
    """Returns one node that admits at least the values that two nodes admit together."""
    merged = second | first
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = theirs | {key: _both(node, theirs.get(key, {})) for key, node in ours.items()}
    if "required" in first and "required" in second:
        merged["required"] = first["required"] + second["required"]
    return merged


def _either(first: Shape, second: Shape) -> Shape:
    nullable, certain = first.nullable or second.nullable, first.certain and second.certain
    kinds = {first.kind, second.kind}
    if None in kinds:
        return msgspec.structs.replace(second if first.kind is None else first, nullable=nullable, certain=certain)
    if kinds == {Kind.RECORD}:
        ours, theirs = first.properties, second.properties
        properties = {key: msgspec.structs.replace(shape, certain=False) for key, shape in (ours | theirs).items()}
        properties |= {key: _either(shape, theirs[key]) for key, shape in ours.items() if key in theirs}
        return Shape(Kind.RECORD, nullable, properties, first.required & second.required, certain=certain)
    if kinds == {Kind.ARRAY}:
        return Shape(
            Kind.ARRAY, nullable, item=first.item and second.item and _either(first.item, second.item), certain=certain
        )
    widest = Kind.FLOAT64 if kinds <= _NUMBERS else Kind.STRING if kinds <= _TEXTS else Kind.JSON
    return Shape(first.kind if len(kinds) == 1 else widest, nullable, certain=certain)


def _is_decimal(node: Node) -> bool:
    if "enum" in node:
        steps = bounds = [value for value in node["enum"] if type(value) in (int, float)]
    elif {"multipleOf", "minimum", "maximum"} <= node.keys():
        steps, bounds = [node["multipleOf"]], [node["minimum"], node["maximum"]]
    else:
        return False
    return all(abs(bound) < 1e28 for bound in bounds) and all(
        int(Decimal(str(step)).as_tuple().exponent) >= -9 for step in steps
    )


class _Folder:
    def __init__(self, document: Node) -> None:
        self._document, self._steps = document, 0

    def flatten(self, node: Node, hops: int = 0) -> Node:
        """Returns `node` with its local reference followed and its `allOf` merged in."""
        self._steps += 1
        if hops > _MAX_DEPTH or self._steps > _MAX_STEPS:
            return {}
        if "$ref" in node:
            return self.flatten(self._target(node["$ref"]), hops + 1)
        merged = {key: value for key, value in node.items() if key != "allOf"}
        for branch in node.get("allOf", ()):
            merged = _both(merged, self.flatten(branch, hops + 1))
        return merged

    def _target(self, reference: str) -> Node:
        node: Any = self._document if reference.startswith("#/") else {}
        for step in unquote(reference).split("/")[1:]:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node if isinstance(node, dict) else {}

    def shape(self, node: Node, depth: int, folds: int = 0) -> Shape:
        if "$ref" in node or folds > _MAX_DEPTH:  # Snowplow's loaders do not type what a property refers to
            return ANYTHING
        kind = node.get("type")
        if isinstance(kind, str) and kind in _PLAIN and _SHAPING.isdisjoint(node) and self._steps < _MAX_STEPS:
            self._steps += 1
            return _PLAIN[kind]
        node = self.flatten(node)
        if keyword := next((keyword for keyword in ("oneOf", "anyOf") if keyword in node), None):
            branches = [self.flatten(branch) for branch in node.pop(keyword)]
            folded, *others = (self.shape(_both(node, branch), depth, folds + 1) for branch in branches)
            for other in others:
                folded = _either(folded, other)
            return folded
        types = node.get("type") or [_JSON_TYPES.get(type(value), "any") for value in node.get("enum", ())]
        types = {types} if isinstance(types, str) else set(types)
        if not types:
            return ANYTHING
        nullable = "null" in types and None in node.get("enum", [None])
        return msgspec.structs.replace(self._typed(types - {"null"}, node, depth), nullable=nullable)

    def _typed(self, types: set[str], node: Node, depth: int) -> Shape:
        match sorted(types):
            case []:
                return Shape(None)
            case ["object"] if depth < _MAX_DEPTH and (node.get("properties") or _is_closed(node)):
                properties = {key: self.shape(child, depth + 1) for key, child in node.get("properties", {}).items()}
                return Shape(Kind.RECORD, properties=properties, required=frozenset(node.get("required", ())))
            case ["array"] if depth < _MAX_DEPTH:
                items = node.get("items")
                item = self.shape(items, depth) if isinstance(items, dict) else None
                # No column holds arrays of arrays.
                return Shape(
                    Kind.ARRAY, item=Shape(Kind.JSON, item.nullable) if item and item.kind is Kind.ARRAY else item
                )
            case ["string"]:
                return Shape({"date-time": Kind.TIMESTAMP, "date": Kind.DATE}.get(node.get("format", ""), Kind.STRING))
            case ["boolean"]:
                return Shape(Kind.BOOL)
            case ["integer"]:
                return Shape(Kind.INT64)
            case ["number"] | ["integer", "number"]:
                return Shape(Kind.NUMERIC if _is_decimal(node) else Kind.FLOAT64)
        return Shape(Kind.JSON)


def _is_closed(node: Node) -> bool:
    return node.get("additionalProperties") is False and not node.get("patternProperties")


# Each tries first a test that usual values pass cheaply: comparing with a huge bound is slow, and so is calling Python.
_USUAL_YEARS: dict[Kind | None, Node] = {Kind.DATE: {"pattern": "^[1-9]"}, Kind.TIMESTAMP: {"pattern": "^[1-8]"}}
_BOUNDS: dict[Kind | None, Node] = {
    Kind.INT64: _INT64,
    Kind.FLOAT64: {"anyOf": [{"not": {"type": "integer"}}, _INT64, {"minimum": -1.797e308, "maximum": 1.797e308}]},
    **{kind: {"anyOf": [usual, {"format": "loadable-time"}]} for kind, usual in _USUAL_YEARS.items()},
}
SMALL_NUMBER = 9 * 10**18  # A number of at most this size, whole or not, is within its bounds.


def bounds_of(shape: Shape, *, quick: bool = False) -> Node:
    """Returns a schema that refuses the values of this shape that no column of its type can hold.

    A `quick` one has no bounds on numbers, and refuses every time in an unusual year.
    """
    if shape.item and (items := bounds_of(shape.item, quick=quick)):
        return {"items": items}
    children = {key: bounds_of(child, quick=quick) for key, child in shape.properties.items()}
    if properties := {key: bounds for key, bounds in children.items() if bounds}:
        return {"properties": properties}
    return (_USUAL_YEARS if quick else _BOUNDS).get(shape.kind, {})
