"""Where one stage's batches of one task end: in parts, and a report."""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from snowfence.ingest.reading import Batch
from snowfence.ingest.reports import WRITE, Report, tally_causes
from snowfence.lake.entries import EVENT_KINDS, Kind, StageCounts, total
from snowfence.lake.writing import PartWriter, count_by_source
from snowfence.process.tables import keep_failures, still_failing
from snowfence.storage import Store


class Sink:
    def __init__(self, store: Store, first: Batch, retries: bool = False) -> None:
        job = first.job
        self._report = Report(job.run, first.task, first.attempt)
        self._store, self._job, self._retries = store, job, retries
        self._writers: dict[tuple[Kind, str], PartWriter] = {}

    def _writer(self, kind: Kind, origin: str = "") -> PartWriter:
        if (kind, origin) not in self._writers:
            job, retries = self._job, self._retries and kind in EVENT_KINDS
            self._writers[kind, origin] = PartWriter(self._store, kind, job.run, job.base, retries, job.raw_before)
        return self._writers[kind, origin]

    def _write(self, kind: Kind, table: pa.Table, batch: Batch) -> None:
        """What came from bad rows gets parts of its own, by which Settle knows it."""
        if not batch.origins:
            self._writer(kind).add(table, batch.starts)
            return
        places = zip(table["source"].to_pylist(), table["record"].to_pylist(), strict=True)
        origins = np.array([batch.origins.get(place, "") for place in places])
        for origin in set(origins.tolist()):
            self._writer(kind, origin).add(table.filter(origins == origin), batch.starts)

    def add_events(self, batch: Batch) -> None:
        events, fixes, incomplete, sent_ids = batch.items
        self._report.batches += 1
        self._write("events", events, batch)
        self._writer("fixes").add(fixes)
        self._writer("fixes").add(sent_ids)
        self._write("incomplete", incomplete, batch)
        self._report.add(Report(batch.job.run, stages={WRITE: StageCounts(taken=len(events))}))

    def add_failures(self, batch: Batch) -> None:
        failures: pa.Table = batch.items
        self._report.batches += 1
        found = Report(batch.job.run, stages=batch.flows, causes=tally_causes(failures))
        if batch.retried:
            same = still_failing(failures, batch.retried)
            unchanged = failures.drop_columns("raw").filter(same)
            found.repeats = total(count_by_source("failures", unchanged, batch.starts).values())
            failures = keep_failures(failures, ~same)
        self._write("failures", failures, batch)
        self._report.add(found)

    def close(self) -> Report:
        parts = [replace(part, origin=origin) for (_, origin), each in self._writers.items() for part in each.close()]
        written = sum(part.rows for part in parts if part.kind == "events")
        self._report.add(Report(self._report.run, parts=parts, stages={WRITE: StageCounts(passed=written)}))
        return self._report
