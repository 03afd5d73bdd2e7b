"""YAUAA's entity, with the fields that ua-parser, the crawler list and client hints can vouch for."""

import re
from collections.abc import Callable
from functools import lru_cache

import msgspec
import pyarrow as pa

from snowfence.enrich.batch import Enrichment, Events, per_value
from snowfence.enrich.clients import BROWSERS, SYSTEMS, engine_of, form_of, version_of
from snowfence.enrich.config import Config, Options
from snowfence.enrich.crawlers import crawler_test
from snowfence.enrich.request_headers import called, per_header
from snowfence.enrich.ua_parser import Parser, builtin_parser
from snowfence.enrich.values import CACHE_SIZE, bounded, entity, joined

_SCHEMA = "iglu:nl.basjes/yauaa_context/jsonschema/1-0-4"
_HINTS = ("sec-ch-ua-full-version", "sec-ch-ua-platform-version")
_HINTED_VERSION = re.compile(r'"([0-9]{1,9}(?:\.[0-9]{1,9}){0,3})"')
_LONGEST = 256  # the least that the schema allows any of these fields


class _Parameters(Options, frozen=True):
    cache_size: int | None = None  # Snowfence sizes its own cache


def _as_member(name: str, value: str) -> str:
    return msgspec.json.encode({name.lower(): value})[1:-1].decode()


def _hints(members: str) -> str:
    found = msgspec.json.decode(f"{{{members}}}")
    versions = (_HINTED_VERSION.fullmatch(found.get(name, "")) for name in _HINTS)
    return " ".join(version[1] if version else "" for version in versions)


def _named(prefix: str, name: str, version: str | None) -> dict[str, str | None]:
    fields = {"Name": name}
    if version:
        major = version.partition(".")[0]
        fields |= {"Version": version, "NameVersion": f"{name} {version}"}
        fields |= {"VersionMajor": major, "NameVersionMajor": f"{name} {major}"}
    return {prefix + field: value for field, value in fields.items()}


@lru_cache(CACHE_SIZE)
def _describe(parser: Parser, is_crawler: Callable[[str], bool], key: str) -> str:
    hints, _, agent = key.partition("\0")
    agent_hint, _, system_hint = hints.partition(" ")
    client = parser.parse(agent)
    data: dict[str, str | None] = {"deviceClass": form_of(agent, client) or "Unknown"}
    if is_crawler(agent):
        data = {"deviceClass": "Robot", "agentClass": "Robot"}
        if client.device_family == "Spider" and client.useragent_family != "Other":
            data |= _named("agent", client.useragent_family, version_of(agent, client))
    else:
        if browser := BROWSERS.get(client.useragent_family):
            data |= {"agentClass": "Browser", "layoutEngineClass": "Browser", "layoutEngineName": engine_of(client)}
            data |= _named("agent", browser.name, agent_hint or version_of(agent, client))
        if system := SYSTEMS.get(client.os_family):
            # Desktop browsers report a frozen version, and Windows hints at that of an API instead of its own.
            frozen = system.desktop or client.device_family == "K"
            version = None if frozen else client.os_version.removeprefix(client.os_family).strip()
            data["operatingSystemClass"] = "Desktop" if system.desktop else "Mobile"
            hinted = system_hint if client.os_family != "Windows" else None
            data |= _named("operatingSystem", system.yauaa_name, hinted or version)
            data["deviceBrand"] = "Apple" if system.maker == "Apple Inc." else None
    return entity(_SCHEMA, {name: value for name, value in data.items() if value and len(value) <= _LONGEST})


def build(config: Config) -> Enrichment:
    config.read(_Parameters)
    parser, is_crawler = builtin_parser(config), crawler_test(config)

    def enrich(events: Events) -> None:
        members = per_header(events, lambda headers: called(headers, *_HINTS), _as_member)
        keys = joined(per_value(members, _hints, pa.string()), bounded(events, "useragent"))
        events.derived.append(per_value(keys, lambda key: _describe(parser, is_crawler, key), pa.string()))

    return enrich
