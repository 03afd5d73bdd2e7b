"""Judges a proposal and commits the verdict, and does so again whenever another writer commits first.

A verdict is a function of the proposal and the head. Nothing that was decided on an earlier head is kept, but for
settled changes whose inputs are the same.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol, runtime_checkable

from msgspec.structs import replace

from snowfence.columns.admission import evolve_run
from snowfence.columns.model import column_settings
from snowfence.commit.gates import Evidence, check_gates
from snowfence.commit.half_lines import HalfLine, find_half_line, split_off
from snowfence.commit.obeying import LateErasure, refuse_during_erasure
from snowfence.commit.proposal import (
    Cell,
    Effect,
    Proposal,
    effect_of,
    proposal_name,
    with_current_files,
    with_parts,
    within_retention,
)
from snowfence.commit.protections import Review, accepts_a_change, review_run
from snowfence.commit.settle import Loss, Settled, settle_each
from snowfence.ingest.plan import PublishOptions
from snowfence.ingest.reports import largest
from snowfence.lake.changes import Change
from snowfence.lake.entries import EVENT_KINDS, Breach, Counts, Run, Status, total
from snowfence.lake.keys import COLUMNS_KEY, proposal_key, run_key
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.parking import with_parking_counts
from snowfence.lake.stripping import stripped_in_time
from snowfence.model.settings import Settings

HELD_SHARE = "-held"  # ends the id of the sources that per-source gates held back from a run
GONE = "gone from storage; their rows stay as they are"
OVERTAKEN = "changed, and read by another job, after this one read them; their rows stay as they are"
MOST_LISTED = 100  # breaches and causes that a run's entry keeps

Check = Callable[[Evidence], Iterable[Breach]]
"""A gate that needs more than the lake, such as BigQuery or the monitor."""


@runtime_checkable
class Listener(Protocol):
    """A check that also hears the verdict once it is committed, and again on a retry. It must not raise."""

    def committed(self, lake: Lake, run: Run) -> None: ...


@dataclass
class Verdict:
    basis: int  # the commit that it was reached on
    run: Run
    changes: dict[str, Any]
    to_split: Sequence[HalfLine] = ()  # if there are any, it changes nothing, and must be reached again after that


def touched_by(results: Iterable[Settled]) -> tuple[int, int] | None:
    """Returns the first and last collector time of the files of events that change, also by hiding a retry."""
    spans = [span for result in results for span in result.touched]
    return (min(start for start, _ in spans), max(stop for _, stop in spans)) if spans else None


def _losses(results: Iterable[Settled], reread: set[Cell]) -> dict[Cell, Loss]:
    """Adds up the losses. Where every record was read again, a failure whose key vanishes has a new outcome."""
    losses: dict[Cell, Loss] = {}
    for result in results:
        for cell, loss in result.losses.items():  # a day's records with no time are settled apart
            if cell in reread:
                loss = replace(loss, others=0, example=loss.example if loss.events else "")
            losses[cell] = losses[cell] + loss if cell in losses else loss
    return losses


def _counts(results: Iterable[Settled]) -> tuple[dict[Cell, Counts], dict[str, Counts]]:
    """Returns the outcomes that a run brings, by day and source, and by day."""
    cells: dict[Cell, Counts] = defaultdict(Counts)
    days: dict[str, Counts] = defaultdict(Counts)
    for result in results:
        for (day, source), found in result.counts.items():
            cells[day, source] += found
            days[day] += found
    return dict(cells), dict(sorted(days.items()))


class _Judged(NamedTuple):
    proposal: Proposal
    run: Run
    effect: Effect
    breaches: list[Breach]  # those that no flag lets through


@dataclass
class Publisher:
    lake: Lake
    operation: str  # the proposal's own run, or a promotion
    proposal: Proposal
    terms: PublishOptions
    settings: Settings
    checks: Sequence[Check] = ()
    settled: dict[str, Settled] = field(default_factory=dict)  # by digest, so a rebase settles only what moved
    late_erasure: LateErasure = field(default_factory=LateErasure)

    @property
    def _promoting(self) -> bool:
        return self.operation != self.proposal.run

    def _settle(self, changes: Sequence[Change]) -> list[Settled]:
        digests = [change.digest for change in changes]
        new = {digest: change for digest, change in zip(digests, changes, strict=True) if digest not in self.settled}
        self.settled |= zip(new, settle_each(self.lake.store, self.operation, list(new.values())), strict=True)
        return [self.settled[digest] for digest in digests]

    def _settled_effect(self, head: Snapshot, proposal: Proposal) -> tuple[Effect, list[Settled]]:
        """Returns the effect and its settled changes.

        To replace a half line, a run reads that day of the log again. If earlier events fail this time, because a
        schema or a rule has changed, they stay as they were loaded: appending to a log must not cost an event.
        """
        effect = effect_of(head, proposal)
        results = self._settle(effect.changes)
        keeping_events, half_lines = set[Cell](), list[HalfLine]()
        for (day, source), loss in _losses(results, effect.reread).items():
            if loss.events and (day, source) in effect.appended:
                # A half line that loaded as an event cannot stay, since the whole line would then count twice.
                tail = effect.tails.get(source) if loss.vanished_events else None
                found = [] if tail is None else find_half_line(head, day, source, tail)
                if loss.vanished_events == sum(len(half.rows) for half in found):
                    keeping_events.add((day, source))
                    half_lines += found
        if keeping_events:
            effect = effect_of(head, proposal, keeping_events, half_lines)
            results = self._settle(effect.changes)
        return effect, results

    def _add_columns(self, head: Snapshot, proposal: Proposal, effect: Effect) -> list[str]:
        """Adds the columns that the run's events need to its entries, and returns notes on them."""
        if not effect.changes or not any(part.kind in EVENT_KINDS for part in proposal.report.parts):
            return []
        pins = self.lake.pins(proposal.plan.job.run)
        model, findings = evolve_run(head.columns, pins, column_settings(self.settings))
        if model != head.columns:
            effect.entries[COLUMNS_KEY] = model
        # A schema that is both an event and an entity has each finding twice.
        return list(dict.fromkeys(f"{finding.schema}: {finding.message}" for finding in findings))

    def weigh(self, head: Snapshot, proposal: Proposal) -> tuple[Run, Effect, Evidence]:
        """Returns the run as it would be if it were published now. Its effect's entries are then the whole change."""
        plan, report = proposal.plan, proposal.report
        effect, results = self._settled_effect(head, proposal)
        for result in results:
            effect.entries |= result.parts
        (counts, days), losses = _counts(results), _losses(results, effect.reread)
        unfinished = [log.location for log in plan.logs if report.reads[log.uri].waiting]
        notes = [
            *plan.notes,
            *(f"The last line of {uri} is unfinished, and waits." for uri in unfinished),
            *self._add_columns(head, proposal, effect),
        ]
        if effect.too_old:
            first_day = head.expiry.events_before
            notes.append(f"Records left out, since the days before {first_day} have expired: {effect.too_old:,}.")
        left_out = {GONE: effect.expired, OVERTAKEN: effect.overtaken}
        run = Run(
            proposal.run,
            plan.job.kind,
            "published",
            finished=datetime.now(UTC),
            window=plan.job.window,
            sources=len(effect.sources),
            counts=total(days.values()) + report.repeats,
            days=days,
            stages=report.stages,
            causes=largest(report.causes, MOST_LISTED),
            gained=sum(result.gained for result in results),
            lost=sum(loss.events for loss in losses.values()),
            touched=touched_by(results),
            skipped=plan.skipped | {reason: count for reason, count in left_out.items() if count},
            notes=tuple(notes[:MOST_LISTED]),
        )
        parts = [part for written in report.parts if (part := effect.entries.get(written.key))]
        after = head.after(effect.entries)
        return run, effect, Evidence(head, after, proposal, self.terms, parts, counts, losses, effect.entries)

    def _review_protections(self, head: Snapshot, proposal: Proposal) -> Review:
        if proposal.plan.idle and not accepts_a_change(self.terms.overrides):
            return Review()  # it has made no rows, and has pinned nothing
        return review_run(head, proposal.plan.job.run, self.terms.overrides)

    def _judge(self, head: Snapshot, proposal: Proposal) -> _Judged:
        run, effect, evidence = self.weigh(head, proposal)
        review = self._review_protections(head, proposal)
        if not self.terms.stage:
            effect.entries |= review.entries
        breaches = [
            *review.breaches,
            *check_gates(evidence),
            *(breach for check in self.checks for breach in check(evidence)),
        ]
        standing = [breach for breach in breaches if breach.override not in self.terms.overrides]
        overridden = [*review.overridden, *(breach for breach in breaches if breach not in standing)]
        earlier = head.run(proposal.run) if self._promoting else None
        run = replace(
            run,
            breaches=tuple(standing[:MOST_LISTED]),
            overridden=tuple(overridden[:MOST_LISTED]),
            held_for=(earlier.held_for or earlier.breaches) if earlier and earlier.status != "staged" else (),
            notes=(*run.notes, *review.notes),
        )
        return _Judged(proposal, run, effect, standing)

    def rehearse(self, head: Snapshot) -> tuple[Run, Snapshot]:
        """Returns the run as its gates find it now, and the lake as it would be with it. It commits nothing."""
        judged = self._judge(head, within_retention(head, self.proposal))
        return judged.run, head.after(judged.effect.entries)

    def _split_by_source(self, head: Snapshot, whole: _Judged) -> tuple[_Judged, _Judged] | None:
        """Under per-source gates, returns the share of a run that passes and the share that is held, if it has both."""
        proposal, stopped = whole.proposal, frozenset(breach.source or "" for breach in whole.breaches)
        may_split = self.terms.gates.scope == "source" and not self.terms.stage and not self._promoting
        if not (may_split and stopped and stopped < whole.effect.sources):
            return None
        passing = self._judge(head, replace(proposal, without=stopped))
        if passing.breaches:
            return None
        held = replace(proposal, run=proposal.run + HELD_SHARE, without=frozenset(proposal.report.reads) - stopped)
        run, effect, _ = self.weigh(head, held)
        return (
            passing._replace(run=replace(passing.run, held_back=held.run)),
            _Judged(held, replace(run, breaches=whole.run.breaches), effect, whole.breaches),
        )

    def _status(self, judged: _Judged) -> Status:
        has_news = judged.proposal.plan.job.kind == "run" and judged.effect.news
        if not judged.breaches and not judged.effect.changes and not has_news:
            return "unchanged"
        if self.terms.stage:
            return "staged"
        return "held" if judged.breaches else "published"

    def _entries(self, head: Snapshot, judged: _Judged, status: Status) -> dict[str, Any]:
        effect = judged.effect
        entries = {"held": effect.parking, "staged": effect.staging}.get(status, effect.entries)
        run = replace(judged.run, status=status, commit=head.number + 1 if status == "published" else None)
        # A promotion writes no proposal again: `gc` may be deleting any file of a run that has ended.
        name = head.get(proposal_key(run.run), str) or judged.proposal.save(self.lake)
        return entries | {run_key(run.run): run, proposal_key(run.run): name}

    def decide(self, head: Snapshot) -> Verdict:
        """Returns what becomes of the proposal on the lake at `head`, and the changes that commit it."""
        if self._promoting:
            if (now := head.run(self.proposal.run)) and now.status == "published":
                return Verdict(head.number, replace(now, status="unchanged", commit=None), {})
            proposal_name(head, self.proposal.run)  # `gc` may have taken its files since it was loaded
            refuse_during_erasure(head)
            proposal = with_current_files(head, self.proposal)
        else:
            proposal = self.late_erasure.apply(head, self.settings, self.proposal)
        proposal = with_parts(proposal, stripped_in_time(head, self.operation, proposal.report.parts))
        judged, changes = self._judge(head, within_retention(head, proposal)), {}
        if judged.effect.to_split:
            return Verdict(head.number, judged.run, {}, judged.effect.to_split)
        earlier = head.run(self.proposal.run) if self._promoting else None
        if earlier and earlier.status == "superseded" and not judged.effect.changes:
            return Verdict(head.number, Run(earlier.run, earlier.kind, "unchanged"), {})
        if shares := self._split_by_source(head, judged):
            judged, changes = shares[0], self._entries(head, shares[1], "held")
        status = self._status(judged)
        if status == "unchanged" and self.proposal.plan.idle and not judged.effect.entries and not self._promoting:
            return Verdict(head.number, replace(judged.run, status=status), {})
        changes |= self._entries(head, judged, status)
        run = changes[run_key(judged.run.run)]
        if self._promoting:
            changes[run_key(self.operation)] = Run(self.operation, "promote", status, run.commit, run.finished, run.run)
        return Verdict(head.number, run, with_parking_counts(head, changes))

    def publish(self, verdict: Verdict | None = None) -> Run:
        """Commits the verdict, or a new one if the lake has moved. Doing it twice changes nothing."""

        def build(head: Snapshot) -> dict[str, Any]:
            nonlocal verdict
            if verdict is None or verdict.basis != head.number:
                verdict = self.decide(head)
            return verdict.changes

        head = self.lake.commit(self.operation, build)
        while verdict and verdict.to_split and not head.run(self.operation):
            split_off(self.lake, verdict.to_split[0])
            head = self.lake.commit(self.operation, build)
        if head.run(self.operation):
            run = head.find_run(self.proposal.run)
            if not self._promoting:
                self.late_erasure.clean_up(head, self.settings, self.proposal)
            for check in self.checks:
                if isinstance(check, Listener):
                    check.committed(self.lake, run)
            return run
        assert verdict
        return verdict.run
