"""Works out which parts change when slices come and go, and which other parts must be compared with them.

A `Change` holds all that settling needs to know of the ledger for one day. Two equal changes settle alike, so a
writer that loses the race for a commit settles again only the days whose changes differ.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set

import msgspec
import xxhash
from msgspec.structs import replace

from snowfence.lake.entries import Part, Slice
from snowfence.lake.keys import EXPIRED_RETRIES_KEY, UNTIMED_PARTS, day_of_parts
from snowfence.lake.ledger import Snapshot
from snowfence.lake.nearby import RetryReach, parts_at, parts_in_reach, whole_seconds
from snowfence.lake.spans import Span, meets, merged
from snowfence.model.days import ALL_TIME, DAY_MS, day_of, day_start

SliceId = tuple[str, str, str]
"""Day, run and source."""


def slice_id(part: Part, piece: Slice) -> SliceId:
    return part.day, piece.run, piece.source


def live_slices(parts: Iterable[Part]) -> set[SliceId]:
    return {slice_id(part, piece) for part in parts for piece in part.slices if piece.live}


class PartChange(msgspec.Struct, frozen=True):
    """A part before and after a commit. It is leaving the lake if none of its slices is live afterwards."""

    before: Part | None
    after: Part
    copies_at: tuple[Span, ...] | None = None  # the only times at which it has copies of changed events, if known

    @property
    def was_live(self) -> list[bool]:
        """Says for each slice whether it was live before."""
        return [piece.live for piece in self.before.slices] if self.before else [False] * len(self.after.slices)

    @property
    def removes_rows(self) -> bool:
        return any(was and not piece.live for was, piece in zip(self.was_live, self.after.slices, strict=True))


class Change(msgspec.Struct, frozen=True):
    """All that Settle needs for one day, or for the records that have no time."""

    before: dict[str, Part]  # by key
    after: dict[str, Part]  # the same parts and the new ones
    spans: tuple[Span, ...] = ()  # where rows with equal keys must be compared
    nearby: tuple[PartChange, ...] = ()  # parts of the day before and the day after, which are only read
    find_retries: bool = False
    expired_retries: tuple[int, ...] = ()  # the first halves of the keys of retries whose first copies have expired
    recovery: bool = False
    tails: dict[str, int] = {}  # by source, a record that was cut short and may vanish now that its file has grown

    @property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(self, order="deterministic"))


def changes_for(
    head: Snapshot,
    add: Iterable[Part],
    adding: set[SliceId],
    removing: set[SliceId],
    *,
    recovery: bool = False,
    tails: Mapping[str, int] | None = None,
    keeping_events: Set[SliceId] = frozenset(),
    except_in: Set[str] = frozenset(),
) -> list[Change]:
    """Returns what must be settled to bring in some slices and retire others.

    Args:
        head: The lake as it is.
        add: The parts that hold the slices to bring in.
        adding: The slices to bring in.
        removing: The slices to retire.
        recovery: Whether the new rows are retried failures, which are meant to take the place of old rows.
        tails: By source, the number of a half-written last record, which may vanish without being a loss.
        keeping_events: Those of the retired slices whose events and fixes stay all the same.
        except_in: The files in which they do not stay.
    """

    def staying(part: Part) -> Set[SliceId]:
        return keeping_events if part.kind in ("events", "fixes") and part.file not in except_in else frozenset()

    changed = _changed_parts(head, add, adding, removing, staying)
    by_day: dict[str, dict[str, PartChange]] = defaultdict(dict)
    untimed = {}
    for key, each in changed.items():
        if each.after.timed:
            by_day[each.after.day][key] = each
        else:
            untimed[key] = each
    days = sorted({each for day in by_day for each in (_day_before(day), day, _day_after(day))})
    changes = [change for day in days if (change := _change_of_day(head, day, by_day))]
    if untimed:
        changes.append(_change_of_untimed(head, untimed))
    return [replace(change, recovery=recovery, tails=_own_tails(change, tails or {})) for change in changes]


def _changed_parts(
    head: Snapshot,
    add: Iterable[Part],
    adding: set[SliceId],
    removing: set[SliceId],
    staying: Callable[[Part], Set[SliceId]],
) -> dict[str, PartChange]:
    """Returns by key the parts in which a slice comes or goes."""
    prefixes = [day_of_parts(day, timed=timed) for day in {day for day, _, _ in removing} for timed in (True, False)]
    stored = {part.key: part for prefix in prefixes for _, part in head.scan(prefix, Part)}
    added = {part.key: part for part in add if not adding.isdisjoint(live_slices([part]))}
    changed = {}
    for key, part in (stored | added).items():
        before = stored.get(key) or head.get(key, Part)
        was_live = live_slices([before] if before else [])
        kept = (was_live - removing) | (was_live & staying(part))
        # After a compaction a slice can lie in two parts, and must come back only where it was live.
        brought = live_slices([part]) & adding if key in added else set()
        after = _with_live(before or part, kept | brought)
        if after != before:
            changed[key] = PartChange(before, after)
    return changed


def _with_live(part: Part, live: set[SliceId]) -> Part:
    return replace(part, slices=tuple(replace(piece, live=slice_id(part, piece) in live) for piece in part.slices))


def _day_after(day: str) -> str:
    return day if day == ALL_TIME.last else day_of(day_start(day) + DAY_MS)


def _day_before(day: str) -> str:
    return day if day == ALL_TIME.first else day_of(day_start(day) - DAY_MS)


def _unchanged(parts: Iterable[Part]) -> dict[str, PartChange]:
    return {part.key: PartChange(part, part) for part in parts}


def _unchanged_outcomes(parts: Iterable[Part]) -> dict[str, PartChange]:
    return _unchanged(part for part in parts if not part.is_attached)


def _incomplete_in_reach(head: Snapshot, day: str, changes: Iterable[PartChange]) -> list[Part]:
    """Returns the day's parts of incomplete events that could have copies in the changed parts."""
    reach = RetryReach(each.after for each in changes)
    return [part for part in parts_in_reach(head, day, reach) if part.kind == "incomplete"]


