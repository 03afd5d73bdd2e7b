"""Reads a task's logs, or the failures that it retries, into batches of records.

A log is always walked from its start, and the records that earlier runs took are left out. So a record has the same
number, occurrence and key however many runs it took to read its log.
"""

import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain
from typing import Any, BinaryIO

from snowfence.adapters.webhooks import own_time
from snowfence.formats import CorruptArchive, LogReader
from snowfence.formats.bad_rows import ORIGINS
from snowfence.formats.errors import damage_message
from snowfence.ingest.content import Fingerprinter
from snowfence.ingest.listing import is_archive
from snowfence.ingest.plan import Job, Reading, Task
from snowfence.ingest.reports import READ, ROUND, Read, Report
from snowfence.lake.entries import StageCounts
from snowfence.lake.failures import replay_part
from snowfence.lake.ranges import ENDLESS
from snowfence.lake.writing import Place
from snowfence.model.days import DAY_MS, Window, day_name
from snowfence.model.errors import SnowfenceError
from snowfence.model.records import Record
from snowfence.storage import Store, split_uri
from snowfence.storage.ahead import opened_ahead

BATCH_BYTES = 24 << 20  # A batch has a fixed cost of several milliseconds, and needs seven times this in memory.
BATCH_RECORDS = 8192


@dataclass(slots=True)
class Batch:
    """An element of the graph: some thousands of records, events or failures of one task."""

    job: Job
    task: int
    attempt: str
    items: Any
    size: int = 0  # in bytes, roughly
    last: bool = False
    retried: dict[str, str] = field(default_factory=dict)  # in a recovery, the cause of each key's open failure
    flows: dict[str, StageCounts] = field(default_factory=dict)  # the counts of the stage that made it
    starts: set[Place] = field(default_factory=set)  # of replayed records, which may begin past their event 0
    origins: dict[tuple[str, int], str] = field(default_factory=dict)  # the format of each record from a bad row


@dataclass(slots=True)
class _Day:
    """What a log holds of one day."""

    records: int = 0
    end: int = 0  # one more than the number of its last record


def _wanted_edges(log: Reading, window: Window, day: str) -> list[int]:
    """Returns the starts and stops of the wanted ranges. A number is wanted if an odd count of them is not above it."""
    return list(chain.from_iterable(log.taken(day, ENDLESS))) if day in window else []


def _version_to_open(log: Reading) -> str | None:
    """An archive may have been redacted since the run was planned."""
    return None if is_archive(log.location) else log.version


def read_log(
    log: Reading,
    window: Window,
    found: Read,
    progress: Callable[[int], None],
    opened: AbstractContextManager[BinaryIO] | None = None,
) -> Iterator[Record]:
    """Yields the records of a log that are in the window and not left out.

    Args:
        log: The file, and which of its records to leave out.
        window: The days to take.
        found: Filled in by the end with what the whole file holds. If it names a turn, only that is taken.
        progress: Hears how many of the file's bytes have been read.
        opened: The file, if it was opened ahead.
    """
    store, name = split_uri(log.location)
    days, edges, fingerprinter = dict[int, _Day](), dict[int, list[int]](), Fingerprinter()
    turn = range(*found.turns[0]) if found.turns else range(ROUND)
    try:
        with opened or store.open(name, _version_to_open(log)) as stream:
            reader = LogReader(
                stream,
                log.uri,
                own_time,
                format=log.format,
                file_time=log.date,
                growing=log.growing,
                line_ends=log.line_ends,
            )
            current = None
            try:
                for record in reader:
                    if record.time // DAY_MS != current:
                        current = record.time // DAY_MS
                        if current not in edges:
                            edges[current] = _wanted_edges(log, window, day_name(current))
                        day, wanted = days.setdefault(current, _Day()), edges[current]
                    day.records, day.end = day.records + 1, record.number + 1
                    fingerprinter.add(record, reader.tail is not None)
                    if record.number % ROUND in turn and bisect_right(wanted, record.number) & 1:
                        found.taken += 1
                        yield record
                    if not day.end & 1023:
                        progress(stream.tell())
            except CorruptArchive:
                found.damage = damage_message(log.location, reader.damage)
    except FileNotFoundError:
        raise SnowfenceError(f"{log.location} vanished after it was listed.", "Run the command again.") from None
    found.format, found.waiting, found.line_ends = reader.format, reader.waiting, reader.line_ends
    found.cut = reader.tail is not None and not reader.tail_is_whole
    found.tail, found.fingerprint = fingerprinter.tail, fingerprinter.result()
    found.days = {day_name(number): day.records for number, day in sorted(days.items())}
    records = sum(found.days.values())
    found.ends = {day_name(number): day.end for number, day in sorted(days.items()) if day.end != records}


def _further(progress: Callable[[int], None], start: int, position: int) -> None:
    progress(start + position)


def _retried(
    store: Store, job: Job, task: Task, progress: Callable[[int], None]
) -> Iterator[tuple[list[Record], dict[str, str]]]:
    for done, part in zip(accumulate(part.size for part in task.failures), task.failures, strict=True):
        for records, rows in replay_part(store, part, job.causes):
            yield records, dict(zip(rows["event_key"].to_pylist(), rows["cause"].to_pylist(), strict=True))
        progress(done)


def read_task(lake: Store | None, job: Job, task: Task, progress: Callable[[int], None]) -> Iterator[Batch | Report]:
    """Batches, of which the last says so, and then a report. `progress` hears how many bytes are read."""
    report = Report(job.run, task.number, uuid.uuid4().hex[:12])
    flow = report.stages[READ] = StageCounts()
    batch, done = Batch(job, task.number, report.attempt, []), 0
    room = BATCH_BYTES // 2 if job.kind == "stream" else BATCH_BYTES  # a stream also needs memory to receive messages

    def take() -> Batch:
        nonlocal batch
        ready, batch = batch, Batch(job, task.number, report.attempt, [])
        ready.origins = {(r.source, r.number): r.format for r in ready.items if r.format in ORIGINS and r.timed}
        ready.starts = {(r.source, r.number, min(r.only)) for r in ready.items if r.only and 0 not in r.only}
        flow.taken += len(ready.items)
        report.batches += 1
        return ready

    files = opened_ahead([(log.location, _version_to_open(log)) for log in task.logs])
    for log, opened in zip(task.logs, files, strict=True):
        found = report.reads[log.uri] = Read(log.version, turns=(task.turn,) if task.turn else ())
        for record in read_log(log, job.window, found, partial(_further, progress, done), opened):
            batch.items.append(record)
            batch.size += len(record.data)
            if batch.size >= room or len(batch.items) >= BATCH_RECORDS:
                yield take()
        done += log.size
    for records, causes in _retried(lake, job, task, progress) if lake else ():
        batch.items += records
        batch.size += sum(len(record.data) for record in records)
        batch.retried |= causes
        if batch.size >= room or len(batch.items) >= BATCH_RECORDS:
            yield take()
    batch.last = True
    yield take()
    progress(task.size)
    yield report
