"""The list of forgotten people. It holds a keyed digest of each id, and never the id.

An event is covered if its user id is on the list, or if it has no user id and one of its cookies is. So another person
who signs in on the same device is left alone. Each entry ends at a time, which is never, until the person returns.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from itertools import compress, count, repeat
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

USER = "user_id"
COOKIES = ("domain_userid", "network_userid")
ID_COLUMNS = (USER, *COOKIES)
EVENT_KEY = "event_key"  # lists a single event, whose cookie the lake knew only by a pseudonym
KINDS = (*ID_COLUMNS, EVENT_KEY)
FOREVER = 1 << 62

# `hint` is a much quicker digest, which rules out nearly every value. `owner` is the digest of the id that was asked
# for, through which this one was found. `until` is in milliseconds.
ENTRY = np.dtype([("kind", "u1"), ("digest", "<u8"), ("hint", "<u4"), ("owner", "<u8"), ("until", "<i8")])

# What trackers and collectors send when they have no id. These name nobody.
PLACEHOLDERS = frozenset({"", "-", "null", "undefined", "00000000-0000-0000-0000-000000000000"})

# Starts a value that stands for an id, and has only its digest and hint. No column can hold this character.
DIGESTED = "\0"

_DIGESTED = re.compile(f"{DIGESTED}([0-9a-f]{{16}})([0-9a-f]{{8}})")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_CONTROL_BYTES = bytes([*range(0x20), 0x7F])

Pseudonyms = Mapping[str, Callable[[str], str]]
"""For each id column that is pseudonymised, what a value becomes there."""

SentIds = tuple[str | None, ...]
"""An event's three ids as they were sent, each digested. An absent one is empty, and None means as in its column."""


class Ids(NamedTuple):
    """The ids of some events, column by column."""

    users: Sequence[str | None]
    domain: Sequence[str | None]
    network: Sequence[str | None]


def as_stored(value: str) -> str:
    """Returns an id as its column holds it, where a tab is four spaces and other control characters are gone."""
    return value if value.isprintable() else _CONTROL.sub("", value.replace("\t", "    "))


