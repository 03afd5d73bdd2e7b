import json

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from snowfence.columns.pairs import PLACE_BITS, EntitySorter

TEXT = st.sampled_from(["schema", "data", '},{"schema":"', "é\n\\"]) | st.text(max_size=3)
DATA = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
PAIR = st.fixed_dictionaries({"schema": TEXT, "data": DATA})
ENTITIES = st.none() | st.lists(PAIR, max_size=3)
ROW = st.fixed_dictionaries({"contexts": ENTITIES, "derived_contexts": ENTITIES, "unstruct_event": st.none() | PAIR})


def stored(rows):
    def text(held):
        return None if held is None else json.dumps({"schema": "envelope", "data": held}, ensure_ascii=False)

    names = ("contexts", "derived_contexts", "unstruct_event")
    return pa.table({name: pa.array(["cut off", *(text(row[name]) for row in rows)])[1:] for name in names})


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(ROW, max_size=3), max_size=3))
def test_pairs_are_those_that_a_json_parser_finds(tables):
    sorter, tables = EntitySorter(), tables * 2  # so that derived entities repeat
    for rows in tables:
        sorter.add(stored(rows))
    found = {"contexts": {}, "unstruct_event": {}}
    for (source, schema), pieces in sorter.finish().items():
        for piece in pieces:
            for position, text in zip(piece.positions.tolist(), piece.data.take(piece.picks).to_pylist(), strict=True):
                found[source][position] = {"schema": schema, "data": json.loads(text)}

    def in_order(source):
        return [(position >> PLACE_BITS, pair) for position, pair in sorted(found[source].items())]

    rows = list(enumerate(row for rows in tables for row in rows))
    entities = [(at, pair) for at, row in rows for pair in (row["contexts"] or []) + (row["derived_contexts"] or [])]
    assert in_order("contexts") == entities
    assert in_order("unstruct_event") == [(at, row["unstruct_event"]) for at, row in rows if row["unstruct_event"]]
