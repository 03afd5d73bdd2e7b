"""Works out the ways in which a held sheet can be approved, and what each would do.

Nothing here chooses for the user. Each decision that is open becomes a fork, and every branch is checked against the
lake as `sheet approve` would check it. So the row counts are real, and a command that would be refused is not offered.
"""

import shlex
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from snowfence.lake.keys import sheet_table_key
from snowfence.lake.ledger import Snapshot
from snowfence.sheets.dates import ORDERS
from snowfence.sheets.findings import Choices, Finding, count, listing
from snowfence.sheets.grid import Grid
from snowfence.sheets.marked import marked_copy
from snowfence.sheets.read import read_grids
from snowfence.sheets.submissions import Submission, status_of
from snowfence.sheets.table_rows import type_name
from snowfence.sheets.tables import Mode, Table
from snowfence.sheets.trial import Trial, try_sheet

APPROVABLE = ("waiting", "quarantined", "rolled_back")
_MAX_WAYS = 8  # beyond this, a command takes the first decisions, and then prints the next
_LARGE = 500_000  # cells; a larger file is slow to check, so only its first decision is forked
_STATED_BY = {
    "ambiguous_dates": "date_order",
    "ambiguous_numbers": "decimal",
    "ambiguous_separator": "separator",
    "several_sheets": "sheet",
}
_EXCEPTIONS = {
    "duplicate_rows": "loads every copy",
    "summary_rows": "loads the totals as data, so sums count them twice",
    "already_loaded": "loads those rows a second time",
    "ragged_rows": "loads the short rows, with nulls at their ends",
    "multi_row_header": "loads the extra header as data",
    "multi_row_header:above": "leaves the upper header out",
    "data_as_header": "takes that row for the header, and does not load it",
    "empty_rows": "skips the empty rows",
    "empty_columns": "loads the column as null if it has a header",
    "outside_table": "leaves those cells out",
    "merged_cells": "gives the value to the first of the merged cells, and null to the others",
    "formula_errors": "loads those cells as null",
    "unsaved_formulas": "loads those cells as null",
    "lost_digits": "loads the values without their last digits",
    "collapsed_values": "loads them as numbers, which makes those cells equal",
    "table_schema": "changes the table's columns",
}


class Approval(msgspec.Struct, frozen=True):
    """One way to approve a sheet. `words` are those of its command, after `snowfence`."""

    words: str
    effects: list[str]  # a sentence for each flag
    outcome: str
    rows: int | None  # those that it loads, or None if further decisions would follow


@dataclass
class _Way:
    taken: Choices  # every decision on the way here
    choices: Choices  # those of them that still apply
    mode: Mode | None
    trial: Trial

    @property
    def blocking(self) -> list[Finding]:
        return [finding for finding in self.trial.report.findings if finding.severity != "warning"]


class _Trials:
    """Checks one submission under different choices. Its file is fetched and read once."""

    def __init__(self, head: Snapshot, submission: Submission, original: str) -> None:
        self._head, self._submission, self._data = head, submission, head.lake.store.read(original)
        self._grids: dict[tuple[str | None, str | None], list[Grid]] = {}

    def _read(self, name: str, data: bytes, choices: Choices) -> list[Grid]:
        key = (choices.separator, choices.encoding)
        if key not in self._grids:
            self._grids[key] = read_grids(name, data, choices)
        return self._grids[key]

    def way(self, choices: Choices, mode: Mode | None) -> _Way:
        old = self._submission
        entry = replace(old, choices=old.choices | choices, mode=mode or old.mode)
        trial = try_sheet(self._head, entry, self._data, self._read)
        # One decision can remove the finding that another was about, and naming that one would be refused.
        present = {finding.id for finding in trial.report.excused}
        accept, drop = (tuple(name for name in names if name in present) for names in (choices.accept, choices.drop))
        return _Way(choices, replace(choices, accept=accept, drop=drop), mode, trial)


def _forks(way: _Way) -> list[Choices]:
    """Returns the answers to the next open decision. There are none if no approval can load the sheet."""
    blocking, stated = way.blocking, way.trial.remembered | way.trial.submission.choices
    if way.trial.report.status == "returned":
        return []
    for finding in blocking:
        if finding.readings and not getattr(stated, name := _STATED_BY[finding.check]):
            readings = ("\t" if name == "separator" and one == "tab" else one for one in finding.readings)
            return [msgspec.convert({name: reading}, Choices) for reading in readings]
    for finding in blocking:
        if finding.removable and finding.check != "empty_rows":  # an empty row is skipped either way
            return [Choices(drop=(finding.id,)), Choices(accept=(finding.id,))]
    for finding in blocking:
        if finding.check == "collapsed_values":
            return [Choices(text=(finding.scope,)), Choices(accept=(finding.id,))]
    if all(finding.excusable for finding in blocking):
        return [Choices(accept=tuple(finding.id for finding in blocking))]
    return []


