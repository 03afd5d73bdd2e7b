"""The list takes exactly its people's events out of a record, and finds them in bytes that cannot be decoded."""

import base64
import gzip
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snowfence.adapters import Router
from snowfence.model.outcomes import Outcome
from snowfence.model.people import People
from snowfence.model.sections import AdapterSettings
from snowfence.process.forgetting import Screen
from snowfence.process.parse import split
from tests.support.archives import read
from tests.support.byte_search import holds
from tests.support.logs import NOON, contexts, entity, event, payload, pixel, thrift, tomcat

USER, COOKIE = "qzann+1@example.com", "aaaaaaaa-2222-4333-8444-555555555555"
ADAPT = Router(AdapterSettings()).adapt


def listing(**ids):
    people = People("key")
    for kind, values in ids.items():
        people = people.plus(people.entries_for(kind, values, [0] * len(values)))
    return people


SCREEN = Screen(listing(user_id=[USER], domain_userid=[COOKIE], network_userid=[COOKIE]), ADAPT)
IDS = st.tuples(st.sampled_from([USER, "bob", "", None]), st.sampled_from([COOKIE, "other", None]), st.booleans())


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5), st.lists(st.text(), max_size=5))
def test_the_quick_hint_never_hides_a_listed_id(listed, others):
    people = listing(user_id=listed)
    assert people.find("user_id", others + listed).keys() >= set(listed)
    assert set(people.may_have(listed + others)) >= set(range(len(listed)))


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5), st.lists(st.text(min_size=1), max_size=5))
def test_a_digested_id_is_on_the_list_if_the_id_is(listed, others):
    people, values = listing(user_id=listed), listed + others
    digested = People(people.key).digested(values)
    found = people.find("user_id", [*digested, *values])
    assert [each in found for each in digested] == [each in found for each in values]
    assert people.matches_any(People(people.key).hints_of([None, *others, digested[0]]))


@given(st.lists(IDS, min_size=1, max_size=5), st.sampled_from([tomcat, lambda *sent: base64.b64encode(thrift(*sent))]))
def test_a_request_loses_her_events_and_every_event_keeps_its_key(ids, line):
    is_hers = [user == USER or (not user and cookie == COOKIE) for user, cookie, _ in ids]
    sent = [
        event(at, uid=user, duid=cookie, page="qzann" if is_hers[at] else "his", **({} if has_id else {"eid": None}))
        for at, (user, cookie, has_id) in enumerate(ids)
    ]
    [record] = read(line(*sent) + b"\n")
    originals = split([record], ADAPT)[0]

    events, failed, count = SCREEN.split([record])

    assert count == len(sent)
    assert [(each.key, each.params) for each in events] == [
        (each.key, each.params) for each in originals if not is_hers[each.index]
    ]
    assert [(each.key, each.outcome) for each in failed] == [
        (each.key, Outcome.FORGOTTEN) for each in originals if is_hers[each.index]
    ]
    assert not any(holds(each.record.data, "qzann") for each in (*events, *failed))


@given(st.integers(0, 40), st.integers(1, 150))
def test_a_line_that_is_cut_at_either_end_is_still_hers(lost_start, lost_end):
    for ids in ({"uid": USER}, {"duid": COOKIE}):
        hers = event(1, **ids, page="x" * 200)
        for line in (tomcat(hers), pixel(hers), base64.b64encode(thrift(hers))):
            assert SCREEN.is_in_bytes(line[lost_start:-lost_end], NOON)


def encoded(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


BYTES = {
    "in a bad row": (json.dumps({"line": encoded(payload([event(1, uid=USER)]))}).encode()[:-3], True),
    "in escaped JSON": (json.dumps({"body": payload([event(1, uid=USER)])}).encode(), True),
    "quoted twice": (f"GET /?next={quote(quote(f'/i?uid={quote(USER)}&e=pv', safe=''))}".encode(), True),
    "escaped twice by CloudFront": (f"GET\t/i\te=pv&uid={quote(quote(USER))}&duid=other".encode(), True),
    "in a compressed batch": (gzip.compress(thrift(event(1, duid=COOKIE)))[:-4], True),
    "as the collector's cookie": (thrift(event(1), nuid=COOKIE)[:-9], True),
    "within a header": (f"Cookie: _sp_id.1fff={COOKIE}.1709640000.1".encode(), True),
    "in an entity": (f'{{"cx":"{encoded(contexts(entity("user", {"id": USER})))}","e":"p'.encode(), True),
    "at a sentence's end": (f"no account for {USER}.".encode(), True),
    "a longer id": (f"uid=x{USER}&e=pv".encode(), False),
    "someone else on her device": (tomcat(event(1, uid="bob", duid=COOKIE, page="a title"))[:-8], False),
    "a parameter that ends alike": (tomcat(event(1, guid="bob", duid=COOKIE, page="a title"))[:-8], True),
    "a page's own uid": (tomcat(event(1, duid=COOKIE, url="https://a.example/?uid=7&b=1"))[:-8], True),
}


@pytest.mark.parametrize("data, is_hers", BYTES.values(), ids=BYTES)
def test_bytes_that_cannot_be_decoded(data, is_hers):
    assert SCREEN.is_in_bytes(data, NOON) == is_hers


def test_a_refused_request_keeps_the_elements_of_others():
    body = payload([event(1, uid="bob"), event(2, uid=USER, page="qzann"), event(3, uid="cy")])[:-2]
    [record] = read(base64.b64encode(thrift(body=body, content_type="application/json")) + b"\n")
    [failure] = SCREEN.split([record])[1]
    assert failure.outcome is Outcome.FAILURE and not holds(failure.record.data, "qzann")
    assert holds(failure.record.data, '"bob"') and holds(failure.record.data, '"cy"')
