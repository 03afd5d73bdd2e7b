"""The view cuts an entity out of its text before it parses it. That must never change what a column holds."""

import json
from random import Random

import duckdb
import pyarrow as pa
import pytest

from snowfence.columns.evolve import evolve
from snowfence.columns.model import Columns
from snowfence.columns.view import view_columns
from snowfence.iglu.resolver import Use
from tests.support.schemas import record, uri

WANTED = uri()
OTHERS = [uri("other")] * 12 + [uri(vendor="org.example"), uri(version="2-0-0")]
LAYOUTS = [{"separators": (",", ":"), "ensure_ascii": False}] * 4 + [{}, {"separators": (",", ":"), "sort_keys": True}]


def some_value(random, depth):
    """Text or structure that looks like the wanted entity, or like the end of one."""
    if not depth or random.random() < 0.3:
        mention = json.dumps({"schema": WANTED, "data": {"n": -1}}, separators=(",", ":"))
        return random.choice([1, {}, "é" * random.randrange(200), "}}]}", '"}},', "\\", WANTED, mention])
    if random.random() < 0.2:
        return some_entity(random, depth - 1)
    return [random.choice([some_value, some_entity])(random, depth - 1) for _ in range(random.randrange(4))]


def some_entity(random, depth):
    data = {"n": random.randrange(1000)} | ({"inner": some_value(random, depth)} if random.random() < 0.4 else {})
    return {"schema": WANTED if random.random() < 0.3 else random.choice(OTHERS), "data": data}


@pytest.mark.parametrize("columns", [1, 3, 6], ids=["cut out", "searched for", "all parsed"])
def test_a_column_holds_the_rows_own_entities_and_nothing_that_looks_like_one(columns):
    random = Random(columns)
    schemas = [WANTED, *(uri(f"more{number}") for number in range(columns - 1))]
    model, _ = evolve(Columns(), [Use("contexts", name, record(n="integer")) for name in schemas])
    rows = [[some_entity(random, 2) for _ in range(random.randrange(4))] for _ in range(5000)]
    texts = [json.dumps({"schema": "envelope", "data": row}, **random.choice(LAYOUTS)) for row in rows]
    lake = pa.table({"contexts": [*texts, None], "derived_contexts": pa.nulls(len(texts) + 1, pa.string())})

    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("lake", lake)
        typed = f"SELECT {', '.join(view_columns(model.filled()))} FROM lake"
        found = connection.sql(f"SELECT [each.n FOR each IN contexts_com_example_item_1] FROM ({typed})").fetchall()

    assert found == [([each["data"]["n"] for each in row if each["schema"] == WANTED],) for row in [*rows, []]]
