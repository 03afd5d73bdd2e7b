import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snowfence.columns.admission import Admission, evolve_run, use_ahead
from snowfence.columns.evolve import evolve, seed
from snowfence.columns.model import MAX_FIELDS, Columns, column_settings
from snowfence.columns.names import column_name, field_name
from snowfence.columns.typed import load_tables, write_load_file
from snowfence.columns.view import reachable_columns, view_columns
from snowfence.enrich import load_enrichments
from snowfence.iglu import SchemaKey, Schemas
from snowfence.iglu.resolver import Use
from snowfence.model.errors import SnowfenceError, UsageError
from snowfence.model.sections import ColumnSettings, WarehouseSettings
from snowfence.model.settings import Settings
from snowfence.storage import open_store
from tests.support.schemas import record, uri
from tests.support.shared import IGLU_CENTRAL, needs_shared

ITEM = "contexts_com_example_item_1"
TIME, DAY = ({"type": "string", "format": name} for name in ("date-time", "date"))
LEGACY = ColumnSettings(legacy_names=True)
DATABASE = duckdb.connect(config={"threads": 1})


def array(items):
    return {"type": "array", "items": items if isinstance(items, dict) else {"type": items}}


def grow(*documents, model=None, options=None, source="contexts"):
    """The model, as the ledger would hand it back, with these as versions 1-0-0, 1-0-1 and so on."""
    uses = [Use(source, uri(version=f"1-0-{number}"), document) for number, document in enumerate(documents)]
    model, findings = evolve(model or Columns(), uses, options)
    return msgspec.json.decode(msgspec.json.encode(model), type=Columns), [finding.code for finding in findings]


def fields(model):
    return {field.name: f"{field.mode} {field.type}" for field in model.filled()[0].field.fields}


def lake_rows(*rows):
    """Each row maps a JSON column to its entities, as (URI, data)."""

    def text(row, column):
        entities = [{"schema": name, "data": data} for name, data in row.get(column, ())]
        data = entities[0] if entities and column == "unstruct_event" else entities
        return json.dumps({"schema": "envelope", "data": data}, separators=(",", ":")) if entities else None

    names = ("contexts", "derived_contexts", "unstruct_event")
    return pa.table({name: pa.array([text(row, name) for row in rows], pa.string()) for name in names})


def typed(model, events):
    """The typed columns, on which the view and the load file must agree."""
    file = io.BytesIO()
    write_load_file((events[at : at + 2] for at in range(0, len(events) or 1, 2)), model, file)
    loaded = pq.read_table(file)
    DATABASE.register("lake", events)
    view = f"SELECT {', '.join(view_columns(model.filled()))} FROM lake"
    viewed = DATABASE.sql(view).to_arrow_table().cast(loaded.schema)
    rows = [[{name: value or None for name, value in row.items()} for row in t.to_pylist()] for t in (loaded, viewed)]
    assert rows[0] == rows[1]
    return rows[0]


def items(model, *entities):
    """The records of entities given as (addition, data), without their empty fields."""
    events = lake_rows({"contexts": [(uri(version=f"1-0-{number}"), data) for number, data in entities]})
    found = [item for column in typed(model, events)[0].values() for item in column or ()]
    return [
        {key: value for key, value in item.items() if value is not None and key != "_schema_version"} for item in found
    ]


def test_names():
    assert (
        column_name("contexts", SchemaKey.parse(uri("PerformanceTiming", vendor="org.w3")))
        == "contexts_org_w3_performance_timing_1"
    )
    assert (
        column_name("unstruct_event", SchemaKey.parse(uri("HTTPRequest-x", "2-1-0", "A.b-c")), legacy=True)
        == "unstruct_event_a_b_c_httprequest_x_2_1_0"
    )
    names = {"userID": "user_id", "HTTPStatus": "http_status", "address2Line": "address2_line", "3dModel": "_3d_model"}
    names |= {"price.net": "price_net", "größe": "gr__e", "": "_", "_PARTITIONTIME": "x_partitiontime"}
    assert {key: field_name(key) for key in names} == names
    assert len({field_name("a" * 400), field_name("a" * 401)}) == 2 and len(field_name("a" * 400)) == 300


