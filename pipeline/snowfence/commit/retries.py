"""Finds the events that a tracker sent more than once.

Copies have the same id and the same anchor, which is the time at which the device created the event (see
`lake.anchors`). A large day is cut into ranges of time, called shares, and each event is compared in the share that
holds its anchor, so that all its copies meet. Most events arrived during that same share. The few others, which were
sent late or by a device with a wrong clock, are strays. The share that reads a stray sends it to that of its anchor.

Only events whose id and anchor are not unique have their content read. An id alone never makes a duplicate.

Incomplete events are compared in the same way. One gives way to an earlier incomplete copy and to any whole copy, and
never hides an event.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from snowfence.commit.content import CONTENT, digests_of, has_whole_copy
from snowfence.commit.duplicate_rules import Rows, any_in_group, follows, groups, lies_near, retry_losers
from snowfence.commit.masks import Findings, Found, findings_of
from snowfence.commit.shares import Share, by_file, key_halves, lineage_columns, read_each, slices_and_outcomes
from snowfence.lake.anchors import ANCHOR_COLUMNS, RETRY_WINDOW_MS, anchors_of, device_times, marks_of
from snowfence.lake.changes import PartChange
from snowfence.lake.entries import EVENT_KINDS, Part
from snowfence.lake.rows import SHOWN, groups_during, read_mask, read_numbered
from snowfence.lake.spans import clipped, inside
from snowfence.lake.writing import milliseconds
from snowfence.storage import Store

_ROW = np.dtype(
    [
        ("mark", np.uint64),  # a hash of the id and the anchor
        *((name, np.int64) for name in ("anchor", "time", "key", "base")),
        *((name, np.int32) for name in ("file", "row")),
        *((name, bool) for name in ("was_live", "live", "from_bad_row", "drops_retries", "is_incomplete")),
    ],
    align=True,
)

# Equal fingerprints vouch for the rest of the content. These are cheap to read, and no enrichment hashes them.
OUTLINE = [*ANCHOR_COLUMNS, "app_id", "event", "event_name", "page_urlhost", "page_urlpath"]
OUTLINE += ["tr_total", "ti_sku", "ti_price", "se_value"]


@dataclass(frozen=True)
class Events:
    """Some events, as far as they are needed to find those that may be copies."""

    rows: Rows
    parts: dict[int, Part]  # that hold them, by number, each with the mask that it had before the change


def _rows_of(number: int, file: PartChange, table: pa.Table, numbers: np.ndarray) -> Rows:
    """Returns those of a table's events that count before the change, or after it."""
    part = file.after
    slices, _ = slices_and_outcomes(part, table, len(table))
    rows = np.zeros(len(table), _ROW)
    rows["anchor"] = anchors = anchors_of(table)
    rows["mark"] = marks_of(table["event_id"], anchors)
    rows["time"], rows["key"] = milliseconds(table), key_halves(table["event_key"])[:, 0]
    rows["file"], rows["row"] = number, numbers
    rows["base"] = np.array([piece.base for piece in part.slices])[slices]
    rows["was_live"] = np.array(file.was_live)[slices]
    rows["live"] = np.array([piece.live for piece in part.slices])[slices]
    rows["from_bad_row"], rows["drops_retries"] = bool(part.origin), part.retries
    counting = rows["was_live"] | rows["live"]
    if part.kind == "incomplete":
        rows["is_incomplete"] = True
        # One that has lost its id, and has no time, has nothing by which a copy could be known.
        counting &= pc.or_(table["event_id"].is_valid(), device_times(table).is_valid()).to_numpy()
    return rows if counting.all() else rows[counting]


def _read_events(store: Store, share: Share, unreadable: dict[int, Part]) -> Events:
    def read(number: int, file: PartChange) -> list[Rows]:
        tables = groups_during(store, file.after, [*ANCHOR_COLUMNS, *lineage_columns(file.after)], times[number])
        return [_rows_of(number, file, table, numbers) for table, numbers in tables]

    times = {
        number: [share.span] if file.copies_at is None else clipped(file.copies_at, share.span)
        for number, file in share.files.items()
        if file.after.kind in EVENT_KINDS
    }
    files = {number: share.files[number] for number in times if times[number]}
    rows = np.concatenate([np.zeros(0, _ROW), *chain.from_iterable(read_each(store, files, read, unreadable))])
    # Parts travel with their strays, so they leave behind what is large and not needed.
    return Events(rows, {number: replace(file.after, slices=(), anchors=()) for number, file in files.items()})


def _homes(share: Share, rows: Rows) -> np.ndarray:
    """Returns for each row the share that compares it. Anchors outside all shares are dealt out evenly."""
    homes = np.searchsorted(share.cuts, rows["anchor"], side="right") - 1
    outside = (homes < 0) | (homes >= share.count)
    homes[outside] = rows["mark"][outside] % share.count
    return homes


