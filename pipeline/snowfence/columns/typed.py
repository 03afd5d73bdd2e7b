"""The lake's three JSON columns as typed columns in Arrow tables, for load files and exports."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from snowfence.columns.conversion import Filling, converted
from snowfence.columns.model import JSON_COLUMNS, Column, Columns, Field
from snowfence.columns.pairs import PLACE_BITS, Entities, EntitySorter
from snowfence.columns.table_files import FieldPath, table_file_writer, with_field_ids
from snowfence.iglu.shapes import Kind
from snowfence.model.runtime import release_memory
from snowfence.model.tables import EVENTS, TIME

_GROUP_BYTES = 32 << 20  # after which a group ends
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

    JSON fields are strings, as Parquet loads need. Each column has a cost per table, so small tables are joined.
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
