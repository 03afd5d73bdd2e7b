"""Routing, noise, keys, entities and what a failure says."""

import json
import pickle
import re
import uuid

import pyarrow as pa
import pytest
from msgspec.structs import replace

from tests.support.logs import (
    SP,
    contexts,
    entity,
    event,
    event_id,
    payload,
    pixel,
    thrift,
    tomcat,
    unstruct,
    write_schema,
)
from tests.support.processing import faults, process, processor, records

FORMAT, ADAPTER, PROTOCOL = "collector_payload_format_violation", "adapter_failures", "tracker_protocol_violations"
FORM = "application/x-www-form-urlencoded"
REQUESTS = {
    "a crawler": (tomcat(path="/robots.txt", method="GET"), "noise", FORMAT),
    "a probe of two segments": (tomcat(path="/a/b", method="GET", query="x=1"), "noise", ADAPTER),
    "a login attempt": (thrift(path="/wp-login.php", body="log=admin", content_type=FORM), "noise", FORMAT),
    "a preflight": (tomcat(method="OPTIONS"), "noise", "enrichment_failures"),
    "a preflight in Thrift": (thrift(), "noise", PROTOCOL),
    "a pixel's preflight": (tomcat(path="/i", method="OPTIONS", query="e=pv"), "noise", "enrichment_failures"),
    "a POST that lost its body": (tomcat(), "failure", "enrichment_failures"),
    "a POST in Thrift that lost its body": (thrift(content_type="application/json"), "failure", PROTOCOL),
    "a pixel at a wrong path": (tomcat(path="/pixel", method="GET", query="e=pv"), "failure", FORMAT),
    "a POST at a custom path": (tomcat(event(0), path="/my/track"), "failure", ADAPTER),
    "an unknown vendor": (thrift(path="/com.stripe/v1", body="{}"), "failure", ADAPTER),
    "a known vendor at a wrong path": (thrift(path="/hooks/in/mailchimp", body="a=b"), "failure", FORMAT),
}


@pytest.mark.parametrize("record, outcome, kind", REQUESTS.values(), ids=REQUESTS)
def test_noise_and_failures(record, outcome, kind):
    [], [failure] = process(record, format="clj-tomcat" if record.startswith(b"2024") else "thrift")
    assert (failure["outcome"], failure["type"], failure["raw"]) == (outcome, kind, record)


def test_a_cause_does_not_split_by_what_the_sender_chose():
    _, failures = process(*(tomcat(path=path, method="GET") for path in ("/a", "/b/c", "/d/e/f")))
    assert len({failure["cause"] for failure in failures}) == 1
    _, failures = process(tomcat(event(0, one="1"), event(1, two="2", three="3")))
    assert len({failure["cause"] for failure in failures}) == 1


@pytest.mark.parametrize(
    "element, expected",
    [
        (event(1, tv=None, p=None), [("missing_parameter", "p"), ("missing_parameter", "tv")]),
        (event(1, dtm=5), [("not_string", "dtm")]),
        (event(1, colour="red"), [("unknown_parameter", "body")]),
        ("text", [("not_object", "body")]),
    ],
)
def test_a_bad_element_fails_alone(element, expected):
    events, [failure] = process(tomcat(event(0), element, event(2), query="aid=override"))
    assert [(row["event_index"], row["app_id"]) for row in events] == [(0, "override"), (2, "override")]
    assert (faults(failure), failure["type"], failure["event_index"]) == (expected, PROTOCOL, 1)


def test_an_old_payload_version_lacks_later_parameters():
    body = payload([event(0, stm="1"), event(1, ttm="1")]).replace("1-0-4", "1-0-3")
    [row], [failure] = process(thrift(body=body, content_type="Application/JSON;charset=x"), format="thrift")
    assert (row["event_index"], failure["problems"][0]["value"]) == (0, "ttm")


def test_a_failure_says_what_is_known():
    [], [failure] = process(tomcat(event(7, co=contexts(entity("late", {})))))
    expected = {"app_id": "shop", "platform": "web", "v_tracker": "js-3.24.6", "event": "page_view"}
    expected |= {"event_id": event_id(7), "schema": "iglu:com.example/late/jsonschema/1-0-0"}
    expected |= {"stage": "validate", "type": "schema_violations", "source": "log", "record": 0, "run_id": "run"}
    assert {name: failure[name] for name in expected} == expected


def test_a_repeated_line_has_one_key_only_if_it_has_ids():
    named, nameless, probe = pixel(event(0)), pixel(event(0, eid=None)), tomcat(path="/admin/", method="GET")
    [a, b, c, d], [e, f] = process(named, named, nameless, nameless, probe, probe)
    assert a["event_key"] == b["event_key"]
    assert len({row["event_key"] for row in (a, c, d, e, f)}) == 5
    assert all(re.fullmatch("[0-9a-f]{32}", row["event_key"]) for row in (a, c, e))
    assert uuid.UUID(c["event_id"]) != uuid.UUID(d["event_id"])
    assert process(nameless)[0][0]["event_id"] == c["event_id"]


