"""What an erasure did, and what it could not do. A receipt holds counts and the names of files, and no id."""

from collections import Counter
from datetime import datetime
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from snowfence.ingest.listing import is_archive
from snowfence.lake.keys import SUBMISSIONS
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.ranges import Ranges, union
from snowfence.lake.rows import SHOWN, read_mask
from snowfence.maintenance.erasure.search import Search
from snowfence.model.people import COOKIES

PLACES = {
    "events": "events",
    "failures": "failures, noise and dropped events",
    "incomplete": "incomplete events",
    "fixes": "fixes",
    "hidden": "rows that do not show: duplicates, history, and staged, held or unfinished runs",
    "archives": "events in a stream's archives",
    "rules": "copies of a rules file",
}


class Receipt(msgspec.Struct, frozen=True):
    """The result of `forget`.

    Attributes:
        run: The erasure's id, as `snowfence runs` lists it.
        status: `published` once all is erased. `dry_run`, `exported` and `cancelled` changed nothing.
        ids: How many ids were named.
        unmatched: How many of those no event has.
        cookies: How many more cookies were found through them.
        counts: What was found in each place of the lake.
        destinations: The rows that were removed from each table.
        spared: Events of other signed-in people on the same cookies, which were left alone.
        shared_cookies: Cookies that were left out, because too many people use them for them to be a device's.
        logs: For each of the user's own logs, the ranges of records that hold the people. Records count from 0, and a
            range leaves out its end.
        cannot_erase: Other places that may hold them, which are out of Snowfence's reach.
        file: Where the receipt is kept.
    """

    run: str
    status: Literal["published", "unfinished", "dry_run", "exported", "cancelled", "returned"]
    commit: int | None = None
    finished: datetime | None = None
    ids: int = 0
    unmatched: int = 0
    cookies: int = 0
    counts: dict[str, int] = {}
    destinations: dict[str, int] = {}
    spared: int = 0
    shared_cookies: int = 0
    logs: dict[str, Ranges] = {}
    cannot_erase: tuple[str, ...] = ()
    file: str | None = None

    def including(self, earlier: "Receipt") -> "Receipt":
        """Returns this receipt with what an erasure did before it was stopped."""
        logs = {uri: union(self.logs.get(uri, ()), earlier.logs.get(uri, ())) for uri in earlier.logs | self.logs}
        counts = {place: self.counts.get(place, 0) + earlier.counts.get(place, 0) for place in PLACES}
        return replace(self, counts=counts, logs=logs)


def _name(run: str) -> str:
    return f"erasures/{run}.json"


def store_receipt(lake: Lake, receipt: Receipt) -> Receipt:
    receipt = replace(receipt, file=lake.store.uri(_name(receipt.run)))
    lake.store.put(_name(receipt.run), msgspec.json.format(msgspec.json.encode(receipt)))
    return receipt


def stored_receipt(lake: Lake, run: str) -> Receipt | None:
    data = lake.store.read_if_present(_name(run))
    return msgspec.json.decode(data, type=Receipt) if data else None


def _counts(head: Snapshot, search: Search) -> Counter[str]:
    parts, counts = {part.file: part for part in head.parts()}, Counter[str]()
    for file, result in search.results.items():
        found, part = result.found, parts.get(file)
        rows = found.rows + found.shared_rows
        if part and (rows or result.spared):
            shown = read_mask(head.lake.store, part) == SHOWN
            counts[part.kind] += (visible := int(np.count_nonzero(shown[rows])))
            counts["hidden"] += len(rows) - visible
            counts["spared"] += int(np.count_nonzero(shown[result.spared]))
        elif is_archive(file):
            counts["archives"] += len(found.keys)
        else:
            counts["hidden"] += len(rows)
    return counts


def _logs(head: Snapshot, search: Search) -> dict[str, Ranges]:
    logs = {}
    for name, records in sorted(search.records.items()):
        source = head.source(name)
        if not is_archive(name):
            logs[(source and source.file) or name] = union((record, record + 1) for record in records)
    return logs


def _limits(head: Snapshot) -> tuple[str, ...]:
    limits = [
        "Raw logs, including any that have not been processed yet. Snowfence never changes them.",
        "Files that were exported, tables that were derived from the events, and backups of the lake.",
        "Your own rules file, if it names them.",
        "What a job that is running now has not committed yet. It takes the people out as it commits.",
    ]
    if head.lake.store.remote:
        limits.append(
            "The bucket's soft delete and object versions, which keep deleted files for as long as they are set to."
        )
    if any(head.scan(SUBMISSIONS, msgspec.Raw)):
        limits.append("Spreadsheets, and the tables that were loaded from them. They are not searched.")
    return tuple(limits)


def draft_receipt(head: Snapshot, search: Search, owners: np.ndarray) -> Receipt:
    """Returns what the search has found, as it stands in the lake at `head`. `owners` are the ids that were named."""
    counts, cookies = _counts(head, search), np.concatenate([search.people.of_kind(kind) for kind in COOKIES])
    return Receipt(
        search.operation,
        "dry_run",
        ids=len(owners),
        unmatched=len(set(owners.tolist()) - search.matched),
        cookies=len(np.setdiff1d(cookies["digest"][np.isin(cookies["owner"], owners)], owners)),
        counts={place: counts[place] for place in PLACES},
        spared=counts["spared"],
        shared_cookies=search.crowded,
        logs=_logs(head, search),
        cannot_erase=_limits(head),
    )
