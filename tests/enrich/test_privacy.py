import hashlib
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snowfence.enrich.anon_ip import Anonymiser
from snowfence.enrich.copies import replace_copies
from snowfence.model.limits import MAX_NESTING
from tests.enrich.harness import any_schema, config, entities, one, pii, run
from tests.support import logs

ANON = config("anon_ip", {"anonOctets": 2, "anonSegments": 4})
HEADERS = config("http_header_extractor_config", {"headersPattern": ".*"})
EMAIL = "ann.lee@example.com"


def digest(value):
    return hashlib.sha256(f"{value}s3cret-salt".encode()).hexdigest()


def user(data, **properties):
    any_schema("user", **properties)
    return {"co": logs.contexts(logs.entity("user", data))}


ADDRESSES = {
    "203.0.113.7:8080": "203.0.x.x",
    "2001:DB8:00a:b::f": "2001:db8:a:b:x:x:x:x",
    "fe80::1%eth0": "fe80:0:0:0:x:x:x:x",
    "64:ff9b::203.0.113.7": "64:ff9b:0:0:x:x:x:x",
    "::ffff:203.0.113.7": "::ffff:203.0.x.x",
    "::ffff:cb00:7107": "::ffff:203.0.x.x",
    "[2001:db8:1:2:3:4:5:6]:443": "2001:db8:1:2:x:x:x:x",
    "[2001:db8::6]": "2001:db8:0:0:x:x:x:x",
    "[::ffff:203.0.113.7]:443": "::ffff:203.0.x.x",
    " 203.0.113.x": "203.0.x.x",
    "2001:db8:1:2:3:4:5:6:443": "x.x.x.x",
    "203.0.113.7, 198.51.100.1": "x.x.x.x",
    "ann-laptop.example.com": "x.x.x.x",
    "3405803783": "x.x.x.x",
    "a:b:zz": "x.x.x.x",
    "unknown": "unknown",
}


@pytest.mark.parametrize("address", ADDRESSES)
def test_anonymising(address):
    assert Anonymiser(2, 4).hide(address) == ADDRESSES[address]


@given(st.ip_addresses(), st.integers(1, 4), st.integers(1, 8))
def test_an_address_loses_as_many_parts_as_asked(address, octets, segments):
    hidden = Anonymiser(octets, segments).hide(address.exploded)
    is_ipv4 = address.version == 4 or address.ipv4_mapped
    assert hidden.count("x") == (octets if is_ipv4 else segments)


@given(st.text("0123456789abcdef.:[]% ,x"))
def test_nothing_is_left_of_any_text_when_all_parts_are_removed(text):
    assert Anonymiser(4, 8).hide(text) in ("", "x.x.x.x", "::ffff:x.x.x.x", "x:x:x:x:x:x:x:x")


@pytest.mark.parametrize("function", ["MD5", "SHA-1", "SHA-384", "SHA-512"])
def test_each_digest_fits_the_narrowest_column(function):
    event = one([pii("domain_userid", "user_id", function=function)], {"duid": "d"})
    expected = hashlib.new(function.replace("-", ""), b"ds3cret-salt").hexdigest()
    assert (event["domain_userid"], event["user_id"]) == (expected, None)


def test_md2():
    configs = [pii("user_id", function="MD2")]
    configs[0]["data"]["parameters"]["strategy"]["pseudonymize"]["salt"] = "bc"
    assert one(configs, {"uid": "a"})["user_id"] == "da853b0d3f88d99b30283a69e6ded6bb"  # RFC 1319's, for "abc"


def test_anonymous_only():
    configs = [pii("user_id", ("contexts", "user", "$.a"), anonymousOnly=True)]
    for headers, hide in (([], str), (["sp-anonymous: *"], digest)):
        event = one(configs, {"uid": EMAIL, "page": EMAIL} | user({"a": "b"}), headers=headers)
        assert (event["user_id"], event["page_title"]) == (hide(EMAIL), hide(EMAIL))
        assert entities(event, "contexts") == [{"a": hide("b")}]


def test_everything_at_a_path_is_hidden_once_and_keeps_its_type():
    data = {"list": ["a", 1, None], "home": {"street": "b", "flat": 2, "own": True}, "kept": "c"}
    data |= {"born": "1990-01-02", "seen": ["2020-01-02T03:04:05Z"], "note": "1991-02-03"}
    dates = {"born": {"type": "string", "format": "date"}, "note": {"type": "string"}}
    params = user(data, **dates, seen={"type": "array", "items": {"type": "string", "format": "date-time"}})
    paths = ("$.list", "$.list[0]", "$.['home', 'absent']", "$..street", "$['born', 'seen', 'note']")
    (found,) = entities(one([pii(*(("contexts", "user", path) for path in paths))], params), "contexts")
    assert found == {
        "list": [digest("a"), None],
        "home": {"street": digest("b"), "flat": None, "own": True},
        "kept": "c",
        "born": None,
        "seen": [],
        "note": digest("1991-02-03"),
    }


def test_the_deepest_entity_that_an_event_may_hold():
    data = {"email": EMAIL, "copy": f"<{EMAIL}>"}
    for _ in range(MAX_NESTING - 4):
        data = {"inner": data}
    event = one([pii(("contexts", "user", "$..email"))], user(data))
    assert (event["contexts"].count(digest(EMAIL)), EMAIL in event["contexts"]) == (2, False)


