"""The lake's three JSON columns as typed columns: in the local view, and in load files."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from snowfence.columns.conversion import Filling, converted, scratch_database
from snowfence.columns.model import Column, Columns, Field
from snowfence.columns.pairs import PLACE_BITS, Entities, EntitySorter
from snowfence.columns.table_files import FieldPath, table_file_writer, with_field_ids
from snowfence.columns.typed_sql import Converter, quoted
from snowfence.iglu.keys import ENTITY, EVENT
from snowfence.iglu.shapes import Kind
from snowfence.model.runtime import release_memory
from snowfence.model.sql import literal
from snowfence.model.tables import EVENTS, TIME

_SOURCES = {ENTITY: ("contexts", "derived_contexts"), EVENT: ("unstruct_event",)}
JSON_COLUMNS = (*_SOURCES[ENTITY], *_SOURCES[EVENT])

_GROUP_BYTES = 32 << 20  # after which a group ends
_MOST_SEARCHES = 4  # of a text for a schema's name. More would take as long as parsing it
_PAIR = '{"schema": "VARCHAR", "data": "JSON"}'
# From a JSON column to its list of schema and data pairs.
_PAIRS = {
    ENTITY: lambda text: f"""from_json({text}, '{{"data": [{_PAIR}]}}').data""",
    EVENT: lambda text: f"""[from_json({text}, '{{"data": {_PAIR}}}').data]""",
}
_ARROW: dict[str, pa.DataType] = {
    Kind.BOOL: pa.bool_(),
    Kind.INT64: pa.int64(),
    Kind.FLOAT64: pa.float64(),
    Kind.DATE: pa.date32(),
    Kind.TIMESTAMP: TIME,
    Kind.NUMERIC: pa.decimal128(38, 9),
    "BIGNUMERIC": pa.decimal128(38, 9),
}


class InUse(Exception):
    """A column that was to be left out has values."""


def view_columns(model: Columns, query: str | None = None) -> list[str]:
    """Returns select-list items over the JSON columns.

    With `query`, only those that it can reach: each takes planning.
    """
    columns = model.filled()
    if query is not None and not _reaches_all(query):
        words = set(re.findall(r"\w+", query.lower()))
        columns = [column for column in columns if column.name.lower() in words]
    pairs = {source: _view_pairs(source, [each for each in columns if each.source == source]) for source in _SOURCES}
    return [f"{_view_column(column, pairs[column.source])} AS {quoted(column.name)}" for column in columns]


def _reaches_all(query: str) -> bool:
    """Returns whether the query may read every column. Only one plain SELECT that names its columns does not."""
    with scratch_database().cursor() as connection:
        ((tree,),) = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    # A table's name or alias, used as a column, stands for its whole row.
    tables = set(
        re.findall(r'"(?:table_name|alias)":"([^"]+)"', re.sub(r'"class":"\w+","type":"\w+","alias"', "", tree))
    )
    named = set(re.findall(r'"column_names":\["([^"]+)"\]', tree))
    whole_rows = {name.lower() for name in tables} & {name.lower() for name in named}
    marks = '"error":true|"class":"(STAR|POSITIONAL_REFERENCE)"|"type":"(SHOW_REF|TABLE_FUNCTION|PIVOT)"|"NATURAL"'
    return bool(whole_rows or re.search(marks + "|information_schema|duckdb_|sqlite_|pg_", tree))


def _view_pairs(source: str, columns: Sequence[Column]) -> list[str]:
    """Returns SQL for the schema and data pairs in each of a row's texts.

    The columns share it, so that DuckDB parses each text once.
    """
    texts: Iterable[str] = _SOURCES[source]
    names = sorted({literal(f"iglu:{column.family}/") for column in columns})
    if len(names) <= _MOST_SEARCHES:
        # Stored JSON escapes no character of a URI, so a text that lacks these names need not be parsed.
        texts = [f"if({' OR '.join(f'contains({text}, {name})' for name in names)}, {text}, NULL)" for text in texts]
    return list(map(_PAIRS[source], texts))


def _view_column(column: Column, pairs: Sequence[str]) -> str:
    converter = Converter(column, "pair.schema")
    is_own = converter.has_version(list(column.versions))
    # To join the lists before filtering them would copy every pair.
    own = ", ".join(f"list_filter({each}, lambda pair: {is_own})" for each in pairs)
    records = f"list_transform(list_concat({own}), lambda pair: {converter.convert('pair.data')})"
    return f"coalesce({records}, [])" if column.source == ENTITY else f"{records}[1]"


def _arrow_field(field: Field) -> pa.Field:
    kind = (
        pa.struct(map(_arrow_field, field.fields)) if field.type == Kind.RECORD else _ARROW.get(field.type, pa.string())
    )
    return pa.field(field.name, pa.list_(kind) if field.repeated else kind)


def load_schema(model: Columns, events: pa.Schema = EVENTS) -> pa.Schema:
    """Returns the schema of `load_tables` for rows of the schema `events`."""
    plain = (field for field in events if field.name not in JSON_COLUMNS)
    return pa.schema([*plain, *(_arrow_field(column.field) for column in model.filled())])


def load_tables(
    events: Iterable[pa.Table], model: Columns, unused: Set[str] = frozenset(), *, keep_json: bool = False
) -> Iterator[pa.Table]:
    """Yields the events with the typed columns, all but `unused`, in place of the JSON ones or after the others.

    JSON fields are strings, as Parquet loads need. Each column costs a query per table, so small tables are joined.
    """
    tables, columns = iter(events), model.filled()
    fields = [_arrow_field(column.field) for column in columns if column.name not in unused]

    def next_table() -> pa.Table | None:
        release_memory()
        sorter, plain, plain_bytes = EntitySorter(), [], 0
        while plain_bytes + sorter.bytes < _GROUP_BYTES and (table := next(tables, None)) is not None:
            if columns:
                sorter.add(table)
            plain.append(table if keep_json else table.drop_columns(list(JSON_COLUMNS)))
            plain_bytes += plain[-1].get_total_buffer_size()
        return _with_typed(plain, _fillings(columns, sorter), fields) if plain else None

    return iter(next_table, None)  # a generator would hold each group until it had made the next


def _fillings(columns: Sequence[Column], sorter: EntitySorter) -> list[Filling]:
    by_schema = sorter.finish()

    def entities_of(column: Column) -> list[Entities]:
        keys = ((column.source, f"iglu:{column.family}/{version}") for version in column.versions)
        return [entities for key in keys for entities in by_schema.get(key, ())]

    return [Filling(column, entities_of(column)) for column in columns]


def _with_typed(plain: Sequence[pa.Table], fillings: Sequence[Filling], fields: Sequence[pa.Field]) -> pa.Table:
    """Returns the rows with the typed columns that `fields` lists, which must include all that have entities."""
    rows, size = pa.concat_tables(plain), sum(map(len, plain))
    types = {field.name: field.type for field in fields}
    if any(entities and column.name not in types for column, entities in fillings):
        raise InUse
    found = {
        column.name: _by_row(entities, records, types[column.name], size)
        for (column, entities), records in converted(fillings)
    }
    typed = [found[name] if name in found else pa.nulls(size, kind) for name, kind in types.items()]
    return pa.table([*rows.columns, *typed], schema=pa.schema([*rows.schema, *fields]))


def _by_row(entities: Sequence[Entities], records: pa.Array, kind: pa.DataType, size: int) -> pa.Array:
    """Returns a column's value in each of `size` rows, given the record of each of its entities' texts."""
    firsts = accumulate((len(each.data) for each in entities), initial=0)
    picks = np.concatenate([each.picks + first for each, first in zip(entities, firsts, strict=False)])
    positions = np.concatenate([each.positions for each in entities])
    if not pa.types.is_list(kind):
        spread = np.full(size, -1)
        spread[positions >> PLACE_BITS] = picks
        return records.cast(kind).take(pa.array(spread, mask=spread < 0))
    order = np.argsort(positions, kind="stable")
    picks, records = picks[order], records.cast(kind.value_type)
    if not np.array_equal(picks, np.arange(len(records))):
        records = records.take(picks)
    return _as_lists(records, positions[order] >> PLACE_BITS, size)


def _as_lists(values: pa.Array, rows: np.ndarray, size: int) -> pa.Array:
    """Returns the list of values in each of `size` rows, given the row of each value, in order."""
    starts = np.repeat(np.arange(len(rows) + 1, dtype=np.int32), np.diff(np.concatenate([[-1], rows, [size]])))
    # A row with no such entity has null, as it does in a file that lacks the column.
    is_valid = np.packbits(starts[1:] > starts[:-1], bitorder="little")
    buffers = [pa.py_buffer(is_valid), pa.py_buffer(starts)]
    return pa.Array.from_buffers(pa.list_(values.type), size, buffers, children=[values])


def write_load_file(
    events: Iterable[pa.Table],
    model: Columns,
    sink: Any,
    unused: Set[str] = frozenset(),
    field_ids: Mapping[FieldPath, int] | None = None,
) -> None:
    """Writes `load_tables` of the events as Parquet, to a path or a stream. An Iceberg table needs `field_ids`."""
    tables = load_tables(events, model, unused)
    table = next(tables, None)
    if table is None:
        table = next(load_tables([EVENTS.empty_table()], model, unused))
    with table_file_writer(sink, with_field_ids(table.schema, field_ids) if field_ids else table.schema) as writer:
        while table is not None:
            writer.write_table(table)
            del table  # before the next is made
            table = next(tables, None)
