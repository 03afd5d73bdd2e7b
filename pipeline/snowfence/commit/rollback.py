"""Undoes one run, whatever has been committed since, unless later runs built on it.

The slices that the run added leave, and those that it replaced come back. What the ledger has learned about the logs
stays, since that is still true. The run's records are parked, so that the next `run` does not load them again.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from snowfence.commit.obeying import refuse_during_erasure
from snowfence.commit.protections import protections_after_rollback
from snowfence.commit.publish import touched_by
from snowfence.commit.settle import settle_each
from snowfence.ingest.locating import locate
from snowfence.lake.changes import SliceId, changes_for, live_slices, slice_id
from snowfence.lake.entries import EVENT_KINDS, Parked, Part, Run, Slice, Source
from snowfence.lake.keys import (
    CHANGE_LOG,
    COLUMNS_KEY,
    FILES,
    FIRST_RECORDS,
    HORIZON_KEY,
    PARKED_SOURCES,
    PARKING_RUNS,
    PARKS,
    PARTS,
    PROPOSALS,
    PROTECTIONS_KEY,
    REPLACEMENTS,
    RUN_ENTRIES,
    RUN_ORDER,
    SHEET_ENTRIES,
    SOURCES,
    run_key,
    source_key,
)
from snowfence.lake.ledger import Snapshot
from snowfence.lake.parking import all_parks, with_parking_counts
from snowfence.lake.ranges import Ranges, below, subtract, union
from snowfence.lake.sources import Log, LogEdits
from snowfence.model.days import Window
from snowfence.model.errors import SnowfenceError, UsageError

# Keys that are undone in a way of their own, or that record history and so stay.
_SPECIAL = (
    *PARTS,
    SOURCES,
    FILES,
    FIRST_RECORDS,
    PARKS,
    PARKING_RUNS,
    PARKED_SOURCES,
    RUN_ENTRIES,
    RUN_ORDER,
    CHANGE_LOG,
    PROPOSALS,
    SHEET_ENTRIES,
    COLUMNS_KEY,
    HORIZON_KEY,
    PROTECTIONS_KEY,
    REPLACEMENTS,
)


def _refuse(run: Run, later: Iterable[str]) -> SnowfenceError:
    names = ", ".join(sorted(set(later), reverse=True))
    return SnowfenceError(
        f"Run {run.run} cannot be rolled back, since later runs built on it. Roll those back first: {names}."
    )


def _writers(head: Snapshot, since: int, keys: set[str]) -> list[str]:
    """Returns the runs after a commit that changed any of the keys, and still stand."""
    later = [run for run in head.runs() if run.status == "published" and (run.commit or 0) > since and not run.target]
    at = head.lake.at
    return [
        run.run
        for run in later
        if run.commit and any(at(run.commit).tree.get(k) != at(run.commit - 1).tree.get(k) for k in keys)
    ]


Cells = dict[tuple[str, str], dict[str, Slice]]
"""Live slices by day and source, and then by run."""


def _cells(snapshot: Snapshot, wanted: set[tuple[str, str]]) -> Cells:
    cells: Cells = {cell: {} for cell in wanted}
    for day in sorted({day for day, _ in wanted}):
        for piece in (piece for part in snapshot.parts(window=Window(day, day)) for piece in part.slices):
            if piece.live and (day, piece.source) in wanted:
                cells[day, piece.source][piece.run] = piece
    return cells


@dataclass(frozen=True)
class _Published:
    """What a run's commit did to the lake's slices."""

    run: Run
    before: Snapshot
    after: Snapshot
    old_parts: list[Part]  # those from which it retired a slice, as they were
    added: Cells
    retired: Cells
    with_failures: set[tuple[str, str]]  # the days and sources in which it added or retired failures

    @property
    def cells(self) -> set[tuple[str, str]]:
        return self.added.keys() | self.retired.keys()


def _ids(cells: Cells) -> set[SliceId]:
    return {(day, run, source) for (day, source), slices in cells.items() for run in slices}


def _only_in(part: Part | None, other: Part | None) -> dict[SliceId, Slice]:
    """Returns the slices that are live in one entry of a part, and not in the other."""
    if part is None:
        return {}
    own = live_slices([part]) - live_slices([other] if other else [])
    return {slice_id(part, piece): piece for piece in part.slices if slice_id(part, piece) in own}


def _by_cell(slices: Iterable[dict[SliceId, Slice]]) -> Cells:
    cells: Cells = {}
    for each in slices:
        for (day, run, source), piece in each.items():
            cells.setdefault((day, source), {})[run] = piece
    return cells


def _published(head: Snapshot, run: Run, commit: int) -> _Published:
    """It goes part by part, since a run may have retired a slice's failures and kept its events."""
    before, after = head.earlier(commit - 1), head.earlier(commit)
    pairs = [(old, new) for _, old, new in before.diff(after, PARTS, Part)]
    added, retired = _by_cell(_only_in(new, old) for old, new in pairs), _by_cell(_only_in(*pair) for pair in pairs)
    old_parts = [old for old, new in pairs if old and _only_in(old, new)]
    failures = live_slices(part for pair in pairs for part in pair if part and part.kind == "failures")
    with_failures = {(day, source) for day, _, source in failures & (_ids(added) | _ids(retired))}
    return _Published(run, before, after, old_parts, added, retired, with_failures)


