"""Hiding personal data: the configured values, and then their copies elsewhere in the event."""

import re
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import Events, rows_where
from snowfence.enrich.copies import Hidden, hide_copies
from snowfence.enrich.request_headers import named, per_header

_IP = "user_ipaddress"
_FORWARDING = re.compile(r"(?i).*(forwarded(-for)?|-ip|-addr(ess)?)")
_HEADER_ENTITY = r"org\.ietf/http_header/"
_IPV4 = r"\d{1,3}(?:\.\d{1,3}){3}"
_WRAPPED = r"\..*:|:.*\."  # an IPv4 address with a port, or within an IPv6 one
_ADDRESS = re.compile(rf"(?i)(?:::ffff:)?{_IPV4}|(?:[0-9a-f]{{0,4}}:){{2,7}}[0-9a-f]{{0,4}}")


class Hider(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it rewrites whole."""

    @property
    def hide(self) -> Callable[[str], str]:
        """What a value of one of them becomes."""

    def __call__(self, events: Events, hidden: Hidden) -> None:
        """Rewrites its columns, and notes in `hidden` each value that it replaces inside an entity."""


def _encoded(value: str) -> str:
    return urlsafe_b64encode(value.encode()).decode().rstrip("=")


def _note_encoded_copies(events: Events, originals: dict[str, pa.Array], hidden: Hidden) -> None:
    """A tracker writes the user id into a link's `_sp` parameter as base64, which is as readable as the id itself."""
    for column in ("page_urlquery", "refr_urlquery"):
        for row in rows_where(pc.match_substring(events[column], "_sp=")):
            values = {before[row].as_py(): events[name][row].as_py() for name, before in originals.items()}
            changed = [(old, new) for old, new in (values | hidden[row]).items() if old and new and old != new]
            hidden[row].update({_encoded(old): _encoded(new) for old, new in changed})


def _reported_addresses(events: Events) -> pa.Array:
    """Returns the addresses that each event's proxies reported, joined by commas."""

    def addresses(_: str, value: str) -> str:
        return ",".join(_ADDRESS.findall(value))

    return per_header(events, lambda headers: named(headers, _FORWARDING.fullmatch), addresses)


class Privacy:
    """Anonymisation and pseudonymisation as one step, so that a copy ends up as its original does."""

    def __init__(self, hiders: list[Hider]) -> None:
        self._hiders = hiders

    def __call__(self, events: Events) -> None:
        originals = {column: events[column] for hider in self._hiders for column in hider.columns}
        hidden: Hidden = defaultdict(dict)
        for hider in self._hiders:
            hider(events, hidden)
        if events.removed:
            self._note_removed(events, hidden)
        if _IP in originals:
            self._note_addresses(events, originals[_IP], hidden)
        _note_encoded_copies(events, originals, hidden)
        hide_copies(events, originals, hidden)

    def _note_removed(self, events: Events, hidden: Hidden) -> None:
        """Notes the personal values among those that were taken out of failed events, so that no copy stays."""
        removed = [(row, column, text) for row, values in events.removed.items() for column, text in values]
        rows = [row for row, _, _ in removed]
        before = {
            name: pa.array([text if column == name else None for _, column, text in removed], pa.string())
            for name in {column for _, column, _ in removed}
        }
        params, headers = [events.params[row] for row in rows], [events.headers[row] for row in rows]
        values = Events(len(rows), dict(before), params, headers)
        found: Hidden = defaultdict(dict)
        for hider in self._hiders:
            hider(values, found)
        for name in before.keys() & {column for hider in self._hiders for column in hider.columns}:
            for place in rows_where(pc.not_equal(before[name], values[name])):
                found[place][before[name][place].as_py()] = values[name][place].as_py()
        for place, stand_ins in found.items():
            hidden[rows[place]].update(stand_ins)

    def _note_addresses(self, events: Events, originals: pa.Array, hidden: Hidden) -> None:
        """Notes the visitor's address in other spellings: without its port or prefix, or as any that a
        proxy reported.
        """
        changed = pc.not_equal(originals, events[_IP])
        for row in rows_where(pc.and_(changed, pc.match_substring_regex(originals, _WRAPPED))):
            hidden[row].update(self._hidden(re.findall(_IPV4, originals[row].as_py())))
        extracted = pc.and_(changed, pc.match_substring_regex(events["derived_contexts"], _HEADER_ENTITY))
        if extracted.true_count:
            reported = _reported_addresses(events)
            # Most proxies report only the address that the column held, whose copies are sought anyway.
            for row in rows_where(pc.and_(extracted, pc.not_equal(reported, originals))):
                hidden[row].update(self._hidden(reported[row].as_py().split(",")))

    def _hidden(self, addresses: list[str]) -> dict[str, str]:
        found = {address: address for address in addresses}
        for hider in self._hiders:
            if _IP in hider.columns:
                found = {address: hider.hide(so_far) for address, so_far in found.items()}
        return found
