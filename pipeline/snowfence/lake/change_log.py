"""The record of how many events each commit added and removed, by day. It is the `changes` view.

`Lake.append` works each entry out from the parts that a commit changes, so no kind of job can forget to write one.
The entries outlive the commits that `gc` deletes. For any day, all that was added less all that was removed is the
number of events that show.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from snowfence.lake.entries import Part, Run
from snowfence.lake.keys import ADOPTIONS, CHANGE_LOG, PARTS, change_key, run_key
from snowfence.model.days import DAY_MS, day_start, moment

if TYPE_CHECKING:
    from snowfence.lake.ledger import Snapshot


class DayChange(msgspec.Struct, frozen=True, array_like=True):
    added: int
    removed: int
    append_only: bool  # any event that was removed only gave way to another copy of itself
    span: tuple[int, int]  # no event that changed was collected outside these times (ms)


class CommitChange(msgspec.Struct, frozen=True):
    """Its key is `change/<commit>`. Commit 0 stands for all that a lake held before it kept this record."""

    commit: int
    run: str | None
    kind: str | None
    time: int | None  # in ms, by the writer's clock
    days: dict[str, DayChange]


def _live_events(parts: Iterable[Part]) -> Counter[tuple[str, str]]:
    """Counts events by run and source, hidden duplicates included. Neither masks nor compaction change this."""
    counts = Counter[tuple[str, str]]()
    for piece in (piece for part in parts for piece in part.slices if piece.live):
        counts[piece.run, piece.source] += piece.counts.events
    return counts


def _span(part: Part) -> tuple[int, int]:
    return part.span if part.timed else (day_start(part.day), day_start(part.day) + DAY_MS - 1)


def _change_of_day(old: Sequence[Part], new: Sequence[Part], adopts: bool) -> DayChange | None:
    """Compares a day's changed parts, before and after. Returns None if the same events show."""
    growth = Counter({part.key: part.shown.events for part in new})
    growth.subtract({part.key: part.shown.events for part in old})
    came, went = (+growth).total(), (-growth).total()
    # Compaction and erasure carry rows over from a part that leaves to one that comes, under the same slices.
    staying = {part.key for part in old} & {part.key for part in new}
    left = _live_events(part for part in old if part.key not in staying)
    carried = sum(part.shown.events for part in new if part.key not in staying and _live_events([part]) & left)
    carried = min(carried, came, went)
    append_only = not adopts and not _live_events(old) - _live_events(new)
    if came == went == carried and append_only:
        return None
    starts, ends = zip(*map(_span, (*old, *new)), strict=True)
    return DayChange(came - carried, went - carried, append_only, (min(starts), max(ends)))


def _by_day(old: Iterable[Part], new: Iterable[Part], *, adopts: bool = False) -> dict[str, DayChange]:
    sides = defaultdict[str, tuple[list[Part], list[Part]]](lambda: ([], []))
    for side, parts in enumerate((old, new)):
        for part in parts:
            if part.kind == "events":
                sides[part.day][side].append(part)
    return {day: change for day in sorted(sides) if (change := _change_of_day(*sides[day], adopts))}


def _opening_balance(snapshot: "Snapshot") -> list[CommitChange]:
    """Returns the entry for commit 0, if the lake has events and no record of them yet."""
    if any(snapshot.tree.scan(CHANGE_LOG, change_key(snapshot.number + 1), -1)):
        return []
    days = _by_day([], snapshot.parts("events"))
    return [CommitChange(0, None, "upgrade", None, days)] if days else []


def _decoded(value: Any, kind: type) -> Any:
    return msgspec.json.decode(value, type=kind) if isinstance(value, bytes) else value


def entries_for(head: "Snapshot", operation: str, changes: Mapping[str, Any], time: float) -> dict[str, CommitChange]:
    """Returns the entries that record a commit of `changes` on top of `head`. One that changes no event has none."""
    parts = {key: _decoded(value, Part) for key, value in changes.items() if key.startswith(PARTS)}
    if not parts:
        return {}
    head.tree.prefetch([*changes, change_key(head.number + 1)])
    before = {part.key: part for part in head.parts_at(list(parts))}
    old = [part for key, part in before.items() if part != parts[key]]
    new = [part for key, part in parts.items() if part and part != before.get(key)]
    # An adoption takes other loaders' events out of BigQuery, though the lake only gains.
    days = _by_day(old, new, adopts=any(key.startswith(ADOPTIONS) for key in changes))
    if not days:
        return {}
    run = _decoded(changes.get(run_key(operation)), Run)
    own = CommitChange(head.number + 1, operation, run.kind if run else None, round(time * 1000), days)
    return {change_key(entry.commit): entry for entry in (*_opening_balance(head), own)}


def _entries_after(snapshot: "Snapshot", commit: int) -> Iterator[CommitChange]:
    if not commit:
        yield from _opening_balance(snapshot)
    first = change_key(commit + 1).removeprefix(CHANGE_LOG) if commit else ""
    yield from (entry for _, entry in snapshot.scan(CHANGE_LOG, CommitChange, first))


def change_rows(snapshot: "Snapshot", after: int = 0) -> list[dict[str, Any]]:
    """Returns the rows of the view for the commits after this one. With 0, it returns all of them."""
    return [
        {
            "commit": entry.commit,
            "run": entry.run,
            "kind": entry.kind,
            "committed": entry.time and moment(entry.time),
            "day": moment(day_start(day)).date(),
            "added": change.added,
            "removed": change.removed,
            "append_only": change.append_only,
            "first_tstamp": moment(change.span[0]),
            "last_tstamp": moment(change.span[1]),
        }
        for entry in _entries_after(snapshot, after)
        for day, change in entry.days.items()
    ]
