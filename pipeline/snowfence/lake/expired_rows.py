"""What is left of a failure or a fix once its record has expired."""

import pyarrow as pa

from snowfence.lake.entries import Kind
from snowfence.model.records import EXPIRED


def _with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    field = table.schema.field(name)
    return table.set_column(table.column_names.index(name), field, column.cast(field.type))


def stripped(kind: Kind, table: pa.Table) -> pa.Table:
    """Returns failures without their records and offending values, or fixes without the values that they changed."""
    if kind == "fixes":
        nothing = pa.nulls(len(table))
        return _with_column(_with_column(table, "before", nothing), "after", nothing)
    lists = table["problems"].combine_chunks()
    problems, fields = lists.values, list(lists.type.value_type)
    kept = [pa.nulls(len(problems), f.type) if f.name == "value" else problems.field(f.name) for f in fields]
    cleared = pa.ListArray.from_arrays(lists.offsets, pa.StructArray.from_arrays(kept, fields=fields))
    table = _with_column(table, "problems", cleared)
    table = _with_column(table, "format", pa.repeat(EXPIRED, len(table)))
    return _with_column(table, "raw", pa.repeat(b"", len(table)))  # a null would point to another row's record
