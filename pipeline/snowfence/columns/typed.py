"""The lake's three JSON columns as typed columns: in the local view, and in load files."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import accumulate
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from snowfence.columns.model import Column, Columns, Field
from snowfence.columns.pairs import Entities, entities_by_schema
from snowfence.columns.table_files import FieldPath, table_file_writer, with_field_ids
from snowfence.columns.typed_sql import Converter, quoted
from snowfence.iglu.keys import ENTITY, EVENT
from snowfence.iglu.shapes import Kind
from snowfence.model.runtime import release_memory
from snowfence.model.sql import literal
from snowfence.model.tables import EVENTS, TIME

_SOURCES = {ENTITY: ("contexts", "derived_contexts"), EVENT: ("unstruct_event",)}
JSON_COLUMNS = (*_SOURCES[ENTITY], *_SOURCES[EVENT])

_GROUP_BYTES = 40 << 20  # after which a group ends
_FEW_ENTITIES = 1024  # converting this many takes about as long as starting a query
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


@functools.cache
def scratch_database() -> duckdb.DuckDBPyConnection:
    """Returns an empty database, which is kept because opening one is slow. Beam gives each core a worker already."""
    return duckdb.connect(config={"threads": 1, "arrow_large_buffer_size": True})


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
    tables = iter(events)

    def next_table() -> pa.Table | None:
        release_memory()
        group = _Group(model, keep_json)
        while group.bytes < _GROUP_BYTES and (table := next(tables, None)) is not None:
            group.add(table)
        return group.typed(unused) if group.tables else None

    return iter(next_table, None)  # a generator would hold each group until it had made the next


class _Group:
    """Rows that are typed together.

    The view searches each row once per column. Here nearly all columns are wanted, so entities are sorted by schema.
    That is done as each table arrives, so that its JSON need not be kept.
    """

    def __init__(self, model: Columns, keep_json: bool) -> None:
        self.tables: list[pa.Table] = []
        self.bytes = self._size = 0
        self._columns, self._dropped = model.filled(), [] if keep_json else list(JSON_COLUMNS)
        self._entities = defaultdict[tuple[str, str], list[Entities]](list)  # by source and schema

    def add(self, events: pa.Table) -> None:
        for source in {column.source for column in self._columns}:
            for entities in entities_by_schema([events[name] for name in _SOURCES[source]], source, self._size):
                self._entities[source, entities.schema].append(entities)
                self.bytes += entities.data.nbytes
        self.tables.append(events.drop_columns(self._dropped))
        self.bytes += self.tables[-1].nbytes
        self._size += len(events)

    def _entities_of(self, column: Column) -> list[Entities]:
        keys = ((column.source, f"iglu:{column.family}/{version}") for version in column.versions)
        return [entities for key in keys for entities in self._entities.get(key, ())]

    def typed(self, unused: Set[str]) -> pa.Table:
        """Returns the rows with their typed columns. Those with few entities are converted in one query."""
        if any(self._entities_of(column) for column in self._columns if column.name in unused):
            raise InUse
        fields = {column.name: _arrow_field(column.field) for column in self._columns if column.name not in unused}
        found, queries, rare = {}, [], []
        for column in (column for column in self._columns if column.name in fields):
            if not (entities := self._entities_of(column)):
                found[column.name] = pa.nulls(self._size, fields[column.name].type)
            elif _count_texts(entities) > _FEW_ENTITIES:
                queries.append([(column, entities)])
            else:
                rare.append((column, entities))
        with scratch_database().cursor() as connection:
            for together in filter(None, [*queries, rare]):
                for (column, entities), records in zip(together, _records(connection, together), strict=True):
                    found[column.name] = _by_row(entities, records, fields[column.name].type, self._size)
        table = pa.concat_tables(self.tables)
        schema = pa.schema([*table.schema, *fields.values()])
        return pa.table([*table.columns, *(found[name] for name in fields)], schema=schema)


def _count_texts(entities: Sequence[Entities]) -> int:
    return sum(len(each.data) for each in entities)


def _records(
    connection: duckdb.DuckDBPyConnection, wanted: Sequence[tuple[Column, Sequence[Entities]]]
) -> list[pa.Array]:
    """Converts the texts of each column. They lie side by side in one table, where nulls pad the shorter ones."""
    counts, given, parsed, records = [_count_texts(entities) for _, entities in wanted], {}, [], []
    length = max(counts)
    for number, (column, entities) in enumerate(wanted):
        schema, data, read = f"schema{number}", f"data{number}", f"read{number}"
        padding = pa.nulls(length - counts[number], pa.large_string())
        given[data] = pa.concat_arrays([*(each.data for each in entities), padding])
        schemas = [each.schema for each in entities]
        if len(set(schemas)) == 1:
            schema = literal(schemas[0])  # so DuckDB looks at the version only once
        else:
            places = np.repeat(np.arange(len(schemas) + 1), [*(len(each.data) for each in entities), len(padding)])
            given[schema] = pa.array([*schemas, None]).take(places)
        reading, record = Converter(column, schema).in_two_steps(data, read)
        parsed.append(f"{reading} AS {read}")
        records.append(f"{record} AS record{number}")
    connection.register("given", pa.table(given))
    query = f"SELECT {', '.join(records)} FROM (SELECT *, {', '.join(parsed)} FROM given)"
    # A SELECT would be planned twice, once to describe it and once to run it, and planning is most of the work.
    results = connection.sql(f"CALL query({literal(query)})").to_arrow_table().combine_chunks().columns
    return [result.chunk(0)[:count] for result, count in zip(results, counts, strict=True)]


def _by_row(entities: Sequence[Entities], records: pa.Array, kind: pa.DataType, size: int) -> pa.Array:
    """Returns a column's value in each of `size` rows, given the record of each of its entities' texts."""
    firsts = accumulate((len(each.data) for each in entities), initial=0)
    picks = np.concatenate([each.picks + first for each, first in zip(entities, firsts, strict=False)])
    rows = np.concatenate([each.rows for each in entities])
    if not pa.types.is_list(kind):
        spread = np.full(size, -1)
        spread[rows] = picks
        return records.cast(kind).take(pa.array(spread, mask=spread < 0))
    order = np.argsort(rows << 32 | np.concatenate([each.ranks for each in entities]), kind="stable")
    picks, records = picks[order], records.cast(kind.value_type)
    if not np.array_equal(picks, np.arange(len(records))):
        records = records.take(picks)
    return _as_lists(records, rows[order], size)


def _as_lists(values: pa.Array, rows: np.ndarray, size: int) -> pa.Array:
    """Returns the list of values in each of `size` rows, given the row of each value, in order."""
    starts = np.repeat(np.arange(len(rows) + 1, dtype=np.int32), np.diff(rows, prepend=-1, append=size))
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
