"""Compares the rows that reached the collector at the same time: equal keys, and events rebuilt from bad rows.

It also finds what a change would lose, which is any key that had an event and has none afterwards, or that vanishes.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.commit.duplicate_rules import Rows, any_in_group, bad_row_losers, groups, same_key_losers
from snowfence.commit.masks import Findings, Found, findings_of
from snowfence.commit.shares import Share, cut, key_halves, lineage_columns, read_each, slices_and_outcomes
from snowfence.formats.bad_rows import REBUILT
from snowfence.lake.anchors import has_derived_id
from snowfence.lake.changes import PartChange
from snowfence.lake.entries import Part
from snowfence.lake.nearby import whole_seconds
from snowfence.lake.rows import SHOWN, groups_during, read_mask
from snowfence.lake.spans import Span, clipped, inside, meets
from snowfence.lake.writing import COPY, EVENT, positions
from snowfence.model.outcomes import Outcome
from snowfence.storage import Store

_ROW = np.dtype(
    [
        *((name, np.int64) for name in ("key", "key_end", "time", "record", "base")),
        *((name, np.int32) for name in ("file", "row", "source")),
        *((name, bool) for name in ("was_live", "live", "is_event", "from_bad_row", "loaded_elsewhere", "is_tail")),
        ("is_forgotten", bool),
    ],
    align=True,
)
_FORGOTTEN = list(Outcome).index(Outcome.FORGOTTEN)
_LABELS = ("app_id", "v_tracker", "event")


class Loss(msgspec.Struct):
    events: int = 0  # live events that would become something else, or vanish
    others: int = 0  # other keys that would vanish
    example: str = ""  # an event key
    unreadable: str = ""  # a file of the lake that is leaving, and whose keys could not be compared
    vanished_events: int = 0  # removed events whose keys no row has any more, even if that is no loss

    def __add__(self, other: "Loss") -> "Loss":
        texts = self.example or other.example, self.unreadable or other.unreadable
        vanished = self.vanished_events + other.vanished_events
        return Loss(self.events + other.events, self.others + other.others, *texts, vanished)


@dataclass
class Compared:
    findings: list[Findings] = field(default_factory=list)
    losses: dict[tuple[str, str], Loss] = field(default_factory=lambda: defaultdict(Loss))  # by day and source
    unreadable: dict[int, Part] = field(default_factory=dict)  # files that are leaving, and were left out


def compare_keys(store: Store, share: Share, rows_at_once: int) -> Compared:
    """Compares the share's rows, about `rows_at_once` at a time."""
    compared = Compared()
    files = {number: file for number, file in share.own_files.items() if not file.after.is_attached}
    if share.spans:
        whole = share.spans[0][0], share.spans[-1][1]
        for start, stop in pairwise(cut([file.after for file in files.values()], whole, rows_at_once)):
            spans = clipped(share.spans, (start, stop - 1))
            overlapping = {number: file for number, file in files.items() if meets(spans, file.after.span)}
            _Comparison(store, share, overlapping, spans, compared).run()
    return compared


