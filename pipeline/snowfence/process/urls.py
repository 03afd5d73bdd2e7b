"""Splitting URLs as Snowplow does, which is as Java does, and repairing those that Java refuses."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import NO_TEXT, Events, clean_text, per_value
from snowfence.formats.query import parse_query
from snowfence.model.fields import BY_COLUMN
from snowfence.model.tables import TIME
from snowfence.process import values
from snowfence.process.columns import MILLIS

# Arrow runs these expressions, as far as `_LEGAL`, so they are in the syntax of RE2.
_SCHEME = "[A-Za-z][A-Za-z0-9+.-]*"
_ORIGIN = f"^(?P<scheme>{_SCHEME}:)?(?P<authority>//[^/]*)?"
_OTHER = r"[^\x00-\xa0\p{Z}]"  # Java takes any character outside ASCII that is neither a control nor a space


def _run(more: str) -> str:
    return rf"(?:[A-Za-z0-9_.!~*'()$&+,;=@{more}-]|{_OTHER}|%[0-9A-Fa-f]{{2}})*"


_PATH, _ANY = _run(":/"), _run(r":/?\[\]")
_AUTHORITY = rf"//(?:{_run(':')}|(?:{_run(':')}@)?\[[0-9A-Fa-f:.]+\](?::[0-9]*)?)(?:/{_PATH})?"
_LEGAL = rf"^(?:(?:{_SCHEME}:)?{_AUTHORITY}|{_SCHEME}:{_PATH}|{_run('')}(?:/{_PATH})?)(?:\?{_ANY})?(?:#{_ANY})?$"

_LABEL = "[A-Za-z0-9]++(?:-++[A-Za-z0-9]++)*+"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
_HOST = rf"(?:(?:{_LABEL}\.)+(?=[A-Za-z]))?{_LABEL}\.?|(?:{_OCTET}\.){{3}}{_OCTET}|\[[0-9A-Fa-f:.]+\]"
_SERVER = re.compile(rf"//(?:[^@]*+@)?({_HOST})(?::([0-9]{{1,9}})?)?")

_HOST_AND_PORT = pa.struct([("host", pa.string()), ("port", pa.int32())])
_LINK = pa.struct([("user", pa.string()), ("time", MILLIS)])


class _Pieces(NamedTuple):
    """Some URLs, cut at their delimiters."""

    scheme: pa.Array  # with its colon, or empty
    authority: pa.Array  # with its two slashes, or empty
    path: pa.Array
    query: pa.Array  # null if there is no `?`
    fragment: pa.Array  # null if there is no `#`


def _cut(texts: pa.Array, delimiter: str) -> tuple[pa.Array, pa.Array]:
    """Returns what comes before the first delimiter, and what comes after it or null."""
    pairs = pc.split_pattern(texts, delimiter, max_splits=1)
    return pc.list_element(pairs, 0), pc.list_slice(pairs, 1, 2, return_fixed_size_list=True).values


def _pieces(urls: pa.Array) -> _Pieces:
    rest, fragment = _cut(urls, "#")
    rest, query = _cut(rest, "?")
    scheme, authority = pc.extract_regex(rest, _ORIGIN).flatten()
    path = pc.replace_substring_regex(rest, _ORIGIN, "", max_replacements=1)
    return _Pieces(scheme, authority, path, query, fragment)


def _escape(text: str) -> str:
    return quote(unquote_to_bytes(text), safe="+")


def _escape_path(path: str) -> str:
    return "/".join(map(_escape, path.split("/")))


def _escape_query(query: str) -> str:
    return "&".join("=".join(map(_escape, pair.split("=", 1))) for pair in query.split("&"))


def _repaired(urls: pa.Array) -> pa.Array:
    """Returns the URLs with their spaces escaped, and with everything escaped anew in any that is still illegal."""
    urls = pc.replace_substring(urls, " ", "%20")
    illegal = pc.invert(pc.match_substring_regex(urls, _LEGAL))
    if not illegal.true_count:
        return urls
    scheme, authority, path, query, fragment = _pieces(urls.filter(illegal))
    path = per_value(path, _escape_path, pa.string())
    query = per_value(query, lambda text: f"?{_escape_query(text)}", pa.string()).fill_null("")
    fragment = per_value(fragment, lambda text: f"#{_escape(text)}", pa.string()).fill_null("")
    return pc.replace_with_mask(
        urls, illegal, pc.binary_join_element_wise(scheme, authority, path, query, fragment, "")
    )


def _host_and_port(authority: str) -> tuple[str | None, int | None]:
    server = _SERVER.fullmatch(authority)
    return (server[1], int(server[2]) if server[2] else None) if server else (None, None)


def _parts(urls: pa.Array) -> dict[str, pa.Array]:
    """Returns the parts of legal URLs, by the endings of their columns' names."""
    scheme, authority, path, query, fragment = _pieces(urls)
    host, port = per_value(authority, _host_and_port, _HOST_AND_PORT).flatten()
    is_opaque = pc.and_not(pc.and_(pc.not_equal(scheme, ""), pc.equal(authority, "")), pc.starts_with(path, "/"))
    if is_opaque.true_count:  # such as mailto:
        path, query = pc.if_else(is_opaque, NO_TEXT, path), pc.if_else(is_opaque, NO_TEXT, query)
    return {
        "scheme": clean_text(pc.ascii_rtrim(scheme, ":")),
        "host": host,
        "port": pc.coalesce(port, pc.if_else(pc.equal(scheme, "https:"), 443, 80).cast(pa.int32())),
        "path": clean_text(path),
        "query": clean_text(query),
        "fragment": clean_text(fragment),
    }


def split_urls(events: Events) -> None:
    for column, prefix in (("page_url", "page_url"), ("page_referrer", "refr_url")):
        if events[column].null_count == events.size:
            continue
        coded = events[column].dictionary_encode()
        urls = _repaired(coded.dictionary)
        for name, part in _parts(urls).items():
            events[prefix + name] = part.take(coded.indices)
        if column == "page_url" and urls != coded.dictionary:
            events[column] = urls.take(coded.indices)


def _link(query: str) -> tuple[str | None, int | None]:
    """Anyone can put `_sp` on a link, so a part that is malformed is left out and fails nothing."""
    user, time, *_ = *parse_query(query).get("_sp", "").split("."), ""
    fits = len(user.encode("utf-16-le")) // 2 <= (BY_COLUMN["refr_domain_userid"].limit or 0)
    try:
        return user if fits else None, values.millis(time)
    except values.BadValue:
        return user if fits else None, None


def read_cross_domain(events: Events) -> None:
    query = events["page_urlquery"]
    linked = pc.match_substring(query, "_sp=")
    if linked.true_count:
        user, time = per_value(pc.if_else(linked, query, NO_TEXT), _link, _LINK).flatten()
        events["refr_domain_userid"], events["refr_dvce_tstamp"] = clean_text(user), time.cast(TIME)
