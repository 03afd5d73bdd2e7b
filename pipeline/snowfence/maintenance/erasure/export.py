"""What the lake holds about some people, for an access request. It has nothing of anyone who shared a request."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from snowfence.commit.erasing import Found, StoredRecords
from snowfence.ingest.listing import is_archive
from snowfence.ingest.redacting import archive_records, redacted_records
from snowfence.lake.ledger import Snapshot
from snowfence.lake.rewriting import kind_and_day, row_groups
from snowfence.lake.rows import SHOWN, read_mask
from snowfence.model.records import Record
from snowfence.process.forgetting import Screen, events_in
from snowfence.process.parse import split
from snowfence.storage import Store

Row = dict[str, Any]


def _as_sent(screen: Screen, record: Record, index: int | None) -> Row:
    """Returns one event as its tracker sent it, or the people's share of a record that cannot be split."""
    for event in events_in(*split([record], screen.adapt)[:2]):
        if event.index == index:
            request = msgspec.structs.asdict(event.request)
            return {"parameters": event.params, "request": {k: v for k, v in request.items() if v and k != "body"}}
    return {"raw": screen.own_bytes(record).decode(errors="backslashreplace")}


def _rows_of_part(store: Store, screen: Screen, found: Found) -> Iterator[tuple[int, Row]]:
    kind, start, stored = kind_and_day(found.file)[0], 0, StoredRecords()
    numbers, shared = np.array(sorted(found.rows + found.shared_rows), int), set(found.shared_rows)
    for table in row_groups(store, found.file):
        records = stored.of(table) if kind == "failures" else []
        own = numbers[(start <= numbers) & (numbers < start + len(table))] - start
        rows = table.drop_columns(["raw"] if records else []).take(own).to_pylist()
        for at, row in zip(own.tolist(), rows, strict=True):
            record = records[at] if records else None
            if start + at in shared:
                row["problems"] = None  # they may quote other people's events
            sent = _as_sent(screen, record, row["event_index"]) if record else {}
            yield start + at, {name: value for name, value in row.items() if value is not None} | sent
        start += len(table)


def _rows_of_archive(store: Store, screen: Screen, file: str) -> Iterator[Row]:
    records = archive_records(data := store.read(file), store.uri(file))
    for record in (records[number] for number in redacted_records(screen, data, records)):
        events, failed, _ = split([record], screen.adapt)
        places: list[tuple[str, int | None]] = [
            (event.key, event.index) for event in screen.theirs(events_in(events, failed))
        ]
        for key, index in places or [(failed[0].key, None)]:
            yield {"event_key": key, "source": record.source, "record": record.number} | _as_sent(screen, record, index)


def held_rows(head: Snapshot, screen: Screen, found: list[Found]) -> Iterator[Row]:
    """Yields every row that was found, with its `place` and whether it `shows` in the lake's views."""
    store, parts = head.lake.store, {part.file: part for part in head.parts()}
    for each in sorted(found, key=lambda each: each.file):
        if is_archive(each.file):
            yield from (
                {"place": "archives", "shows": False} | row for row in _rows_of_archive(store, screen, each.file)
            )
            continue
        part = parts.get(each.file)
        shown = read_mask(store, part) == SHOWN if part else None
        for number, row in _rows_of_part(store, screen, each):
            yield {"place": kind_and_day(each.file)[0], "shows": shown is not None and bool(shown[number])} | row
