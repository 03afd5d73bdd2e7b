"""Which rows come and go between two commits of the lake.

The ledger says which parts differ, and `shares` splits those among workers. Each worker then calls `compare`, which
reads the masks. A row that leaves one part and enters another with the same values is in neither result, so
compaction, and a backfill that changes nothing, move no row.

The two parts may fall to different workers. Each then reads the other's part as a partner, and both come to the same
answer, because a row can only equal one with the same source and time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.columns.model import JSON_COLUMNS
from snowfence.commit.content import digests_of
from snowfence.destinations.feeds import FEEDS, LedgerFeed, PartFeed
from snowfence.destinations.refill import Refill, matching_rows, refills
from snowfence.lake.attached import shown_attached, with_outcomes
from snowfence.lake.entries import ATTACHED, Part
from snowfence.lake.keys import PARTS
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.nearby import parts_around
from snowfence.lake.rows import SHOWN, read_mask, stream_numbered
from snowfence.model.days import ALL_TIME, Window
from snowfence.storage import Store

SHARE_ROWS, LARGE_DAY_ROWS = 100_000, 5_000
MOST_SHARES = 1_000  # each file of a local lake is one load job, and a table takes 1,500 of those a day
STEP_ROWS = 250_000_000  # about 500 GB in BigQuery, where a job may take 6 hours and load 15 TB
_BATCH_ROWS = 2_048

# These say when and by what a row was made, so every backfill changes them.
_PROCESSING = ("run_id", "etl_tstamp", "v_etl")
_LINEAGE = ("run_id", "source", "record")


class Difference(msgspec.Struct, frozen=True):
    """The rows of one feed that differ between two commits."""

    feed: str  # a key of FEEDS
    start: int  # 0 asks for every row
    end: int
    days: Window = ALL_TIME
    reloaded_days: tuple[str, ...] = ()  # every row of these days goes and comes again
    only_gains: bool = False  # asks only for the rows whose keys are new, with their JSON columns as they are


def feed_of(difference: Difference) -> PartFeed | LedgerFeed:
    feed = FEEDS[difference.feed]
    return replace(feed, typed=False) if difference.only_gains and isinstance(feed, PartFeed) else feed


class Pair(msgspec.Struct, frozen=True):
    """One file's entry in the ledger, before and after."""

    old: Part | None
    new: Part | None
    # For fixes and incomplete events, the parts that decide which of their rows show.
    old_outcomes: tuple[Part, ...] = ()
    new_outcomes: tuple[Part, ...] = ()

    @property
    def part(self) -> Part:
        part = self.new or self.old
        assert part
        return part

    def rows(self, feed: PartFeed) -> int:
        return max(feed.count(part) for part in (self.old, self.new) if part)


class Share(msgspec.Struct, frozen=True):
    """One worker's piece of a difference."""

    difference: Difference
    pairs: list[Pair] = []
    partners: list[Pair] = []  # other shares' parts that rows of these may have moved to or from
    refills: tuple[Refill, ...] = ()
    unused: frozenset[str] = frozenset()  # typed columns that the arriving rows are expected to leave empty


@dataclass
class Rows:
    """Some rows of a part."""

    part: Part
    chosen: np.ndarray

    def __len__(self) -> int:
        return int(self.chosen.sum())


def _refills(lake: Lake, difference: Difference, feed: PartFeed) -> tuple[Refill, ...]:
    return refills(lake.at(difference.start).columns, lake.at(difference.end).columns) if feed.typed else ()


