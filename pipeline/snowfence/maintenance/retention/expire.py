"""The steps of an expiry. Each can be taken twice, so the next `gc` finishes the work of one that was killed.

1. `commit_cutoffs` takes the expired days out of the ledger. From then on, every job obeys the new cutoffs.
2. `strip` rewrites the failures and fixes whose records have expired, and `delete_archives` deletes the archives.
3. Once the destinations have followed, `finish` deletes the replaced files, and lets `gc` delete the expired days'.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from snowfence.ingest.archive import delete_archives, stored_archives
from snowfence.lake.checksums import Unreadable
from snowfence.lake.entries import Part, Run, new_id
from snowfence.lake.expiry import Expiry
from snowfence.lake.keys import EXPIRED_RETRIES_KEY, PURGED_KEY, RETENTION_KEY, run_key
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.parking import all_parks, with_parking_counts
from snowfence.lake.rewriting import History, Rewrite, purge, replacing
from snowfence.lake.sources import LogEdits
from snowfence.lake.stripping import strip_part
from snowfence.maintenance.retention.cutoffs import Calendar, Doubt, cutoffs
from snowfence.maintenance.retention.due import Due, Holdings, Proposed
from snowfence.maintenance.retention.retries import retries_of_expiring
from snowfence.model.days import day_of
from snowfence.model.retention import RetentionSettings

FILES_A_COMMIT = 256  # so that a long first expiry keeps most of its work if it is stopped
_FILES_AT_ONCE = 8


@dataclass(frozen=True)
class Decision:
    """What retention does to the lake at one commit."""

    holdings: Holdings
    expiry: Expiry
    due: Due
    doubts: list[Doubt]
    if_confirmed: Due  # what would go without those doubts


def _entry(operation: str, head: Snapshot, note: str) -> dict[str, Run]:
    return {
        run_key(operation): Run(operation, "retention", "published", head.number + 1, datetime.now(UTC), notes=(note,))
    }


def _unparking(head: Snapshot, first_day: str) -> dict[str, Any]:
    """Records of an expired day wait for nobody, so a run that has parked only those no longer holds anything up."""
    edits = LogEdits(head)
    for name in {name for name, parked in all_parks(head) if min(parked.days, default=first_day) < first_day}:
        if log := edits.get(name):
            edits.put(log.expired_before(first_day))
    return with_parking_counts(head, edits.changes())


def expiring(decision: Decision, operation: str) -> dict[str, Any]:
    """Returns the changes that put a decision's cutoffs in force."""
    head, expiry, due = decision.holdings.head, decision.expiry, decision.due
    if expiry == head.expiry:
        return {}
    changes = head.dropping_before(expiry.events_before) | _unparking(head, expiry.events_before)
    if expiry.events_before != head.expiry.events_before:
        changes[EXPIRED_RETRIES_KEY] = retries_of_expiring(head, expiry.events_before) or None
    if due.days:
        expiry = replace(expiry, commit=head.number + 1, unpurged=expiry.unpurged | {"events"})
        note = (
            f"The days before {expiry.events_before} expired, with {due.events:,} events and {due.failures:,} failures."
        )
        changes |= _entry(operation, head, note)
    return changes | {RETENTION_KEY: expiry}


def finishing(head: Snapshot, expiry: Expiry) -> dict[str, Any]:
    """Returns the changes which record that the destinations need no file that has expired."""
    purged = max(expiry.commit, head.get(PURGED_KEY, int) or 0)
    return {RETENTION_KEY: replace(expiry, unpurged=frozenset()), PURGED_KEY: purged}


class Expirer:
    """Takes the steps on one lake.

    Args:
        lake: The lake.
        settings: The periods.
        confirmed: The confirmations that a person has given.
    """

    def __init__(self, lake: Lake, settings: RetentionSettings, confirmed: Collection[str]) -> None:
        self._lake, self._settings, self._confirmed = lake, settings, confirmed
        self._history, self._proposed, self._archives = History(), Proposed(), stored_archives(lake)
        self._latest: Holdings | None = None

    def _holdings(self, head: Snapshot) -> Holdings:
        if self._latest is None or self._latest.head.number != head.number:
            self._latest = Holdings.of(head, self._history, self._proposed, self._archives)
        return self._latest

    def decide(self, head: Snapshot) -> Decision:
        """Returns what would happen to the lake at `head`. It changes nothing."""
        holdings = self._holdings(head)
        calendar = Calendar(day_of(int(self._lake.now() * 1000)), self._lake.store.remote, holdings.days)
        expiry, doubts = cutoffs(head.expiry, self._settings, calendar, self._confirmed)
        due = if_confirmed = holdings.due(expiry)
        if doubts:
            everything = [*self._confirmed, *(doubt.confirmation for doubt in doubts)]
            if_confirmed = holdings.due(cutoffs(head.expiry, self._settings, calendar, everything)[0])
        return Decision(holdings, expiry, due, doubts, if_confirmed)

    def commit_cutoffs(self) -> Decision:
        operation, decisions = new_id(), list[Decision]()

        def build(head: Snapshot) -> dict[str, Any]:
            decisions.append(self.decide(head))
            return expiring(decisions[-1], operation)

        self._lake.commit(operation, build)
        return decisions[-1]

    def _strip_or_skip(self, operation: str, part: Part) -> Rewrite | None:
        try:
            return strip_part(self._lake, operation, part)
        except (Unreadable, FileNotFoundError):
            return None

    def _replacing(self, operation: str, rewrites: Sequence[Rewrite], head: Snapshot) -> dict[str, Any]:
        expiry = replace(head.expiry, commit=head.number + 1, unpurged=head.expiry.unpurged | {"raw"})
        note = f"The records before {expiry.raw_before} expired in {len(rewrites):,} files of failures and fixes."
        changes = replacing(head, operation, rewrites, self._history)
        return changes | {RETENTION_KEY: expiry} | _entry(operation, head, note)

    def strip(self) -> list[str]:
        """Rewrites every part whose records have expired. Returns the files that are too damaged for that."""
        skipped, store = set[str](), self._lake.store
        while True:  # a compaction or an erasure may copy rows into new files meanwhile
            head = self._lake.head()
            parts = [part for part in self._holdings(head).to_strip(head.expiry) if part.file not in skipped]
            if not parts:
                return [file for file in sorted(skipped) if store.stat(file)]
            for start in range(0, len(parts), FILES_A_COMMIT):
                operation, some = new_id(), parts[start : start + FILES_A_COMMIT]
                results = list(store.each(partial(self._strip_or_skip, operation), some, _FILES_AT_ONCE))
                skipped.update(part.file for part, done in zip(some, results, strict=True) if done is None)
                if rewrites := list(filter(None, results)):
                    self._lake.commit(operation, partial(self._replacing, operation, rewrites))

    def delete_archives(self) -> list[str]:
        """Deletes the expired archives. Returns those that are spared, because their events are not published."""
        head = self._lake.head()
        going, waiting = self._holdings(head).old_archives(head.expiry)
        delete_archives(self._lake, going)
        return waiting


def finish(lake: Lake, followed: Expiry) -> None:
    """Deletes the replaced files, once the destinations have followed this expiry. A later one stays unfinished."""
    purge(lake)
    lake.commit(new_id(), lambda head: finishing(head, head.expiry) if head.expiry.commit == followed.commit else {})