# A property's schema, its type in loader 2 and in loader 1, a value, and what a load file holds for it.
TYPES = {
    "record": (record(aB="integer"), "RECORD", "RECORD", {"aB": 1, "undeclared": 2}, {"a_b": 1}),
    "object": ({"type": "object"}, "JSON", "STRING", {"aB": 10**30}, f'{{"aB":{10**30}}}'),
    "array": (array("integer"), "REPEATED INT64", "REPEATED INT64", [1, 2**63 - 1], [1, 2**63 - 1]),
    "bare array": ({"type": "array"}, "REPEATED JSON", "STRING", ["a", None], ['"a"', "null"]),
    "nested arrays": (array(array("integer")), "REPEATED JSON", "REPEATED STRING", [[1], []], ["[1]", "[]"]),
    "records": (
        array(record(on=DAY)),
        "REPEATED RECORD",
        "REPEATED RECORD",
        [{"on": "0001-01-01"}],
        [{"on": date.min}],
    ),
    "offset": (
        TIME,
        "TIMESTAMP",
        "TIMESTAMP",
        "1500-03-05t12:00:00.1234567+01:30",
        datetime(1500, 3, 5, 10, 30, 0, 123456, UTC),
    ),
    "leap second": (TIME, "TIMESTAMP", "TIMESTAMP", "9999-12-31T23:59:60.5z", datetime.max.replace(tzinfo=UTC)),
    "nullable": ({"type": ["boolean", "null"]}, "BOOL", "BOOL", False, False),
    "numbers": ({"type": ["integer", "number"]}, "FLOAT64", "FLOAT64", 10**30, 1e30),
    "integer enum": ({"enum": [1, 2, None]}, "INT64", "INT64", 2, 2),
    "number enum": ({"enum": [1, 2.5]}, "FLOAT64", "FLOAT64", 2.5, 2.5),
    "string enum": ({"enum": ["a'\0"]}, "STRING", "STRING", "a'\0", "a'\0"),
    "mixed enum": ({"enum": ["a", 1]}, "JSON", "STRING", "a", '"a"'),
    "folded": ({"oneOf": [{"type": "null"}, {"type": "integer"}]}, "INT64", "INT64", 1, 1),
    "branches": (
        {"anyOf": [record(a="integer"), record(b="string")]},
        "RECORD",
        "RECORD",
        {"a": 1.5, "b": "x"},
        {"a": None, "b": "x"},
    ),
}


@pytest.mark.parametrize("node, kind, legacy, value, expected", TYPES.values(), ids=TYPES)
def test_types(node, kind, legacy, value, expected):
    model, findings = grow(record(x=node))
    assert fields(model)["x"].removeprefix("NULLABLE ") == kind and not findings
    assert fields(grow(record(x=node), options=LEGACY)[0])["x"].removeprefix("NULLABLE ") == legacy
    assert items(model, (0, {"x": value})) == [{"x": expected}]


def test_entities_and_events_reach_their_rows():
    document = record(n="integer")
    model = grow(document, model=grow(document)[0], source="unstruct_event")[0]
    first, second, third = ((uri(), {"n": n}) for n in (1, 2, 3))
    events = lake_rows(
        {"contexts": [second, (uri("other"), {}), first], "derived_contexts": [third]},
        {},
        {"derived_contexts": [third], "unstruct_event": [second]},
    )
    one, two, three = ({"_schema_version": "1-0-0", "n": n} for n in (1, 2, 3))
    assert [list(row.values()) for row in typed(model, events)] == [
        [[two, one, three], None],
        [None, None],
        [[three], {"n": 2}],
    ]
    assert typed(model, events.slice(0, 0)) == []


