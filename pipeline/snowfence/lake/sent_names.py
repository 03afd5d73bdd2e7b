"""Erases the names that senders made up, from the lake's notes about its runs.

The name of a schema that no registry has is a sender's own text, and can hold an id. So can the key of a map, in a path
that format 1 stored. Runs note such names in their pins, checkpoints, proposals and entries. After an erasure or an
expiry, a schema's name stays there only if a remaining failure has it too, or if the schema has been published since.

These files are rewritten in place, since they are found by name. No count in them changes.
"""

import gzip
import re
from collections.abc import Container, Iterable

import msgspec

from snowfence.iglu.resolver import pinned_miss, without_misses
from snowfence.lake.commits import PAGES, page_prefix
from snowfence.lake.entries import Cause, new_id
from snowfence.lake.keys import RUN_ENTRIES
from snowfence.lake.ledger import Changes, Snapshot
from snowfence.lake.pins import FORMAT_1_FILE, PIN_SET, read_pin_set, write_pin_set
from snowfence.model.people import ID_COLUMNS, People

ERASED = "(erased)"

_REPORT = re.compile(r"runs/[^/]+/proposal-\w+\.json\.gz|work/[^/]+/(?!job\.)[^./][^/]*\.json")
_OF_RUN = re.compile(r"(?:runs|work)/([^/]+)/")
# The monitor's messages cut a long URI short.
_URI = re.compile(r"iglu:(?:[\w./-]+…|[\w.-]+/[\w-]+/[\w-]+/\d+-\d+-\d+)")
_VENDOR_AND_NAME = re.compile(r"([\w.-]+/[\w-]+)[\w/-]*")
# These two read a `Cause` as it is stored.
_NOT_FOUND = re.compile(r'"code":"schema_not_found","field":"[^"]*","schema":"([^"]+)"')
_PATH = re.compile(r'"path":"((?:[^"\\]|\\.)+)"')
_STEP = re.compile(r'\[\\"(.*?)\\"\]|\.([\w$-]+)')


