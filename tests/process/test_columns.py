"""Parameters and the columns that the tracker protocol says they give."""

from datetime import UTC, datetime

import pytest

from tests.support.logs import event, pixel, thrift, tomcat
from tests.support.processing import faults, process


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


def parts(prefix, *values):
    names = ("scheme", "host", "port", "path", "query", "fragment")
    return {f"{prefix}_url{name}": value for name, value in zip(names, values, strict=True)}


GOOD = {
    "zero is a value": ({"vid": "0"}, {"domain_sessionidx": 0}),
    "signs and zeros": ({"vid": "+028", "tid": "-2147483648"}, {"domain_sessionidx": 28, "txn_id": -(2**31)}),
    "a size": ({"vp": "1280x0720"}, {"br_viewwidth": 1280, "br_viewheight": 720}),
    "the largest size": ({"vp": "2147483647x0"}, {"br_viewwidth": 2**31 - 1, "br_viewheight": 0}),
    "no size": ({}, {"br_viewwidth": None, "br_viewheight": None}),
    "any digits": ({"vid": "٤٢", "se_va": "١.٥"}, {"domain_sessionidx": 42, "se_value": 1.5}),
    "an exponent": (
        {"se_va": "1.2E9", "tr_tt": ".5", "tr_tx": "5."},
        {"se_value": 1.2e9, "tr_total": 0.5, "tr_tax": 5},
    ),
    "text is cleaned, not trimmed": ({"page": " a\tb\n\x7f", "uid": "\r"}, {"page_title": " a    b", "user_id": None}),
    "empty text is null": ({"uid": ""}, {"user_id": None}),
    "an emoji is two units": ({"cd": "🎁" * 6}, {"br_colordepth": "🎁" * 6}),
    "tnuid beats nuid": ({"tnuid": "t", "nuid": "n"}, {"network_userid": "t"}),
    "an address ends at a comma": ({"ip": "1.2.3.4, 5.6.7.8"}, {"user_ipaddress": "1.2.3.4"}),
    "the first time": ({"ttm": "-62135596800000"}, {"derived_tstamp": at(1, 1, 1)}),
    "the last time": ({"dtm": "253402300799999"}, {"dvce_created_tstamp": at(9999, 12, 31, 23, 59, 59, 999000)}),
    "sent before it was made": ({"dtm": "2000", "stm": "1000"}, {"derived_tstamp": at(2024, 3, 5, 12)}),
    "a self-describing event with no payload": ({"e": "ue"}, {"event": "unstruct", "event_name": None}),
    "a structured event": ({"e": "se"}, {"event_vendor": "com.google.analytics", "event_name": "event"}),
    "a whole URL": ({"url": "HTTP://u:p@A.b:81/c?d#e"}, parts("page", "HTTP", "A.b", 81, "/c", "d", "e")),
    "empty parts": ({"url": "https://a.b:?#"}, parts("page", "https", "a.b", 443, None, None, None)),
    "IPv6": ({"refr": "http://[::1]:8/"}, parts("refr", "http", "[::1]", 8, "/", None, None)),
    "an unusual host": ({"url": "https://a_b.c:8/d"}, parts("page", "https", None, 443, "/d", None, None)),
    "an app": ({"refr": "android-app://com.x"}, parts("refr", "android-app", "com.x", 80, None, None, None)),
    "an opaque URI": ({"url": "about:blank?a#b"}, parts("page", "about", None, 80, None, None, "b")),
    "a relative URL": ({"url": "a.b/c?d"}, parts("page", None, None, 80, "a.b/c", "d", None)),
    "legal as it is": ({"url": "http://a.b/é$?q=[1]/#x/y?"}, {"page_url": "http://a.b/é$?q=[1]/#x/y?"}),
    "a second #": ({"url": "http://a.b/c+d#x/y?z#"}, {"page_url": "http://a.b/c+d#x%2Fy%3Fz%23"}),
    "repair keeps escapes": ({"url": "http://a.b/%2F|%20"}, {"page_url": "http://a.b/%2F%7C%20"}),
    "a referrer stays as sent": (
        {"refr": "http://a.b/c d"},
        {"page_referrer": "http://a.b/c d", "refr_urlpath": "/c%20d"},
    ),
    "a link": (
        {"url": "http://a.b/?x=1&_sp=ann.1000.more"},
        {"refr_domain_userid": "ann", "refr_dvce_tstamp": at(1970, 1, 1, 0, 0, 1)},
    ),
    "a link's id that is too long": ({"url": "http://a.b/?_sp=" + "x" * 129}, {"refr_domain_userid": None}),
}

