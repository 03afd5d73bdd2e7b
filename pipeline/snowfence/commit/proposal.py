"""A run's finished work, and what it would change in the lake as that is now.

A proposal is stored, and may be published much later, or twice with a rollback between. Its effect is therefore worked
out afresh from the head each time: which slices come, which go, and what becomes of each log's entry.
"""

import dataclasses
import gzip
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace

from snowfence.commit.half_lines import HalfLine
from snowfence.commit.log_updates import LogUpdate, as_format_2, is_overtaken, update_of
from snowfence.commit.renamed_logs import superseded
from snowfence.ingest.plan import Plan, Reading, Sighting
from snowfence.ingest.reports import WRITE, Report, merge
from snowfence.lake.changes import Change, SliceId, changes_for, live_slices, slice_id
from snowfence.lake.entries import Parked, Part, Slice, StageCounts, total
from snowfence.lake.keys import proposal_key
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.ranges import Ranges, from_on
from snowfence.lake.sources import Log, LogEdits, load_log, prefetch_logs
from snowfence.lake.tree import read_compressed
from snowfence.model.days import Window
from snowfence.model.errors import UsageError

Cell = tuple[str, str]
"""A day and a source."""


class Proposal(msgspec.Struct, frozen=True):
    run: str  # the job's, unless this is the share of a job that a gate held back
    plan: Plan
    report: Report
    without: frozenset[str] = frozenset()  # sources that belong to the other share

    @property
    def logs(self) -> list[Reading]:
        return [log for log in self.plan.logs if log.uri not in self.without]

    def save(self, lake: Lake) -> str:
        """The file is named by its content, so a retry that wrote other parts cannot replace a committed one."""
        data = gzip.compress(msgspec.json.encode(self), 1, mtime=0)
        name = f"runs/{self.run}/proposal-{xxhash.xxh3_64_hexdigest(data)}.json.gz"
        lake.store.create(name, data)
        return name


def proposal_name(head: Snapshot, run: str) -> str:
    name = head.get(proposal_key(run), str)
    if name is None and (found := head.run(run)) and found.kind == "sheet":
        raise UsageError(f"Run {run} is a spreadsheet. Use `snowfence sheet show` or `snowfence sheet approve`.")
    if name is None:
        raise UsageError(
            f"Run {run} left nothing to publish, or `gc` has removed it. Use `snowfence backfill` instead."
        )
    return name


def load_proposal(head: Snapshot, run: str) -> Proposal:
    return with_current_files(head, stored_proposal(head, run))


def stored_proposal(head: Snapshot, run: str) -> Proposal:
    """Returns a proposal as it was saved. Some of its files may have been replaced since."""
    return read_compressed(head.lake.store, proposal_name(head, run), Proposal)


def with_current_files(head: Snapshot, proposal: Proposal) -> Proposal:
    """Returns the proposal with the files that have replaced any of its own."""
    return with_parts(proposal, list(head.replacements().current(proposal.report.parts)))


def within_retention(head: Snapshot, proposal: Proposal) -> Proposal:
    """Returns the proposal with no expired day in its window. Its parts of such days then stay out of the lake."""
    job = proposal.plan.job
    return replace(proposal, plan=replace(proposal.plan, job=replace(job, window=head.expiry.kept(job.window))))


def with_parts(proposal: Proposal, parts: list[Part]) -> Proposal:
    """Returns the proposal with rewritten parts. An event that has been erased from them ends at Write."""

    def not_events(some: list[Part]) -> int:
        return total(piece.counts for part in some if part.kind == "failures" for piece in part.slices).outcomes

    report = proposal.report
    if parts == report.parts:
        return proposal
    erased, write = not_events(parts) - not_events(report.parts), report.stages[WRITE]
    stages = report.stages | {WRITE: StageCounts(write.taken, write.passed - erased, write.kept + erased)}
    return replace(proposal, report=replace(report, parts=parts, stages=stages))