@pytest.mark.parametrize("group_bytes", [1, 300, 10**6])
def test_entities_keep_their_rows_and_order_however_the_rows_are_grouped(group_bytes, monkeypatch):
    monkeypatch.setattr("snowfence.columns.typed._GROUP_BYTES", group_bytes)
    monkeypatch.setattr("snowfence.columns.conversion._FEW_ENTITIES", 8)
    random, model = Random(group_bytes), grow(record(n="integer"), record(n="integer"))[0]

    def some():
        return [(f"1-0-{random.randrange(2)}", random.randrange(3)) for _ in range(random.randrange(3))]

    rows = [{"contexts": some(), "derived_contexts": some()} for _ in range(30)]
    events = lake_rows(*({name: [(uri(version=v), {"n": n}) for v, n in row[name]] for name in row} for row in rows))
    expected = [[{"_schema_version": v, "n": n} for v, n in row["contexts"] + row["derived_contexts"]] for row in rows]
    assert [row[ITEM] or [] for row in typed(model, events)] == expected


def test_threads_that_share_prepared_queries_each_get_their_own_values():
    names = [uri(f"thing{number}") for number in range(40)]  # more than one query takes
    model, _ = evolve(Columns(), [Use("contexts", name, record(n="integer")) for name in names])
    columns = [column_name("contexts", SchemaKey.parse(name)) for name in names]

    def converted(first):
        rows = ({"contexts": [(name, {"n": first + number})]} for number, name in enumerate(names))
        (table,) = load_tables([lake_rows(*rows)], model)
        return [table[column][number][0]["n"].as_py() for number, column in enumerate(columns)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(converted, range(12))) == [list(range(first, first + 40)) for first in range(12)]


def test_a_required_field_arrives_late():
    first, second = (
        record(["sku", "old"], sku="string", old="string"),
        record(["sku", "qty"], sku="string", qty="integer"),
    )
    model, findings = grow(first, second)
    assert [column.name for column in model.filled()] == [ITEM] and not findings
    assert list(fields(model).items()) == [
        ("_schema_version", "NULLABLE STRING"),
        ("old", "NULLABLE STRING"),
        ("sku", "REQUIRED STRING"),
        ("qty", "NULLABLE INT64"),
    ]
    assert items(model, (0, {"sku": "a", "qty": 1.5}), (1, {"sku": "b", "qty": 2})) == [
        {"sku": "a"},
        {"sku": "b", "qty": 2},
    ]
    assert grow(first, second, model=model) == (model, [])

    edited, findings = grow(second, model=grow(first)[0])
    assert findings == ["edited_in_place"] and fields(edited)["qty"] == "NULLABLE INT64"
    assert items(edited, (0, {"old": "a", "qty": 1.5}), (0, {"qty": 2})) == [{"old": "a"}, {"qty": 2}]


def test_a_breaking_change_loses_nothing():
    model, findings = grow(record(["x"], x="integer", y=record(a="string")), record(x={}, y="object"))
    assert findings == ["breaking_change"] * 2 and [column.name for column in model.filled()] == [ITEM]
    assert fields(model)["x"] == "NULLABLE INT64"
    assert items(
        model, (0, {"x": 1, "y": {"a": "b"}}), (1, {"x": 2}), (1, {"x": 1.5}), (1, {"x": "3", "y": {"z": 1}})
    ) == [
        {"x": 1, "y": {"a": "b"}},
        {"x": 2},
        {"x_as_sent": "1.5"},
        {"x_as_sent": '"3"', "y": {"a": None}, "y_as_sent": '{"z":1}'},
    ]


def test_an_absent_record_is_null():
    model = grow(record(x=record(["a"], a="string") | {"type": ["object", "null"]}))[0]
    assert items(model, (0, {}), (0, {"x": None}), (0, {"x": {"a": "b"}})) == [{}, {}, {"x": {"a": "b"}}]


def test_nulls_in_arrays():
    model, findings = grow(record(x=array({"type": ["string", "null"]})))
    assert not findings
    assert items(model, (0, {"x": ["a"]}), (0, {"x": ["a", None]})) == [
        {"x": ["a"]},
        {"x": ["a"], "x_as_sent": '["a",null]'},
    ]