def strays_of(store: Store, share: Share, unreadable: dict[int, Part]) -> dict[int, Events]:
    """Returns the share's events that other shares must compare, by the number of that share."""
    if share.count == 1 or not share.find_retries:
        return {}
    events = _read_events(store, share, unreadable)
    homes = _homes(share, events.rows)
    rows, homes = events.rows[homes != share.number], homes[homes != share.number]
    sent = {home: rows[places] for home, places in by_file(homes, homes)}
    return {
        home: Events(own, {number: events.parts[number] for number in np.unique(own["file"]).tolist()})
        for home, own in sent.items()
    }


def find_retries(
    store: Store, share: Share, strays: Sequence[Events], unreadable: dict[int, Part]
) -> list[tuple[Part, Findings]]:
    """Compares the events whose anchors lie in the share, and returns each part of the day with what was found.

    Args:
        store: The lake's files.
        share: The share.
        strays: What the other shares have sent to it.
        unreadable: The parts that are leaving and could not be read. Any more that are found are added.
    """
    if not share.find_retries:
        return []
    own = _read_events(store, share, unreadable)
    at_home = own.rows if share.count == 1 else own.rows[_homes(share, own.rows) == share.number]
    rows = np.concatenate([at_home, *(each.rows for each in strays)]) if strays else at_home
    parts = own.parts | {number: part for each in strays for number, part in each.parts.items()}

    unsure = _could_follow_unreadable(rows, unreadable.values())
    follows_expired = rows["drops_retries"] & np.isin(rows["key"], np.array(share.expired_retries, np.int64))
    chosen = unsure | follows_expired | _shares_mark_with_another_key(rows)
    rows, unsure = rows[chosen], unsure[chosen]
    whole = ~rows["is_incomplete"]
    found = np.zeros(len(rows), np.uint8)
    found[whole] = _find_among_events(store, rows[whole], unsure[whole], parts)
    found[~whole] = _find_among_incomplete(store, rows, unsure, parts)[~whole]
    found[follows_expired[chosen]] |= Found.DUPLICATE | Found.ADDS_NOTHING
    found[~rows["live"] | (rows["file"] >= share.first_nearby)] = 0
    return [(parts[each.file], each) for each in findings_of(rows["file"], rows["row"], found)]


def _find_among_events(store: Store, rows: Rows, unsure: np.ndarray, parts: dict[int, Part]) -> np.ndarray:
    """Returns the bits of events. `unsure` marks those that a part which could not be read may have hidden."""
    mark = np.unique(rows["mark"], return_inverse=True)[1]
    found = np.zeros(len(rows), np.uint8)
    found[unsure | _follows_removed(rows, mark)] |= Found.REOPENED.value
    candidates = _with_other_copies(rows, _to_decide(rows, mark, unsure))
    if len(candidates):
        found[candidates] |= _judge(store, rows[candidates], parts)
    return found


