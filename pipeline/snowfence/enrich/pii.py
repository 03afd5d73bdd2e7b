"""PII pseudonymisation: configured values become salted digests."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import Events, per_value
from snowfence.enrich.config import Config, Options, read_configs
from snowfence.enrich.copies import DATE, Hidden
from snowfence.enrich.request_headers import called, per_header
from snowfence.enrich.selectors import JsonField, Parts, Selector, selector
from snowfence.enrich.values import entities_in, mentioning, replace_rows
from snowfence.model.people import ID_COLUMNS, Pseudonyms

_Column = Literal[
    "user_id", "user_ipaddress", "user_fingerprint", "domain_userid", "network_userid", "domain_sessionid",
    "refr_domain_userid", "ip_organization", "ip_domain", "tr_orderid", "ti_orderid", "mkt_term", "mkt_content",
    "mkt_clickid", "se_category", "se_action", "se_label", "se_property",
]  # fmt: skip


class _Pojo(Options, frozen=True):
    field: _Column


class _Item(Options, frozen=True):
    pojo: _Pojo | None = None
    json: JsonField | None = None


class _Pseudonymize(Options, frozen=True):
    hash_function: Literal["MD2", "MD5", "SHA-1", "SHA-256", "SHA-384", "SHA-512"]
    salt: str


class _Strategy(Options, frozen=True):
    pseudonymize: _Pseudonymize


class _Parameters(Options, frozen=True):
    pii: tuple[_Item, ...]
    strategy: _Strategy


def _hasher(strategy: _Pseudonymize, config: Config) -> Callable[[str], str]:
    digest: Any
    if strategy.hash_function == "MD2":
        with config.needing("md2"):
            from Cryptodome.Hash import MD2
        digest = MD2.new
    else:
        digest = getattr(hashlib, strategy.hash_function.replace("-", "").lower())
    salt = strategy.salt
    return lambda value: digest((value + salt).encode()).hexdigest()


def _sent_anonymously(events: Events) -> pa.Array:
    marks = per_header(events, lambda headers: called(headers, "sp-anonymous"), lambda name, value: "yes")
    return marks.is_valid()


class Pseudonymiser:
    def __init__(self, config: Config) -> None:
        parameters = config.read(_Parameters)
        if any((item.pojo is None) == (item.json is None) for item in parameters.pii):
            raise config.error("each item of `pii` takes either `pojo` or `json`. Give it one of the two.")
        self.columns: tuple[str, ...] = tuple({item.pojo.field: 0 for item in parameters.pii if item.pojo})
        self.hide = _hasher(parameters.strategy.pseudonymize, config)
        self._selectors: dict[str, list[Selector]] = defaultdict(list)
        for item in parameters.pii:
            if item.json:
                self._selectors[item.json.field].append(selector(item.json, config))
        self._anonymous_only, self._schemas = config.anonymous_only, config.schemas
        if self._schemas:
            self._schemas.gaps = True  # a number or a date is emptied, even if its schema requires it

    def __call__(self, events: Events, hidden: Hidden) -> None:
        chosen = _sent_anonymously(events) if self._anonymous_only else None
        for column in self.columns:
            digests = per_value(events[column], self.hide, pa.string())
            events[column] = digests if chosen is None else pc.if_else(chosen, digests, events[column])
        for column, selectors in self._selectors.items():
            texts = pc.coalesce(*(mentioning(events[column], found.criterion) for found in selectors))
            changes = {}
            for row, text in enumerate((texts if chosen is None else pc.if_else(chosen, texts, None)).to_pylist()):
                if text is not None:
                    envelope = msgspec.json.decode(text)
                    if sum(self._entity(item, selectors, hidden[row]) for item in entities_in(envelope)):
                        changes[row] = msgspec.json.encode(envelope).decode()
            replace_rows(events, column, changes)

    def _entity(self, entity: dict[str, Any], selectors: list[Selector], hidden: dict[str, str]) -> bool:
        schema = entity["schema"]
        # A set, so that a value that two paths reach is hashed once.
        targets = {
            parts
            for _, criterion, path in selectors
            if criterion.matches(schema)
            for parts, _ in path.find(entity["data"])
        }
        on_the_way = {parts[:length] for parts in targets for length in range(len(parts))}

        def visit(value: Any, parts: Parts, inside: bool) -> Any:
            inside = inside or parts in targets
            if not inside and parts not in on_the_way:
                return value
            if isinstance(value, dict):
                return {key: visit(item, (*parts, key), inside) for key, item in value.items()}
            if isinstance(value, list):
                pairs = ((item, visit(item, (*parts, place), inside)) for place, item in enumerate(value))
                return [new for old, new in pairs if new is not None or old is None]
            if value is None or isinstance(value, bool):
                return value
            digest = hidden[str(value)] = self.hide(str(value))
            return digest if self._holds_text(value, schema, parts) else None

        if targets:
            entity["data"] = visit(entity["data"], (), False)
        return bool(targets)

    def _holds_text(self, value: Any, schema: str, parts: Parts) -> bool:
        """Returns False for a number or a date, whose column in the warehouse could not hold a digest."""
        if not isinstance(value, str):
            return False
        if not DATE.fullmatch(value):
            return True
        node: Any = self._schemas and self._schemas.get(schema).document
        for part in parts:
            if isinstance(node, dict):
                node = node.get("items") if isinstance(part, int) else node.get("properties", {}).get(part)
        return isinstance(node, dict) and "type" in node and node.get("format") not in ("date", "date-time")


def id_pseudonyms(path: str | None) -> Pseudonyms:
    """Returns what the enrichments at `path` make of a value in each id column that they pseudonymise."""
    configs = [config for config in read_configs(path) if config.name == "pii_enrichment_config"] if path else []
    steps = map(Pseudonymiser, configs)
    return {column: step.hide for step in steps for column in step.columns if column in ID_COLUMNS}


def build(config: Config) -> Pseudonymiser:
    return Pseudonymiser(config)