@dataclass
class Effect:
    """What a proposal would change. Its ledger entries depend on the verdict."""

    changes: list[Change] = field(default_factory=list)  # of parts, which must be settled
    entries: dict[str, Any] = field(default_factory=dict)  # if it is published
    parking: dict[str, Any] = field(default_factory=dict)  # if it is held
    staging: dict[str, Any] = field(default_factory=dict)  # if it is staged
    sources: set[str] = field(default_factory=set)  # those that it still has something to do with
    reread: set[Cell] = field(default_factory=set)  # where each replaced record has a new outcome
    appended: set[Cell] = field(default_factory=set)  # where rows are replaced only because a half line was completed
    tails: dict[str, int] = field(default_factory=dict)  # by source, the number of that line
    to_split: list[HalfLine] = field(default_factory=list)  # those that would take other events with them
    news: bool = False  # whether it has content that is new to the ledger, even an empty file
    expired: int = 0  # sources that are gone, and whose rows stay
    overtaken: int = 0  # sources that another job has since seen with other content
    too_old: int = 0  # records that were left out, because their days are past the lake's retention


def _without_needless_parks(log: Log, window: Window) -> Log:
    """Returns a log whose file is gone, so that no job can read its parked records again.

    Only those of a held run that were never loaded still wait, since that run has the last copy of them.
    """

    def needless(parked: Parked, day: str) -> Ranges:
        if day not in window:
            return ()
        return log.source.loaded(day) if parked.held else from_on(0)

    return log.released(needless)


class _Proposing:
    """The steps of `effect_of`."""

    def __init__(self, head: Snapshot, proposal: Proposal) -> None:
        self.head, self.proposal, self.job = head, proposal, proposal.plan.job
        self.promoting = head.run(proposal.run) is not None
        self.effect = Effect()
        self.if_published, self.if_held, self.if_staged = LogEdits(head), LogEdits(head), LogEdits(head)
        self.updates: dict[str, LogUpdate] = {}
        self.ceded: set[Cell] = set()

    def take_log(self, reading: Reading) -> None:
        run, read = self.proposal.run, self.proposal.report.reads[reading.uri]
        old = load_log(self.head, reading.uri)
        reading = as_format_2(reading, read, old)
        if old and is_overtaken(reading, read, old.source):
            self.effect.overtaken += 1
            self.if_published.put(old.without_parks(lambda parked: parked.run == run))  # so `run` reads them afresh
            return
        update = update_of(old, reading, read, self.job, promoting=self.promoting)
        first_day = self.head.expiry.events_before
        # The log's expired days count as done, so that no later run reads it for those.
        update = dataclasses.replace(update, log=update.log.expired_before(first_day))
        self.effect.too_old += sum(n for day, n in read.days.items() if day < first_day and day not in reading.skip)
        self.if_published.put(published := update.published(run))
        self.if_held.put(update.held(run))
        if old is None and not read.damage:
            self.if_staged.put(update.log)  # this keeps the source's name from going to another log
        is_news = old is None or (old.source.version != update.log.source.version and not old.parks)
        self.effect.news |= is_news
        if update.taken or update.damage or is_news or (old and old.parks.keys() != published.parks.keys()):
            self.effect.sources.add(reading.uri)
            self.updates[reading.uri] = update

    def note_sighting(self, sighting: Sighting) -> None:
        """Records where a log is now. That is so whatever becomes of the run's rows."""
        seen = sighting.seen
        for edits in (self.if_published, self.if_held):
            log = edits.get(seen.source)
            if not log or log.source.edition != seen.edition:
                continue
            if log.source.version == sighting.replaces:
                file = "" if sighting.uri == log.name else sighting.uri
                edits.put(log.with_source(file=file, version=seen.version, stamp=seen.stamp))
            else:
                edits.see(sighting.uri, seen)

    def cede_absent_logs(self) -> None:
        """A log that the backfill did not read gives way on each day where those that it read have all its records."""
        plan, window = self.proposal.plan, self.job.window
        absent = {*plan.gone, *plan.copies}
        old = self.head.parts(window=window) if self.effect.sources else []
        moved = superseded(self.head.lake.store, old, absent, self.proposal.report.parts, self.effect.sources)
        for log in filter(None, map(self.if_published.get, sorted(absent))):
            days = moved.get(log.name, set())
            self.ceded |= {(day, log.name) for day in days}
            log = log.with_source(ceded=tuple(sorted({*log.source.ceded, *days})))
            if log.name in plan.gone:
                left = {*log.source.days, *log.source.stale} - set(log.source.ceded)
                self.effect.expired += any(day in window for day in left) or not log.source.days
                log = _without_needless_parks(log, window)
            self.if_published.put(log)

    def leaving_slices(self) -> set[SliceId]:
        """Returns the live slices that give way. A run that only appends reads no part's entry for this."""
        cells = {(day, name) for name, each in self.updates.items() for day in each.taken if each.replaces_rows(day)}
        leaving: dict[Cell, list[Slice]] = defaultdict(list)
        for day in sorted({day for day, _ in cells | self.ceded}):
            parts = self.head.parts(window=Window(day, day))
            for piece in (piece for part in parts for piece in part.slices if piece.live):
                cell = day, piece.source
                if cell in self.ceded or (cell in cells and self.updates[piece.source].replaces(day, piece)):
                    leaving[cell].append(piece)
        for (day, name), pieces in leaving.items():
            if (day, name) in cells and self.updates[name].rereads_same_records(day, pieces):
                self.effect.reread.add((day, name))
                if self.job.kind != "backfill" and self.updates[name].only_ending_changed(pieces):
                    self.effect.appended.add((day, name))
        return {(day, piece.run, name) for (day, name), pieces in leaving.items() for piece in pieces}

    def arriving_parts(self) -> tuple[list[Part], set[SliceId]]:
        """Returns the run's parts, with each slice saying which records it is for, and the slices that go live."""
        parts, arriving = [], set()
        for part in self.proposal.report.parts:
            slices = []
            for piece in part.slices:
                update = self.updates.get(piece.source)
                if update and part.day in update.taken:
                    piece = replace(piece, records=update.taken[part.day], edition=update.reading.edition)
                    arriving.add(slice_id(part, piece))
                slices.append(piece)
            parts.append(replace(part, slices=tuple(slices)))
        return parts, arriving