def _exception(way: _Way, finding: Finding) -> str:
    report = way.trial.report
    if effect := _EXCEPTIONS.get(finding.id) or _EXCEPTIONS.get(finding.check):
        return effect
    if finding.scope not in report.columns:
        return "loads the sheet as it is"
    kind = type_name(report.values[report.columns.index(finding.scope)].type)
    return f"loads the whole column {finding.scope} as {kind}"


def _flags(way: _Way) -> Iterator[tuple[list[str], str]]:
    """Yields the words of each flag, and what it does."""
    choices, report = way.choices, way.trial.report
    if choices.separator:
        yield ["--separator", choices.separator.replace("\t", "tab")], f"gives {count(len(report.columns), 'column')}"
    if choices.sheet:
        yield ["--sheet", choices.sheet], "takes that sheet alone"
    if choices.date_order:
        yield ["--date-order", choices.date_order], f"reads dates {ORDERS[choices.date_order]}"
    if choices.decimal:
        thousand = "1,234" if choices.decimal == "point" else "1.234"
        yield ["--decimal", choices.decimal], f"reads {thousand} as 1234"
    for column in choices.text:
        yield ["--text", column], "loads that column as text, as it is written"
    for finding in {finding.id: finding for finding in report.excused}.values():
        if finding.id in choices.drop:
            yield ["--drop", finding.id], f"leaves out {count(report.dropped.get(finding.id, 0), 'row')}"
        elif finding.id in choices.accept:
            yield ["--except", finding.id], _exception(way, finding)


def _outcome(way: _Way) -> str:
    trial, rows = way.trial, count(len(way.trial.report.row_numbers), "row")
    if trial.table is None:
        load = f"creates {trial.submission.table}"
    else:
        verb = "appends to" if trial.mode == "append" else "replaces"
        load = f"{verb} the {count(trial.table.rows, 'row')} of {trial.submission.table}"
    if way.blocking:
        rest = listing(dict.fromkeys(finding.id for finding in way.blocking))
        return f"Loads nothing yet, and asks next about {rest}. The load then {load}."
    return f"Loads {rows}, and {load}."


def _describe(way: _Way) -> Approval:
    flags = list(_flags(way))
    words = ["sheet", "approve", way.trial.submission.id, *(word for flag, _ in flags for word in flag)]
    if way.mode:
        words += ["--mode", way.mode]
    if way.choices.accept or way.choices.drop:
        words += ["--why", "TEXT"]
    effects = [f"{shlex.join(flag)} {effect}." for flag, effect in flags]
    return Approval(
        shlex.join(words), effects, _outcome(way), None if way.blocking else len(way.trial.report.row_numbers)
    )


def _modes(head: Snapshot, submission: Submission) -> list[Mode | None]:
    """Returns the modes that a command can state. A table that has come to be since the submission may need one."""
    table = head.get(sheet_table_key(submission.table), Table)
    if table is None or submission.mode:
        return [None]
    # The table's own mode is spelled out, since another load could change it before the command is run.
    return [table.mode] if table.mode else ["append", "replace"]


def approvals(head: Snapshot, submission: Submission) -> list[Approval]:
    """Returns the ways to approve a submission in the state `head`. There are none if no approval can load it."""
    if submission.original is None or status_of(head, submission) not in APPROVABLE:
        return []
    trials = _Trials(head, submission, submission.original)
    pending = deque(trials.way(Choices(), mode) for mode in _modes(head, submission))
    checked, ways = pending[0].trial.checked, list[Approval]()
    is_large = checked is not None and sum(grid.kinds.size for grid in checked.grids) > _LARGE
    while pending:
        way = pending.popleft()
        forks = _forks(way) if way.blocking else []
        too_many = len(ways) + len(pending) + len(forks) > _MAX_WAYS or is_large
        has_decided = way.choices != Choices()
        if not way.blocking or (len(forks) > 1 and too_many and has_decided):
            ways.append(_describe(way))
        else:
            pending.extend(trials.way(way.taken | fork, way.mode) for fork in forks)
    return ways


def redacted_copy(head: Snapshot, submission: Submission) -> bytes | None:
    """Returns the marked copy with its values hidden, or None if the file cannot be read."""
    if submission.original is None:
        return None
    mode = _modes(head, submission)[0]
    checked = _Trials(head, submission, submission.original).way(Choices(), mode).trial.checked
    return marked_copy(checked.grids, checked.reports, raw=False) if checked else None
