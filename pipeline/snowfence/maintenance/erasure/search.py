"""Searching a whole lake for some people, and rewriting the files that hold them.

The search goes by the files that exist, and not by those that the ledger names. It therefore also covers history,
staged and held runs, and what running or killed jobs have written. A file is read a fixed number of times, however
many people there are, and only once if it holds none of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from snowfence.commit.erasing import Found, records_in
from snowfence.ingest.listing import is_archive
from snowfence.lake.data_files import is_part
from snowfence.lake.entries import EVENT_KINDS, Source
from snowfence.lake.keys import SOURCES
from snowfence.lake.ledger import Snapshot
from snowfence.lake.rewriting import Rewrite, kind_and_day
from snowfence.maintenance.erasure.steps import MOST_OTHERS, Action, Link, Result, Step
from snowfence.model.people import ENTRY, EVENT_KEY, FOREVER, People, SentIds

_MOST_HINTS = 1 << 24  # of all files together, at four bytes each

Spread = Callable[[Step, Mapping[str, int]], Sequence[Result]]
"""Takes a step with each of some files, which are given with their sizes."""


def with_links(people: People, links: Iterable[Link]) -> People:
    return people.plus(np.array([tuple(link) for link in links], ENTRY))


def loaded_archives(head: Snapshot) -> set[str]:
    """Returns the archives all of whose records have rows. Those rows say whether the archive holds anyone."""
    root = head.lake.store.uri("")
    return {
        f"archive/{name}"
        for name, source in head.scan(f"{SOURCES}{root}archive/", Source)
        if set(source.done) >= set(source.days) and not (source.gaps or source.stale or source.ceded)
    }


class Search:
    """What has been found so far.

    Args:
        head: The lake as the search begins.
        operation: The id of the erasure.
        people: Those to look for.
        spread: How steps are taken.
        thorough: Whether to read archives whose rows show no sign of the people, as after an erasure that was killed,
            or where a script may have removed an id before the lake kept notes of that.
    """

    def __init__(self, head: Snapshot, operation: str, people: People, spread: Spread, *, thorough: bool) -> None:
        self.people, self.spread, self.operation = people, spread, operation
        self.results: dict[str, Result] = {}  # of each file that has been searched
        self.rewrites: list[Rewrite] = []
        self.crowded = 0  # cookies that were left out, since they are not one person's
        self.matched: set[int] = set()  # the digests of those named ids that some event has
        self.sent: dict[str, SentIds] = {}  # what `Step.sent` takes
        self._sizes: dict[str, int] = {}
        self._id_fixes: set[str] = set()  # the files of fixes that know the ids which some event was sent with
        self._followed: dict[str, frozenset[int] | None] = {}  # by archive, its records that have been followed
        self._erased = set(head.replacements().entries)  # these only wait to be deleted
        self._loaded = set() if thorough else loaded_archives(head)

    @property
    def found(self) -> list[Found]:
        return [result.found for result in self.results.values() if result.found]

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(key for found in self.found for key in found.keys)

    @property
    def records(self) -> dict[str, frozenset[int]]:
        return records_in(self.found)

    @property
    def doubtful(self) -> set[str]:
        """Returns the keys of events that were sent as theirs, but are stored under a user id that was not named."""
        return {key for result in self.results.values() for key in result.doubtful}

    @property
    def schemas(self) -> set[int]:
        """Returns the digests of the schemas that other people's failures name."""
        return {schema for result in self.results.values() for schema in result.found.schemas}

    def _take(self, action: Action, files: Iterable[str]) -> Sequence[Result]:
        sizes = {file: self._sizes[file] for file in sorted(files)}
        if not sizes:
            return []
        step = Step(action, self.operation, self.people.key, self.people.entries.tobytes(), sent=self.sent)
        if action == "link":
            step = replace(step, most_hints=_MOST_HINTS // len(sizes))
        if action in ("follow", "erase"):
            rows_found = {found.file: len(found.keys) + len(found.shared_rows) for found in self.found}
            step = replace(step, keys=self.keys, records=self.records, rows_found=rows_found)
        return self.spread(step, sizes)

    def _new(self, files: Mapping[str, int]) -> list[str]:
        """Notes the parts and archives that have not been met, and returns those that can hold an event's ids."""
        new = {name: size for name, size in files.items() if is_part(name) or is_archive(name)}
        new = {name: size for name, size in new.items() if name not in self._sizes and name not in self._erased}
        self._sizes |= new
        fixes = {name for name in new if is_part(name) and kind_and_day(name)[0] == "fixes"}
        self._survey(fixes)
        return [name for name in new if name not in fixes and name not in self._loaded]

    def _survey(self, fixes: Iterable[str]) -> None:
        for result in self._take("survey", fixes):
            if result.sent is not None:
                self._id_fixes.add(result.found.file)
                self.sent |= result.sent
            if result.changes_ids:
                self._loaded.clear()  # without notes, the rows no longer say all that their archives hold

    def begin(self, files: Mapping[str, int], links: Iterable[Link], known: np.ndarray) -> None:
        """Finds the people's cookies, and then all of their rows.

        Args:
            files: The lake's files, with their sizes.
            links: Cookies that the destinations have found.
            known: Entries of the lake's list to look for as well. No further cookie is found through them.
        """
        new = self._new(files)
        linked = self._take("link", new)
        links = {*links, *(link for result in linked for link in result.links)}
        self.matched = {link.owner for link in links}
        known = known.copy()
        known["until"][np.isin(known["owner"], self.people.entries["owner"])] = FOREVER  # they may have returned
        named = self.people.plus(known)
        self.people = with_links(named, links)
        self._survey(self._id_fixes)  # for the cookies that are now known
        self.results |= {result.found.file: Result(result.found) for result in linked}
        new = self._worth_reading(linked)
        self._find(new)
        inferred = {link.digest for link in links} - set(named.entries["digest"].tolist())
        crowded = self._crowded() & inferred
        if crowded:
            self.people = with_links(named, (link for link in links if link.digest not in crowded))
            self.crowded = len(crowded)
            self._find(new)
        self._follow(set(self._sizes))

    def _worth_reading(self, linked: Iterable[Result]) -> list[str]:
        """Returns the files that may hold the people, now that their cookies are known. Most have none of the ids."""
        with_other_ids = {kind_and_day(file)[1] for file in self._id_fixes}  # these days' columns do not say it all

        def may_hold_them(result: Result) -> bool:
            file = result.found.file
            if result.hints is None or self.people.has(EVENT_KEY):
                return True
            is_in_doubt = (
                is_part(file) and kind_and_day(file)[0] in EVENT_KINDS and kind_and_day(file)[1] in with_other_ids
            )
            return is_in_doubt or self.people.matches_any(np.frombuffer(result.hints, "<u4"))

        return [result.found.file for result in linked if may_hold_them(result)]

    def go_on(self, files: Mapping[str, int]) -> None:
        """Searches those of the files that have come since."""
        known = set(self._sizes)
        self._find(self._new(files))
        self._follow(self._sizes.keys() - known)

    def _find(self, files: Iterable[str]) -> None:
        self.results |= {result.found.file: result for result in self._take("find", files)}

    def _crowded(self) -> set[int]:
        crowds = defaultdict[tuple[str, int], set[int]](set)
        for kind, cookies in (item for result in self.results.values() for item in result.crowds.items()):
            for cookie, others in cookies.items():
                crowds[kind, cookie] |= others
        return {cookie for (kind, cookie), others in crowds.items() if len(others) > MOST_OTHERS[kind]}

    def _follow(self, new: set[str]) -> None:
        """Finds the rows that share a key with those found, such as fixes, and the archives that they came from."""
        in_parts = [found for found in self.found if is_part(found.file)]
        days = {kind_and_day(found.file)[1] for found in in_parts}
        any_day = bool(self.keys.difference(*(found.keys for found in in_parts)))  # only an archive has such keys
        parts = [name for name in new if is_part(name) and (any_day or kind_and_day(name)[1] in days)]
        records = {source.rpartition("/")[2]: numbers for source, numbers in self.records.items()}
        known = {name: records.get(name.rpartition("/")[2]) for name in self._sizes if is_archive(name)}
        archives = [name for name, numbers in known.items() if numbers and numbers != self._followed.get(name)]
        self._followed = known
        wanted = {*parts, *archives} - self._erased
        self.results |= {result.found.file: result for result in self._take("follow", wanted) if result.found}

    def lasting_entries(self) -> np.ndarray:
        """Returns what the list must gain. A cookie's pseudonym stops matching if the salt changes, but keys do not."""
        keys = [key for result in self.results.values() for key in result.anonymous] if self._hides_cookies() else []
        return np.concatenate([self.people.entries, self.people.entries_for(EVENT_KEY, keys, [0] * len(keys))])

    def _hides_cookies(self) -> bool:
        return bool(self.people.pseudonyms.keys() - {"user_id"})

    def erase(self) -> None:
        """Rewrites each file that has been found to hold the people, unless that has been done."""
        files = {found.file for found in self.found} - self._erased
        rewrites = [result.rewrite for result in self._take("erase", files) if result.rewrite]
        self.rewrites += rewrites
        self._erased.update(files, (file for done in rewrites for file in done.new_files))

    def unused_files(self, head: Snapshot) -> Iterator[str]:
        """Yields the new files that did not count, since another job replaced their old files first."""
        used = {name for replacement in head.replacements().entries.values() for name in replacement.names()}
        return (file for done in self.rewrites for file in done.new_files if file not in used)