def _effect_of_recovery(head: Snapshot, parts: list[Part]) -> Effect:
    """A recovery reads no log. Its rows close failures through settling, and replace nothing."""
    arriving = live_slices(parts)
    changes = changes_for(head, parts, arriving, set(), recovery=True)
    return Effect(changes, sources={source for _, _, source in arriving})


def effect_of(
    head: Snapshot, proposal: Proposal, keeping_events: Set[Cell] = frozenset(), half_lines: Sequence[HalfLine] = ()
) -> Effect:
    """Returns what publishing a proposal would change in the lake at `head`. It writes nothing.

    On the days and sources in `keeping_events`, the events that it would replace stay live beside its own rows.
    Those in the parts that hold the `half_lines` leave all the same.
    """
    proposal = within_retention(head, proposal)
    plan, kept = proposal.plan, head.expiry.kept()
    if plan.job.kind == "recover":
        return _effect_of_recovery(head, [part for part in proposal.report.parts if part.day in kept])
    prefetch_logs(head, [(log.uri, proposal.report.reads[log.uri].fingerprint) for log in proposal.logs])
    steps = _Proposing(head, proposal)
    for reading in proposal.logs:
        steps.take_log(reading)
    for sighting in () if steps.promoting else plan.sightings:
        steps.note_sighting(sighting)
    if plan.gone or plan.copies:
        steps.cede_absent_logs()
    parts, arriving = steps.arriving_parts()
    tails = {name: each.reading.completes for name, each in steps.updates.items() if each.reading.completes is not None}
    effect, leaving = steps.effect, steps.leaving_slices()
    kept_events = {(day, run, source) for day, run, source in leaving if (day, source) in keeping_events}
    going = {half.part.file for half in half_lines}
    effect.changes = changes_for(
        head, parts, arriving, leaving, tails=tails, keeping_events=kept_events, except_in=going
    )
    effect.tails, effect.to_split = tails, [half for half in half_lines if not half.has_part_to_itself]
    effect.entries, effect.parking = steps.if_published.changes(), steps.if_held.changes()
    effect.staging = steps.if_staged.changes()
    return effect


def propose(plan: Plan, reports: Iterable[Report]) -> Proposal:
    return Proposal(plan.job.run, replace(plan, reports=()), merge(plan.job.run, [*plan.reports, *reports]))