def test_two_properties_with_one_field_name():
    model, findings = evolve(Columns(), [Use("contexts", uri(), record(itemCode="string", item_code="string"))])
    assert [found.code for found in findings] == ["property_clash"] and "`itemCode` and `item_code`" in findings[
        0
    ].message
    assert items(model, (0, {"itemCode": "A"}), (0, {"itemCode": "A", "item_code": "B"})) == [
        {"item_code": "A"},
        {"item_code": "A", "item_code_2": "B"},
    ]
    renamed, findings = grow(record(itemCode="string"), record(item_code="string"))
    assert items(renamed, (0, {"itemCode": "A"}), (1, {"item_code": "B"})) == [{"item_code": "A"}, {"item_code": "B"}]
    assert not findings


def test_any_key_is_only_a_key():
    keys = ["", "a'); --", 'b"', "c/~", "d\0", "*", "eF", "ef", "_schema_version", "é\\"]
    model, _ = grow({"type": "object", "properties": {key: {"type": "integer"} for key in keys}})
    (item,) = items(model, (0, {key: number for number, key in enumerate(keys)}))
    assert set(item.values()) == set(range(len(keys)))


def test_two_schemas_with_one_column_name():
    names = [uri("c", vendor="com.a-b"), uri("b_c", vendor="com.a")]
    model, findings = evolve(Columns(), [Use("contexts", name, record(n="integer")) for name in names])
    assert [found.code for found in findings] == ["schema_clash"]
    (row,) = typed(model, lake_rows({"contexts": [(names[0], {"n": 0}), (names[1], {"n": 1})]}))
    assert {name.startswith("contexts_com_a_b_c_1"): found[0]["n"] for name, found in row.items()} == {
        True: 1,
        False: 0,
    }


@pytest.mark.parametrize(
    "document, data, held", [(array("integer"), [1], [1]), ({"type": "object"}, {"a": 1}, '{"a":1}')]
)
def test_data_without_properties(document, data, held):
    assert items(grow(document)[0], (0, data)) == [{"value": held}]


def test_an_event_that_holds_nothing_has_no_column():
    assert grow({"type": "object", "additionalProperties": False}, source="unstruct_event")[0].filled() == []


def test_deep_records_end_in_json():
    document, data = {"type": "integer"}, 7
    for _ in range(20):
        document, data = record(a=document), {"a": data}
    model = grow(document)[0]
    assert len([field for field in model.filled()[0].field.walk() if field.name != "_schema_version"]) == 15
    assert '{"a":7}' in str(items(model, (0, data)))


def test_legacy_and_skipped_columns():
    documents = record(x="integer"), record(x="string")
    model, findings = grow(*documents, options=LEGACY)
    assert [column.name for column in model.filled()] == [f"{ITEM}_0_0", f"{ITEM}_0_1"] and not findings
    assert fields(model) == {"x": "NULLABLE INT64"}
    some = ColumnSettings(legacy_schemas=(uri(version="1-*-0"),), skip_schemas=(uri(version="1-0-1"),))
    assert [column.name for column in grow(*documents, options=some)[0].filled()] == [f"{ITEM}_0_0"]
    with pytest.raises(UsageError, match="names no schema"):
        column_settings(Settings(warehouse=WarehouseSettings(columns=ColumnSettings(skip_schemas=("item",)))))


def table(name, **types):
    children = [{"name": key, "type": kind, "mode": "REQUIRED"} for key, kind in types.items()]
    return [
        {"name": "app_id", "type": "STRING"},
        {"name": name, "type": "RECORD", "mode": "REPEATED", "fields": children},
    ]