def test_an_escaped_schema_name_hides_nothing_from_the_search():
    params = user({"email": EMAIL})
    spellings = (params["co"].replace("/", "\\/"), params["co"].replace("user", "\\u0075ser"))
    for event in run([pii(("contexts", "user", "$.email"))], *({"co": text} for text in spellings)).events:
        assert entities(event, "contexts") == [{"email": digest(EMAIL)}]


COPIES = {
    "a query": (EMAIL, "?to=Ann.Lee%40Example.com&x", "?to=#&x"),
    "a URL in a URL": (EMAIL, "?next=%2F%3Fto%3Dann.lee%2540example.com", "?next=%2F%3Fto%3D#"),
    "after an escape": ("u-4711", "id%3Du-4711%26", "id%3D#%26"),
    "a longer address": ("1.2.3.4", "11.2.3.4 1.2.3.45 1.2.3.4:80", "11.2.3.4 1.2.3.45 #:80"),
    "a word in a compound": ("guest", "guest.example/guest-list/guest", "guest.example/guest-list/#"),
    "another script": ("Иван Петров", f"é {quote_plus('Иван Петров')}", "é #"),
}


@pytest.mark.parametrize("value, text, expected", COPIES.values(), ids=COPIES)
def test_copies(value, text, expected):
    assert replace_copies(text, {value: "#"}) == expected


@given(st.text(st.characters(categories=["L", "N", "P", "Zs"]), min_size=5), st.sampled_from([str, quote, quote_plus]))
def test_a_copy_is_found_in_any_spelling(value, spell):
    assert replace_copies(f"<{spell(value)}>", {value: "$"}) == "<$>"


def test_copies_end_up_as_their_originals_do():
    params = {
        "uid": EMAIL,
        "duid": "1234567",
        "url": f"https://shop.example/hi?to={quote(EMAIL)}",
        "se_la": "203.0.113.7",
    }
    params |= user({"email": EMAIL, "id": 1234567, "other": 12345678})
    event = one([ANON, pii("user_id", "domain_userid", "user_ipaddress")], params)
    assert (event["page_url"], event["page_urlquery"]) == (
        f"https://shop.example/hi?to={digest(EMAIL)}",
        f"to={digest(EMAIL)}",
    )
    assert event["se_label"] == event["user_ipaddress"] == digest("203.0.x.x")
    assert entities(event, "contexts") == [{"email": digest(EMAIL), "id": None, "other": 12345678}]


def test_each_event_of_a_batch_loses_only_its_own_copies():
    def data(own, hide):
        return [
            {"a": hide(own)},
            {"a": "user-0", "b": hide(own), "c": hide(own)},
            None,
            {"a": hide(own), "b": f"of {hide(own)}"},
            {f"a{number}": hide(own) for number in range(40)},
            {"a": f"{own}0", "b": hide(own)},
            {"a": hide(own)},
        ]

    ids = [f"user-{number}" for number in range(1, 8)]
    sent = [{"uid": own, "duid": own} | (user(d) if (d := data(own, str)[at]) else {}) for at, own in enumerate(ids)]
    events = run([pii("user_id", "domain_userid")], *sent).events
    found = [event["contexts"] and entities(event, "contexts")[0] for event in events]
    assert found == [data(own, digest)[at] for at, own in enumerate(ids)]


def test_short_values_and_labels_are_not_copies():
    event = one([pii("user_id", "se_category")], {"uid": "42", "se_ca": "checkout", "aid": "checkout", "page": "42"})
    assert (event["app_id"], event["page_title"]) == ("checkout", "42")


def test_a_digest_too_long_for_a_copy_fails_nothing():
    event = one([pii("user_id")], {"uid": EMAIL, "page": f"{'a' * 1970} {EMAIL}"})
    assert event["page_title"] == f"{'a' * 1970} {'x' * len(EMAIL)}"


def test_every_forwarded_address_is_anonymised():
    headers = [
        "X-Forwarded-For: 2001:DB8::0F, 198.51.100.9",
        'Forwarded: for="[2001:db8:0::f]:1"',
        "X-Real-IP: 192.0.2.1",
    ]
    event = one([ANON, HEADERS], headers=[*headers, "X-Version: 1.2.3.4"])
    assert [header["value"] for header in entities(event)] == [
        "2001:db8:0:0:x:x:x:x, 198.51.x.x",
        'for="[2001:db8:0:0:x:x:x:x]:1"',
        "192.0.x.x",
        "1.2.3.4",
    ]


def test_an_event_without_copies_is_otherwise_untouched():
    params = {"uid": EMAIL, "url": "https://shop.example/?a=ann.lee"} | user(
        {"price": 1.10, "email": "bob@example.com"}
    )
    plain, hidden = one([], params), one([pii("user_id")], params)
    assert hidden == plain | {"user_id": digest(EMAIL)}
    assert json.loads(hidden["contexts"])["data"][0]["data"]["email"] == "bob@example.com"


def test_a_copy_that_names_a_property_is_hidden_but_a_declarable_name_stays():
    event = one([pii("user_id", "se_category")], {"uid": EMAIL, "se_ca": "video"} | user({EMAIL: 1, "video": 2}))
    assert entities(event, "contexts") == [{digest(EMAIL): 1, "video": 2}]


@pytest.mark.parametrize("address", ["203.0.113.7:8080", "::ffff:203.0.113.7"])
def test_an_address_is_hidden_without_its_port_or_prefix_too(address):
    assert one([ANON], {"ip": address, "page": "From 203.0.113.7"})["page_title"] == "From 203.0.x.x"