def _attached_pairs(before: Snapshot, after: Snapshot, feed: PartFeed, changed: Sequence[Part]) -> Iterator[Pair]:
    """Yields the parts of fixes or incomplete events that lie around the changed parts of one day.

    Their rows can go or come though their entries stay.
    """
    day = changed[0].day
    was, now = ([part for part in parts_around(at, day, changed) if part.kind == feed.kind] for at in (before, after))

    def by_key(snapshot: Snapshot, own: list[Part]) -> dict[str, tuple[Part, tuple[Part, ...]]]:
        # Both sides look at the same times, so that a part whose outcomes are unchanged finds the same ones.
        outcomes = [part for part in parts_around(snapshot, day, was + now) if not part.is_attached]
        return {part.key: (part, holders) for part, holders in with_outcomes(own + outcomes, feed.kind)}

    old, new = by_key(before, was), by_key(after, now)
    for key in sorted(old | new):
        (old_part, old_outcomes), (new_part, new_outcomes) = old.get(key, (None, ())), new.get(key, (None, ()))
        yield Pair(old_part, new_part, old_outcomes, new_outcomes)


def changed_pairs(lake: Lake, difference: Difference) -> list[Pair]:
    """Returns the parts whose rows may differ, in order of time. It reads only the ledger."""
    feed, after = feed_of(difference), lake.at(difference.end)
    if not isinstance(feed, PartFeed):
        return []
    # Replacing a file gains no key, so gains can be found even after the replaced files have been deleted.
    before = after.earlier(difference.start) if difference.only_gains else lake.at(difference.start)
    windows = [Window(day, day) for day in difference.reloaded_days]
    if _refills(lake, difference, feed):
        windows = [difference.days]
    pairs = {part.key: Pair(part, part) for window in windows for part in after.parts(feed.kind, window)}
    reloaded = set(pairs)
    pairs |= {key: Pair(old, new) for key, old, new in before.diff(after, PARTS, Part)}
    if feed.kind in ATTACHED:
        by_day = defaultdict[str, list[Part]](list)
        for part in (pair.part for pair in pairs.values()):
            if part.kind in (feed.kind, ATTACHED[feed.kind]) and part.day in difference.days:
                by_day[part.day].append(part)
        pairs = {
            pair.part.key: pair
            for changed in by_day.values()
            for pair in _attached_pairs(before, after, feed, changed)
            if (pair.old, pair.old_outcomes) != (pair.new, pair.new_outcomes) or pair.part.key in reloaded
        }
    wanted = [pair for pair in pairs.values() if pair.part.kind == feed.kind and pair.part.day in difference.days]
    if difference.only_gains:
        gaining = {pair.part.day for pair in wanted if pair.new}
        wanted = [pair for pair in wanted if pair.part.day in gaining]
    return sorted((pair for pair in wanted if pair.rows(feed)), key=lambda pair: (pair.part.day, pair.part.span))


def rows_by_day(lake: Lake, differences: Iterable[Difference]) -> Counter[str]:
    """Returns the most rows that can go or come on each day."""
    rows = Counter[str]()
    for difference in differences:
        feed = feed_of(difference)
        if isinstance(feed, PartFeed):
            for pair in changed_pairs(lake, difference):
                rows[pair.part.day] += pair.rows(feed)
    return rows


def steps(rows: Counter[str], days: Window = ALL_TIME) -> list[Window]:
    """Cuts `days` into ranges of whole days, which leave no gap and hold about STEP_ROWS rows at most."""
    found, first, filled = [], days.first, 0
    for day in sorted(rows):
        if filled and filled + rows[day] > STEP_ROWS:
            found.append(Window(first, str(date.fromisoformat(day) - timedelta(1))))
            first, filled = day, 0
        filled += rows[day]
    return [*found, Window(first, days.last)]


def _may_exchange_rows(one: Pair, other: Pair) -> bool:
    if one.part.timed != other.part.timed:
        return True  # their spans measure different things
    return one.part.span[0] <= other.part.span[1] and other.part.span[0] <= one.part.span[1]


def _cells(pair: Pair, any_source: bool) -> set[tuple[str, str]]:
    return {(pair.part.day, "" if any_source else piece.source) for piece in pair.part.slices}


