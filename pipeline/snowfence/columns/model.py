"""The typed entity and event columns: a value that the ledger holds, and that only ever grows."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

import msgspec

from snowfence.iglu.keys import ENTITY, EVENT, Criterion, SchemaKey
from snowfence.iglu.shapes import Kind
from snowfence.model.errors import UsageError
from snowfence.model.sections import ColumnSettings
from snowfence.model.settings import Settings

MAX_FIELDS = 10_000
OWN_FIELDS = 140  # the atomic columns, `load_tstamp` and the lineage, rounded up
VERSION_FIELD = "_schema_version"
SOURCE_COLUMNS = {ENTITY: ("contexts", "derived_contexts"), EVENT: ("unstruct_event",)}  # where each source is stored
JSON_COLUMNS = (*SOURCE_COLUMNS[ENTITY], *SOURCE_COLUMNS[EVENT])
_ALIASES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "STRUCT": "RECORD"}


class Origin(msgspec.Struct, omit_defaults=True):
    """A property that fills a field."""

    key: str | None  # None for the whole of the data
    versions: list[str]  # those that declare it


class Field(msgspec.Struct, omit_defaults=True):
    name: str
    type: str  # BigQuery's name, in standard SQL
    repeated: bool = False
    required: bool = False
    fields: list["Field"] = []
    origins: list[Origin] = []  # the first that has a value fills the field; none in a field that we never fill
    checked: bool = False  # values of another type can arrive, so each is looked at before it is converted
    spill: str | None = None  # the sibling that takes, as sent, each value that this field cannot hold whole
    misfits: list[str] = []  # the versions in which a record is something else, even if its value is an object
    extra: bool = False  # holds a spill or a clashing property, so no other property may share it by name

    @property
    def mode(self) -> str:
        return "REPEATED" if self.repeated else "REQUIRED" if self.required else "NULLABLE"

    @property
    def size(self) -> int:
        """Itself, and the fields inside it."""
        return 1 + sum([field.size if field.fields else 1 for field in self.fields])

    def walk(self) -> Iterator["Field"]:
        yield self
        for field in self.fields:
            yield from field.walk()

    def bigquery(self) -> dict[str, Any]:
        """Returns the field as BigQuery's REST API describes it."""
        nested = {"fields": [field.bigquery() for field in self.fields]} if self.fields else {}
        return {"name": self.name, "type": self.type, "mode": self.mode} | nested

    @classmethod
    def from_bigquery(cls, described: dict[str, Any]) -> "Field":
        kind, mode = described["type"].upper(), (described.get("mode") or "").upper()
        fields = [cls.from_bigquery(child) for child in described.get("fields", ())]
        return cls(described["name"], _ALIASES.get(kind, kind), mode == "REPEATED", mode == "REQUIRED", fields)


class Column(msgspec.Struct, omit_defaults=True):
    field: Field
    source: str = ""  # `contexts` or `unstruct_event`; empty in an existing table's column that we do not fill
    family: str = ""  # vendor/name/format
    legacy: bool = False
    versions: dict[str, list[str]] = {}  # each version, with the digests of the shapes that it has had

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def size(self) -> int:
        """What it counts towards BigQuery's limit. A record with no fields cannot be created."""
        return self.field.size if self.field.fields or self.field.type != Kind.RECORD else 0


class Finding(msgspec.Struct, frozen=True):
    """Something that a schema's author should hear about."""

    code: str  # breaking_change, edited_in_place, property_clash, schema_clash or table_full
    schema: str
    column: str
    message: str


class Columns(msgspec.Struct, frozen=True, omit_defaults=True):
    columns: tuple[Column, ...] = ()
    other_fields: int = OWN_FIELDS  # those of the table that are in no typed column
    skipped: tuple[tuple[str, str], ...] = ()  # the source and URI of each schema that has rows but was given no column

    def filled(self) -> list[Column]:
        """Returns the columns that the view and the load files have."""
        return [column for column in self.columns if column.versions and column.size]

    def without(self, names: Container[str]) -> "Columns":
        return msgspec.structs.replace(self, columns=tuple(each for each in self.columns if each.name not in names))

    @property
    def size(self) -> int:
        return self.other_fields + sum(column.size for column in self.columns)


def is_skipped(settings: ColumnSettings, key: SchemaKey) -> bool:
    return _any_matches(settings.skip_schemas, key)


def has_legacy_name(settings: ColumnSettings, key: SchemaKey) -> bool | None:
    """Returns None if the settings leave the choice to the existing table."""
    return _any_matches(settings.legacy_schemas, key) or settings.legacy_names


def _any_matches(criteria: Iterable[str], key: SchemaKey) -> bool:
    return any(criterion.matches(key) for criterion in map(Criterion.parse, criteria) if criterion)


def column_settings(settings: Settings) -> ColumnSettings:
    """Returns `warehouse.columns`, after checking that each entry names a schema."""
    found = settings.warehouse.columns
    wrong = [text for text in found.legacy_schemas + found.skip_schemas if not Criterion.parse(text)]
    wrong += [text for text in found.entities + found.events if not SchemaKey.parse(text)]
    if wrong:
        raise UsageError(
            f"warehouse.columns: `{wrong[0]}` names no schema. Write it as iglu:com.acme/cart/jsonschema/1-0-0; "
            "legacy_schemas and skip_schemas also take * for a number."
        )
    return found
