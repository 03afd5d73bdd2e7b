"""Read, Parse, Validate and Enrich. They are thin steps over the processor, and each element is a batch."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import TaggedOutput

from snowfence.ingest.plan import Job, Plan, Task
from snowfence.ingest.processing import Context
from snowfence.ingest.reading import Batch, read_task
from snowfence.ingest.reports import READ, Report
from snowfence.ingest.resume import note_report
from snowfence.ingest.set_aside import begin_try, end_try
from snowfence.lake.entries import StageCounts
from snowfence.model.outcomes import Stage
from snowfence.model.runtime import release_memory
from snowfence.transforms.gather import keyed


class _BatchCoder(beam.coders.Coder):
    def encode(self, value: Batch) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Batch:
        return pickle.loads(encoded)

    def estimate_size(self, value: Batch) -> int:
        """Beam samples sizes for its metrics even between fused steps, and would pickle whole batches to do it."""
        return value.size


beam.coders.registry.register_coder(Batch, _BatchCoder)


@dataclass(frozen=True)
class TaskRead:
    """What Read found in one task. Its report says how many batches the task gave."""

    report: Report
    set_aside: bool = False  # it failed too often, and its run goes on without it


def tasks_of(plan: Plan) -> Iterator[tuple[Job, Task]]:
    return ((plan.job, task) for task in plan.tasks)


class Step(beam.DoFn):
    def __init__(self, context: Context) -> None:
        self.context = context

    def checkpoint(self, job: Job, report: Report) -> None:
        """Keeps a backfill's report in the lake, so that the task is not done again after an interruption."""
        if job.kind == "backfill" and self.context.lake:
            note_report(self.context.lake, report)

    def save_pins(self, job: Job) -> None:
        """Makes the pins that a batch has used durable, before its rows go on."""
        if self.context.lake:
            self.context.lake.pins(job.run).save()


class ReadFn(Step):
    def process(self, element: tuple[Job, Task]) -> Iterator[Any]:
        job, task = element

        def progress(done: int) -> None:
            if self.context.progress:
                with Path(self.context.progress, str(task.number)).open("ab") as file:
                    file.truncate(done >> 10)  # its size is the figure, which a reader cannot see half written

        for item in read_task(self.context.lake.store if self.context.lake else None, job, task, progress):
            if isinstance(item, Report):
                release_memory()  # the batches are done, and a report of many files is large
                self.checkpoint(job, item)
                yield TaggedOutput("reports", (job.run, TaskRead(item)))
            else:
                yield item


class _GuardedReadFn(ReadFn):
    """Counts the tries at each task. The steps up to the sinks are fused with this one, so their failures count too."""

    def process(self, element: tuple[Job, Task]) -> Iterator[Any]:
        (job, task), lake = element, self.context.lake
        assert lake
        tries = begin_try(lake, job, task)
        if tries is None:
            yield TaggedOutput("reports", (job.run, TaskRead(Report(job.run, task.number), set_aside=True)))
        else:
            yield from super().process(element)
            end_try(lake, job, task, tries)


def _outputs(batch: Batch, passed: Any, failures: pa.Table, flows: dict[str, StageCounts]) -> Iterator[Any]:
    yield TaggedOutput("failures", replace(batch, items=failures, flows=flows, size=failures.get_total_buffer_size()))
    yield replace(batch, items=passed)


class ParseFn(Step):
    def process(self, batch: Batch) -> Iterator[Any]:
        parsed, failures = self.context.processor(batch.job).parse(batch.items)
        flows = {
            READ: StageCounts(passed=len(batch.items)),
            Stage.PARSE.value: StageCounts(parsed.outcomes, len(parsed), len(failures)),
        }
        return _outputs(batch, parsed, failures, flows)


class ValidateFn(Step):
    def process(self, batch: Batch) -> Iterator[Any]:
        valid, failures = self.context.processor(batch.job).validate(batch.items, batch.retried)
        self.save_pins(batch.job)
        return _outputs(
            batch, valid, failures, {Stage.VALIDATE.value: StageCounts(len(batch.items), len(valid), len(failures))}
        )


class EnrichFn(Step):
    def process(self, batch: Batch) -> Iterator[Any]:
        enriched, failures = self.context.processor(batch.job).enrich(batch.items)
        self.save_pins(batch.job)
        flow = StageCounts(len(batch.items), len(enriched.events), len(failures))
        return _outputs(batch, enriched, failures, {Stage.ENRICH.value: flow})


class Read(beam.PTransform):
    """Takes tasks. Gives batches of records, and a `TaskRead` for each task under its run's id.

    Args:
        context: The settings and the lake.
        set_aside: Whether to give up on a task that keeps failing, for a runner that would try it for ever.
    """

    def __init__(self, context: Context, *, set_aside: bool = False) -> None:
        self._read = _GuardedReadFn(context) if set_aside else ReadFn(context)

    def expand(self, tasks: beam.PCollection) -> Any:
        outputs = tasks | "Do" >> beam.ParDo(self._read).with_outputs("reports", main="records")
        outputs.records.element_type = Batch
        return outputs.records, keyed(outputs.reports)


class _Sift(beam.PTransform):
    """Takes batches through one stage. Gives batches of what passed, and batches of its failures."""

    def __init__(self, step: Step) -> None:
        self._step = step

    def expand(self, batches: beam.PCollection) -> Any:
        outputs = batches | "Do" >> beam.ParDo(self._step).with_outputs("failures", main="passed")
        outputs.passed.element_type = outputs.failures.element_type = Batch
        return outputs.passed, outputs.failures


class Processed(NamedTuple):
    events: beam.PCollection
    unparsed: beam.PCollection
    invalid: beam.PCollection
    unenriched: beam.PCollection


class Process(beam.PTransform):
    """records → Parse → Validate → Enrich → events, with each stage's failures beside them."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def expand(self, records: beam.PCollection) -> Any:
        parsed, unparsed = records | "Parse" >> _Sift(ParseFn(self._context))
        valid, invalid = parsed | "Validate" >> _Sift(ValidateFn(self._context))
        events, unenriched = valid | "Enrich" >> _Sift(EnrichFn(self._context))
        return Processed(events, unparsed, invalid, unenriched)
