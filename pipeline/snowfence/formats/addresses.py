"""The visitor's address, as proxies report it. A value that is no IP address is passed over."""

import re
from collections.abc import Iterable
from ipaddress import IPv6Address

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = r"\.".join([_OCTET] * 4)  # which is quicker to match than a repeated group
_PORT = r"(?::(?:\d+|_[\w.-]+))?"  # RFC 7239 lets a proxy obfuscate it
_FIRST_HOP = re.compile(
    rf'\s*"?(?:({_IPV4}){_PORT}|\[([0-9a-f:.]{{2,45}})\]{_PORT}|([0-9a-f:.]{{2,45}}))"?(?:[\s,]|$)',
    re.ASCII,
)
_PARAMETER = re.compile(r'([^\s;,="]*+)\s*+=?\s*+("(?:[^"\\]|\\.)*+"?|[^\s;,]*+)[\s;,]*+')


def first_hop(forwarded_for: str) -> str | None:
    """Returns the first hop of an X-Forwarded-For value without its port, or None if that is no address."""
    match = _FIRST_HOP.match(forwarded_for.lower())
    if match is None:
        return None
    if match[1]:
        return match[1]
    address = match[2] or match[3]
    try:
        IPv6Address(address)
    except ValueError:
        return None
    return address


def _forwarded_for(value: str) -> str | None:
    """The client in an RFC 7239 header is its first `for` parameter. A quoted value may hold any delimiter."""
    for parameter in _PARAMETER.finditer(value.lstrip()):
        if parameter[1].lower() == "for":
            return first_hop(parameter[2])
    return None


def forwarded_address(headers: Iterable[str]) -> str | None:
    """Returns the address in the first readable X-Forwarded-For header, or else in the last readable Forwarded."""
    found = None
    for header in headers:
        if header[:1] not in "XxFf":
            continue
        name, _, value = header.partition(":")
        name = name.lower()
        if name == "x-forwarded-for":
            if address := first_hop(value):
                return address
        elif name == "forwarded":
            found = _forwarded_for(value) or found
    return found
