"""The lake's three JSON columns as typed columns: in the local view, and in load files."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.columns.model import Column, Columns, Field
from snowfence.columns.pairs import split_pairs
from snowfence.columns.table_files import FieldPath, table_file_writer, with_field_ids
from snowfence.columns.typed_sql import Converter, quoted
from snowfence.iglu.keys import ENTITY, EVENT
from snowfence.iglu.shapes import Kind
from snowfence.model.sql import literal
from snowfence.model.tables import EVENTS, TIME

_SOURCES = {ENTITY: ("contexts", "derived_contexts"), EVENT: ("unstruct_event",)}
JSON_COLUMNS = (*_SOURCES[ENTITY], *_SOURCES[EVENT])

_GROUP_BYTES = 72 << 20  # after which a group ends. Typing it takes as much again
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
    """Returns the schema of `load_table` for rows of the schema `events`."""
    plain = (field for field in events if field.name not in JSON_COLUMNS)
    return pa.schema([*plain, *(_arrow_field(column.field) for column in model.filled())])


def load_table(events: pa.Table, model: Columns, unused: Set[str] = frozenset()) -> pa.Table:
    """Returns `events` with the typed columns in place of the JSON ones.

    JSON fields are strings, as Parquet loads need.

    The view searches each row once per column. Here all but `unused` are wanted, so entities are sorted by schema.
    """
    table, typed = events.drop_columns(list(JSON_COLUMNS)), dict[str, pa.Array]()
    used = model.without(unused)
    schema = load_schema(used, events.schema)
    with scratch_database().cursor() as connection:
        for source in _SOURCES:
            if columns := [column for column in model.filled() if column.source == source]:
                entities = _Entities(connection, events, source)
                if any(entities.schemas(column) for column in columns if column.name in unused):
                    raise InUse
                typed |= entities.typed([column for column in columns if column.name not in unused], schema)
    return pa.table([*table.columns, *(typed[column.name] for column in used.filled())], schema=schema)


def _places_by_number(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """Returns, for each number below `count`, the places at which it stands."""
    order = np.argsort(numbers.astype(np.min_scalar_type(count)), kind="stable")  # small numbers get a radix sort
    return np.split(order, np.cumsum(np.bincount(numbers, minlength=count))[:-1])


def _padded(values: pa.Array, length: int) -> pa.Array:
    return values if len(values) == length else pa.concat_arrays([values, pa.nulls(length - len(values), values.type)])


def _as_lists(values: pa.Array, rows: np.ndarray, size: int) -> pa.Array:
    """Returns the list of values in each of `size` rows, given the row of each value, in order."""
    starts = np.repeat(np.arange(len(rows) + 1, dtype=np.int32), np.diff(rows, prepend=-1, append=size))
    # A row with no such entity has null, as it does in a file that lacks the column.
    is_valid = np.packbits(starts[1:] > starts[:-1], bitorder="little")
    buffers = [pa.py_buffer(is_valid), pa.py_buffer(starts)]
    return pa.Array.from_buffers(pa.list_(values.type), size, buffers, children=[values])


class _Entities:
    """The entities, or the self-describing events, of some rows."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, events: pa.Table, source: str) -> None:
        self._connection, self._size = connection, len(events)
        *sent, last = (events[name] for name in _SOURCES[source])
        # What trackers send as entities seldom repeats, but what enrichments add does.
        distinct, first = last.dictionary_encode().combine_chunks(), sum(map(len, sent))
        texts = [*(chunk for column in sent for chunk in column.chunks), distinct.dictionary]
        indices = pa.concat_arrays([pa.array(np.arange(first)), pc.add(distinct.indices, first)])
        self._pairs = split_pairs(texts, source)
        # Each entity of each row, in order: its row, and its place in the pairs.
        places = pa.LargeListArray.from_arrays(self._pairs.starts, np.arange(len(self._pairs.data)))
        places = places.take(indices)
        rows = pc.list_parent_indices(places).to_numpy() % max(self._size, 1)
        order = np.argsort(rows, kind="stable")
        self._rows, self._places = rows[order], places.flatten().to_numpy()[order]
        schemas = self._pairs.schemas
        self._numbers = {uri: number for number, uri in enumerate(schemas.dictionary.to_pylist())}
        numbers = schemas.indices.to_numpy()
        self._pairs_by_schema = _places_by_number(numbers, len(self._numbers))
        self._entities_by_schema = _places_by_number(numbers[self._places], len(self._numbers))

    def schemas(self, column: Column) -> list[int]:
        """Returns the numbers of those of a column's versions that occur."""
        uris = (f"iglu:{column.family}/{version}" for version in column.versions)
        return [self._numbers[uri] for uri in uris if uri in self._numbers]

    def _places_of(self, column: Column, by_schema: list[np.ndarray]) -> np.ndarray:
        places = [by_schema[number] for number in self.schemas(column)]
        return places[0] if len(places) == 1 else np.sort(np.concatenate(places), kind="stable")

    def typed(self, columns: Sequence[Column], schema: pa.Schema) -> dict[str, pa.Array]:
        """Returns the values of the columns, by name. Those with few entities are converted in one query."""
        found, queries, rare = {}, [], []
        for column in columns:
            if not self.schemas(column):
                found[column.name] = pa.nulls(self._size, schema.field(column.name).type)
            elif len(pairs := self._places_of(column, self._pairs_by_schema)) > _FEW_ENTITIES:
                queries.append([(column, pairs)])
            else:
                rare.append((column, pairs))
        for together in filter(None, [*queries, rare]):
            for (column, pairs), records in zip(together, self._records(together), strict=True):
                found[column.name] = self._by_row(column, schema.field(column.name).type, pairs, records)
        return found

    def _records(self, wanted: Sequence[tuple[Column, np.ndarray]]) -> list[pa.Array]:
        """Converts the pairs of each column. They lie side by side in one table, where nulls pad the shorter ones."""
        length, given, parsed, records = max(len(pairs) for _, pairs in wanted), {}, [], []
        for number, (column, pairs) in enumerate(wanted):
            schema, data, read = f"schema{number}", f"data{number}", f"read{number}"
            given[data] = _padded(self._pairs.data_at(pairs), length)
            if len(self.schemas(column)) == 1:
                schema = literal(self._pairs.schemas[pairs[0]].as_py())  # so DuckDB looks at the version only once
            else:
                given[schema] = _padded(self._pairs.schemas.take(pairs).dictionary_decode(), length)
            reading, record = Converter(column, schema).in_two_steps(data, read)
            parsed.append(f"{reading} AS {read}")
            records.append(f"{record} AS record{number}")
        self._connection.register("given", pa.table(given))
        query = f"SELECT {', '.join(records)} FROM (SELECT *, {', '.join(parsed)} FROM given)"
        # A SELECT would be planned twice, once to describe it and once to run it, and planning is most of the work.
        results = self._connection.sql(f"CALL query({literal(query)})").to_arrow_table().combine_chunks().columns
        return [result.chunk(0)[: len(pairs)] for result, (_, pairs) in zip(results, wanted, strict=True)]

    def _by_row(self, column: Column, kind: pa.DataType, pairs: np.ndarray, records: pa.Array) -> pa.Array:
        """Returns a column's values, given the record of each of its pairs."""
        ours = self._places_of(column, self._entities_by_schema)
        picks = np.searchsorted(pairs, self._places[ours])
        if column.source == EVENT:
            spread = np.full(self._size, -1)
            spread[self._rows[ours]] = picks
            return records.cast(kind).take(pa.array(spread, mask=spread < 0))
        records = records.cast(kind.value_type)
        if not np.array_equal(picks, np.arange(len(records))):
            records = records.take(picks)
        return _as_lists(records, self._rows[ours], self._size)


def _next_group(tables: Iterator[pa.Table]) -> pa.Table | None:
    group, size = [], 0
    while size < _GROUP_BYTES and (table := next(tables, None)) is not None:
        group.append(table)
        size += table.nbytes
    return pa.concat_tables(group) if group else None


def regrouped(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each column costs a query per table, so small tables are joined. Unlike a generator, this holds on to none."""
    return iter(functools.partial(_next_group, iter(tables)), None)


def write_load_file(
    events: Iterable[pa.Table],
    model: Columns,
    sink: Any,
    unused: Set[str] = frozenset(),
    field_ids: Mapping[FieldPath, int] | None = None,
) -> None:
    """Writes `load_table` of the events as Parquet, to a path or a stream. An Iceberg table needs `field_ids`."""
    # A generator expression would hold each group of events until it had read the next.
    tables = map(functools.partial(load_table, model=model, unused=unused), regrouped(events))
    table = next(tables, None)
    if table is None:
        table = load_table(EVENTS.empty_table(), model, unused)
    with table_file_writer(sink, with_field_ids(table.schema, field_ids) if field_ids else table.schema) as writer:
        while table is not None:
            writer.write_table(table)
            del table  # before the next is made
            table = next(tables, None)
