"""What several enrichments do with values: fill columns, read headers, and write entities."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import Events, byte_lengths, clean_text
from snowfence.iglu import Criterion
from snowfence.model.fields import BY_COLUMN
from snowfence.model.tables import EVENTS

CACHE_SIZE = 20_000  # distinct values that an enrichment remembers between batches

_CONTEXTS = "iglu:com.snowplowanalytics.snowplow/contexts/jsonschema/1-0-1"


def entity(schema: str, data: Any) -> str:
    """Returns the JSON text of one entity, as `Events.derived` holds it."""
    return msgspec.json.encode({"schema": schema, "data": data}).decode()


def bounded(events: Events, column: str) -> pa.Array:
    """Returns a column cut to its limit, which is checked only later, so that no huge value is parsed or cached."""
    values, limit = events[column], BY_COLUMN[column].limit
    return pc.utf8_slice_codeunits(values, 0, limit) if byte_lengths(values).max(initial=0) > limit else values


def fill(events: Events, keys: pa.Array, function: Callable[[Any], Sequence[Any]], columns: Sequence[str]) -> None:
    """Sets `columns` from what `function` gives for each distinct key. A null key gives nulls."""
    coded = keys.dictionary_encode()
    rows = map(function, coded.dictionary.to_pylist())
    for column, values in zip(columns, zip(*rows, strict=True), strict=False):
        if values.count(None) < len(values):
            found = pa.array(values, EVENTS.field(column).type)
            events[column] = (clean_text(found) if found.type == pa.string() else found).take(coded.indices)


def joined(*columns: pa.Array) -> pa.Array:
    """Returns one key per event for several text columns, to be split at NUL, which no column holds."""
    return pc.binary_join_element_wise(*columns, "\0", null_handling="replace")


def without_port(address: str) -> str:
    if address.startswith("["):
        return address[1:].partition("]")[0]
    return address.partition(":")[0] if address.count(":") == 1 else address


def entities_in(envelope: Any) -> list[dict[str, Any]]:
    """Returns the entities of a parsed `contexts`, `derived_contexts` or `unstruct_event`."""
    return envelope["data"] if isinstance(envelope["data"], list) else [envelope["data"]]


def entity_column(events: Events, column: str) -> pa.Array:
    """Returns the text of a JSON column. Until it is assembled, `derived_contexts` is the entities so far."""
    if column != "derived_contexts" or column in events.columns or not events.derived:
        return events[column]
    found = events.derived[0]
    for later in events.derived[1:]:
        found = pc.coalesce(pc.binary_join_element_wise(later, found, ","), later, found)
    return pc.binary_join_element_wise(f'{{"schema":"{_CONTEXTS}","data":[', found, "]}", "")


def mentioning(column: pa.Array, criterion: Criterion) -> pa.Array:
    """Returns a JSON column with null for each event that cannot hold such an entity."""
    return pc.if_else(pc.match_substring_regex(column, rf"/{criterion.name}\\?/|\\u00[2-7]"), column, None)


def replace_rows(events: Events, column: str, changes: dict[int, Any]) -> None:
    if changes:
        mask = np.zeros(events.size, bool)
        mask[list(changes)] = True
        values = pa.array([changes[row] for row in sorted(changes)], events[column].type)
        events[column] = pc.replace_with_mask(events[column], pa.array(mask), values)


def as_snowplow(events: Events, column: str) -> list[Any]:
    """Returns a column as Snowplow shows it to scripts and lookups: times as text, and booleans as 0 or 1."""
    values = entity_column(events, column)
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("ms"), safe=False).cast(pa.string())
    return (values.cast(pa.int8()) if values.type == pa.bool_() else values).to_pylist()
