"""The rows of a loaded table in Arrow."""

import pyarrow as pa

from snowfence.lake.rows import read_columns
from snowfence.sheets.tables import LINEAGE, Load, Table
from snowfence.storage import Store

TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
}


def type_name(kind: pa.DataType) -> str:
    return "datetime" if pa.types.is_timestamp(kind) else next(name for name, own in TYPES.items() if own == kind)


def read_rows(store: Store, table: Table, loads: tuple[Load, ...] | None = None) -> pa.Table:
    """Returns the rows of some loads, by default all, with the table's present columns and types."""
    schema, parts = pa.schema([(name, TYPES[kind]) for name, kind in (*table.columns, *LINEAGE.items())]), []
    for load in table.loads if loads is None else loads:
        part = read_columns(store, load.file)
        columns = [part[f.name] if f.name in part.column_names else pa.nulls(len(part)) for f in schema]
        parts.append(pa.table([column.cast(f.type) for column, f in zip(columns, schema, strict=True)], schema))
    return pa.concat_tables([schema.empty_table(), *parts])