BAD = {
    "Python's 1_0": ({"vid": "1_0"}, [("not_integer", "domain_sessionidx")]),
    "Arrow's 0x10": ({"vid": "0x10"}, [("not_integer", "domain_sessionidx")]),
    "33 bits": ({"vid": "2147483648"}, [("not_integer", "domain_sessionidx")]),
    "a final newline": ({"vid": "1\n"}, [("not_integer", "domain_sessionidx")]),
    "a size of 33 bits": ({"vp": "1x2147483648"}, [("not_size", "br_viewwidth")]),
    "three sides": ({"vp": "1x2x3"}, [("not_size", "br_viewwidth")]),
    "a size with a final newline": ({"vp": "1x2\n"}, [("not_size", "br_viewwidth")]),
    "infinity": ({"se_va": "1e999"}, [("not_number", "se_value")]),
    "the year 10000": ({"stm": "253402300800000"}, [("not_timestamp", "dvce_sent_tstamp")]),
    "the year 0": ({"stm": "-62135596800001"}, [("not_timestamp", "dvce_sent_tstamp")]),
    "an empty id": ({"eid": ""}, [("not_uuid", "event_id")]),
    "seven emoji in 12 units": ({"cd": "🎁" * 7}, [("too_long", "br_colordepth")]),
    "a derived column that is too long": ({"url": "http://a.b/" + "x" * 3000}, [("too_long", "page_urlpath")]),
    "every problem": (
        {"p": "?", "cookie": "true", "co": "{", "ue_pr": "[]"},
        [
            ("unknown_platform", "platform"),
            ("not_boolean", "br_cookies"),
            ("not_json", "contexts"),
            ("not_entity", "unstruct_event"),
        ],
    ),
}
NEIGHBOUR = event(9, vid="7", vp="3x4", stm="1709640000000", url="https://shop.example/")


@pytest.mark.parametrize("params, columns", GOOD.values(), ids=GOOD)
def test_good(params, columns):
    [_, row], [] = process(thrift(NEIGHBOUR, event(0, **params)), format="thrift")
    assert {column: row[column] for column in columns} == columns


@pytest.mark.parametrize("params, expected", BAD.values(), ids=BAD)
def test_bad(params, expected):
    [row], [failure] = process(tomcat(event(0, **params), NEIGHBOUR))
    assert (faults(failure), failure["type"], row["domain_sessionidx"]) == (expected, "enrichment_failures", 7)


def test_the_request_fills_what_the_tracker_leaves_out():
    own = event(1, ua="App", url="http://own.example/", ip="1.1.1.1", nuid="own")
    record = thrift(event(0, url=""), own, agent="Agent\t1", referer="http://page.example/", nuid="odd cookie")
    events, [] = process(record, format="thrift")
    assert [
        (row["useragent"], row["page_urlhost"], row["user_ipaddress"], row["network_userid"]) for row in events
    ] == [
        ("Agent    1", "page.example", "203.0.113.7", "odd cookie"),
        ("App", "own.example", "1.1.1.1", "own"),
    ]


def test_unknown_parameters_of_a_pixel_fill_nothing_but_count_in_the_fingerprint():
    [a, b], [] = process(pixel(event(0)), pixel(event(0, cachebuster="1")))
    assert a["event_fingerprint"] != b["event_fingerprint"]