@pytest.mark.parametrize("table_first", [True, False])
def test_an_existing_table_wins(table_first):
    theirs = table(ITEM, price="NUMERIC", theirs="GEOGRAPHY", n="INTEGER", blob="STRING")
    document = record(n="number", price="number", blob="object", new="boolean")
    model = (
        grow(document, model=seed(Columns(), theirs).columns)[0]
        if table_first
        else seed(grow(document)[0], theirs).columns
    )
    assert list(fields(model).items())[:4] == [
        ("price", "NULLABLE NUMERIC"),
        ("theirs", "NULLABLE GEOGRAPHY"),
        ("n", "NULLABLE INT64"),
        ("blob", "NULLABLE STRING"),
    ]
    assert items(model, (0, {"n": 2.0, "price": 19.99, "blob": {}, "new": True}), (0, {"n": 0.5, "price": 1e-12})) == [
        {"n": 2, "price": Decimal("19.99"), "blob": "{}", "new": True},
        {"n_as_sent": "0.5", "price_as_sent": "1e-12"},
    ]
    assert seed(model, theirs) == (model, [])
    assert seed(model, [column.field.bigquery() for column in model.filled()]) == (model, [])


def test_a_legacy_table_keeps_its_names():
    model = seed(Columns(), table(f"{ITEM}_0_0", x="STRING")).columns
    assert [column.name for column in grow(*[record(x="string")] * 2, model=model)[0].filled()] == [
        f"{ITEM}_0_0",
        f"{ITEM}_0_1",
    ]


def test_a_full_table():
    model = grow(record(x="string"))[0]
    model = Columns(model.columns, model.other_fields + MAX_FIELDS - model.size - 4)
    documents = {name: record(x="string") for name in (uri(), uri(version="1-0-1"), uri("a"), uri("b"))}
    pins, options = open_store("pins"), ColumnSettings()
    first, second = [Schemas([], pins, overlay=documents, admit=Admission(model, pins, options)) for _ in range(2)]
    assert first.entity(uri("b")).valid({})
    for worker in (second, first):
        assert [worker.entity(name).valid({}) for name in documents] == [True, True, False, True]
    assert [problem.code for problem in first.entity(uri("a")).problems({}, "contexts")] == ["table_full"]
    grown, findings = evolve_run(model, pins, options)
    assert grown.size == MAX_FIELDS - 1 and [(found.code, found.schema) for found in findings] == [
        ("table_full", uri("a"))
    ]
    with pytest.raises(SnowfenceError, match="Another run"):
        evolve_run(Columns(model.columns, model.other_fields + 2), pins, options)


def test_columns_ahead_of_the_first_event():
    pins, options = open_store("pins"), ColumnSettings(events=(uri(),))
    use_ahead(Schemas([], pins, overlay={uri(): record(x="string")}), options, dbt=True)
    names = {column.name for column in evolve_run(Columns(), pins, options).columns.filled()}
    assert {"unstruct_event_com_example_item_1", "contexts_nl_basjes_yauaa_context_1"} <= names
    with pytest.raises(UsageError, match="not found"):
        use_ahead(Schemas([]), options, dbt=False)


@pytest.mark.parametrize(
    "query, count",
    [
        ("SELECT count(*), app_id AS a FROM events e GROUP BY a", 0),
        (f"SELECT {ITEM.upper()}[1].x FROM events", 1),
        *[(query, 2) for query in ("FROM events", "SELECT e.* FROM events e", "SELECT to_json(E) FROM events e")],
        *[(query, 2) for query in ("DESCRIBE events", "SELECT COLUMNS('item') FROM events", "SELECT #140 FROM events")],
        ("SELECT column_name FROM information_schema.columns", 2),
        ("COPY events TO 'x'", 2),
    ],
)
def test_a_query_binds_only_the_columns_that_it_can_reach(query, count):
    model = grow(record(x="string"), model=grow(record(x="string"))[0], source="unstruct_event")[0]
    assert len(reachable_columns(DATABASE, model, query)) == count


