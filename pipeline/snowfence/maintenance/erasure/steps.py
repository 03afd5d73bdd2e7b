"""What a worker does with one file. Steps and their results hold digests and keys, and never an id."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, product
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from snowfence.adapters import Router
from snowfence.commit.erasing import (
    OF_RECORD,
    PLACE,
    Found,
    StoredRecords,
    covered_rows,
    erase_part,
    ids_in,
    in_batches,
    schemas_in,
    search_part,
    with_known_key,
    with_listed_id,
)
from snowfence.commit.sent_ids import id_fixes, sent_ids_in, spellings
from snowfence.enrich.pii import id_pseudonyms
from snowfence.formats import oversize
from snowfence.ingest.archive import redact_stored
from snowfence.ingest.listing import is_archive
from snowfence.ingest.redacting import archive_records, redacted_records
from snowfence.lake.checksums import Unreadable
from snowfence.lake.ledger import Lake
from snowfence.lake.rewriting import Rewrite, kind_and_day, row_groups
from snowfence.model.errors import SnowfenceError
from snowfence.model.outcomes import Outcome
from snowfence.model.people import ENTRY, ID_COLUMNS, USER, Ids, People, SentIds
from snowfence.model.records import Record
from snowfence.model.settings import Settings
from snowfence.model.tables import SENT_IDS
from snowfence.process.forgetting import Screen, events_in, ids_as_sent, ids_in_unsplit, ids_of, traces_in_unsplit
from snowfence.process.parse import split

# A cookie with more than this many other users, or first-party cookies, belongs to a server and not to a device.
MOST_OTHERS = {USER: 10, "domain_userid": 200}

Action = Literal["survey", "link", "find", "follow", "erase"]


class Link(NamedTuple):
    """An entry for the list, as `model.people.ENTRY` describes it."""

    kind: int
    digest: int
    hint: int
    owner: int
    until: int


class Step(msgspec.Struct, frozen=True):
    """One thing to do with each of many files."""

    action: Action
    operation: str
    key: str
    entries: bytes  # of the people
    keys: frozenset[str] = frozenset()  # of the events that have been found so far
    records: dict[str, frozenset[int]] = {}  # and their records, by source
    rows_found: dict[str, int] = {}  # by file
    sent: dict[str, SentIds] = {}  # by key, of the events that were sent with a listed id and are stored with others
    most_hints: int = 0  # that a file's result may have


class Result(msgspec.Struct, omit_defaults=True):
    found: Found
    links: set[Link] = set()
    hints: bytes | None = None  # of every value in the file that could be an id, unless there are too many
    crowds: dict[str, dict[int, set[int]]] = {}  # by kind of id and by listed cookie, the digests of others on it
    spared: list[int] = []  # rows of other signed-in people that have a listed cookie
    anonymous: list[str] = []  # the keys of found events that have no user id
    doubtful: list[str] = []  # those of them to which a rule or a script gave what may be another person's user id
    rewrite: Rewrite | None = None
    sent: dict[str, SentIds] | None = None  # as in Step. It is None if none of a file's fixes concerns an id
    changes_ids: bool = False  # whether a rule has changed any


def links_in(people: People, ids: Ids, *, as_sent: bool) -> set[Link]:
    """Returns the ids of the people's events: their cookies, and the user ids that were asked for.

    With `as_sent`, it adds the pseudonym of each, which is how the events that loaded would have it.
    """
    listed = [people.find(kind, values) for kind, values in zip(ID_COLUMNS, ids, strict=True)]
    owned: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for user, *cookies in set(zip(*ids, strict=True)) if any(listed) else ():
        through = zip(listed[:1], [user], strict=True) if people.is_id(user) else zip(listed[1:], cookies, strict=True)
        owners = {owner for found, value in through if value in found for owner in found[value]["owner"].tolist()}
        for kind, value in zip(ID_COLUMNS, (user, *cookies), strict=True):
            if owners and value and people.is_id(value):
                forms = [value, people.pseudonyms[kind](value)] if as_sent and kind in people.pseudonyms else [value]
                owned[kind].update(product(forms, owners))
    entries = (people.entries_for(kind, *zip(*pairs, strict=True)) for kind, pairs in owned.items())
    return {Link(*entry) for some in entries for entry in some.tolist()}


class Worker:
    """Takes one step with any files."""

    def __init__(self, lake: Lake, settings: Settings, step: Step) -> None:
        self._lake, self._store, self._step, self._settings = lake, lake.store, step, settings
        self._people = People(step.key, np.frombuffer(step.entries, ENTRY), id_pseudonyms(settings.enrichments))
        self._screen = Screen(self._people, Router(settings.adapters).adapt, step.keys, step.sent)

    def __call__(self, file: str) -> Result:
        actions = {
            "survey": self._survey,
            "link": self._link,
            "find": self._find,
            "follow": self._follow,
            "erase": self._erase,
        }
        try:
            return actions[self._step.action](file)
        except (Unreadable, FileNotFoundError):
            if self._store.stat(file) is None:
                return Result(Found(file))  # `gc` or another erasure has deleted it
            raise SnowfenceError(
                f"The lake's file {self._store.uri(file)} is damaged, so it cannot be searched.",
                "Restore it. Or rebuild its day with `snowfence backfill`, and delete it with "
                "`snowfence gc --keep-days 0`. Then run this command again.",
            ) from None

    def _survey(self, file: str) -> Result:
        result = Result(Found(file))
        for fixes in id_fixes(self._store, file):
            result.sent = (result.sent or {}) | sent_ids_in(self._people, fixes)
            result.changes_ids |= fixes["action"].unique().to_pylist() != [SENT_IDS]
        return result

    def _spellings(self, table: pa.Table) -> list[pa.Table]:
        return spellings(self._people, self._step.sent, table)

    def _read_records(self, records: list[Record]) -> tuple[Ids, np.ndarray]:
        """Returns the ids that go together in some records, and the hints of all that could be an id in them."""
        events, failed, _ = split(records, self._screen.adapt)
        events = events_in(events, failed)
        rows = {*zip(*ids_of(events), strict=True), *zip(*ids_as_sent(events), strict=True)}
        values = set().union(*rows)
        for each in (each for each in failed if not each.event and each.outcome is not Outcome.FORGOTTEN):
            values |= traces_in_unsplit(each).others()
            rows.update(ids_in_unsplit(each.record) if each.outcome is Outcome.FAILURE else ())
        return Ids(*([row[at] for row in rows] for at in range(len(ID_COLUMNS)))), self._people.hints_of(values)

    def _read_failures(self, found: Found) -> Iterator[tuple[Ids, np.ndarray]]:
        stored = StoredRecords()
        for table in row_groups(self._store, found.file, [*OF_RECORD, "schema"]):
            found.schemas.update(schemas_in(self._people, table))
            yield from map(self._read_records, in_batches(stored.of(table)))

    def _read_events(self, file: str) -> Iterator[tuple[Ids, np.ndarray]]:
        for group in row_groups(self._store, file, [*ID_COLUMNS, "event_key"] if self._step.sent else ID_COLUMNS):
            for table in self._spellings(group):
                ids = table.select(ID_COLUMNS).columns
                hints = self._people.hints_of(chain.from_iterable(each.unique().to_pylist() for each in ids))
                is_worth_a_look = self._people.matches_any(hints)
                yield ids_in(table.filter(with_listed_id(self._people, table)) if is_worth_a_look else table[:0]), hints

    def _link(self, file: str) -> Result:
        """Finds the people's cookies, and sums the file up so that the search for those need not read it again."""
        result, kind = Result(Found(file)), "archive" if is_archive(file) else kind_and_day(file)[0]
        room = self._step.most_hints
        if kind == "archive":
            records = archive_records(self._store.read(file), self._store.uri(file))
            batches: Iterator[tuple[Ids, np.ndarray]] = map(self._read_records, in_batches([*records]))
            if any(record.format == oversize.NAME for record in records):
                room = -1  # such a record has only the start of what the archive holds
        else:
            batches = self._read_failures(result.found) if kind == "failures" else self._read_events(file)
        summary = bytearray()
        for ids, hints in batches:
            result.links |= links_in(self._people, ids, as_sent=kind in ("archive", "failures"))
            room -= len(hints)
            summary += hints.tobytes() if room >= 0 else b""
        result.hints = bytes(summary) if room >= 0 else None
        return result

    def _find(self, file: str) -> Result:
        if is_archive(file):
            return Result(self._find_in_archive(file))
        if kind_and_day(file)[0] == "events":
            return self._find_in_events(file)
        return Result(search_part(self._store, self._screen, file))

    def _find_in_events(self, file: str) -> Result:
        result, start = Result(Found(file)), 0
        for group in row_groups(self._store, file, [*PLACE, *ID_COLUMNS]):
            tables, theirs = self._spellings(group), with_known_key(self._screen, group)
            listed = [np.flatnonzero(with_listed_id(self._people, table)) for table in tables]
            for table, rows in zip(tables, listed, strict=True):
                theirs[covered_rows(self._people, table, rows)] = True
            result.found.add(group, theirs, start)
            rows = listed[-1]
            self._note_others(result, tables[-1].take(rows), group[USER].take(rows), start + rows, theirs[rows])
            start += len(group)
        return result

    def _find_in_archive(self, file: str) -> Found:
        data, found = self._store.read(file), Found(file)
        records = archive_records(data, self._store.uri(file))
        changed = redacted_records(self._screen, data, records)

        def erased(some: list[Record]) -> list[tuple[int, str]]:
            failed = split(some, self._screen.adapt)[1]
            return [(each.record.number, each.key) for each in failed if each.outcome is Outcome.FORGOTTEN]

        before = set(erased([records[number] for number in changed]))
        found.keys = [key for number, key in erased(list(changed.values())) if (number, key) not in before]
        found.shares_records = bool(changed)
        return found

    def _note_others(
        self, result: Result, events: pa.Table, stored_users: pa.ChunkedArray, rows: np.ndarray, theirs: np.ndarray
    ) -> None:
        """Notes who else uses the listed cookies.

        Args:
            result: Gets the notes.
            events: Those that have a listed id, with their ids as they were sent.
            stored_users: The user id that each has in the lake, which a rule or a script may have set.
            rows: The number of each in its file.
            theirs: Whether each is to be erased.
        """
        sharing = set[tuple[str, str | None, str | None]]()
        keys, distinct = events["event_key"].to_pylist(), stored_users.unique().to_pylist()
        # A script may give an anonymous event its own cookie as a user id, so any kind of listed id counts.
        listed_users = {user for kind in ID_COLUMNS for user in self._people.find(kind, distinct)}
        each = zip(rows.tolist(), theirs.tolist(), keys, stored_users.to_pylist(), *ids_in(events), strict=True)
        for row, is_theirs, key, stored_user, user, domain, network in each:
            if self._people.is_id(user) and not is_theirs:
                result.spared.append(row)
                sharing.update([(USER, user, domain), (USER, user, network)])
            elif not self._people.is_id(user) and is_theirs:
                result.anonymous.append(key)
                sharing.add(("domain_userid", domain, network))
                if self._people.is_id(stored_user) and stored_user not in listed_users:
                    result.doubtful.append(key)
                    sharing.update([(USER, stored_user, domain), (USER, stored_user, network)])
        pairs = [(kind, other, cookie) for kind, other, cookie in sharing if other and cookie]
        members = self._people.digests(other for _, other, _ in pairs).tolist()
        cookies = self._people.digests(cookie for _, _, cookie in pairs).tolist()
        for (kind, _, _), member, cookie in zip(pairs, members, cookies, strict=True):
            crowd = result.crowds.setdefault(kind, {}).setdefault(cookie, set())
            if len(crowd) <= MOST_OTHERS[kind]:
                crowd.add(member)

    def _follow(self, file: str) -> Result:
        """Searches a file again only if the keys and records that are now known lead to more of its rows."""
        has_more = is_archive(file) or self._related_rows(file) > self._step.rows_found.get(file, 0)
        return self._find(file) if has_more else Result(Found(file))

    def _related_rows(self, file: str) -> int:
        """Counts the rows with a known key, and the failures that store a known record."""
        stores_records, records, count = kind_and_day(file)[0] == "failures", self._step.records, 0
        columns = ["event_key", "source", "record"] if stores_records else ["event_key"]
        for table in row_groups(self._store, file, columns):
            related = with_known_key(self._screen, table)
            if stores_records:
                places = zip(table["source"].to_pylist(), table["record"].to_pylist(), strict=True)
                related |= np.array([number in records.get(source, ()) for source, number in places], bool)
            count += int(np.count_nonzero(related))
        return count

    def _erase(self, file: str) -> Result:
        if is_archive(file):
            redact_stored(self._lake, self._settings, file, self._step.keys)
            return Result(Found(file))
        rewrite = erase_part(self._store, self._screen, self._step.operation, file, self._step.records)
        return Result(Found(file), rewrite=rewrite)
