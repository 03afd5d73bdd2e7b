"""Finding forgotten people in records, and taking their events out.

Jobs, a stream's archives and `forget` itself all use `Screen.redact`. A job then splits the redacted record, which
gives a forgotten outcome for each event that is gone. So what `forget` leaves is what a backfill would make.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, product
from typing import Any

import msgspec
from msgspec.structs import replace

from snowfence.adapters import Adapter
from snowfence.formats import decode, oversize, redacted
from snowfence.formats.byte_search import Traces, traces_in, unquoted
from snowfence.formats.jsontext import parse_json
from snowfence.model.outcomes import BadInput, Outcome
from snowfence.model.people import EVENT_KEY, ID_COLUMNS, PLACEHOLDERS, USER, Ids, People, SentIds
from snowfence.model.records import Record, Request
from snowfence.process.events import Failed, RawEvent
from snowfence.process.garbled_ids import GARBLED, raw_elements, user_as_sent
from snowfence.process.parse import digest_of, split

Split = tuple[list[RawEvent], list[Failed], int]

_RECORDS_IN_CACHE = 32
_ERASED = b'{"%b":' % redacted.PLACEHOLDER.encode()
_FIRST_ELEMENT = re.compile(rb'"data"\s*:\s*\[\s*')
_BETWEEN_ELEMENTS = re.compile(rb'\}\s*,\s*(?=\{\s*")')  # within a string, the quote would be escaped


def ids_of(events: Sequence[RawEvent]) -> Ids:
    """Returns the ids that the events' columns would get."""
    params = [event.params for event in events]
    return Ids(
        [each.get("uid") for each in params],
        [each.get("duid") for each in params],
        [
            each.get("tnuid") or each.get("nuid") or event.request.network_id
            for each, event in zip(params, events, strict=True)
        ],
    )


def ids_as_sent(events: Sequence[RawEvent]) -> Ids:
    """Returns the same, but with the accents that a user id in Latin-1 has lost."""
    return ids_of(events)._replace(users=list(map(user_as_sent, events)))


def with_lost_users(people: People, ids: Ids, events: Sequence[RawEvent]) -> Ids:
    """Puts back each user id that a rule or a script has removed, so that the event is not taken for anonymous."""
    pairs = zip(ids.users, events, strict=True)
    return ids._replace(
        users=[user if people.is_id(user) else (event.original or event).params.get("uid") for user, event in pairs]
    )


def _deciding_ids(events: Sequence[RawEvent]) -> list[str]:
    """Returns two values for each event, of which one must be on the list if the event is covered.

    Every event of every job comes through here, so it looks at each only once.
    """
    values: list[str] = []
    for event in events:
        params = event.params
        if "uid" in params and params["uid"] not in PLACEHOLDERS:
            values += params["uid"], ""
        else:
            values += (
                params.get("duid", ""),
                params.get("tnuid") or params.get("nuid") or event.request.network_id or "",
            )
    return values


def events_in(events: Iterable[RawEvent], failed: Iterable[Failed]) -> list[RawEvent]:
    """Returns every event of a split that is not forgotten yet, whether or not its adapter refused it."""
    return [*events, *(each.event for each in failed if each.event and each.outcome is not Outcome.FORGOTTEN)]


def traces_in_unsplit(failed: Failed) -> Traces:
    """Returns what could be an id in a record that cannot be split."""
    record = failed.record
    if record.format == oversize.NAME and not record.data.startswith(redacted.MARK):
        return traces_in(oversize.read_pointer(record.data).head)
    # Noise is common, and has no events within it to unwrap.
    return traces_in(record.data, 1) if failed.outcome is Outcome.NOISE else traces_in(record.data)


def _placeholder(had_id: bool) -> dict[str, str]:
    """An event's key depends on whether it had an id, so that much stays."""
    return {redacted.PLACEHOLDER: "yes"} | ({"eid": "-"} if had_id else {})


def _request_of(record: Record) -> Request | None:
    with suppress(BadInput):
        return decode(record)
    return None


def _envelope(request: Request | None) -> dict[str, Any] | None:
    """Returns the body, if it is JSON with an array of events."""
    with suppress(BadInput):
        match parse_json(request.body) if request and request.body else None:
            case {"data": list()} as envelope:
                return envelope
    return None


def _with_placeholders(request: Request, envelope: dict[str, Any], had_ids: dict[int, bool]) -> Request:
    elements = raw_elements(request.body) or envelope["data"]
    data = [_placeholder(had_ids[at]) if at in had_ids else element for at, element in enumerate(elements)]
    return replace(request, body=msgspec.json.encode(envelope | {"data": data}))


