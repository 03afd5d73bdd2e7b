"""Cookie extractor: an entity for each named cookie of the request."""

import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import Enrichment, Events
from snowfence.enrich.config import Config, Options
from snowfence.enrich.request_headers import Lists, called, named, per_item, per_request
from snowfence.enrich.values import entity

_SCHEMA = "iglu:org.ietf/http_cookie/jsonschema/1-0-0"


class _Parameters(Options, frozen=True):
    cookies: frozenset[str]


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else value


def _as_entity(cookie: str) -> str | None:
    name, equals, value = cookie.strip().partition("=")
    if not name and not equals:
        return None
    return entity(_SCHEMA, {"name": name.rstrip(), "value": _unquoted(value.lstrip()) if equals else None})


def _cookies_in(headers: Lists) -> Lists:
    headers = called(headers, "cookie")
    name_and_value = pc.split_pattern(headers.values, ":", max_splits=1)
    values = pc.binary_join(pc.list_slice(name_and_value, 1), "")  # empty if a header has no colon
    cookies = pc.split_pattern(values, ";")
    return Lists.from_arrays(cookies.offsets.take(headers.offsets), cookies.values)


def build(config: Config) -> Enrichment:
    wanted = config.read(_Parameters).cookies

    def extract(headers: Lists) -> pa.Array:
        return per_item(named(_cookies_in(headers), wanted.__contains__, "="), _as_entity)

    def enrich(events: Events) -> None:
        events.derived.append(per_request(events, extract))

    return enrich