def _check_nothing_built_on(head: Snapshot, done: _Published, now: Cells) -> None:
    """Later lines of the same log are no obstacle. A later backfill of it is, and a recovery of the run's failures."""
    then = _cells(done.after, done.cells)
    replaced = {cell for cell, slices in done.added.items() if not slices.keys() <= now[cell].keys()}
    later = set()
    for cell, slices in now.items():
        for name in slices.keys() - then[cell].keys():
            kind = head.find_run(name).kind
            if kind == "backfill" or cell in replaced or (kind == "recover" and cell in done.with_failures):
                later.add(name)
    if later or replaced:
        sources = {source_key(source) for _, source in replaced}
        raise _refuse(done.run, later or _writers(head, done.after.number, sources))


def _rows_fit_content(was: Source | None, became: Source, now: Source, day: str) -> bool:
    """Returns whether the rows that a day had before the run came from the content that the log has now."""
    if was is None or day in was.stale or (was.edition, was.revision) != (now.edition, now.revision):
        return False
    return became.fingerprint is not None or was.version == became.version  # format 1 cannot tell growth from change


def _undo_day(log: Log, done: _Published, day: str, live: dict[str, Slice]) -> tuple[Log, Ranges]:
    """Returns the log with one day's rows as they were, and the records that the run had taken of that day."""
    was, became, now = done.before.source(log.name), done.after.source(log.name) or log.source, log.source
    added, back = done.added.get((day, log.name), {}), list(done.retired.get((day, log.name), {}).values())
    own = next(iter(added.values()), None)
    was_ceded = bool(was and day in was.ceded)
    log = log.with_source(ceded=tuple(sorted({*now.ceded, day} if was_ceded else set(now.ceded) - {day})))
    if day in became.ceded and not own:
        return log, ()
    taken = own.records if own and own.records else below(became.end(day))
    if became.edition != now.edition:
        taken = ()  # the numbers mean other records now
    staying = [piece for run, piece in live.items() if run not in added]
    if back and not _rows_fit_content(was, became, now, day):
        log = log.with_source(stale=tuple(sorted({*now.stale, day})))
        return log.with_loaded({day: subtract(now.loaded(day), taken)}), taken
    kept = [] if day in now.stale else [piece.records for piece in (*staying, *back) if piece.edition == now.edition]
    if was and _rows_fit_content(was, became, now, day) and (was_ceded or any(not piece.records for piece in back)):
        kept.append(was.loaded(day))
    return log.with_loaded({day: union(subtract(now.loaded(day), taken), *kept)}), taken


def _undo_logs(head: Snapshot, done: _Published, now: Cells) -> dict[str, Any]:
    edits, days = LogEdits(head), defaultdict(list)
    for day, source in sorted(done.cells):
        days[source].append(day)
    for name in days:
        log, taken = edits.get(name), {}
        assert log
        for day in days[name]:
            log, taken[day] = _undo_day(log, done, day, now[day, name])
        if records := {day: ranges for day, ranges in taken.items() if ranges}:
            log = log.with_park(Parked(done.run.run, tuple(records), records=records))
        edits.put(log)
    return edits.changes()