class People:
    """A list that can be searched. It never changes, so threads may share it.

    Args:
        key: The lake's secret, which goes into every digest.
        entries: An array of `ENTRY`.
        pseudonyms: With these, a plain id also matches an entry that was made from its pseudonym.
    """

    def __init__(self, key: str = "", entries: np.ndarray | None = None, pseudonyms: Pseudonyms | None = None) -> None:
        self.key, self.pseudonyms = key, pseudonyms or {}
        self.entries = np.empty(0, ENTRY) if entries is None else entries
        self._seed = xxh3_64_intdigest(key.encode())

    def __bool__(self) -> bool:
        return bool(len(self.entries))

    @cached_property
    def placeholders(self) -> frozenset[str]:
        """Holds the values that name nobody, as they are sent and as a pseudonymised column stores them."""
        return PLACEHOLDERS.union(hide(value) for hide in self.pseudonyms.values() for value in PLACEHOLDERS)

    def is_id(self, value: str | None) -> bool:
        return value is not None and value not in self.placeholders

    def digests(self, values: Iterable[str]) -> np.ndarray:
        """Returns the first 64 bits of SHA-256 over the key and each value, which a warehouse can compute too."""
        whole = b"".join(map(self._digest, values))
        return np.frombuffer(whole, ">u8").astype("<u8")

    def _digest(self, value: str) -> bytes:
        if digested := _DIGESTED.fullmatch(value):
            return bytes.fromhex(digested[1])
        return sha256((self.key + as_stored(value)).encode(errors="replace")).digest()[:8]

    def _hint(self, value: str) -> int:
        if digested := _DIGESTED.fullmatch(value):
            return int(digested[2], 16)
        return xxh3_64_intdigest(as_stored(value).encode(errors="replace"), self._seed)

    def _hints(self, values: Sequence[str]) -> np.ndarray:
        joined = "\n".join(values).encode(errors="replace")  # one call is much quicker than one for each value
        has_controls = len(joined) - len(joined.translate(None, _CONTROL_BYTES)) >= len(values)
        hints = (
            map(self._hint, values) if has_controls else map(xxh3_64_intdigest, joined.split(b"\n"), repeat(self._seed))
        )
        return np.fromiter(hints, np.uint64, len(values)).astype("<u4")

    def digested(self, values: Sequence[str]) -> list[str]:
        """Returns for each id a value that does not hold it, and that any list with this key treats as the id."""
        pairs = zip(self.digests(values).tolist(), self._hints(values).tolist(), strict=True)
        return [f"{DIGESTED}{digest:016x}{hint:08x}" for digest, hint in pairs]

    def entries_for(self, kind: str, values: Sequence[str], owners: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns an entry that never ends for each value."""
        entries = np.empty(len(values), ENTRY)
        entries["kind"], entries["owner"], entries["until"] = KINDS.index(kind), owners, FOREVER
        entries["digest"], entries["hint"] = self.digests(values), self._hints(values)
        return entries

    def plus(self, entries: np.ndarray) -> "People":
        """Returns the list with more entries. Of two that differ only in their end, the later end holds."""
        both = np.concatenate([self.entries, entries])
        both = both[np.lexsort((both["until"], both["owner"], both["digest"], both["kind"]))]
        is_last = np.ones(len(both), bool)
        is_last[:-1] = both[["kind", "digest", "owner"]][:-1] != both[["kind", "digest", "owner"]][1:]
        return People(self.key, both[is_last], self.pseudonyms)

    @cached_property
    def _by_kind(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Holds each kind's digests and their entries. `plus` has sorted them."""
        edges = np.searchsorted(self.entries["kind"], range(len(KINDS) + 1))
        own = {kind: self.entries[edges[at] : edges[at + 1]] for at, kind in enumerate(KINDS)}
        return {kind: (np.ascontiguousarray(rows["digest"]), rows) for kind, rows in own.items() if len(rows)}

    def has(self, kind: str) -> bool:
        return kind in self._by_kind

    def of_kind(self, kind: str) -> np.ndarray:
        return self._by_kind[kind][1] if self.has(kind) else self.entries[:0]

    @cached_property
    def _sorted_hints(self) -> np.ndarray:
        return np.sort(self.entries["hint"])

    def _listed_hints(self, hints: np.ndarray) -> np.ndarray:
        """Returns the places of the hints that some entry has."""
        listed = self._sorted_hints
        return np.flatnonzero(listed.take(listed.searchsorted(hints), mode="clip") == hints) if len(listed) else listed

    def _likely(self, values: Sequence[str]) -> list[int]:
        """Returns the places of the values that are on the list, and of very few that are not."""
        return self._listed_hints(self._hints(values)).tolist()

    def _forms(self, values: list[str]) -> list[list[str]]:
        return [values, *(list(map(hide, values)) for hide in set(self.pseudonyms.values()))]

    def hints_of(self, values: Iterable[str | None]) -> np.ndarray:
        """Returns what `matches_any` needs to know of some values. It serves for any list with this key."""
        texts = list(filter(None, values))
        return np.concatenate(list(map(self._hints, self._forms(texts)))) if texts else np.empty(0, "<u4")

    def matches_any(self, hints: np.ndarray) -> bool:
        """Returns False only if no entry matches any of the values that have these hints."""
        return len(self._listed_hints(hints)) > 0

    def may_have(self, values: Sequence[str]) -> Sequence[int]:
        """Returns the places of the values that an entry of any kind may match. It leaves out nearly all others."""
        distinct = list(set(values))  # a visitor's events mostly lie close together
        likely = {distinct[at] for form in self._forms(distinct) for at in self._likely(form)}
        return list(compress(count(), map(likely.__contains__, values))) if likely else []

    def find(self, kind: str, values: Iterable[str | None]) -> dict[str, np.ndarray]:
        """Returns the entries of those values that are on the list."""
        texts = list(filter(None, values)) if self.has(kind) else []
        if not texts:
            return {}
        forms = texts
        if pseudonym := self.pseudonyms.get(kind):
            distinct = list(set(texts))
            texts, forms = distinct * 2, [*distinct, *map(pseudonym, distinct)]
        likely = {forms[at]: texts[at] for at in self._likely(forms)}
        meant = list(likely.values())
        return {meant[at]: entries for at, entries in self._search(kind, list(likely))} if likely else {}

    def _search(self, kind: str, values: Sequence[str]) -> Iterable[tuple[int, np.ndarray]]:
        (listed, entries), wanted = self._by_kind[kind], self.digests(values)
        starts = np.searchsorted(listed, wanted)
        for at in np.flatnonzero(listed[np.minimum(starts, len(listed) - 1)] == wanted).tolist():
            yield at, entries[starts[at] : np.searchsorted(listed, wanted[at], "right")]

    def ends(self, kind: str, values: Iterable[str | None]) -> dict[str | None, int]:
        """Returns, for those values that are on the list, the time before which they cover events."""
        return {value: int(entries["until"].max()) for value, entries in self.find(kind, values).items()}

    def covered(self, ids: Ids, time_of: Callable[[int], int]) -> list[int]:
        """Returns the rows that belong to a forgotten person. `time_of` gives a row's time in milliseconds."""
        rows = set[int]()
        for kind, values in zip(ID_COLUMNS, ids, strict=True):
            if ends := self.ends(kind, values):
                listed = [row for row, value in enumerate(values) if value in ends and time_of(row) < ends[value]]
                rows.update(row for row in listed if kind == USER or not self.is_id(ids.users[row]))
        return sorted(rows)
