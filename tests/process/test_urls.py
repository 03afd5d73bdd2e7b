"""Splitting and repairing URLs a batch at a time. test_columns.py has the single cases."""

from urllib.parse import unquote_to_bytes

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from snowfence.enrich.batch import NO_TEXT, Events, clean_text
from snowfence.process.urls import split_urls

NAMES = ("scheme", "host", "port", "path", "query", "fragment")
LEGAL = ["a", "Z", "0", "é", "😀", "%2F", "%c3%a9", "/", "=", "&", "+", ":", "@", "."]
ILLEGAL = [" ", "|", "{", '"', "%", "%z", "\u3000", "\xa0"]


def texts(pieces):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=6).map("".join)


def urls(pieces):
    """Gives the parts of a URL, in the order of NAMES."""
    return st.tuples(
        st.sampled_from(["http", "https", "android-app"]),
        st.sampled_from(["shop.example", "10.0.0.1", "[::1]"]),
        st.none() | st.integers(1, 65535),
        st.none() | texts(pieces).map("/{}".format),
        st.none() | texts([*pieces, "?"]),
        st.none() | texts([*pieces, "?"]),
    )


def written(parts):
    scheme, host, *rest = parts
    return f"{scheme}://{host}" + "".join(
        f"{mark}{part}" for mark, part in zip((":", "", "?", "#"), rest, strict=True) if part
    )


def split(column):
    """Returns each row's URL and its parts."""
    events = Events(len(column), {"page_url": pa.array(column, pa.string())}, [], [])
    split_urls(events)
    return list(zip(*(events[f"page_url{name}"].to_pylist() for name in ("", *NAMES)), strict=True))


@given(st.lists(urls(LEGAL), min_size=1, max_size=8))
def test_a_legal_url_stays_as_it_is_and_gives_back_its_parts(batch):
    expected = [
        (written(parts), *parts[:2], parts[2] or (443 if parts[0] == "https" else 80), *parts[3:]) for parts in batch
    ]
    assert split([None, *map(written, batch)]) == [(None,) * 7, *expected]


@given(st.lists(urls(LEGAL + ILLEGAL), min_size=1, max_size=8))
def test_repair_changes_only_the_escaping_and_needs_no_second_repair(batch):
    rows = split(list(map(written, batch)))
    for sent, (url, _, _, _, *repaired) in zip(batch, rows, strict=True):
        assert [part and unquote_to_bytes(part) for part in repaired] == [
            part and unquote_to_bytes(part) for part in sent[3:]
        ]
        assert not set(url) & set(' |{"\u3000\xa0')
    assert split([row[0] for row in rows]) == rows


@given(st.lists(texts([*LEGAL, *ILLEGAL, "http:", "mailto:", "//", "?", "#", "[", "]"]), min_size=2, max_size=8))
def test_a_url_does_not_depend_on_its_neighbours(batch):
    assert split(batch) == [split([url])[0] for url in batch]


def test_an_empty_text_becomes_null_beside_a_null_that_still_holds_bytes():
    column = pc.if_else(pa.array([True, False, False]), NO_TEXT, pa.array(["hidden", "", "kept"]))
    assert clean_text(column).to_pylist() == [None, None, "kept"]
