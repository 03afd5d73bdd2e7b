"""What a stream does beside its batches: it compacts the lake, and brings the destinations up to date."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from snowfence.destinations import configured, tables_and_topic
from snowfence.jobs.destinations import bring_up_to_date, open_destinations
from snowfence.jobs.stream.chores import Chore, Log
from snowfence.jobs.stream.status import Status
from snowfence.lake.entries import Run
from snowfence.lake.ledger import Lake
from snowfence.maintenance.upkeep import SWEEP_SECONDS, tidy
from snowfence.model.errors import SnowfenceError
from snowfence.model.runtime import release_memory
from snowfence.model.settings import Settings


@dataclass
class _Follower:
    """Brings the destinations that its settings name up to date."""

    settings: Settings
    lake: Lake
    status: Status
    log: Log
    opened: bool
    sheets_level: bool = False

    def load(self) -> None:
        if not self.opened:
            open_destinations(self.settings, self.lake)
            self.opened = True
        for moved in bring_up_to_date(self.settings, self.lake, sheets=not self.sheets_level):
            self.status.shown[moved.name] = moved.commit
            self.log(moved.log_line())
        self.sheets_level = True


class Upkeep:
    """Compaction, the tables and the topic each have a thread of their own until `close`.

    Args:
        settings: They name the destinations.
        lake: The stream's lake.
        status: Is told which commit each destination shows.
        log: The stream's log.
        stopping: Ends a compaction early.
        opened: Whether the destinations have passed their checks already.
    """

    def __init__(
        self, settings: Settings, lake: Lake, status: Status, log: Log, stopping: Callable[[], bool], *, opened: bool
    ) -> None:
        self._lake, self._status, self._log, self._stopping = lake, status, log, stopping
        self._untidy: deque[Run] = deque()
        self._next_sweep = 0.0
        status.shown = {each.name: each.kept_commit(lake) or 0 for each in configured(settings)}
        tables, topic = tables_and_topic(settings)
        self._followers: list[_Follower] = []
        self._tidier, self._loaders = Chore(self.tidy, log), list[Chore]()
        for named, interval in ((topic, 0.0), (tables, settings.stream.load_interval)):
            if configured(named):
                self._followers.append(_Follower(named, lake, status, log, opened))
                self._loaders.append(Chore(self._followers[-1].load, log, interval))
                self._loaders[-1].ask()

    def load(self) -> None:
        """Brings every destination up to date, and then raises the first error."""
        errors = []
        for follower in self._followers:
            try:
                follower.load()
            except SnowfenceError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def tidy(self) -> None:
        runs, sweep = list(self._untidy), time.monotonic() >= self._next_sweep
        if fewer := tidy(self._lake, runs, sweep=sweep, stopping=self._stopping):
            self._log(f"Compacted the lake, which now has {fewer:,} fewer files.")
        release_memory()
        for _ in runs:
            self._untidy.popleft()
        if sweep:
            self._next_sweep = time.monotonic() + SWEEP_SECONDS

    def after_step(self, run: Run | None) -> None:
        """Asks for the work that is due, and raises a user's mistake that has ended a thread."""
        if run:
            self._untidy.append(run)
            for loader in self._loaders:
                loader.ask()
        # A merge beside a full batch would need the memory of both, and would slow the catching up.
        is_due = self._untidy or time.monotonic() >= self._next_sweep
        if is_due and not self._status.backlog:
            self._tidier.ask()
        for chore in (self._tidier, *self._loaders):
            chore.check()

    def close(self) -> None:
        for chore in (*self._loaders, self._tidier):
            chore.close()
