"""What a lake holds that retention concerns, wherever it lies: in the latest state, in history or in a proposal."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import msgspec

from snowfence.commit.proposal import stored_proposal
from snowfence.ingest.archive import archive_day, marked
from snowfence.lake.entries import Counts, Part, total
from snowfence.lake.expiry import Expiry
from snowfence.lake.keys import PROPOSALS
from snowfence.lake.ledger import Snapshot
from snowfence.lake.rewriting import History
from snowfence.lake.sources import load_log, prefetch_files


class Due(msgspec.Struct, frozen=True):
    """What goes. The counts take in the rows of staged and held runs."""

    events_before: str | None  # the first day that is kept, if any day has ever expired
    raw_before: str | None
    days: int
    events: int
    failures: int  # of those days
    stripped_failures: int  # open failures that stay, without their records
    stripped_files: int
    archives: int
    other_loaders: dict[str, int] = {}  # by table, the rows of those days that the lake did not write

    def _amounts(self) -> tuple[int, ...]:
        return self.days, self.stripped_files, self.archives, sum(self.other_loaders.values())

    def __bool__(self) -> bool:
        return any(self._amounts())

    def exceeds(self, other: "Due") -> bool:
        return any(own > others for own, others in zip(self._amounts(), other._amounts(), strict=True))


def _written(part: Part) -> Counts:
    return total(piece.counts for piece in part.slices)


class Proposed:
    """The parts that stored proposals name. Following a later head reads only the new proposals."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Part]] = {}  # by the proposal's file

    def parts(self, head: Snapshot) -> dict[str, list[Part]]:
        """Returns them by run."""
        names = dict(head.scan(PROPOSALS, str))
        new = [run for run, name in names.items() if name not in self._parts]
        for run, proposal in zip(new, head.lake.store.each(partial(stored_proposal, head), new), strict=True):
            self._parts[names[run]] = proposal.report.parts
        return {run: self._parts[name] for run, name in names.items()}


@dataclass(frozen=True)
class Holdings:
    """The parts of the days that have not expired yet, and the archives."""

    head: Snapshot
    parts: dict[str, Part]  # by file
    counts: dict[str, Counts]  # by file, the rows that show or that wait to be promoted
    archives: dict[str, str]  # the day of each, by file

    @classmethod
    def of(cls, head: Snapshot, history: History, proposed: Proposed, archives: Iterable[str]) -> "Holdings":
        parts = {file: versions[0] for file, versions in history.files(head).items()}
        counts, replacements = dict[str, Counts](), head.replacements()
        for run, stored in proposed.parts(head).items():
            own = {part.file: part for part in replacements.current(stored)}
            parts |= own
            if head.find_run(run).status in ("staged", "held"):
                counts |= {file: _written(part) for file, part in own.items()}
        counts |= {part.file: part.shown for part in head.parts()}
        kept = head.expiry.kept()
        return cls(
            head,
            {file: part for file, part in parts.items() if part.day in kept},
            counts,
            {file: day for file in archives if (day := archive_day(file))},
        )

    @property
    def days(self) -> set[str]:
        return {part.day for part in self.parts.values()}.union(self.archives.values())

    def to_strip(self, expiry: Expiry) -> list[Part]:
        return sorted(filter(expiry.must_strip, self.parts.values()), key=lambda part: part.file)

    def old_archives(self, expiry: Expiry) -> tuple[list[str], list[str]]:
        """Returns the expired archives that can go, and those that may be the only copy of events to be kept."""
        head, store = self.head, self.head.lake.store
        old = sorted(file for file, day in self.archives.items() if day < expiry.raw_before)
        marks = set(marked(head.lake)) if old else set()
        prefetch_files(head, map(store.uri, old))

        def is_waiting(file: str) -> bool:
            if self.archives[file] < expiry.events_before:
                return False
            log = load_log(head, store.uri(file))
            if log is None:
                return file.rpartition("/")[2] in marks
            return log.has_unread() or any(parked.held for parked in log.parks.values())

        waiting = set(filter(is_waiting, old))
        return [file for file in old if file not in waiting], sorted(waiting)

    def _rows(self, parts: Iterable[Part]) -> Counts:
        return total(self.counts.get(part.file, Counts()) for part in parts if not part.is_attached)

    def due(self, expiry: Expiry) -> Due:
        going, to_strip = (
            [part for part in self.parts.values() if part.day < expiry.events_before],
            self.to_strip(expiry),
        )
        rows, never = self._rows(going), Expiry().events_before
        return Due(
            events_before=None if expiry.events_before == never else expiry.events_before,
            raw_before=None if expiry.raw_before == never else expiry.raw_before,
            days=len({part.day for part in going}),
            events=rows.events,
            failures=rows.failures,
            stripped_failures=self._rows(to_strip).failures,
            stripped_files=len(to_strip),
            archives=len(self.old_archives(expiry)[0]),
        )