def _change_of_day(head: Snapshot, day: str, changed: Mapping[str, Mapping[str, PartChange]]) -> Change | None:
    """Returns None if nothing can change on the day.

    A change on the day before can hide or uncover its retries, and one on the day after its incomplete events.
    """
    own, later = changed.get(day, {}), changed.get(_day_after(day), {})
    causes = [*own.values(), *changed.get(_day_before(day), {}).values()]
    incomplete = _unchanged(_incomplete_in_reach(head, day, later.values()))
    # An incomplete event whose copy leaves may be hidden by yet another, which lies further from that copy.
    leaving = [each for each in (*causes, *later.values()) if each.removes_rows]
    reach = RetryReach([*(each.after for each in causes), *_incomplete_in_reach(head, day, leaving)])

    def in_reach(name: str) -> dict[str, PartChange]:
        new = {key: each for key, each in changed.get(name, {}).items() if reach.includes(each.after)}
        return _unchanged(parts_in_reach(head, name, reach)) | new

    related = incomplete | in_reach(day)
    if not own and not related:
        return None
    own_reach = RetryReach(each.after for each in related.values())
    beside = {key: each for name in {_day_before(day), _day_after(day)} - {day} for key, each in in_reach(name).items()}
    if incomplete:
        beside |= {key: each for key, each in later.items() if key not in own}
    nearby = [each for each in beside.values() if own_reach.includes(each.after)]

    removals = [each.after for each in causes if each.removes_rows]
    find_retries = bool(removals) or any(each.after.retries for each in (*related.values(), *nearby))
    if not find_retries:
        related, nearby = {}, []
    # A retry shows again when its first copy leaves, unless it is a duplicate in another way too.
    removal_reach = RetryReach(removals)
    uncovered = [each.after for each in related.values() if each.after.shown.duplicates]
    compared = [each.after for each in own.values() if not each.after.is_attached]
    spans = whole_seconds([*compared, *filter(removal_reach.includes, uncovered)])

    parts = _unchanged_outcomes(parts_at(head, day, spans)) | related | dict(own)
    if not parts:
        return None
    expired = head.get(EXPIRED_RETRIES_KEY, tuple[int, ...]) if day == head.expiry.events_before else None
    return replace(_change(parts, spans, nearby, find_retries), expired_retries=expired or ())


def _change_of_untimed(head: Snapshot, changed: Mapping[str, PartChange]) -> Change:
    """A record without a time can land on any day, so its copies are looked for by the start of its key."""
    spans = merged(each.after.span for each in changed.values())
    others = _unchanged_outcomes(part for _, part in head.scan(UNTIMED_PARTS, Part) if meets(spans, part.span))
    return _change(others | dict(changed), spans, [], find_retries=False)


def _change(parts: Mapping[str, PartChange], spans: list[Span], nearby: list[PartChange], find_retries: bool) -> Change:
    ordered = sorted(parts.items())
    return Change(
        before={key: each.before for key, each in ordered if each.before},
        after={key: each.after for key, each in ordered},
        spans=tuple(spans),
        nearby=tuple(sorted(nearby, key=lambda each: each.after.file)),
        find_retries=find_retries,
    )


def _own_tails(change: Change, tails: Mapping[str, int]) -> dict[str, int]:
    sources = {piece.source for part in change.after.values() for piece in part.slices}
    return {source: record for source, record in tails.items() if source in sources}
