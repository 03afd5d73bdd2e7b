"""The Load step: plan the destinations' moves, prepare their files in parallel, and then make the moves."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import apache_beam as beam
import msgspec

from snowfence.destinations.base import after_commit
from snowfence.destinations.differences import Share
from snowfence.destinations.load_files import LoadFiles
from snowfence.destinations.update import Update, bring_up_to_date, plan_update
from snowfence.lake.entries import Run
from snowfence.lake.ledger import Lake
from snowfence.lake.purged import again_if_purged, unless_purged
from snowfence.model.runtime import release_memory
from snowfence.model.settings import Settings
from snowfence.transforms.gather import Gather, Keyed, MakeGather

LOOK_SECONDS = 2.0
LONGEST_WAIT = 1800.0  # after which the Load that is under way is taken to be stuck, and another may start


@dataclass(frozen=True)
class Outdated:
    """Stands for the files of a share that could not be prepared, because `forget` had deleted its rows."""


@dataclass(frozen=True)
class Loading:
    """A run on its way through Load, which expects so many prepared shares."""

    run: Run
    update: Update
    shares: int

    def is_whole(self, messages: Sequence[object]) -> bool:
        return sum(isinstance(message, LoadFiles | Outdated) for message in messages) == self.shares


@dataclass(frozen=True)
class Turns:
    """Lets a stream have one Load under way at a time. Only cost rests on it: racing moves are safe.

    The stream's runs reach Plan under one key, so while Plan waits they gather into a single later Load.
    """

    lake: Lake
    name: str  # of the file that says which run's Load is under way

    def _holder(self) -> tuple[str, float] | None:
        with suppress(FileNotFoundError):
            return msgspec.json.decode(self.lake.store.read(self.name), type=tuple[str, float])
        return None

    def take(self, run: str) -> None:
        """Waits until no other run's Load is under way. A retry finds that it has the turn already."""
        while (holder := self._holder()) and holder[0] != run and time.time() - holder[1] < LONGEST_WAIT:
            time.sleep(LOOK_SECONDS)
        self.lake.store.put(self.name, msgspec.json.encode((run, time.time())))

    def give_up(self, run: str) -> None:
        holder = self._holder()
        if holder and holder[0] == run:
            self.lake.store.delete(self.name)


def _plan(run: Run, settings: Settings, lake: Lake, turns: Turns | None) -> Iterator[Keyed]:
    if turns:
        turns.take(run.run)
    release_memory()

    def plan() -> tuple[Update, list[Share]]:
        update = plan_update(settings, lake)
        return update, update.shares()

    with after_commit():
        update, shares = again_if_purged(lake, plan)
    yield run.run, Loading(run, update, len(shares))
    yield from ((run.run, (update, share)) for share in shares)


def _prepare(element: Keyed) -> Keyed:
    run, item = element
    if isinstance(item, Loading):
        return element
    update, share = item
    with after_commit():
        return run, unless_purged(update.lake, lambda: update.prepare(share), Outdated())


def _move(
    gathered: tuple[str, Iterable[Loading | LoadFiles | Outdated]], settings: Settings, turns: Turns | None
) -> Run:
    items = list(gathered[1])
    (loading,) = (item for item in items if isinstance(item, Loading))
    prepared = [item for item in items if isinstance(item, LoadFiles)]
    assert loading.is_whole(items), "a move was gathered before all of its files were prepared"
    retried = settings.runner == "DataflowRunner"  # it tries a failed step again, with the same files
    finished = False
    try:
        if len(prepared) < loading.shares:
            bring_up_to_date(settings, loading.update.lake)
        else:
            with after_commit():
                loading.update.finish(prepared)
        finished = True
    finally:
        if finished or not retried:
            loading.update.discard(prepared)
    if turns:
        turns.give_up(loading.run.run)
    return loading.run


class Load(beam.PTransform):
    """Passes each run on once the destinations show the lake's latest commit, whether or not that run made one.

    Args:
        settings: They name the destinations.
        lake: The lake that they follow.
        gather: Makes the transform that waits for all of a run's elements.
        turns: In a stream, what keeps Loads from overlapping.
    """

    def __init__(self, settings: Settings, lake: Lake, gather: MakeGather = Gather, turns: Turns | None = None) -> None:
        self._settings, self._lake, self._gather, self._turns = settings, lake, gather, turns

    def expand(self, runs: beam.PCollection) -> beam.PCollection:
        prepared = (
            runs
            | "Plan" >> beam.FlatMap(_plan, self._settings, self._lake, self._turns)
            | "Spread" >> beam.Reshuffle()
            | "Prepare" >> beam.Map(_prepare)
        )
        return (prepared,) | "Gather" >> self._gather() | "Move" >> beam.Map(_move, self._settings, self._turns)
