"""HTTP header extractor: an entity for each header whose name matches a pattern."""

from snowfence.enrich.batch import Enrichment, Events
from snowfence.enrich.config import Config, Options
from snowfence.enrich.request_headers import named, per_header
from snowfence.enrich.values import entity
from snowfence.iglu.java_regex import compile_java

_SCHEMA = "iglu:org.ietf/http_header/jsonschema/1-0-0"


class _Parameters(Options, frozen=True):
    headers_pattern: str


def build(config: Config) -> Enrichment:
    try:
        matches = compile_java(config.read(_Parameters).headers_pattern).fullmatch
    except ValueError as error:
        raise config.error(f"`headersPattern` is not a regular expression: {error}. Correct it.") from None

    def extract(name: str, value: str) -> str:
        return entity(_SCHEMA, {"name": name, "value": value})

    def enrich(events: Events) -> None:
        events.derived.append(per_header(events, lambda headers: named(headers, matches), extract))

    return enrich
