"""Seeded damage to sound traffic: nothing crashes, the counts balance, and neighbours are unharmed."""

import base64
import json
from random import Random
from urllib.parse import urlencode

import pytest

from snowfence.adapters.tracker import PARAMETERS
from snowfence.model.records import Record
from tests.support.logs import (
    NOON,
    TP2,
    contexts,
    entity,
    event,
    event_id,
    payload,
    thrift,
    tomcat,
    unstruct,
    write_schema,
)
from tests.support.processing import faults, process, processor, records

ODD = [
    *(
        "",
        " ",
        "null",
        "NULL",
        "-1",
        "+0",
        "1e400",
        "NaN",
        "0x10",
        "1_0",
        "٣",
        "²",
        "9" * 5000,
        "2147483648",
        "\0",
        "\t\n",
    ),
    *(
        "253402300799999",
        "-62135596800000",
        "1x1",
        "é" * 300,
        "🎁" * 128,
        "%",
        "%ff",
        "[]",
        "{}",
        '{"schema":1}',
        "a,b",
    ),
    *("http://[", "//", "a:", "http://a:99999999999/", "http://a/?_sp=.&utm_term=%00", "?_sp=%ff.9" + "9" * 30, "#\\#"),
]
PATHS = [TP2, "/i", "/r/tp2", "/com.snowplowanalytics.iglu/v1", "/com.google.analytics/v1", "/", ""]
ITEM = entity("item", {"sku": "a", "n": 1, "tags": ["x"]})
SOUND = event(
    0, co=contexts(ITEM), ue_pr=unstruct(ITEM), url="https://shop.example/a?b=c#d", dtm="1", stm="2", vp="1x2"
)


@pytest.fixture
def schemas(tmp_path):
    write_schema(tmp_path, "item", {"sku": {"type": "string"}, "n": {"type": "integer"}})
    return (str(tmp_path),)


def damaged(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        piece = random.choice([random.randbytes(1), b"", b'"', b"\\ud800", b"[", b"}", b"\t", b"null"])
        data[at : at + random.choice([0, 1, 1, 9])] = piece
    return bytes(data)


def fuzzed(random):
    params = SOUND | {name: random.choice(ODD) for name in random.sample(sorted(PARAMETERS), random.randint(1, 3))}
    match random.randrange(7):
        case 0:
            return "clj-tomcat", damaged(random, tomcat(SOUND, SOUND))
        case 1:
            return "thrift", damaged(random, thrift(SOUND))
        case 2:
            return "thrift", thrift(
                body=damaged(random, payload([SOUND] * 2).encode()), content_type="application/json"
            )
        case 3:
            return "thrift", thrift(SOUND | {"cx": base64.b64encode(damaged(random, SOUND["co"].encode())).decode()})
        case 4:
            return "thrift", thrift(path=random.choice(PATHS), query=urlencode(params | {"u": random.choice(ODD)}))
        case 5:
            return "thrift", thrift(SOUND | {random.choice(["url", "refr"]): "".join(random.choices(ODD, k=3))})
    return "thrift", thrift(params, SOUND, agent=random.choice(ODD), referer=random.choice(ODD), ip=random.choice(ODD))


@pytest.mark.parametrize("seed", range(8))
def test_every_outcome_is_counted_once(seed, schemas):
    random, stages = Random(seed), processor(schemas=schemas)
    batch = [
        Record("log", number, *(fuzzed(random) if number % 10 else ("thrift", thrift(SOUND))), NOON, occurrence=number)
        for number in range(1000)
    ]
    parsed, unparsed = stages.parse(batch)
    valid, invalid = stages.validate(parsed)
    (events, _, _, _), unenriched = stages.enrich(valid)
    assert parsed.outcomes == len(parsed) + len(unparsed)
    assert len(parsed) == len(valid) + len(invalid)
    assert len(valid) == len(events) + len(unenriched)

    places = []
    for table in (events, unparsed, invalid, unenriched):
        table.validate(full=True)
        places += zip(table["record"].to_pylist(), table["event_index"].to_pylist(), strict=True)
        assert table is events or all(table["problems"].to_pylist())
    assert len(set(places)) == len(places)
    assert {number for number, _ in places} == set(range(1000))
    assert set(events["record"].to_pylist()) >= set(range(0, 1000, 10))


@pytest.mark.parametrize(
    "data, code",
    [
        ("[" * 200_000, "too_deep"),
        ("[" * 300 + "]" * 300, "too_deep"),
        ('{"n": NaN}', "not_json"),
        ('{"n": 1e999}', "not_json"),
        ('{"n": ' + "9" * 5000 + "}", "not_json"),
        ('{"n": 18446744073709551616}', "unloadable_value"),
    ],
    ids=["200,000 brackets", "300 levels", "NaN", "infinity", "5,000 digits", "65 bits"],
)
def test_hostile_json_costs_only_its_event(data, code, schemas):
    hostile = contexts(entity("item", "DATA")).replace('"DATA"', data)
    events, [failure] = process(tomcat(event(0), event(1, co=hostile), event(2)), schemas=schemas)
    assert [row["event_id"] for row in events] == [event_id(0), event_id(2)]
    assert faults(failure) == [(code, "contexts")]


def test_a_hostile_body_costs_only_its_record():
    hostile = thrift(body='{"schema":"x","data":' + "[" * 200_000, content_type="application/json")
    events, [failure] = process(thrift(event(0)), hostile, thrift(event(2)), format="thrift")
    assert ([row["record"] for row in events], failure["record"], failure["event_index"]) == ([0, 2], 1, None)


def test_half_an_emoji_fails_nothing(schemas):
    half = contexts(entity("item", {"sku": "b\ud83c"}))
    [row], [] = process(tomcat(event(0, page="a\ud83c", co=half)), schemas=schemas)
    assert (row["page_title"], json.loads(row["contexts"])["data"][0]["data"]) == ("a\ufffd", {"sku": "b\ufffd"})


def test_a_huge_post_of_bad_events_does_not_grow_as_its_square():
    line = tomcat(*(event(number, vid="x") for number in range(5000)))
    failures = processor().process(records(line)).failures
    assert (len(failures), failures["raw"][0].as_py()) == (5000, line)
    assert failures.get_total_buffer_size() < 10 * len(line)


def test_a_long_query_is_not_copied_to_thousands_of_events():
    [], [failure] = process(tomcat(*map(event, range(1000)), query="page=" + "x" * 100_000))
    assert failure["type"] == "size_violation"
