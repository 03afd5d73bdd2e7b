"""Cookie extractor: an entity for each named cookie of the request."""

from snowfence.enrich.batch import Enrichment, Events
from snowfence.enrich.config import Config, Options
from snowfence.enrich.values import entity, per_header

_SCHEMA = "iglu:org.ietf/http_cookie/jsonschema/1-0-0"


class _Parameters(Options, frozen=True):
    cookies: frozenset[str]


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else value


def build(config: Config) -> Enrichment:
    wanted = config.read(_Parameters).cookies

    def extract(_: str, cookies: str) -> str:
        found = []
        for pair in cookies.split(";"):
            name, equals, value = pair.partition("=")
            name = name.strip()
            if name in wanted and (name or equals):
                found.append(entity(_SCHEMA, {"name": name, "value": _unquoted(value.strip()) if equals else None}))
        return ",".join(found)

    def enrich(events: Events) -> None:
        events.derived.append(per_header(events, lambda name: name.lower() == "cookie", extract))

    return enrich