def _find_among_incomplete(store: Store, rows: Rows, unsure: np.ndarray, parts: dict[int, Part]) -> np.ndarray:
    """Takes the rows of both kinds, and returns bits of which only those of the incomplete events count."""
    mark, incomplete = np.unique(rows["mark"], return_inverse=True)[1], rows["is_incomplete"]
    found = np.zeros(len(rows), np.uint8)
    found[unsure | lies_near(mark, rows["time"] // 1000, ~rows["live"])] |= Found.REOPENED.value
    deciding = _to_decide(rows, mark, unsure)
    candidates = _with_other_copies(rows, deciding & incomplete)
    if len(candidates):
        found[candidates] |= _judge(store, rows[candidates], parts)
    has_both_kinds = any_in_group(mark, deciding & incomplete) & any_in_group(mark, deciding & ~incomplete)
    mixed = np.flatnonzero(deciding & has_both_kinds)
    if len(mixed):
        found[mixed[has_whole_copy(store, rows[mixed], parts)]] |= Found.DUPLICATE.value
    return found


def _to_decide(rows: Rows, mark: np.ndarray, unsure: np.ndarray) -> np.ndarray:
    """A live row is decided afresh only if one of its copies comes or goes, so old doubles cost nothing."""
    return rows["live"] & any_in_group(mark, unsure | (rows["was_live"] != rows["live"]))


def _with_other_copies(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """Returns the places of the chosen rows that share their mark with another of them."""
    places = np.flatnonzero(chosen)
    return places[_shares_mark_with_another_key(rows[places])]


def _shares_mark_with_another_key(rows: Rows) -> np.ndarray:
    marks = np.sort(rows["mark"])
    if not (marks[1:] == marks[:-1]).any():
        return np.zeros(len(rows), bool)
    order = np.argsort(rows["mark"])
    keys = rows["key"][order]
    mixed_marks = marks[1:][(marks[1:] == marks[:-1]) & (keys[1:] != keys[:-1])]
    return pc.is_in(pa.array(rows["mark"]), pa.array(mixed_marks)).to_numpy(zero_copy_only=False)


def _follows_removed(rows: Rows, mark: np.ndarray) -> np.ndarray:
    """Returns for each row whether a row that could be its first copy is leaving."""
    second = rows["time"] // 1000
    order = np.lexsort((rows["live"], second, mark))
    result = np.zeros(len(rows), bool)
    result[order] = follows(mark[order], second[order], ~rows["live"][order])
    return result


def _could_follow_unreadable(rows: Rows, parts: Iterable[Part]) -> np.ndarray:
    """Returns for each row whether a part whose rows are unknown could have hidden it."""
    unsure = np.zeros(len(rows), bool)
    for part in parts:
        if part.kind in EVENT_KINDS:
            in_time = inside([(part.span[0] - 999, part.span[1] + RETRY_WINDOW_MS + 999)], rows["time"])
            unsure |= in_time if part.anchors is None else in_time & inside(part.anchors, rows["anchor"])
    return unsure


def _judge(store: Store, rows: Rows, parts: dict[int, Part]) -> np.ndarray:
    """Returns the bits of live rows that each share their id and anchor with another."""
    outline, fingerprint, showed = _read_outlines(store, rows, parts)
    event = outline.copy()
    # Without one fingerprint for all, as after a change of enrichments, only the whole content can tell.
    _, first, group = np.unique(outline, return_index=True, return_inverse=True)
    in_doubt = any_in_group(group, (fingerprint == 0) | (fingerprint != fingerprint[first][group]))
    in_doubt &= np.bincount(group)[group] > 1
    if in_doubt.any():
        content = outline[in_doubt] ^ _read_digests(store, rows[in_doubt], parts)
        own = fingerprint[in_doubt]
        event[in_doubt] = _connected(content, np.where(own == 0, content, outline[in_doubt] ^ own))

    is_retry, displaces = retry_losers(rows, groups(pa.array(event)), showed)
    found = np.zeros(len(rows), np.uint8)
    found[is_retry] |= Found.DUPLICATE.value
    found[~rows["was_live"] & (is_retry | displaces)] |= Found.ADDS_NOTHING.value
    return found


def _read_outlines(store: Store, rows: Rows, parts: dict[int, Part]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns for each row a digest of its outline, one of its fingerprint or 0, and whether it showed."""
    outline, fingerprint, showed = *np.zeros((2, len(rows)), np.uint64), np.zeros(len(rows), bool)

    def read(each: tuple[int, np.ndarray]) -> None:
        part, places = parts[each[0]], each[1]
        own = rows[places]
        table = read_numbered(store, part, [*OUTLINE, "useragent", "event_fingerprint"], own["row"])
        # Without a time, only the browser tells apart two people who open a page that has a fixed event id.
        browser = pc.if_else(device_times(table).is_null(), table["useragent"], None)
        outline[places] = digests_of(table.select(OUTLINE).append_column("browser", browser))
        has_fingerprint = table["event_fingerprint"].is_valid().to_numpy()
        fingerprint[places] = np.where(has_fingerprint, digests_of(table.select(["event_fingerprint"])), 0)
        if own["was_live"].any():
            showed[places] = own["was_live"] & (read_mask(store, part)[own["row"]] == SHOWN)

    list(store.each(read, by_file(rows["file"], rows["row"])))
    return outline, fingerprint, showed


def _read_digests(store: Store, rows: Rows, parts: dict[int, Part]) -> np.ndarray:
    """Returns a digest of all that the tracker sent of each event."""
    digests = np.zeros(len(rows), np.uint64)

    def read(each: tuple[int, np.ndarray]) -> None:
        number, places = each
        digests[places] = digests_of(read_numbered(store, parts[number], CONTENT, rows["row"][places]))

    # Each of these requests holds most of a row group in memory.
    list(store.each(read, by_file(rows["file"], rows["row"]), limit=4))
    return digests


def _connected(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns a number that rows share if a chain of equal values, in either array, leads from one to the other."""
    links, labels = [np.unique(each, return_inverse=True)[1] for each in (other, one)], one
    while True:
        before = labels
        for group in links:
            least = np.full(len(labels), np.iinfo(np.uint64).max, np.uint64)
            np.minimum.at(least, group, labels)
            labels = least[group]
        if np.array_equal(before, labels):
            return labels