class _Comparison:
    """The rows of some spans of time, which are in memory together."""

    def __init__(
        self, store: Store, share: Share, files: dict[int, PartChange], spans: list[Span], compared: Compared
    ) -> None:
        self._store, self._share, self._files, self._spans, self._compared = store, share, files, spans, compared
        self._sources = sorted({piece.source for file in files.values() for piece in file.after.slices})
        self._rank = {source: rank for rank, source in enumerate(self._sources)}
        self._bad_row_seconds = whole_seconds(file.after for file in files.values() if file.after.origin)

    def run(self) -> None:
        loaded = list(chain.from_iterable(read_each(self._store, self._files, self._read, self._compared.unreadable)))
        if not any(len(rows) for rows, _ in loaded):
            return
        rows = np.concatenate([rows for rows, _ in loaded])
        labels = [table for _, table in loaded]
        del loaded
        keys = np.column_stack((rows["key"], rows["key_end"]))
        key = groups(pa.FixedSizeBinaryArray.from_buffers(pa.binary(16), len(rows), [None, pa.py_buffer(keys)]))

        found = np.zeros(len(rows), np.uint8)
        _reopen(rows, key, found)
        _hide_same_keys(rows, key, found)
        _note_what_is_new(rows, key, found, self._share.recovery)
        if self._bad_row_seconds:
            _hide_bad_row_copies(rows, pa.concat_tables(labels), found)
        self._add_losses(rows[_lost(rows, key)])
        self._add_vanished(rows[_removed(rows) & rows["is_event"] & ~any_in_group(key, rows["live"])])

        found[~rows["live"]] = 0
        self._compared.findings += findings_of(rows["file"], rows["row"], found)

    def _read(self, number: int, file: PartChange) -> list[tuple[Rows, pa.Table | None]]:
        """Returns the rows of each of the file's groups, and their labels if any file here came from bad rows."""
        part, columns = file.after, ["record", *lineage_columns(file.after)]
        if self._bad_row_seconds:
            columns += ["event_id", *_LABELS, "cause"] if part.kind == "failures" else ["event_id", *_LABELS]
        showed = np.zeros(part.rows, bool)
        if self._bad_row_seconds and file.before and part.live:
            showed = read_mask(self._store, file.before) == SHOWN
        loaded = []
        for table, numbers in groups_during(self._store, part, columns, self._spans):
            rows = self._rows(number, file, table, numbers)
            loaded.append((rows, self._labels(part, table, rows, showed) if self._bad_row_seconds else None))
        return loaded

    def _rows(self, number: int, file: PartChange, table: pa.Table, numbers: np.ndarray) -> Rows:
        part = file.after
        slices, outcomes = slices_and_outcomes(part, table, len(table))
        rows = np.zeros(len(table), _ROW)
        rows["key"], rows["key_end"] = key_halves(table["event_key"]).T
        rows["time"], rows["record"] = positions(table, part.timed), table["record"].to_numpy()
        rows["file"], rows["row"] = number, numbers
        rows["source"] = np.array([self._rank[piece.source] for piece in part.slices])[slices]
        rows["base"] = np.array([piece.base for piece in part.slices])[slices]
        rows["was_live"] = np.array(file.was_live)[slices]
        rows["live"] = np.array([piece.live for piece in part.slices])[slices]
        rows["is_event"], rows["from_bad_row"] = outcomes == EVENT, bool(part.origin)
        rows["loaded_elsewhere"] = rows["from_bad_row"] & (outcomes == COPY)
        rows["is_forgotten"] = outcomes == _FORGOTTEN
        tails = np.array([self._share.tails.get(piece.source, -1) for piece in part.slices])
        rows["is_tail"] = rows["record"] == tails[slices]
        return rows

    def _labels(self, part: Part, table: pa.Table, rows: Rows, showed: np.ndarray) -> pa.Table:
        """Returns what `bad_row_losers` compares. The label is null for a row that it does not concern."""
        ids, has_id = table["event_id"], ~has_derived_id(table)
        cause = pc.if_else(ids.is_null(), table["cause"], "") if part.kind == "failures" else ""
        kind = pc.binary_join_element_wise(*(table[name].fill_null("") for name in _LABELS), cause, "\t")
        second = pa.array(rows["time"] // 1000).cast(pa.string())
        label = pc.binary_join_element_wise(second, pc.if_else(has_id, ids, kind), " ")
        concerned = inside(self._bad_row_seconds, rows["time"])
        if part.origin and part.origin != REBUILT:
            concerned &= has_id  # a record that a bad row holds whole has its log's keys, which say more
        return pa.table({"label": pc.if_else(concerned, label, None), "has_id": has_id, "showed": showed[rows["row"]]})

    def _add_losses(self, lost: Rows) -> None:
        kinds = np.column_stack((lost["file"], lost["source"], lost["is_event"]))
        _, examples, counts = np.unique(kinds, axis=0, return_index=True, return_counts=True)
        for row, count in zip(lost[examples], counts.tolist(), strict=True):
            example = np.array([row["key"], row["key_end"]]).tobytes().hex()
            loss = Loss(events=count, example=example) if row["is_event"] else Loss(others=count, example=example)
            self._compared.losses[self._files[row["file"]].after.day, self._sources[row["source"]]] += loss

    def _add_vanished(self, events: Rows) -> None:
        places, counts = np.unique(np.column_stack((events["file"], events["source"])), axis=0, return_counts=True)
        for (file, source), count in zip(places.tolist(), counts.tolist(), strict=True):
            self._compared.losses[self._files[file].after.day, self._sources[source]] += Loss(vanished_events=count)


def _removed(rows: Rows) -> np.ndarray:
    return rows["was_live"] & ~rows["live"]


def _reopen(rows: Rows, key: np.ndarray, found: np.ndarray) -> None:
    """Any failure can be decided afresh here. An event could also be a retry, which only its own copies can tell."""
    event_with_key_left = any_in_group(key, _removed(rows) & rows["is_event"])
    found[rows["was_live"] & (~rows["is_event"] | event_with_key_left)] |= Found.REOPENED.value


def _hide_same_keys(rows: Rows, key: np.ndarray, found: np.ndarray) -> None:
    losers, winners = same_key_losers(rows, key)
    source, record = rows["source"], rows["record"]
    same_record = (source[losers] == source[winners]) & (record[losers] == record[winners])
    closed = ~rows["is_event"][losers] & same_record
    found[losers[closed]] |= Found.CLOSED.value
    found[losers[~closed]] |= Found.DUPLICATE.value


def _note_what_is_new(rows: Rows, key: np.ndarray, found: np.ndarray, recovery: bool) -> None:
    """A run that brings a copy has brought a duplicate, even if its source's name makes that copy the one shown.

    A recovery is meant to take the place of the rows that it retried, so its rows come first instead.
    """
    comes_second = rows["was_live"] if recovery else ~rows["was_live"]
    losers, _ = same_key_losers(rows, key, comes_second)
    found[losers[~rows["was_live"][losers]]] |= Found.ADDS_NOTHING.value
    key_had_event = any_in_group(key, rows["was_live"] & rows["is_event"])
    found[rows["is_event"] & ~key_had_event] |= Found.NEW_KEY.value


def _hide_bad_row_copies(rows: Rows, labels: pa.Table, found: np.ndarray) -> None:
    concerned = labels["label"].is_valid().to_numpy()
    label, has_id = groups(labels["label"].combine_chunks()), labels["has_id"].to_numpy()
    event_with_label_left = any_in_group(label, concerned & _removed(rows) & rows["is_event"])
    found[event_with_label_left & rows["from_bad_row"]] |= Found.REOPENED.value

    showing = np.flatnonzero(concerned & rows["live"] & (found & (Found.DUPLICATE | Found.CLOSED) == 0))
    compared = rows[showing], label[showing], has_id[showing]
    is_new = np.where(rows["was_live"], ~labels["showed"].to_numpy(), found & Found.ADDS_NOTHING == 0)
    found[showing[bad_row_losers(*compared)]] |= Found.DUPLICATE.value
    found[showing[bad_row_losers(*compared, is_new[showing])]] |= Found.ADDS_NOTHING.value


def _lost(rows: Rows, key: np.ndarray) -> np.ndarray:
    """Returns one removed row for each key that loses its event, or that had none and vanishes."""
    key_had_event = any_in_group(key, rows["was_live"] & rows["is_event"])
    # A bad row's event that another loader has put into the table is as good as an event here.
    key_has_event = any_in_group(key, rows["live"] & (rows["is_event"] | rows["loaded_elsewhere"]))
    key_vanished = ~any_in_group(key, rows["live"])
    key_is_forgotten = any_in_group(key, rows["live"] & rows["is_forgotten"])
    event_lost = rows["is_event"] & ~key_has_event & ~key_is_forgotten
    failure_lost = ~key_had_event & key_vanished & ~rows["is_forgotten"]
    # A half-written last line gets a new key once it is complete. That is not a loss.
    completed_last_line = key_vanished & rows["is_tail"]
    lost = np.flatnonzero(_removed(rows) & (event_lost | failure_lost) & ~completed_last_line)
    return lost[np.unique(key[lost], return_index=True)[1]]
