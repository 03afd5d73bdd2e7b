"""Takes the files that a stream's source offers through the graph, one bounded batch at a time.

A batch that fails is halved until the file to blame is alone. That file is set aside and tried again later, so one
bad file never holds up the others. If a batch kills the process, `crashes` lets the next start go on with the search.
"""

import gc
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from multiprocessing.connection import Connection
from shlex import quote
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from snowfence.commands import command
from snowfence.commit.proposal import propose
from snowfence.commit.publish import Publisher
from snowfence.destinations.bigquery import find_in_table
from snowfence.ingest.archive import Archive
from snowfence.ingest.listing import LogFile, find_log
from snowfence.ingest.plan import FILE_BYTES, Job, Plan, publish_options
from snowfence.ingest.processing import Context
from snowfence.ingest.selection import select_new
from snowfence.jobs.batch import plan_logs
from snowfence.jobs.launch import check_protections, check_settings, pin, run_graph
from snowfence.jobs.stream.chores import Log, pause_after, retrying
from snowfence.jobs.stream.crashes import Crashes, Suspect
from snowfence.jobs.workers import other_workers, worker_count
from snowfence.lake.entries import Run, new_id
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.sources import last_seen
from snowfence.model.errors import Outage, SnowfenceError, UsageError
from snowfence.model.runtime import release_memory
from snowfence.model.settings import Settings

BATCH_BYTES = 32 << 20  # of files, for each worker
MOST_STRIKES = 3  # after which a stream that is to end gives a file up


class Source(Protocol):
    """A folder or a subscription."""

    name: str
    remote: bool  # whether a look costs requests of its own
    idle: bool  # at the last look, nothing was on its way
    trouble: str | None  # why nothing can arrive just now

    def start(self, lake: Lake) -> None: ...

    def look(self, head: Snapshot, thorough: bool) -> list[LogFile]:
        """Returns the files that may hold something new. A thorough look leaves none for later."""

    def done(self, head: Snapshot, files: Iterable[LogFile]) -> None:
        """Hears that a batch has taken these files."""

    def again(self) -> None:
        """Hears that a batch has failed."""

    def close(self) -> None: ...


class Streamed(NamedTuple):
    run: Run
    head: Snapshot
    backlog: int  # files that were waiting, and did not fit into this batch


def plan_batch(settings: Settings, head: Snapshot, files: Sequence[LogFile], format: str | None) -> Plan:
    """Returns the plan of one batch. An empty file is one that its writer has only just made, and is left out."""
    selection = select_new(head, [file for file in files if file.entry.size], format)
    workers = worker_count(settings, [log.unread_bytes for log in selection.logs])
    # A batch's size is an accident of timing, so the minimum that suits a run says nothing about it.
    terms = replace(publish_options(settings), gates=replace(settings.gates, min_events=None))
    return plan_logs(Job(new_id(), "stream", head.number), terms, selection, workers)


def _weight(file: LogFile) -> int:
    """An archive counts twice, since a stream that makes archives also needs memory to receive messages."""
    return file.entry.size * (2 if isinstance(file, Archive) else 1) + FILE_BYTES


class Step(NamedTuple):
    """The result of one look."""

    head: Snapshot
    batch: Streamed | None
    ready: int  # files that the next step can take at once


class _SetAside(NamedTuple):
    strikes: int
    next_try: float
    error: SnowfenceError | OSError


def _is_waiting(lake: Lake, uri: str) -> bool:
    """Returns false if another job has since loaded the file as it is now."""
    file, known = find_log(uri), last_seen(lake.head(), uri)
    return not (file and known and known[0].stamp == file.entry.stamp and not known[1].has_unread())


