"""What incomplete events add to the main job.

The difference is smaller than the noise between two whole jobs. So the same batches go through Validate and Enrich
in this process, in turns with and without making and writing incomplete events.
The least time of each batch counts. Settling is left out.
"""

import argparse
import gc
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from unittest.mock import patch

from benchmarks.cost import KIT, generate, loaded

from snowfence.destinations.bigquery import find_in_table
from snowfence.iglu.schema import Schema
from snowfence.ingest.listing import list_logs
from snowfence.ingest.plan import Job, Task
from snowfence.ingest.processing import build_processor
from snowfence.ingest.reading import Batch, read_task
from snowfence.ingest.selection import pin_log
from snowfence.lake.entries import new_id
from snowfence.lake.writing import PartWriter
from snowfence.model.runtime import RARELY
from snowfence.model.settings import Settings
from snowfence.process.processor import Processor
from snowfence.process.steps import Typed
from snowfence.storage import open_store

TURNS = 3
MOST_BATCHES = 20  # they are all held in memory


def batches_of(folder: Path, job: Job) -> Iterator[Batch]:
    logs = tuple(pin_log(file, None) for file in list_logs([str(folder / "logs")]))
    return (item for item in read_task(None, job, Task(0, logs), lambda done: None) if isinstance(item, Batch))


def _turn(processor: Processor, batches: list, job: Job, wanted: bool) -> tuple[list[float], int]:
    """Returns the CPU seconds of each batch and of closing the files, and the number of incomplete events."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if not wanted:
            stack.enter_context(patch.object(Typed, "invalid_last", Typed.without_failed))
            stack.enter_context(patch.object(Schema, "valid_part", lambda schema, data, places: None))
        incomplete = PartWriter(open_store(folder), "incomplete", job.run, 0)
        for parsed in batches:
            started = time.process_time()
            enriched, _ = processor.enrich(processor.validate(parsed)[0])
            incomplete.add(enriched.incomplete)
            seconds.append(time.process_time() - started)
        started = time.process_time()
        rows = sum(part.rows for part in incomplete.close())
        seconds.append(time.process_time() - started)
    return seconds, rows


def incomplete(args: argparse.Namespace) -> None:
    gc.set_threshold(RARELY)  # as in a job
    folder, job = generate(args), Job(new_id(), "run", 0)
    with loaded(args, folder, "run") as (whole, _):
        pass
    settings = Settings(schemas=(str(KIT.parent / "data" / "iglu-central"),))
    processor = build_processor(settings, job, None, find_in_table)
    batches = [processor.parse(batch.items)[0] for batch in islice(batches_of(folder, job), MOST_BATCHES)]
    invalid = sum(len(processor.validate(parsed)[1]) for parsed in batches)
    turns: dict[bool, list[list[float]]] = defaultdict(list)
    for wanted in (True, False) * TURNS:
        seconds, rows = _turn(processor, batches, job, wanted)
        if rows != (invalid if wanted else 0):
            sys.exit(f"{invalid:,} invalid events gave {rows:,} incomplete events.")
        turns[wanted].append(seconds)
    with_them, without = (sum(map(min, zip(*turns[wanted], strict=True))) for wanted in (True, False))
    events = sum(parsed.outcomes for parsed in batches)
    added = (with_them - without) / events * 1e6
    print(f"{invalid:,} incomplete events among {events:,} add {added:.2f} µs to each event.")
    print(f"That is {added / (whole.micros - added):.1%} of the job, which takes {whole.micros:.1f} µs with them.")