def _undo_rows(head: Snapshot, done: _Published, operation: str) -> dict[str, Any]:
    changes = changes_for(head, done.old_parts, _ids(done.retired), _ids(done.added))
    results = list(settle_each(head.lake.store, operation, changes))
    undone = Run(
        operation,
        "rollback",
        "published",
        head.number + 1,
        datetime.now(UTC),
        done.run.run,
        gained=sum(result.gained for result in results),
        # Not every key that leaves was an event that showed, and a retry may take the place of one that was.
        lost=max(0, sum(result.gained - result.growth for result in results)),
        touched=touched_by(results),
    )
    return {key: part for result in results for key, part in result.parts.items()} | {run_key(operation): undone}


def _undo_other_keys(head: Snapshot, done: _Published) -> dict[str, Any]:
    changed = [each for each in done.before.tree.diff(done.after.tree) if not each[0].startswith(_SPECIAL)]
    if moved := {key for key, _, new in changed if head.tree.get(key) != new}:
        raise _refuse(done.run, _writers(head, done.after.number, moved))
    return {key: old for key, old, _ in changed}


def _discard(head: Snapshot, run: Run, operation: str) -> dict[str, Any]:
    """Discarding a backfill gives up only the reprocessing. The records of any other run stay parked."""
    edits = LogEdits(head)
    logs = list(filter(None, (edits.get(name) for name, parked in all_parks(head) if parked.run == run.run)))
    for log, where in zip(logs, locate(head, logs), strict=True):
        parked = log.parks[run.run]
        if where.holder is None or (run.kind == "backfill" and not parked.damaged):
            edits.put(log.without_parks(lambda each: each.run == run.run))
        else:
            edits.put(log.with_park(replace(parked, held=False)))
    discard = Run(operation, "rollback", "unchanged", None, datetime.now(UTC), run.run)
    return edits.changes() | {run_key(run.run): replace(run, status="discarded"), run_key(operation): discard}


def _checked(head: Snapshot, run: Run, commit: int) -> tuple[_Published, dict[str, Any], Cells]:
    """Returns what a run did, the changes that undo its other keys, and its cells now. It raises if it must stay."""
    if commit <= head.horizon.commit:
        raise SnowfenceError(
            f"`gc` has removed the state before run {run.run}. Use `snowfence backfill` to replace its rows."
        )
    done = _published(head, run, commit)
    changes, now = _undo_other_keys(head, done), _cells(head, done.cells)
    _check_nothing_built_on(head, done, now)
    return done, changes, now


def obstacle_to_undoing(head: Snapshot, run: Run) -> str | None:
    """Returns why a published job cannot be rolled back, if it cannot."""
    try:
        done, _, _ = _checked(head, run, run.commit or 0)
        refuse_during_erasure(head)
        of_events = live_slices(part for part in done.old_parts if part.kind in EVENT_KINDS)
        revived = sorted({name for _, name, _ in of_events & _ids(done.retired)})
        protections_after_rollback(head, run, revived, accept_change=False)
    except SnowfenceError as error:
        return str(error)
    return None


def undo(head: Snapshot, name: str, operation: str) -> dict[str, Any]:
    """Returns the changes that roll a published run back, or discard a staged or held one. It may need none.

    Args:
        head: The lake.
        name: The run to undo.
        operation: The id of the rollback.
    """
    run = head.find_run(name)
    if run.target or run.kind in ("gc", "compact", "repair", "forget", "retention"):
        remedy = {
            "promote": f"Roll back {run.target}.",
            "rollback": f"`snowfence promote {run.target}` publishes that run again.",
            "forget": "What it erased is gone. `snowfence forget --returned` lets a person's later events in.",
            "retention": "What has expired is gone.",
        }
        raise UsageError(
            f"{run.run} is a {run.kind}, which is not rolled back. {remedy.get(run.kind, 'It changed no row.')}"
        )
    if run.status in ("staged", "held"):
        return with_parking_counts(head, _discard(head, run, operation))
    if run.status != "published" or run.commit is None:
        return {}
    done, changes, now = _checked(head, run, run.commit)
    if run.kind != "recover":
        changes |= _undo_logs(head, done, now)
    changes |= _undo_rows(head, done, operation)
    return with_parking_counts(head, changes | {run_key(run.run): replace(run, status="rolled_back")})