class SentNames:
    """Erases the names that no remaining failure has. Call its `scrub_` methods in their order.

    Args:
        head: The lake as it was when its failures were listed. Runs that end later see to their own files.
        people: The list.
        in_use: The list's digest of each schema that a remaining failure names.
    """

    def __init__(self, head: Snapshot, people: People, in_use: Container[int]) -> None:
        self._head, self._store, self._people, self._in_use = head, head.lake.store, people, in_use
        columns = head.columns
        self._published = {f"iglu:{each.family}/{version}" for each in columns.columns for version in each.versions}
        self._published.update(uri for _, uri in columns.skipped)
        self.unused: set[str] = set()  # the names that have been met, and must go
        self._pins: list[str] = []  # the files of pins that have any of those
        self._history_has_names = False

    def _note(self, names: Iterable[str]) -> None:
        new = list(set(names) - self._published - self.unused)
        digests = self._people.digests(new).tolist()
        self.unused.update(name for name, digest in zip(new, digests, strict=True) if digest not in self._in_use)

    def has_id(self, words: Iterable[str]) -> bool:
        values = list(words)
        return bool(values) and any(self._people.find(kind, values) for kind in ID_COLUMNS)

    def _is_unused(self, uri: str) -> bool:
        is_cut_short = uri.endswith("…")
        return any(name.startswith(uri[:-1]) for name in self.unused) if is_cut_short else uri in self.unused

    def is_named_in(self, prose: str) -> bool:
        """Says whether a text has an unused URI, or its vendor and name if no version of those is published."""
        unused, published, named = (
            set(_VENDOR_AND_NAME.findall(" ".join(texts))) for texts in (self.unused, self._published, [prose])
        )
        return bool(named & (unused - published)) or any(map(self._is_unused, _URI.findall(prose)))

    def _without_path(self, found: re.Match[str]) -> str:
        return '"path":null' if self.has_id(map("".join, _STEP.findall(found[1]))) else found[0]

    def _scrubbed(self, data: bytes, *, learn: bool = True) -> bytes:
        """Takes JSON that holds the causes of runs, and the messages of their gates. It may `learn` more names."""
        text = data.decode()
        if learn and (names := _NOT_FOUND.findall(text)):
            self._note(names)
        text = _URI.sub(lambda found: ERASED if self._is_unused(found[0]) else found[0], text)
        if self.has_id("".join(step) for path in set(_PATH.findall(text)) for step in _STEP.findall(path)):
            text = _PATH.sub(self._without_path, text)
        return text.encode()

    def scrubbed_causes(self, causes: dict[str, Cause]) -> dict[str, Cause]:
        return msgspec.json.decode(self._scrubbed(msgspec.json.encode(causes)), type=dict[str, Cause])

    def _scrub_file(self, name: str) -> None:
        if stored := self._store.read_if_present(name):
            is_packed = name.endswith(".gz")
            data = gzip.decompress(stored) if is_packed else stored
            is_later_page = name.startswith(PAGES) and name >= page_prefix(self._head.number + 1)
            if (new := self._scrubbed(data, learn=not is_later_page)) != data:
                self._store.put(name, gzip.compress(new, 1, mtime=0) if is_packed else new)

    def _missed_in(self, name: str) -> set[str]:
        """Returns the schemas that a file of pins notes as missing."""
        if own := FORMAT_1_FILE.fullmatch(name):
            pins = {own[1]: self._store.read_if_present(name) or b""}
        else:
            pins = read_pin_set(self._store, name)
        return set(filter(None, (pinned_miss(*pin) for pin in pins.items())))

    def _scrub_pins(self, name: str) -> None:
        if own := FORMAT_1_FILE.fullmatch(name):
            self._store.delete(name)
            self._store.remove_empty_folders(name.removesuffix(own[1]) + "schemas")
        else:
            write_pin_set(self._store, name, without_misses(read_pin_set(self._store, name), self.unused))

    def _own_files(self, names: Iterable[str]) -> list[str]:
        """Leaves out the files of runs that have ended since `head`, whose failures were not searched."""
        changed = self._head.diff(self._head.lake.head(), RUN_ENTRIES, msgspec.Raw)
        later = {key.removeprefix(RUN_ENTRIES) for key, before, _ in changed if before is None}
        return [name for name in names if not ((run := _OF_RUN.match(name)) and run[1] in later)]

    def scrub_reports(self, names: Iterable[str]) -> None:
        """Scrubs the proposals and checkpoints among the files, and notes which of their pins must follow."""
        names = self._own_files(names)
        pins = [name for name in names if PIN_SET.fullmatch(name) or FORMAT_1_FILE.fullmatch(name)]
        missed = dict(zip(pins, self._store.each(self._missed_in, pins), strict=True))
        self._note(set().union(*missed.values()))
        self._pins = [name for name in pins if missed[name] & self.unused]
        list(self._store.each(self._scrub_file, filter(_REPORT.fullmatch, names)))

    def scrub_runs(self) -> None:
        """Commits the runs' entries anew, so that destinations follow, and no job copies a page that it remembers."""
        searched = {run for run, _ in self._head.scan(RUN_ENTRIES, msgspec.Raw)}

        def build(head: Snapshot) -> Changes:
            entries = ((run, bytes(raw)) for run, raw in head.scan(RUN_ENTRIES, msgspec.Raw) if run in searched)
            changes = {RUN_ENTRIES + run: new for run, old in entries if (new := self._scrubbed(old)) != old}
            self._history_has_names |= bool(changes)
            return changes

        self._head.lake.commit(new_id(), build)

    def scrub_history(self, *, thorough: bool) -> None:
        """Scrubs earlier commits, once no destination shows one. If `thorough`, even when the latest was clean."""
        if self._history_has_names or thorough:
            later = page_prefix(self._head.lake.head().number + 1)
            pages = [entry.name for entry in self._store.list(PAGES) if page_prefix(0) <= entry.name < later]
            list(self._store.each(self._scrub_file, pages))

    def scrub_pins(self) -> None:
        """This comes last, since an erasure that is repeated learns the names from the pins."""
        list(self._store.each(self._scrub_pins, self._pins))
