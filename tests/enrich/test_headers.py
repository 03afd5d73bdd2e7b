import json

from hypothesis import given, settings
from hypothesis import strategies as st

from snowfence.enrich import cookies
from snowfence.enrich.batch import Events
from snowfence.enrich.config import Config
from snowfence.enrich.request_headers import called, named, per_header

HEADERS = st.lists(st.text("aAb: é", max_size=4), max_size=4).map(tuple)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(HEADERS, st.integers(1, 3)), max_size=5))
def test_each_event_gets_the_wanted_headers_of_its_own_request(requests):
    each = [headers for headers, events in requests for _ in range(events)]

    def plainly(headers):
        pairs = [[part.strip() for part in header.split(":", 1)] for header in headers if ":" in header]
        return ",".join(f"{name}={value}" for name, value in pairs if name.lower() == "a") or None

    for pick in (lambda lists: named(lists, {"a", "A"}.__contains__), lambda lists: called(lists, "a")):
        found = per_header(Events(len(each), {}, [], each), pick, "{}={}".format)
        assert found.to_pylist() == list(map(plainly, each))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text("ab=;: ", max_size=8), max_size=2), max_size=4))
def test_each_event_gets_the_wanted_cookies_of_its_own_request(requests):
    events = Events(len(requests), {}, [], [("Cookie", *map("cookie:{}".format, values)) for values in requests])
    cookies.build(Config("cookie_extractor_config", 1, "A test", {"cookies": ["a"]}))(events)
    for values, text in zip(requests, events.derived[0].to_pylist(), strict=True):
        pairs = [[part.strip() for part in pair.split("=", 1)] for pair in ";".join(values).split(";")]
        expected = [{"name": "a", "value": (*pair, None)[1]} for pair in pairs if pair[0] == "a"]
        assert [each["data"] for each in json.loads(f"[{text or ''}]")] == expected
