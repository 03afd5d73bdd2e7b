"""Finds the schema names that senders made up, and that the lake's notes about its runs keep beyond their failures."""

import threading
from contextlib import suppress

from snowfence.lake.checksums import Unreadable
from snowfence.lake.data_files import INTERNAL, folder_and_day, is_part
from snowfence.lake.forgotten import forgotten_people
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.rows import read_columns
from snowfence.lake.sent_names import SentNames
from snowfence.model.people import People


def _schemas_of_kept_failures(head: Snapshot) -> set[str]:
    """Goes by the files that exist, so that staged, held and rolled-back runs count too."""
    store, kept = head.lake.store, head.expiry.kept()

    def read(file: str) -> list[str]:
        with suppress(Unreadable, FileNotFoundError):  # a damaged file must not keep a name from expiring
            return read_columns(store, file, ["schema"])["schema"].unique().drop_null().to_pylist()
        return []

    files = (entry.name for folder in (f"{INTERNAL}/failures", "failures") for entry in store.list(folder))
    return set().union(*store.each(read, [file for file in files if is_part(file) and folder_and_day(file)[1] in kept]))


class _InUse:
    """The digests of the names that must stay. The failures are read only for a name that no run's causes have."""

    def __init__(self, head: Snapshot, people: People, in_causes: set[str]) -> None:
        self._head, self._people, self._in_causes = head, people, set(people.digests(in_causes).tolist())
        self._in_failures: set[int] | None = None
        self._reading = threading.Lock()

    def __contains__(self, digest: object) -> bool:
        if digest in self._in_causes:
            return True
        with self._reading:
            if self._in_failures is None:
                self._in_failures = set(self._people.digests(_schemas_of_kept_failures(self._head)).tolist())
        return digest in self._in_failures


def expire_names(lake: Lake) -> SentNames:
    """Takes the names out of the runs' entries and proposals. History and pins must follow, after the destinations."""
    head = lake.head()
    runs, kept, people = head.runs(), head.expiry.kept(), forgotten_people(head)
    # A run's causes outlive the failures that a backfill has replaced, for as long as all of its days are kept.
    causes = (cause for run in runs if run.days and min(run.days) in kept for cause in run.causes.values())
    in_use = _InUse(head, people, {cause.schema for cause in causes if cause.schema})
    names, ended = SentNames(head, people, in_use), {run.run for run in runs}
    # A job that is still running may not have written its failures yet.
    of_runs = [entry.name for entry in lake.store.list("runs") if entry.name.split("/")[1] in ended]
    names.scrub_reports([*of_runs, *(entry.name for entry in lake.store.list("pinned"))])
    names.scrub_runs()
    return names
