"""A batch of events as an enrichment sees it: by column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.model.outcomes import Problem
from snowfence.model.records import Params
from snowfence.model.tables import EVENTS

NO_TEXT, _EMPTY = pa.scalar(None, pa.string()), pa.scalar("", pa.string())


@dataclass(slots=True)
class Events:
    size: int
    columns: dict[str, pa.Array]  # typed as in the lake; one that is all null may be absent
    params: Sequence[Params]  # as the adapter gave them
    headers: Sequence[Sequence[str]]
    # Per event, the JSON text of the entities that one step added, joined by commas, or null. Earliest step first.
    derived: list[pa.Array] = field(default_factory=list)
    problems: dict[int, list[Problem]] = field(default_factory=dict)
    # `params` again, by name, for the names of the tracker protocol; and the rows, if any, that hold other names too.
    param_columns: dict[str, pa.Array] = field(default_factory=dict)
    irregular: pa.Array | None = None
    # By row, each column and what a failed event held before its offending values were taken out. It is never stored.
    # Personal data in it must still be hidden wherever else the event repeats it.
    removed: dict[int, list[tuple[str, str]]] = field(default_factory=dict)
    # The rows that a user's script did not finish. It may have been meant to scrub or drop them.
    unfinished: set[int] = field(default_factory=set)

    def __getitem__(self, column: str) -> pa.Array:
        found = self.columns.get(column)
        return pa.nulls(self.size, EVENTS.field(column).type) if found is None else found

    def __setitem__(self, column: str, values: pa.Array) -> None:
        self.columns[column] = values

    def fail(self, row: int, *problems: Problem) -> None:
        self.problems.setdefault(row, []).extend(problems)

    def note_removed(self, row: int, column: str, text: str) -> None:
        self.removed.setdefault(row, []).append((column, text))


class Enrichment(Protocol):
    def __call__(self, events: Events) -> None:
        """Fills columns, appends to `derived`, or fails rows. An outage raises."""


def per_value(column: pa.Array, function: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """Returns `function` of each value, called once per distinct value. Null stays null."""
    coded = column.dictionary_encode()
    return pa.array([function(value) for value in coded.dictionary.to_pylist()], kind).take(coded.indices)


def rows_where(mask: pa.Array) -> list[int]:
    return pc.indices_nonzero(mask).to_pylist() if mask.true_count else []


def byte_lengths(column: pa.Array) -> np.ndarray:
    """Returns the size of each text, without a call into Arrow. That of a null means nothing."""
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, column.offset * 4)
    return offsets[1:] - offsets[:-1]


def clean_text(column: pa.Array) -> pa.Array:
    """Returns text as Snowplow stores it: a tab is four spaces, other control characters go, and empty is null."""
    if column.null_count == len(column):
        return column
    data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    if data.size and (data.min() < 0x20 or (data == 0x7F).any()):
        column = pc.replace_substring_regex(pc.replace_substring(column, "\t", "    "), "[[:cntrl:]]", "")
    elif byte_lengths(column).all():
        return column
    is_empty = pc.equal(column, _EMPTY)
    return pc.if_else(is_empty, NO_TEXT, column) if is_empty.true_count else column