def test_only_the_chosen_events_are_replayed():
    [record] = records(tomcat(*map(event, range(4))))
    whole = processor().process([record]).events
    chosen = replace(record, only=frozenset({1, 3}))
    assert processor().parse([chosen])[0].outcomes == 2
    assert processor().process([chosen]).events == whole.take([1, 3])


def test_each_stage_can_be_pickled_and_retried():
    stages = processor()
    batch = records(tomcat(event(0, url="http://a.b/ c"), event(1, cd="x" * 13), event(2, vid="x")))
    parsed, _ = stages.parse(batch)
    valid, _ = stages.validate(pickle.loads(pickle.dumps(parsed)))
    results = [stages.enrich(each) for each in (valid, valid, pickle.loads(pickle.dumps(valid)))]
    assert results[0] == results[1] == results[2] == pickle.loads(pickle.dumps(results[0]))
    assert [len(results[0][0].events), len(results[0][1])] == [1, 1]


@pytest.fixture
def schemas(tmp_path):
    write_schema(tmp_path, "item", {"n": {"type": "integer"}})
    write_schema(tmp_path, "old", {}, additionalProperties=False, **{"$supersededBy": "1-0-1"})
    write_schema(tmp_path, "old", {"n": {"type": "integer"}}, "1-0-1")
    return (str(tmp_path),)


def test_a_superseded_schema_is_renamed_and_noted_once(schemas):
    old = entity("old", {"n": 1})
    [row], [] = process(tomcat(event(0, e="ue", ue_pr=unstruct(old), co=contexts(old, old))), schemas=schemas)
    assert json.loads(row["contexts"])["data"] == [entity("old", {"n": 1}, "1-0-1")] * 2
    assert (row["event_name"], row["event_version"]) == ("old", "1-0-1")
    _agent, note = json.loads(row["derived_contexts"])["data"]
    assert note["data"] == {"originalSchema": old["schema"], "validatedWith": "1-0-1"}


def test_envelopes(schemas):
    deep = entity("item", {"more": [[[[[[[[[2**70]]]]]]]]]})
    empty = contexts().replace("1-0-0", "1-0-1")
    sent = [
        contexts(deep),
        empty,
        contexts(),
        contexts(entity("item", {}) | {"x": 1}),
        contexts(deep).replace("1-0-0", "2-0-0"),
    ]
    events, failures = process(tomcat(*(event(n, co=text) for n, text in enumerate(sent))), schemas=schemas)
    assert [json.loads(row["contexts"]) for row in events] == [
        {"schema": f"{SP}/contexts/jsonschema/1-0-1", "data": data} for data in ([deep], [])
    ]
    assert [faults(failure)[0][0] for failure in failures] == ["empty_contexts", "not_entity", "wrong_envelope"]


def test_a_time_in_an_unusual_year_is_judged_alike_wherever_it_lies_in_its_batch(tmp_path):
    write_schema(tmp_path, "timed", {"at": {"type": "string", "format": "date-time"}})
    loadable = ["2024-03-05T12:00:00Z", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
    unloadable = ["0000-06-01T00:00:00Z", "9999-12-31T23:59:59-01:00"]
    sent = [event(n, co=contexts(entity("timed", {"at": at}))) for n, at in enumerate([*loadable, *unloadable] * 2)]
    events, failures = process(tomcat(*sent), schemas=(str(tmp_path),))
    assert [json.loads(row["contexts"])["data"][0]["data"]["at"] for row in events] == loadable * 2
    assert list(map(faults, failures)) == [[("unloadable_value", "contexts")]] * 4


def test_entities_from_user_code_are_validated(schemas):
    def script(events):
        added = [json.dumps(entity("item", {"n": 1})), json.dumps(entity("item", {"n": "one"})), None]
        events.derived.append(pa.array(added))

    script.untrusted = True
    stages = processor(schemas=schemas)
    stages.steps.enrichments.main.append(script)
    events, failures, _ = stages.process(records(tomcat(*map(event, range(3)))))
    assert json.loads(events["derived_contexts"][0].as_py())["data"][0] == entity("item", {"n": 1})
    [failure] = failures.to_pylist()
    assert (failure["event_index"], faults(failure)) == (1, [("wrong_type", "derived_contexts")])


@pytest.mark.parametrize("ms", [2**62, -(2**62), 253_402_300_800_000])
def test_an_impossible_collector_time_costs_only_its_record(ms):
    [row], [failure] = process(thrift(event(0)), thrift(event(1), ms=ms), format="thrift")
    assert (failure["timed"], failure["collector_tstamp"]) == (False, row["collector_tstamp"])
