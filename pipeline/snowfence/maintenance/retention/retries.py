"""Finds the retries whose first copies are about to expire. Once those are gone, no settling could tell them again.

A retry comes within a day of its first copy, so only the first day that is kept can have any.
"""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from snowfence.commit.shares import key_halves
from snowfence.lake.anchors import ANCHOR_COLUMNS, anchors_of, marks_of
from snowfence.lake.checksums import Unreadable
from snowfence.lake.entries import EVENT_KINDS, Part
from snowfence.lake.ledger import Snapshot
from snowfence.lake.nearby import RetryReach, parts_in_reach
from snowfence.lake.rewriting import row_groups
from snowfence.lake.rows import DUPLICATE, SHOWN, read_mask
from snowfence.model.days import Window, shifted
from snowfence.storage import Store

_ROW = np.dtype([("mark", np.uint64), ("key", np.int64)])


def _rows(store: Store, parts: Iterable[Part], reasons: list[int], marks: np.ndarray | None = None) -> np.ndarray:
    """Returns the rows whose masks have one of the reasons, and that have one of the marks if any are given."""

    def read(part: Part) -> list[np.ndarray]:
        found, start = list[np.ndarray](), 0
        with suppress(Unreadable):  # a damaged file must not keep its day from expiring
            chosen = np.isin(read_mask(store, part), reasons)
            for table in row_groups(store, part.file, [*ANCHOR_COLUMNS, "event_key"]):
                rows = np.empty(len(table), _ROW)
                rows["mark"] = marks_of(table["event_id"], anchors_of(table))
                rows["key"] = key_halves(table["event_key"])[:, 0]
                rows, start = rows[chosen[start : start + len(table)]], start + len(table)
                found.append(rows if marks is None else rows[np.isin(rows["mark"], marks)])
        return found

    return np.concatenate([np.empty(0, _ROW), *(rows for each in store.each(read, parts) for rows in each)])


def retries_of_expiring(head: Snapshot, first_day: str) -> list[int]:
    """Returns the first half of the key of each event of the day that is hidden as a retry of one of the day before."""
    store = head.lake.store
    hiding = [
        part for part in head.parts(window=Window(first_day, first_day)) if part.kind in EVENT_KINDS and part.mask
    ]
    hidden = _rows(store, hiding, [DUPLICATE])
    if not len(hidden):
        return []
    reach = RetryReach(hiding)
    expiring = _rows(store, parts_in_reach(head, shifted(first_day, -1), reach), [SHOWN, DUPLICATE], hidden["mark"])
    hidden = hidden[np.isin(hidden["mark"], expiring["mark"])]
    # A row may only be a copy of one that shows, whose content differs from that of the expiring event.
    shown = _rows(store, parts_in_reach(head, first_day, reach) if len(hidden) else [], [SHOWN], hidden["mark"])
    return np.setdiff1d(hidden["key"], shown["key"]).tolist()