def _redacted(record: Record, request: Request | None = None, events: list[bool] | None = None) -> Record:
    stand_in = redacted.Redacted(digest_of(record), record.time if record.timed else None, request, events)
    return replace(record, data=redacted.encode(stand_in))


@dataclass(frozen=True)
class Screen:
    """Applies a list of people to records.

    Args:
        people: The list.
        adapt: Splits a request into its events.
        keys: Events that are known to be these people's, even if a rule or a script gave them their ids.
        sent: By key, the ids that stored events were sent with, where their columns have others.
    """

    people: People
    adapt: Adapter
    keys: Set[str] = frozenset()
    sent: Mapping[str, SentIds] = field(default_factory=dict)

    def _covered(self, events: Sequence[RawEvent], places: Iterable[int], read: Callable[..., Ids]) -> set[int]:
        """Returns the covered rows among those that have these places in their deciding ids."""
        rows = sorted({place // 2 for place in places})
        likely = [events[row] for row in rows]
        ids = with_lost_users(self.people, read(likely), likely)
        return {rows[at] for at in self.people.covered(ids, lambda at: likely[at].record.time)}

    def theirs(self, events: Sequence[RawEvent], ids: list[str] | None = None) -> list[RawEvent]:
        """Returns the events that belong to the people. `ids` is what `_deciding_ids` gives for them, if known."""
        ids = ids or _deciding_ids(events)
        rows = self._covered(events, self.people.may_have(ids), ids_of)
        if GARBLED in "".join(ids):
            rows |= self._covered(events, (place for place, value in enumerate(ids) if GARBLED in value), ids_as_sent)
        if self.keys or self.people.has(EVENT_KEY):
            listed = self.people.find(EVENT_KEY, [event.key for event in events])
            rows.update(row for row, event in enumerate(events) if event.key in self.keys or event.key in listed)
        return [events[row] for row in sorted(rows)]

    def _are_theirs(self, traces: Traces, time: int) -> bool:
        def is_listed(kind: str, values: Iterable[str]) -> bool:
            return any(time < end for end in self.people.ends(kind, values).values())

        if any(map(self.people.is_id, traces.users)):
            return is_listed(USER, traces.users)
        others = list(traces.others())
        likely = [others[place] for place in self.people.may_have(others)]
        return any(is_listed(kind, likely) for kind in ID_COLUMNS)

    def is_in_bytes(self, data: bytes, time: int) -> bool:
        return self._are_theirs(traces_in(data), time)

    def _is_in_unsplit(self, failed: Failed) -> bool:
        record = failed.record
        if failed.key in self.keys:
            return True
        traces = traces_in_unsplit(failed)
        if not self.people.may_have(list(traces.others())):
            return False
        return self._are_theirs(traces, record.time) or any(self._own_elements(record, _request_of(record)))

    def _own_elements(self, record: Record, request: Request | None) -> list[bool]:
        """Says for each element in the body of a refused request whether it is the people's."""
        return [self.is_in_bytes(element, record.time) for element in _elements_with_query(request)]

    def _redact_unsplit(self, record: Record) -> Record:
        """The request was refused as a whole. A rule may yet recover it, so other people's elements stay."""
        request = _request_of(record)
        theirs = self._own_elements(record, request)
        if request is None or all(theirs) or not any(theirs):
            return _redacted(record)
        start, elements = _elements(request.body or b"")
        kept = [
            msgspec.json.encode(_placeholder(b'"eid"' in element)) if is_theirs else element
            for element, is_theirs in zip(elements, theirs, strict=True)
        ]
        # The last element has the envelope's end with it.
        end = elements[-1].rpartition(b"]")[2] if theirs[-1] else None
        body = start + b",".join(kept) + (b"" if end is None else b"]" + (end if len(end.strip()) < 2 else b"}"))
        return _redacted(record, replace(request, body=body))

    def redact(self, record: Record, *, whole: bool = False) -> Record:
        """Returns the record without the people's events, or with none at all if `whole`.

        It returns the same object if there is nothing to take out.
        """
        events, failed, count = split([replace(record, only=None)], self.adapt)
        everyone = events_in(events, failed)
        if unsplit := [each for each in failed if each.index is None and each.outcome is not Outcome.FORGOTTEN]:
            if whole:
                return _redacted(record)
            return self._redact_unsplit(record) if self._is_in_unsplit(unsplit[0]) else record
        theirs = everyone if whole else self.theirs(everyone)
        if not theirs:
            return record
        request, had_ids = theirs[0].request, {event.index: bool(event.params.get("eid")) for event in theirs}
        envelope = _envelope(request) if len(theirs) < len(everyone) else None
        if envelope and len(envelope["data"]) == count:
            return _redacted(record, _with_placeholders(request, envelope, had_ids))
        every = sorted([*events, *(each.event for each in failed if each.event)], key=lambda event: event.index)
        return _redacted(record, events=[bool(event.params.get("eid")) for event in every])

    def _split_with_ids(self, records: Sequence[Record]) -> tuple[Split, list[str]]:
        """Takes the ids of a few events at a time, which is far quicker while they are still in the CPU's cache."""
        events, failed, count, ids = list[RawEvent](), list[Failed](), 0, list[str]()
        for start in range(0, len(records), _RECORDS_IN_CACHE):
            new_events, new_failed, new_count = split(records[start : start + _RECORDS_IN_CACHE], self.adapt)
            events += new_events
            failed += new_failed
            count += new_count
            ids += _deciding_ids(new_events)
        return (events, failed, count), ids

    def _redacted_among(self, records: Sequence[Record], outcomes: Split, ids: list[str]) -> dict[int, Record]:
        """It first finds the records that may need redacting. Nearly always there are none, and that is all."""
        events, failed, _ = outcomes
        found = [event.record for event in (*self.theirs(events, ids), *self.theirs(events_in([], failed)))]
        unsplit = (each for each in failed if not each.event and each.outcome is not Outcome.FORGOTTEN)
        found += [each.record for each in unsplit if self._is_in_unsplit(each)]
        # A replay gives only some of a record's events, and its failures would store the others too.
        found += [record for record in records if record.only is not None]
        pairs = ((record, self.redact(record)) for record in {id(record): record for record in found}.values())
        return {id(record): new for record, new in pairs if new is not record}

    def redacted(self, records: Sequence[Record]) -> dict[int, Record]:
        """Returns, by the `id` of each record that holds any of the people, what stands in for it."""
        return self._redacted_among(records, *self._split_with_ids(records))

    def split(self, records: Sequence[Record]) -> Split:
        """Splits records as `parse.split` does, but gives a forgotten outcome for each of the people's events."""
        if not self.people:
            return split(records, self.adapt)
        outcomes, ids = self._split_with_ids(records)
        events, failed, count = outcomes
        changed = self._redacted_among(records, outcomes, ids)
        if not changed:
            return outcomes
        new_events, new_failed, _ = split(changed.values(), self.adapt)
        events = [event for event in events if id(event.record) not in changed] + new_events
        return events, [each for each in failed if id(each.record) not in changed] + new_failed, count

    def erased_indexes(self, record: Record) -> set[int] | None:
        """Returns which events of a redacted record are gone, or None if all are."""
        request = _request_of(record)
        if request is None:
            return None
        envelope = _envelope(request)
        elements = map(msgspec.json.encode, envelope["data"]) if envelope else _elements(request.body or b"")[1]
        return {index for index, element in enumerate(elements) if element.startswith(_ERASED)}

    def own_bytes(self, record: Record) -> bytes:
        """Returns the people's share of a record that cannot be split."""
        request = _request_of(record)
        theirs = self._own_elements(record, request)
        if request is None or all(theirs) or not any(theirs):
            return record.data
        return b",".join(compress(_elements(request.body or b"")[1], theirs))


def _elements_with_query(request: Request | None) -> list[bytes]:
    """Returns each element of a body that has several, together with what the request says of them all."""
    elements = _elements(request.body)[1] if request and request.body else []
    if request is None or len(elements) < 2:
        return []
    shared = msgspec.json.encode(request.query | {"nuid": request.network_id or request.query.get("nuid")})
    return [element + shared for element in elements]


def ids_in_unsplit(record: Record) -> Iterator[tuple[str | None, str | None, str | None]]:
    """Yields the ids of each event that shows in the bytes of a record, unless it is unclear which go together."""
    request = _request_of(record)
    for data in _elements_with_query(request) or [record.data]:
        traces = traces_in(data)
        domain = {value for name, value in traces.cookies if name == "duid"}
        network = {value for name, value in traces.cookies if name != "duid"} - PLACEHOLDERS
        if request and request.network_id and not network:
            network = {request.network_id}
        users = set(map(unquoted, traces.users))  # one id may be there in two spellings
        is_one_event = sum(text.count(b'"eid"') for text in traces.texts) <= 1
        if is_one_event and max(map(len, (users, domain, network))) == 1:
            yield from product(traces.users or [None], domain or [None], network or [None])


def _elements(body: bytes) -> tuple[bytes, list[bytes]]:
    """Cuts a body, which need not be sound JSON, into what precedes its array of events and each of those."""
    start = _FIRST_ELEMENT.search(body)
    if start is None:
        return body, []
    *closed, last = _BETWEEN_ELEMENTS.split(body[start.end() :])
    return body[: start.end()], [*(element + b"}" for element in closed), last]