def _partners(groups: Sequence[list[Pair]], any_source: bool) -> Iterator[list[Pair]]:
    """Yields, for each group, the other groups' parts that can lose a row which it gains, or gain one that it loses."""
    losing, gaining = defaultdict[tuple[str, str], list[Pair]](list), defaultdict[tuple[str, str], list[Pair]](list)
    for pair in (pair for group in groups for pair in group):
        for cell in _cells(pair, any_source):
            if pair.old:
                losing[cell].append(pair)
            if pair.new:
                gaining[cell].append(pair)
    for group in groups:
        own, found = {pair.part.key for pair in group}, dict[str, Pair]()
        for pair in group:
            for cell in _cells(pair, any_source):
                others = [*(losing[cell] if pair.new else ()), *(gaining[cell] if pair.old else ())]
                found |= {other.part.key: other for other in others if _may_exchange_rows(pair, other)}
        yield [pair for key, pair in found.items() if key not in own]


def _groups(pairs: Sequence[Pair], feed: PartFeed, *, is_local: bool) -> list[list[Pair]]:
    """Cuts the pairs into shares. A large day has its own, whose files an Iceberg table takes without decoding them."""
    on_day = Counter[str]()
    for pair in pairs:
        on_day[pair.part.day] += pair.rows(feed)
    fewest = on_day.total() // MOST_SHARES + 1
    limit, large_day = max(SHARE_ROWS, fewest), max(LARGE_DAY_ROWS, 10 * fewest if is_local else 0)
    groups, filled, last_day = list[list[Pair]](), 0, ""
    for pair in pairs:
        day = pair.part.day
        borders_large_day = day != last_day and max(on_day[day], on_day[last_day]) >= large_day
        if not groups or filled >= limit or borders_large_day:
            groups.append([])
            filled = 0
        groups[-1].append(pair)
        filled, last_day = filled + pair.rows(feed), day
    return groups


def shares(lake: Lake, difference: Difference) -> list[Share]:
    """Splits a difference into pieces of about SHARE_ROWS rows. It reads only the ledger."""
    feed = feed_of(difference)
    if not isinstance(feed, PartFeed):
        return [Share(difference)]
    groups = _groups(changed_pairs(lake, difference), feed, is_local=not lake.store.remote)
    needed = _refills(lake, difference, feed)
    partners = _partners(groups, any_source=difference.only_gains)  # a key can pass from one log to another
    return [Share(difference, group, others, needed) for group, others in zip(groups, partners, strict=True)]


