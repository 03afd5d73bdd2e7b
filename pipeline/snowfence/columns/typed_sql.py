"""The DuckDB expression that turns one entity's JSON into its column's record."""

import json
from collections import Counter, defaultdict
from itertools import count
from typing import Any

from snowfence.columns.model import VERSION_FIELD, Column, Field, Origin
from snowfence.iglu.shapes import Kind
from snowfence.model.sql import literal

_PLAIN: dict[str, str] = {Kind.STRING: "VARCHAR", Kind.BOOL: "BOOLEAN", Kind.INT64: "BIGINT", Kind.FLOAT64: "DOUBLE"}
_DECIMAL = "DECIMAL(38, 9)"
_TYPES = _PLAIN | {
    Kind.DATE: "DATE",
    Kind.TIMESTAMP: "TIMESTAMPTZ",
    Kind.JSON: "JSON",
    Kind.NUMERIC: _DECIMAL,
    "BIGNUMERIC": _DECIMAL,
}
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = _DAY + r"[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)"
_YEARS = "TIMESTAMPTZ '0001-01-01 00:00:00+00' AND TIMESTAMPTZ '9999-12-31 23:59:59.999999+00'"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def named(value: str, name: str, expression: str) -> str:
    """Returns an expression in which `name` stands for a value that is computed once."""
    return f"invoke(lambda {name}: {expression}, {value})"


def sql_type(field: Field) -> str:
    if field.type == Kind.RECORD:
        kind = f"STRUCT({', '.join(f'{quoted(child.name)} {sql_type(child)}' for child in field.fields)})"
    else:
        kind = _TYPES.get(field.type, "VARCHAR")
    return f"{kind}[]" if field.repeated else kind


def _moment(text: str) -> str:
    """RFC 3339 allows a small `t` and `z`, and a leap second, which becomes the microsecond before it."""
    usual = rf"regexp_replace(upper({text}), ':60(\.\d+)?([Z+-])', ':59.999999\2')"
    return f"coalesce(TRY_CAST({text} AS TIMESTAMPTZ), TRY_CAST({usual} AS TIMESTAMPTZ))"


def _scalar(kind: str, value: str) -> str:
    """Returns a JSON value as `kind`, or null if that would change it. DuckDB's own casts round and coerce."""
    source, text = f"{value}::VARCHAR", f"({value} ->> '$')"
    number, decimal = f"TRY_CAST({source} AS DOUBLE)", f"TRY_CAST({source} AS {_DECIMAL})"
    match kind:
        case Kind.JSON:
            return value
        case Kind.STRING:
            return text
        case Kind.BOOL:
            test, result = f"{source} IN ('true', 'false')", f"{source} = 'true'"
        case Kind.INT64:
            test, result = rf"regexp_full_match({source}, '-?\d+(\.0+)?')", f"TRY_CAST({source} AS BIGINT)"
        case Kind.FLOAT64:
            test, result = f"json_type({value}) != 'BOOLEAN' AND isfinite({number})", number
        case Kind.NUMERIC | "BIGNUMERIC":
            test, result = f"{decimal}::VARCHAR::DOUBLE = {number}", decimal
        case Kind.DATE:
            test, result = f"regexp_full_match({text}, '{_DAY}') AND {text} >= '0001'", f"TRY_CAST({text} AS DATE)"
        case Kind.TIMESTAMP:
            result = _moment(text)
            test = f"regexp_full_match({text}, '{_MOMENT}') AND {result} BETWEEN {_YEARS}"
        case _:
            return "NULL::VARCHAR"
    return f"CASE WHEN {test} THEN {result} END"


def _readable_keys(record: Field) -> set[str]:
    """Returns the properties that can be read into a struct, whose keys must be printable and differ in
    more than case.
    """
    keys = {origin.key for field in record.fields for origin in field.origins}
    spellings = Counter(key.lower() for key in keys if key)
    return {key for key in keys if key and key.isprintable() and spellings[key.lower()] == 1}


def _is_object(value: str) -> str:
    return f"starts_with({value}::VARCHAR, '{{')"


def _parsed(data: str, structure: dict[str, Any]) -> str:
    return f"from_json({data}, {literal(json.dumps(structure, ensure_ascii=False))})"