def _described(inner):
    """Pairs of a schema and a value that it allows."""
    arrays = inner.map(lambda pair: (array(pair[0]), [pair[1]] * 2))
    holes = inner.map(lambda pair: (array({"anyOf": [pair[0], {"type": "null"}]}), [pair[1], None]))
    return arrays | holes | _records(inner) | inner.map(lambda pair: ({}, pair[1]))


def _records(inner):
    return st.dictionaries(st.sampled_from(["aB", "a_b", "ab"]), inner, min_size=1, max_size=2).map(
        lambda pairs: (
            record(pairs, **{key: pair[0] for key, pair in pairs.items()}),
            {k: p[1] for k, p in pairs.items()},
        )
    )


LEAVES = [
    ({"type": "integer"}, 71),
    ({"type": "number"}, 8.25),
    ({"type": "string"}, "text"),
    ({"type": "boolean"}, True),
]
LEAVES += [(DAY, "1999-01-02"), (TIME, "2033-01-02T00:00:00Z")]
MARKS = ["71", "8.25", "text", "true", "1999", "2033"]


def _keeps_its_modes(field, value):
    if value is None:
        return not field.required
    items = value if field.repeated else [value]
    return all(item is not None and all(_keeps_its_modes(f, item[f.name]) for f in field.fields) for item in items)


@settings(max_examples=80)
@given(
    st.lists(
        st.tuples(st.integers(0, 1), _records(st.recursive(st.sampled_from(LEAVES), _described, max_leaves=3))),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_no_history_of_a_schema_loses_a_value(history, legacy):
    model, options = Columns(), ColumnSettings(legacy_names=legacy)
    for number, (document, _) in history:
        before = {(c.name, f.name, f.type, f.repeated) for c in model.columns for f in c.field.walk()}
        model = evolve(model, [Use("contexts", uri(version=f"1-0-{number}"), document)], options).columns
        assert before <= {(c.name, f.name, f.type, f.repeated) for c in model.columns for f in c.field.walk()}
    events = lake_rows(*({"contexts": [(uri(version=f"1-0-{number}"), data)]} for number, (_, data) in history))
    for row, (_, (_, data)) in zip(next(load_tables([events], model)).to_pylist(), history, strict=True):
        assert all(_keeps_its_modes(column.field, row[column.name]) for column in model.filled())
        for mark in MARKS:
            assert str(row).lower().count(mark) >= json.dumps(data).count(mark), row


@needs_shared
def test_all_of_iglu_central_fits_one_table():
    schemas = Schemas([str(IGLU_CENTRAL)])
    keys = [key for key in schemas.keys() if key.format == "jsonschema"]  # noqa: SIM118
    model, findings = evolve(Columns(), [Use("contexts", key.uri, schemas.get(key.uri).document) for key in keys])
    assert {found.code for found in findings} <= {"breaking_change"}
    assert len(model.filled()) == len({key[:4] for key in keys})
    DATABASE.register("lake", lake_rows())
    viewed = DATABASE.sql(f"SELECT {', '.join(view_columns(model.filled()))} FROM lake")
    assert viewed.columns == [column.name for column in model.filled()]


def test_pseudonymisation_may_empty_a_required_field(tmp_path):
    target = {"field": "contexts", "schemaCriterion": uri(), "jsonPath": "$.n"}
    parameters = {"pii": [{"json": target}], "strategy": {"pseudonymize": {"hashFunction": "MD5", "salt": "s"}}}
    config = {"schema": uri("pii_enrichment_config", "2-0-0", "com.snowplowanalytics.snowplow.enrichments")}
    (tmp_path / "pii.json").write_text(json.dumps(config | {"data": {"enabled": True, "parameters": parameters}}))
    document, pins = record(["n"], n="integer"), open_store("pins")
    schemas, model = Schemas([], pins, overlay={uri(): document}), grow(document)[0]
    load_enrichments("pii.json", pins, schemas)
    schemas.entity(uri())
    relaxed, findings = evolve_run(model, pins, ColumnSettings())
    assert (fields(model)["n"], fields(relaxed)["n"], findings) == ("REQUIRED INT64", "NULLABLE INT64", [])