class Batches:
    def __init__(self, settings: Settings, lake: Lake, source: Source, format: str | None, log: Log) -> None:
        self._settings, self._lake, self._source, self._format, self._log = settings, lake, source, format, log
        self._workers, self._others = ExitStack(), list[Connection]()
        self._most_files: int | None = None  # halved while batches fail
        self._crashes = Crashes(lake, source.name)
        suspects = self._crashes.suspects.items()
        self.set_aside = {uri: self._after_crash(uri, each) for uri, each in suspects if _is_waiting(lake, uri)}

    def _after_crash(self, uri: str, suspect: Suspect) -> _SetAside:
        pause = max(suspect.until - self._lake.now(), 0)
        error = SnowfenceError(
            f"The stream has died {suspect.deaths} time(s) while it read {uri}.",
            f"To see why, or to load it on a larger machine, run: {command(self._settings, f'run {quote(uri)}')}",
        )
        if pause:
            self._log(f"{uri} is set aside, and the stream goes on. {retrying(error, pause)}")
        return _SetAside(MOST_STRIKES if pause else 0, time.monotonic() + pause, error)

    def close(self) -> None:
        self._workers.close()
        self._others = []

    def has_given_up(self) -> bool:
        """Returns whether every file that is set aside has had all its tries."""
        return all(each.strikes >= MOST_STRIKES for each in self.set_aside.values())

    def _is_sound(self, file: LogFile) -> bool:
        return file.uri not in self.set_aside and self._crashes.half_of(file.uri) is None

    def _choose(self, sound: deque[LogFile], files: list[LogFile]) -> Iterator[list[LogFile]]:
        """Takes bounded batches off `sound`, and then the other files. One that has failed by itself goes alone."""
        while sound:
            sizes = [file.entry.size for file in islice(sound, 4096)]
            workers, batch = worker_count(self._settings, sizes), list[LogFile]()
            room = BATCH_BYTES * workers
            while sound and len(batch) != self._most_files and (room > 0 or len(batch) < workers):
                batch.append(sound.popleft())
                room -= _weight(batch[-1])
            yield batch
        doubtful = [file for file in files if file.uri in self.set_aside]
        halves = ([file for file in files if self._crashes.half_of(file.uri) == half] for half in (0, 1))
        yield from filter(None, halves)
        yield from ([file] for file in doubtful if self.set_aside[file.uri].next_try <= time.monotonic())

    def _run(self, head: Snapshot, plan: Plan) -> None:
        settings = self._settings
        wanted = min(worker_count(settings, [log.unread_bytes for log in plan.logs]), len(plan.tasks)) - 1
        if wanted > len(self._others):
            self._others += self._workers.enter_context(other_workers(wanted - len(self._others)))
        context = Context(settings, find_in_table, self._lake)
        try:
            recipe = check_settings(settings)  # the files may have been edited since the last batch
            check_protections(settings, head, recipe)
            pin(context, plan.job, recipe, is_new=True)
            run_graph(context, plan, self._others[:wanted], load=False)
        except (SnowfenceError, OSError):
            self.close()  # a worker may be dead, or still busy
            if not self._lake.head().run(plan.job.run):
                raise
        gc.collect()  # a finished graph is a cycle, and still holds its last rows
        release_memory()

    def _process(self, head: Snapshot, files: Sequence[LogFile]) -> tuple[Snapshot, Run | None]:
        """Returns the lake after the files, and their run if they had any record to read."""
        plan = plan_batch(self._settings, head, files, self._format)
        if plan.tasks:
            with self._crashes.reading([log.location for log in plan.logs]):
                self._run(head, plan)
            head = self._lake.head()
            return head, head.run(plan.job.run)
        if plan.sightings:  # files were only renamed or touched
            Publisher(self._lake, plan.job.run, propose(plan, []), plan.terms, self._settings).publish()
            head = self._lake.head()
        return head, None

    def _blame(self, files: Sequence[LogFile], error: SnowfenceError | OSError) -> None:
        self._source.again()
        self._crashes.tried(file.uri for file in files)
        if len(files) > 1:
            self._most_files = len(files) // 2
            return
        uri = files[0].uri
        strikes = self.set_aside[uri].strikes + 1 if uri in self.set_aside else 1
        pause = pause_after(strikes)
        self.set_aside[uri] = _SetAside(strikes, time.monotonic() + pause, error)
        self._log(f"{uri} is set aside, and the stream goes on. {retrying(error, pause)}")

    def step(self, thorough: bool) -> Step:
        """Looks at the source, and takes one batch if there is one."""
        head = self._lake.head()
        files = self._source.look(head, thorough)
        sound = deque(filter(self._is_sound, files))
        self.set_aside = {file.uri: self.set_aside[file.uri] for file in files if file.uri in self.set_aside}
        for chosen in self._choose(sound, files):
            try:
                head, run = self._process(head, chosen)
            except (UsageError, Outage):
                raise
            except (SnowfenceError, OSError) as error:
                self._blame(chosen, error)
                return Step(head, None, len(sound) + len(chosen) - 1)
            self._source.done(head, chosen)
            self._crashes.tried(file.uri for file in chosen)
            self.set_aside.pop(chosen[0].uri, None)
            self._most_files = self._most_files * 2 if self._most_files and sound else None
            if run:
                return Step(head, Streamed(run, head, len(sound)), len(sound))
        return Step(head, None, 0)
