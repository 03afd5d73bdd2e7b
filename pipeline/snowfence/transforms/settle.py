"""The Settle step: proposes each run, and spreads the settling of its changes over the workers.

Small days are settled whole, several to an element. A large day is cut into shares, which take the three steps of
`commit.settle` on different workers.

If `forget` deletes a file meanwhile, the step that needed it gives an empty result. That result is never used: it is
for a change that names the old file, and Gate settles the change as it then stands.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from msgspec.structs import replace

from snowfence.commit.proposal import Proposal, effect_of, propose, with_current_files
from snowfence.commit.settle import Parcel, Settled, abandoned_parcels, compare, finish, match, settle_bundle, share_out
from snowfence.commit.shares import Share
from snowfence.ingest.plan import Plan
from snowfence.ingest.reports import Report
from snowfence.lake.ledger import Lake
from snowfence.lake.purged import unless_purged
from snowfence.model.runtime import release_memory
from snowfence.transforms.gather import Keyed, MakeGather, keyed
from snowfence.transforms.stages import TaskRead


@dataclass(frozen=True)
class Expected:
    """A run's plan, and how many sinks report on each batch of its tasks."""

    plan: Plan
    sinks: int

    def is_whole(self, messages: Sequence[object]) -> bool:
        reads = [message.report for message in messages if isinstance(message, TaskRead)]
        batches_sunk = sum(message.batches for message in messages if isinstance(message, Report))
        batches_made = sum(report.batches for report in reads)
        return len(reads) == len(self.plan.tasks) and batches_sunk == self.sinks * batches_made


@dataclass(frozen=True)
class Proposed:
    """A run's proposal, and how many results settling it gives."""

    proposal: Proposal
    results: int

    def is_whole(self, messages: Sequence[object]) -> bool:
        return sum(isinstance(message, Settled) for message in messages) == self.results


@dataclass(frozen=True)
class SmallDays:
    days: list[Share]  # each is the whole of a change


@dataclass(frozen=True)
class Posted:
    """A parcel on its way from one share of a run to another."""

    run: str
    parcel: Parcel

    def is_whole(self, messages: Sequence[object]) -> bool:
        return len(messages) == self.parcel.senders


def expect(plan: Plan, sinks: int) -> tuple[str, Expected]:
    return plan.job.run, Expected(plan, sinks)


def _without(plan: Plan, set_aside: set[int]) -> Plan:
    """Returns the plan without the tasks that were set aside."""
    logs = [log for task in plan.tasks if task.number in set_aside for log in task.logs]
    notes = (f"{log.uri} kept failing, so it was set aside. A later batch tries it again." for log in logs)
    tasks = tuple(task for task in plan.tasks if task.number not in set_aside)
    return replace(plan, tasks=tasks, notes=(*plan.notes, *notes))


def _propose(gathered: tuple[str, Iterable[Expected | TaskRead | Report]], lake: Lake) -> Iterator[Any]:
    """Yields the work of settling the run, and under `proposals` its proposal."""
    release_memory()
    run, messages = gathered[0], list(gathered[1])
    (plan,) = (message.plan for message in messages if isinstance(message, Expected))
    reads = [message for message in messages if isinstance(message, TaskRead)]
    reports = [*(read.report for read in reads), *(message for message in messages if isinstance(message, Report))]
    plan = _without(plan, {read.report.task for read in reads if read.set_aside})
    proposal, head = propose(plan, reports), lake.head()
    changes = [] if head.run(run) else effect_of(head, with_current_files(head, proposal)).changes
    bundles, shares = unless_purged(lake, lambda: share_out(lake.store, changes), share_out(lake.store, []))
    yield TaggedOutput("proposals", (run, Proposed(proposal, sum(map(len, bundles)) + len(shares))))
    yield from ((run, SmallDays(bundle)) for bundle in bundles)
    yield from ((run, share) for share in shares)


def _post(run: str, parcels: Iterable[Parcel]) -> Iterator[tuple[str, Posted]]:
    return ((f"{run}/{parcel.change}/{parcel.to}", Posted(run, parcel)) for parcel in parcels)


def _compare(element: tuple[str, SmallDays | Share], lake: Lake) -> Iterator[Any]:
    """Yields a share's parcels, or under `settled` the results of small days."""
    run, work = element
    if isinstance(work, Share):
        yield from _post(run, unless_purged(lake, lambda: compare(lake.store, work), abandoned_parcels(work)))
    else:
        days, abandoned = work.days, [Settled(day.change, abandoned=True) for day in work.days]
        settled = unless_purged(lake, lambda: list(settle_bundle(lake.store, run, days)), abandoned)
        yield from (TaggedOutput("settled", (run, each)) for each in settled)


def _match(gathered: tuple[str, Iterable[Posted]], lake: Lake) -> Iterator[tuple[str, Posted]]:
    posted = list(gathered[1])
    parcels = [each.parcel for each in posted]
    (share,) = (parcel.share for parcel in parcels if parcel.share)
    return _post(posted[0].run, unless_purged(lake, lambda: match(lake.store, parcels), abandoned_parcels(share)))


def _finish(gathered: tuple[str, Iterable[Posted]], lake: Lake) -> tuple[str, Settled]:
    posted = list(gathered[1])
    run, parcels = posted[0].run, [each.parcel for each in posted]
    abandoned = Settled(parcels[0].change, abandoned=True)
    return run, unless_purged(lake, lambda: finish(lake.store, run, parcels), abandoned)


class Settle(beam.PTransform):
    """Takes each run's plan and reports. Gives collections that together hold its `Proposed` and each `Settled`."""

    def __init__(self, lake: Lake, gather: MakeGather) -> None:
        self._lake, self._gather = lake, gather

    def expand(self, gathered: beam.PCollection) -> Any:
        lake, gather = self._lake, self._gather
        proposed = gathered | "Propose" >> beam.FlatMap(_propose, lake).with_outputs("proposals", main="work")
        compared = (
            proposed.work
            | "Spread" >> beam.Reshuffle()
            | "Days" >> beam.FlatMap(_compare, lake).with_outputs("settled", main="parcels")
        )
        matched = (
            (keyed(compared.parcels),)
            | "GatherStrays" >> gather()
            | "Retries" >> beam.FlatMap(_match, lake).with_output_types(Keyed)
        )
        finished = (
            (matched,) | "GatherFindings" >> gather() | "Masks" >> beam.Map(_finish, lake).with_output_types(Keyed)
        )
        return keyed(proposed.proposals), keyed(compared.settled), finished
