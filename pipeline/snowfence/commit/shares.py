"""Cuts a day's change into shares: ranges of time that different workers can settle.

Copies with one key have one collector time, so they always fall into the same share. A part can span several
shares. Each of them reads only its own rows of it, and the share in which the part starts writes its mask.
"""

import binascii
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from snowfence.lake.changes import Change, PartChange
from snowfence.lake.checksums import Unreadable
from snowfence.lake.entries import Part
from snowfence.lake.rows import slice_of_rows
from snowfence.lake.spans import Span, clipped, meets
from snowfence.lake.writing import EVENT, outcome_codes
from snowfence.storage import Store

MOST_SHARES = 256  # of one day. Each share sends a parcel to every other, so beyond this the shares grow instead

T = TypeVar("T")


@dataclass(frozen=True)
class Share:
    """One range of time of a change, with the parts that overlap it."""

    change: str  # the digest
    number: int
    cuts: tuple[int, ...]  # where each of the change's shares starts, and where the last one ends
    files: dict[int, PartChange]  # by their numbers in the change
    first_nearby: int  # files from this number on belong to other days, and are only read
    spans: list[Span]  # where rows with equal keys must be compared
    find_retries: bool
    expired_retries: tuple[int, ...]
    recovery: bool
    tails: dict[str, int]

    @property
    def count(self) -> int:
        """Returns the number of shares that the change has."""
        return len(self.cuts) - 1

    @property
    def span(self) -> Span:
        return self.cuts[self.number], self.cuts[self.number + 1] - 1

    @property
    def own_files(self) -> dict[int, PartChange]:
        """Returns the files of the change's own day."""
        return {number: file for number, file in self.files.items() if number < self.first_nearby}

    @property
    def parts_to_read(self) -> list[Part]:
        """Returns the parts of which more than a few rows may be read."""
        files = self.files.values()
        return [file.after for file in files if file.copies_at is None or meets(self.spans, file.after.span)]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts_to_read)

    def writer_of(self, part: Part) -> int:
        """Returns the number of the share that writes the part's mask."""
        return bisect_right(self.cuts, part.span[0]) - 1


def cut(parts: Sequence[Part], span: Span, rows: int, most: int | None = None) -> tuple[int, ...]:
    """Returns the bounds of ranges that fill `span` and hold about `rows` rows each. No range splits a second."""
    start, stop = span[0], span[1] + 1
    if sum(part.rows for part in parts) <= rows:
        return start, stop
    # The ledger does not say how a part's rows are spread over its span, so they are taken to be spread evenly.
    firsts, lasts = np.array([part.span for part in parts], np.int64).T
    points = np.linspace(firsts, lasts, 32, dtype=np.int64).ravel()
    weights = np.tile([part.rows / 32 for part in parts], 32)
    within = (start <= points) & (points < stop)
    count = int(weights[within].sum()) // rows + 1
    count = min(count, most or count)
    if count == 1:
        return start, stop
    cuts = np.quantile(points[within], np.arange(1, count) / count, weights=weights[within], method="inverted_cdf")
    return tuple(sorted({start, stop, *(at for at in (cuts // 1000 * 1000).tolist() if at > start)}))


def as_one_share(change: Change) -> Share:
    files = [*(PartChange(change.before.get(key), part) for key, part in change.after.items()), *change.nearby]
    return Share(
        change=change.digest,
        number=0,
        cuts=(min(file.after.span[0] for file in files), max(file.after.span[1] for file in files) + 1),
        files=dict(enumerate(files)),
        first_nearby=len(change.after),
        spans=list(change.spans),
        find_retries=change.find_retries,
        expired_retries=change.expired_retries,
        recovery=change.recovery,
        tails=change.tails,
    )


def cut_up(whole: Share, rows: int) -> list[Share]:
    """Cuts a change's only share into shares of about `rows` rows."""
    cuts = cut(whole.parts_to_read, whole.span, rows, MOST_SHARES)
    overlapping: list[dict[int, PartChange]] = [{} for _ in cuts[1:]]
    for number, file in whole.files.items():
        first, last = (bisect_right(cuts, end) - 1 for end in file.after.span)
        for own in overlapping[first : last + 1]:
            own[number] = file
    return [
        replace(whole, number=at, cuts=cuts, files=own, spans=clipped(whole.spans, (cuts[at], cuts[at + 1] - 1)))
        for at, own in enumerate(overlapping)
    ]


def read_each(
    store: Store, files: dict[int, PartChange], read: Callable[[int, PartChange], T], unreadable: dict[int, Part]
) -> Iterator[T]:
    """Yields `read` of each file, with many requests under way at once.

    A part that cannot be read may still leave the lake, so that a backfill can rebuild it. Such a part is skipped,
    and added to `unreadable`.
    """

    def attempt(number: int) -> list[T]:
        try:
            return [read(number, files[number])]
        except Unreadable:
            if files[number].after.live:
                raise
            unreadable[number] = files[number].after
            return []

    for results in store.each(attempt, files):
        yield from results


def lineage_columns(part: Part) -> list[str]:
    """Returns the columns that `slices_and_outcomes` needs. What the ledger already says is not read."""
    columns = ["outcome"] if part.kind == "failures" else []
    return [*columns, "run_id", "source"] if len(part.slices) > 1 else columns


def slices_and_outcomes(part: Part, table: pa.Table, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each row its place in `part.slices`, and the code of its outcome."""
    slices = slice_of_rows(part, table) if len(part.slices) > 1 else np.zeros(rows, np.int64)
    return slices, outcome_codes(table) if part.kind == "failures" else np.full(rows, EVENT)


def key_halves(keys: pa.ChunkedArray) -> np.ndarray:
    """Returns each key, which is 32 hex digits, as two numbers."""
    if not len(keys):
        return np.zeros((0, 2), np.int64)
    text = keys.combine_chunks().cast(pa.binary(32))
    digits = memoryview(text.buffers()[1])[text.offset * 32 : (text.offset + len(text)) * 32]
    return np.frombuffer(binascii.unhexlify(digits), np.int64).reshape(-1, 2)


def by_file(files: np.ndarray, rows: np.ndarray) -> Iterable[tuple[int, np.ndarray]]:
    """Yields each number in `files` with the places at which it stands, in the order of their `rows`."""
    order = np.lexsort((rows, files))
    for places in np.split(order, np.flatnonzero(np.diff(files[order])) + 1):
        if len(places):
            yield int(files[places[0]]), places
