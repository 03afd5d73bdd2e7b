"""Has DuckDB convert the JSON texts of entities into the records of their columns.

Planning a column's conversion takes as long as converting some hundreds of its entities. So columns with few entities
share a query, and a query is prepared once and kept for the rows that follow.
"""

import functools
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import duckdb
import msgspec
import numpy as np
import pyarrow as pa

from snowfence.columns.model import Column
from snowfence.columns.pairs import Entities
from snowfence.columns.typed_sql import Converter
from snowfence.model.sql import literal

_FEW_ENTITIES = 1024  # converting this many takes about as long as starting a query
_SHARING = 32  # the most columns in one query. Each takes about 300 kB while it runs
_KEPT_QUERIES = 32  # one that many columns share keeps about a megabyte


class Filling(NamedTuple):
    """A column, and the entities that fill it."""

    column: Column
    entities: list[Entities]

    @property
    def texts(self) -> int:
        return sum(len(each.data) for each in self.entities)

    @property
    def only_schema(self) -> str | None:
        """The schema of all the entities, if they have the same."""
        schemas = {each.schema for each in self.entities}
        return schemas.pop() if len(schemas) == 1 else None


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    """Returns an empty database, which is kept because opening one is slow. Beam gives each core a worker already."""
    return duckdb.connect(config={"threads": 1})


class _Input:
    """A table that can change under a prepared query. To register another would have DuckDB plan the query again."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class _Query:
    """Converts the texts of some columns. They lie side by side in one table, where nulls pad the shorter ones.

    Args:
        columns: Each column, with the schema of all its entities if they have the same. DuckDB then looks at the
            version only once.
    """

    def __init__(self, columns: Sequence[tuple[Column, str | None]]) -> None:
        names, parsed, records = [], [], []
        for number, (column, only_schema) in enumerate(columns):
            schema, data, read = f"schema{number}", f"data{number}", f"read{number}"
            names += [data] if only_schema else [data, schema]
            converter = Converter(column, literal(only_schema) if only_schema else schema)
            reading, record = converter.in_two_steps(data, read)
            parsed.append(f"{reading} AS {read}")
            records.append(f"{record} AS record{number}")
        self._empty = pa.schema((name, pa.large_string()) for name in names).empty_table()
        self._input, self._connection, self._lock = _Input(self._empty), _database().cursor(), threading.Lock()
        self._connection.register("given", self._input)
        query = f"SELECT {', '.join(records)} FROM (SELECT *, {', '.join(parsed)} FROM given)"
        # DuckDB keeps a plan only if it was not optimised, since that may depend on the table's content.
        self._connection.execute(f"PRAGMA disable_optimizer; PREPARE conversion AS {query}")

    def records(self, fillings: Sequence[Filling]) -> list[pa.Array]:
        length = max(filling.texts for filling in fillings)
        given = [array for filling in fillings for array in _padded(filling, length)]
        with self._lock:
            self._input.table = pa.table(given, schema=self._empty.schema)
            try:
                results = self._connection.sql("EXECUTE conversion").to_arrow_table().combine_chunks()
            finally:
                self._input.table = self._empty
        return [result.chunk(0)[: filling.texts] for result, filling in zip(results.columns, fillings, strict=True)]


def _padded(filling: Filling, length: int) -> Iterator[pa.Array]:
    """Yields a column's texts, and then the schema of each if those differ."""
    pieces = [each.data for each in filling.entities]
    if length > filling.texts:
        pieces.append(pa.nulls(length - filling.texts, pa.large_string()))
    yield pa.concat_arrays(pieces) if len(pieces) > 1 else pieces[0]
    if not filling.only_schema:
        schemas = pa.array([*(each.schema for each in filling.entities), None], pa.large_string())
        yield schemas.take(np.repeat(np.arange(len(pieces)), list(map(len, pieces))))


@functools.lru_cache(_KEPT_QUERIES)
def _query_for(encoded_columns: bytes) -> _Query:
    """Takes the columns as JSON, because they cannot be hashed."""
    return _Query(msgspec.json.decode(encoded_columns, type=list[tuple[Column, str | None]]))


def converted(fillings: Sequence[Filling]) -> Iterator[tuple[Filling, pa.Array]]:
    """Yields each column that has entities, with the record of each of their texts."""
    alone, sharing = [], defaultdict[int, list[Filling]](list)
    for number, filling in enumerate(fillings):
        if filling.texts > _FEW_ENTITIES:
            alone.append([filling])
        elif filling.texts:
            # Neighbours share, so that a column which comes or goes changes only one of the queries.
            sharing[number // _SHARING].append(filling)
    for together in (*alone, *sharing.values()):
        query = _query_for(msgspec.json.encode([(each.column, each.only_schema) for each in together]))
        yield from zip(together, query.records(together), strict=True)