class Converter:
    """`schema` is the expression that gives the entity's URI.

    DuckDB's JSON reader does all that it can by itself: that is several times quicker than looking at each value, and
    planning time doubles with each lambda inside another.
    """

    def __init__(self, column: Column, schema: str) -> None:
        self._column, self._schema, self._names = column, schema, (f"v{number}" for number in count())

    def convert(self, data: str) -> str:
        return self._record(self._column.field, data)

    def has_version(self, versions: list[str]) -> str:
        return f"{self._schema} IN ({', '.join(literal(f'iglu:{self._column.family}/{v}') for v in versions)})"

    def in_two_steps(self, data: str, read: str) -> tuple[str, str]:
        """Returns what a subquery must select as `read`, and the record made from it. This beats `convert`."""
        structure, packed = self._members(self._column.field, read, data)
        return _parsed(data, structure) if structure else "NULL", packed

    def _record(self, record: Field, data: str) -> str:
        structure, packed = self._members(record, read := next(self._names), data)
        return named(_parsed(data, structure), read, packed) if structure else packed

    def _members(self, record: Field, read: str, data: str) -> tuple[dict[str, Any], str]:
        """Returns what to ask of the JSON reader, and the record made from its answer, `read`."""
        uses = Counter(origin.key for field in record.fields for origin in field.origins)
        structure: dict[str, Any] = dict.fromkeys(sorted(_readable_keys(record)), "JSON")
        values = defaultdict[str, list[str]](list)
        for field in record.fields:
            for origin in field.origins:
                key = origin.key
                if key is not None and key in structure:
                    value = f"struct_extract({read}, {literal(key)})"
                    if uses[key] == 1 and (direct := self._direct(field, value)):
                        structure[key] = direct[0]
                        values[field.name].append(self._if_declared(origin, direct[1]))
                        continue
                else:
                    pointer = "$" if key is None else "/" + key.replace("~", "~0").replace("/", "~1")
                    value = f"nullif(json_extract({data}, {literal(pointer)}), 'null')"
                values[field.name].append(self._if_declared(origin, self._value(field, value)))
                if field.spill:
                    spill = next(sibling for sibling in record.fields if sibling.name.lower() == field.spill)
                    sent = f"CASE WHEN NOT {self._holds(field, value)} THEN {self._value(spill, value)} END"
                    values[spill.name].append(self._if_declared(origin, sent))
        if record is self._column.field and VERSION_FIELD not in values:
            values[VERSION_FIELD] = [f"{self._schema}[{len(f'iglu:{self._column.family}/') + 1}:]"]
        packed = ", ".join(f"{quoted(field.name)} := {_first(field, values[field.name])}" for field in record.fields)
        return structure, f"struct_pack({packed})"

    def _direct(self, field: Field, value: str) -> tuple[Any, str] | None:
        """Does what `_members` does, for a field whose JSON is not needed."""
        if field.spill:
            return None
        item = next(self._names) if field.repeated else value
        structure: Any
        if field.type == Kind.RECORD:
            keys = {origin.key for child in field.fields for origin in child.origins}
            if not keys or keys != _readable_keys(field):
                return None
            structure, packed = self._members(field, item, "")
            typed = f"CASE WHEN {item} IS NOT NULL THEN {packed} END"
        elif field.checked and field.type != Kind.STRING:
            return None
        elif field.type in _PLAIN:
            structure, typed = _PLAIN[field.type], item
        elif field.type in (Kind.DATE, Kind.TIMESTAMP):
            structure, typed = "VARCHAR", _moment(item) if field.type == Kind.TIMESTAMP else f"TRY_CAST({item} AS DATE)"
        else:
            return None
        if not field.repeated:
            return structure, typed
        items = value if typed == item else f"list_transform({value}, lambda {item}: {typed})"
        return [structure], self._without_nulls(field, items)

    def _if_declared(self, origin: Origin, value: str) -> str:
        """A version that does not declare a property has not checked it."""
        if len(origin.versions) == len(self._column.versions):
            return value
        return f"CASE WHEN {self.has_version(origin.versions)} THEN {value} END"

    def _value(self, field: Field, value: str) -> str:
        if not field.repeated:
            return self._item(field, value)
        name = next(self._names)
        item = f"coalesce({name}, 'null'::JSON)" if field.type == Kind.JSON else self._item(field, name)
        return self._without_nulls(field, f"""list_transform(from_json({value}, '["JSON"]'), lambda {name}: {item})""")

    def _without_nulls(self, field: Field, items: str) -> str:
        return f"list_filter({items}, lambda item: item IS NOT NULL)" if field.checked else items

    def _item(self, field: Field, value: str) -> str:
        if field.type == Kind.RECORD:
            return f"CASE WHEN {_is_object(value)} THEN {self._record(field, value)} END"
        return _scalar(field.type, value)

    def _holds(self, field: Field, value: str) -> str:
        item = next(self._names) if field.repeated else value
        test = _is_object(item) if field.type == Kind.RECORD else f"{_scalar(field.type, item)} IS NOT NULL"
        if field.repeated:
            fitting = f"""list_filter(from_json({value}, '["JSON"]'), lambda {item}: {test})"""
            test = f"coalesce(len({fitting}) = json_array_length({value}), false)"
        return f"({test} AND NOT {self.has_version(field.misfits)})" if field.misfits else f"({test})"


def _first(field: Field, values: list[str]) -> str:
    if not values:
        return f"NULL::{sql_type(field)}"
    return values[0] if len(values) == 1 else f"coalesce({', '.join(values)})"