def read_rows(store: Store, chosen: Iterable[Rows], columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yields the chosen rows in order, some thousands at a time."""
    for rows in filter(len, chosen):
        yield from stream_numbered(store, rows.part, columns, np.flatnonzero(rows.chosen), _BATCH_ROWS)


@dataclass
class _Changed:
    """The rows of one part that go and that come. Stale rows must be loaded again even if they are unchanged."""

    going: Rows
    coming: Rows
    stale: np.ndarray


def _shown(store: Store, part: Part, outcomes: Sequence[Part]) -> np.ndarray:
    return shown_attached(store, part, outcomes) if part.is_attached else read_mask(store, part) == SHOWN


def _changed(store: Store, feed: PartFeed, share: Share, pair: Pair) -> _Changed:
    part, nothing = pair.part, np.zeros(pair.part.rows, bool)
    was = _shown(store, pair.old, pair.old_outcomes) if pair.old else nothing
    now = _shown(store, pair.new, pair.new_outcomes) if pair.new else nothing
    if part.day in share.difference.reloaded_days:
        stale = ~nothing
    elif share.refills:
        tables = read_rows(store, [Rows(part, ~nothing)], JSON_COLUMNS)
        stale = np.concatenate([matching_rows(table, share.refills) for table in tables])
    else:
        stale = nothing
    moving = (was != now) | stale
    if feed.select and moving.any():
        moving &= feed.select(store, part)
    return _Changed(Rows(part, moving & was), Rows(part, moving & now), stale)


@dataclass
class _Candidates:
    """The rows of one part that may only have moved, with their keys."""

    rows: Rows  # all that go from the part, or all that come
    places: np.ndarray
    keys: pa.ChunkedArray

    @classmethod
    def of(cls, store: Store, rows: Rows, stale: np.ndarray) -> "_Candidates":
        fresh = Rows(rows.part, rows.chosen & ~stale)
        keys = [chunk for table in read_rows(store, [fresh], ["event_key"]) for chunk in table[0].chunks]
        return cls(rows, np.flatnonzero(fresh.chosen), pa.chunked_array(keys, pa.string()))

    def among(self, keys: pa.Array) -> np.ndarray:
        return pc.is_in(self.keys, keys).to_numpy()

    def narrow(self, kept: np.ndarray) -> None:
        self.places, self.keys = self.places[kept], self.keys.filter(kept)

    def hashes(self, store: Store, columns: Sequence[str]) -> pa.Table:
        """Returns each row's key, and a 64-bit hash of these columns."""
        chosen = np.zeros(self.rows.part.rows, bool)
        chosen[self.places] = True
        hashes = map(digests_of, read_rows(store, [Rows(self.rows.part, chosen)], columns))
        return pa.table({"key": self.keys, "hash": pa.chunked_array(list(hashes), pa.uint64())})


def _keys(side: Iterable[_Candidates]) -> pa.Array:
    return pa.chunked_array([chunk for each in side for chunk in each.keys.chunks], pa.string()).combine_chunks()


def _equal_keys(store: Store, sides: Iterable[list[_Candidates]], columns: Sequence[str]) -> pa.Array:
    """Returns the keys whose rows have the same values in these columns on both sides."""
    going, coming = (
        pa.concat_tables(store.each(lambda each: each.hashes(store, columns), side, 4))
        .group_by("key", use_threads=False)
        .aggregate([("hash", "sum")])
        for side in sides
    )
    return going.join(coming, ["key", "hash_sum"], join_type="inner", use_threads=False)["key"].combine_chunks()


def _comparisons(feed: PartFeed, difference: Difference) -> Sequence[Sequence[str]]:
    """Returns the sets of columns in any one of which two rows must be equal, the cheapest first."""
    if difference.only_gains:
        return [["event_key"]]
    values = [name for name in feed.schema.names if name not in _PROCESSING]
    # An event is never altered once it is written, so its lineage alone finds those that compaction moved.
    return [_LINEAGE, values] if feed.kind == "events" else [values]


def _leave_out_unchanged(
    store: Store, comparisons: Iterable[Sequence[str]], own: list[_Changed], partners: list[_Changed]
) -> None:
    going = list(store.each(lambda each: _Candidates.of(store, each.going, each.stale), own + partners))
    coming = list(store.each(lambda each: _Candidates.of(store, each.coming, each.stale), own + partners))
    own_keys = _keys(going[: len(own)] + coming[: len(own)])
    on_both_sides = own_keys.filter(pc.and_(pc.is_in(own_keys, _keys(going)), pc.is_in(own_keys, _keys(coming))))
    for each in going + coming:
        each.narrow(each.among(on_both_sides))
    for columns in comparisons:
        equal = _equal_keys(store, (going, coming), columns)
        for each in going + coming:
            unchanged = each.among(equal)
            each.rows.chosen[each.places[unchanged]] = False
            each.narrow(~unchanged)


def compare(store: Store, share: Share) -> tuple[list[Rows], list[Rows]]:
    """Returns the rows of the share's parts that go, and those that come."""
    feed = feed_of(share.difference)
    assert isinstance(feed, PartFeed)
    changed = list(store.each(lambda pair: _changed(store, feed, share, pair), share.pairs + share.partners))
    own, partners = changed[: len(share.pairs)], changed[len(share.pairs) :]
    if any(each.going for each in changed) and any(each.coming for each in changed):
        _leave_out_unchanged(store, _comparisons(feed, share.difference), own, partners)
    return [each.going for each in own if each.going], [each.coming for each in own if each.coming]
