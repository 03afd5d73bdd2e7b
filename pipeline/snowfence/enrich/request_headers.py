"""Picking a batch's HTTP headers by name. Arrow looks at them all, and Python only at those that are wanted."""

from collections.abc import Callable
from itertools import compress
from operator import is_not
from string import ascii_letters
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import NO_TEXT, Events, per_value

Lists: TypeAlias = pa.ListArray
"""A list of texts for each request: its headers, or its cookies."""


def per_request(events: Events, function: Callable[[Lists], pa.Array]) -> pa.Array:
    """Gives `function` the headers of each request, and returns its result for each event."""
    headers = events.headers
    # The events of one request share its headers, and there may be thousands of them.
    starts_request = bytes(map(is_not, headers, [None, *headers]))
    results = function(pa.array(list(compress(headers, starts_request)), pa.list_(pa.string())))
    return results.take(np.cumsum(np.frombuffer(starts_request, bool)) - 1)


def _only(lists: Lists, keep: pa.Array) -> Lists:
    """Returns the lists with only the items that `keep` marks."""
    kept = pc.indices_nonzero(keep)
    offsets = np.searchsorted(kept.to_numpy().view(np.int64), lists.offsets.to_numpy())
    return Lists.from_arrays(offsets, lists.values.take(kept))


def named(lists: Lists, wanted: Callable[[str], Any], separator: str = ":") -> Lists:
    """Keeps the items whose trimmed name is wanted. A name ends at the first separator, if there is one."""
    coded = lists.values.dictionary_encode()
    names = pc.list_element(pc.split_pattern(coded.dictionary, separator, max_splits=1), 0)
    return _only(lists, per_value(names, lambda name: bool(wanted(name.strip())), pa.bool_()).take(coded.indices))


def called(headers: Lists, *names: str) -> Lists:
    """Keeps the headers that have one of these lower-case names, however they are capitalised."""
    # The first letter rules most headers out at almost no cost. What begins with white space is kept for `named`.
    initials = {initial for name in names for initial in (name[0], name[0].upper())}
    is_possible = np.ones(256, bool)
    is_possible[[ord(letter) for letter in ascii_letters if letter not in initials]] = False
    _, offsets, data = headers.values.buffers()
    starts = np.frombuffer(offsets, np.int32, len(headers.values))
    firsts = np.frombuffer(data or b" ", np.uint8).take(starts, mode="clip")  # the last header may be empty
    return named(_only(headers, pa.array(is_possible[firsts])), lambda name: name.lower() in names)


def per_item(lists: Lists, function: Callable[[str], str | None]) -> pa.Array:
    """Returns for each list the texts that `function` makes of its items, joined by commas, or else null."""
    texts = per_value(lists.values, function, pa.string())
    found = pc.binary_join(_only(Lists.from_arrays(lists.offsets, texts), texts.is_valid()), ",")
    return pc.if_else(pc.equal(found, ""), NO_TEXT, found)


def per_header(events: Events, pick: Callable[[Lists], Lists], function: Callable[[str, str], str]) -> pa.Array:
    """Returns for each event the texts that are made from its request's headers, joined by commas, or null.

    Args:
        events: The batch.
        pick: Keeps the headers that `function` needs, by means of `named` or `called`.
        function: Takes such a header's trimmed name and value. It is called once for each distinct header.
    """

    def text_of(header: str) -> str | None:
        name, colon, value = header.partition(":")
        return (function(name.strip(), value.strip()) or None) if colon else None

    return per_request(events, lambda headers: per_item(pick(headers), text_of))
