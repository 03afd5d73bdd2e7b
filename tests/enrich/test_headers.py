from hypothesis import given, settings
from hypothesis import strategies as st

from snowfence.enrich.batch import Events
from snowfence.enrich.values import per_header

HEADERS = st.lists(st.text("ab: ", max_size=4), max_size=4).map(tuple)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(HEADERS, st.integers(1, 3)), max_size=5))
def test_each_event_gets_the_wanted_headers_of_its_own_request(requests):
    each = [headers for headers, events in requests for _ in range(events)]

    def plainly(headers):
        pairs = [[part.strip() for part in header.split(":", 1)] for header in headers if ":" in header]
        return ",".join(f"{name}={value}" for name, value in pairs if name == "a") or None

    found = per_header(Events(len(each), {}, [], each), "a".__eq__, "{}={}".format)
    assert found.to_pylist() == list(map(plainly, each))
