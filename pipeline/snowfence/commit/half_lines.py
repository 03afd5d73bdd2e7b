"""Finds the events that were loaded from half a line, and gives them a part of their own.

Once the line is whole, those events must leave, while the earlier events of its log may have to stay. Rows leave the
lake a slice of a part at a time, so the part is first split in two. Like a compaction, that changes no row.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from snowfence.lake.entries import Part, Run, new_id
from snowfence.lake.keys import run_key
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.rewriting import Edit, Rewrite, replacement_of, rewrite
from snowfence.lake.rows import read_columns, slice_of_rows
from snowfence.model.days import Window
from snowfence.storage import Store


@dataclass(frozen=True)
class HalfLine:
    """The rows of one part that came from half a line."""

    part: Part
    rows: tuple[int, ...]

    @property
    def has_part_to_itself(self) -> bool:
        return len(self.rows) == sum(piece.counts.outcomes for piece in self.part.slices if piece.live)


def find_half_line(head: Snapshot, day: str, source: str, record: int) -> list[HalfLine]:
    """Returns where the live events of a log's record are."""
    found = []
    for part in head.parts("events", Window(day, day)):
        is_of_log = np.array([piece.live and piece.source == source for piece in part.slices])
        if is_of_log.any():
            table = read_columns(head.lake.store, part.file, ["run_id", "source", "record"])
            rows = np.flatnonzero(is_of_log[slice_of_rows(part, table)] & (table["record"].to_numpy() == record))
            if len(rows):
                found.append(HalfLine(part, tuple(rows.tolist())))
    return found


def _copy_rows(store: Store, operation: str, part: Part, chosen: np.ndarray) -> Rewrite:
    def edit(table: pa.Table) -> Edit:
        nonlocal chosen
        own, chosen = chosen[: len(table)], chosen[len(table) :]
        return Edit(table.filter(own), ~own)

    return rewrite(store, operation, part.file, edit)


def split_off(lake: Lake, half: HalfLine) -> None:
    """Commits the two parts in place of the one, unless another writer has touched that meanwhile."""
    store, operation, old = lake.store, new_id(), half.part
    is_half = np.isin(np.arange(old.rows), half.rows)
    rest, own = (_copy_rows(store, operation, old, chosen) for chosen in (~is_half, is_half))
    both = replacement_of(store, operation, 0, Rewrite(old.file, rest.removed, rest.kept, own.kept), [old])

    def build(head: Snapshot) -> dict[str, Any]:
        if head.get(old.key, Part) != old:
            return {}
        note = "Split a file in two, so that a line which has been completed can replace its half."
        run = Run(operation, "compact", "published", head.number + 1, datetime.now(UTC), notes=(note,))
        return {old.key: None, run_key(operation): run} | {part.key: part for part in both.parts_for(old)}

    if not lake.commit(operation, build).run(operation):
        store.delete_all(both.names())  # an erasure may be what touched it, and its rows must not stay in a copy
