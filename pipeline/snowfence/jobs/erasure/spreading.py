"""Takes an erasure's steps through Beam, on this machine or on Dataflow.

A step and its tasks are put in a store, and each task leaves its results there, so the job's graph stays small. A step
that one worker would soon finish is taken in this process, which spares starting Beam.
"""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from snowfence.ingest.plan import share_out
from snowfence.jobs.workers import WORKER_BYTES, other_workers, worker_count
from snowfence.lake.ledger import Lake
from snowfence.maintenance.erasure.steps import Result, Step, Worker
from snowfence.model.errors import SnowfenceError
from snowfence.model.settings import Settings
from snowfence.storage import Store, open_store
from snowfence.transforms import local_import

_FILES_AT_ONCE = 8


def in_process(lake: Lake, settings: Settings, step: Step, files: Mapping[str, int] | Sequence[str]) -> list[Result]:
    return list(lake.store.each(Worker(lake, settings, step), files, _FILES_AT_ONCE))


@dataclass(frozen=True)
class _Tasks:
    """The tasks of one step, as a worker finds them."""

    lake: Lake
    settings: Settings
    store: Store

    def write(self, step: Step, tasks: Sequence[Sequence[str]]) -> None:
        self.store.put("step", msgspec.msgpack.encode(step))
        list(
            self.store.each(
                lambda task: self.store.put(f"task-{task[0]}", msgspec.json.encode(task[1])), enumerate(tasks)
            )
        )

    def __call__(self, number: int) -> None:
        step = msgspec.msgpack.decode(self.store.read("step"), type=Step)
        files = msgspec.json.decode(self.store.read(f"task-{number}"), type=list[str])
        self.store.put(f"result-{number}", msgspec.msgpack.encode(in_process(self.lake, self.settings, step, files)))

    def results(self, count: int) -> list[Result]:
        stored = list(self.store.each(self.store.read_if_present, [f"result-{number}" for number in range(count)]))
        if not all(stored):
            raise SnowfenceError("The job on Dataflow did not finish.", "See its logs, and run the command again.")
        return [result for data in stored for result in msgspec.msgpack.decode(data or b"", type=list[Result])]


def _locally(lake: Lake, settings: Settings, step: Step, shares: Sequence[Sequence[str]], workers: int) -> list[Result]:
    with other_workers(workers - 1) as others, tempfile.TemporaryDirectory(prefix="snowfence-") as folder:
        with local_import():
            from snowfence.transforms.local import run_locally
            from snowfence.transforms.spread import build_step
        tasks = _Tasks(lake, settings, open_store(folder))
        tasks.write(step, shares)
        run_locally(
            partial(build_step, name=step.action.title(), tasks=len(shares), perform=tasks), settings.beam, others
        )
        return tasks.results(len(shares))


def _on_dataflow(lake: Lake, settings: Settings, step: Step, shares: Sequence[Sequence[str]]) -> list[Result]:
    from snowfence.jobs.dataflow.submit import send, ship
    from snowfence.transforms.spread import build_step

    folder, name = f"work/{step.operation}", f"{step.action}-{uuid.uuid4().hex[:6]}"
    remote = ship(msgspec.structs.replace(settings, rules=None, schemas=()), lake, folder).settings
    tasks = _Tasks(lake, remote, lake.area(f"{folder}/{name}"))
    try:
        tasks.write(step, shares)
        build = partial(build_step, name=step.action.title(), tasks=len(shares), perform=tasks)
        send(settings, lake, folder, f"snowfence-forget-{step.operation}-{name}", build, wait=True)
        return tasks.results(len(shares))
    finally:
        lake.store.delete_all([file.name for each in (folder, f"{folder}-files") for file in lake.store.list(each)])


def spread(lake: Lake, settings: Settings, step: Step, files: Mapping[str, int]) -> list[Result]:
    """Takes a step with each of the files, which are given with their sizes."""
    sizes, on_dataflow = list(files.values()), settings.runner == "DataflowRunner"
    workers = worker_count(settings, sizes)
    if sum(sizes) < WORKER_BYTES if on_dataflow else workers == 1:
        return in_process(lake, settings, step, files)
    shares = share_out(list(files), sizes, workers)
    return (
        _on_dataflow(lake, settings, step, shares) if on_dataflow else _locally(lake, settings, step, shares, workers)
    )
