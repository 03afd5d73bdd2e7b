"""One check of a submission against a state of the lake, and the ledger entries that follow from it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from snowfence.lake.entries import Breach, Run, new_id
from snowfence.lake.keys import run_key, sheet_table_key, submissions_of
from snowfence.lake.ledger import Snapshot
from snowfence.lake.writing import write_parquet
from snowfence.model.errors import UsageError
from snowfence.sheets.check import Checked, Reader, Report, check_file
from snowfence.sheets.findings import Change, Choices, Finding, count, listing
from snowfence.sheets.fit import check_overlap, fit_columns
from snowfence.sheets.grid import Misstated, Unreadable
from snowfence.sheets.marked import marked_copy
from snowfence.sheets.read import read_grids
from snowfence.sheets.submissions import Result, Submission
from snowfence.sheets.table_rows import read_rows
from snowfence.sheets.tables import Load, Mode, Table


@dataclass
class Trial:
    head: Snapshot
    submission: Submission
    table: Table | None
    mode: Mode | None
    report: Report
    checked: Checked | None
    columns: dict[str, str]

    @property
    def remembered(self) -> Choices:
        return self.table.remembered if self.table and not self.submission.fresh else Choices()

    def entries(self, *, approved: bool, must_approve: bool = False) -> dict[str, Any]:
        """Loads the sheet if nothing stands in the way, and otherwise holds it."""
        report, store = self.report, self.head.lake.store
        verdict = report.status
        if verdict == "passed" and not approved and (report.findings or must_approve):
            verdict = "waiting"
        stem, marked = f"sheets/{self.submission.id}/{new_id()}", None
        if verdict != "passed" and report.findings and self.checked:
            store.put(marked := f"{stem}-marked.xlsx", marked_copy(self.checked.grids, self.checked.reports))
        result = Result(report.findings, report.excused, report.changes, self.columns)
        store.put(f"{stem}.json", msgspec.json.encode(result))
        entry = replace(
            self.submission,
            result=f"{stem}.json",
            marked=marked,
            verdict=verdict,
            sheet=report.sheet or None,
            rows=len(report.row_numbers),
            mode=self.mode,
        )
        run = Run(entry.id, "sheet", "held", finished=datetime.now(UTC), sources=1)
        entries: dict[str, Any] = {
            entry.key: entry,
            f"{submissions_of(entry.table, entry.digest)}/{entry.id}": entry.id,
        }
        if verdict != "passed":
            reason = f"The sheet for {entry.table} is {verdict}. `snowfence sheet show {entry.id}` says why."
            return entries | {run_key(entry.id): replace(run, breaches=(Breach("sheet", reason, None),))}
        note = f"Loaded {count(entry.rows, 'row')} into {entry.table}."
        run = replace(run, status="published", commit=self.head.number + 1, notes=(note,))
        return entries | {run_key(entry.id): run, sheet_table_key(entry.table): self._load(f"{stem}.parquet")}

    def _load(self, file: str) -> Table:
        report, entry, size = self.report, self.submission, len(self.report.row_numbers)
        lineage = {"_run_id": entry.id, "_source": entry.source, "_sheet": report.sheet}
        columns = dict(zip(report.columns, report.values, strict=True))
        columns |= {name: pa.repeat(value, size) for name, value in lineage.items()} | {"_row": report.row_numbers}
        write_parquet(self.head.lake.store, file, pa.table(columns))
        kept = self.table.loads if self.table and self.mode == "append" else ()
        loads = (*kept, Load(entry.id, file, size))
        return Table(tuple(self.columns.items()), loads, self.mode, self.remembered | entry.remember)


def _one_report(checked: Checked) -> Report:
    if len(checked.reports) > 1:
        names = listing((f'"{report.sheet}"' for report in checked.reports), 30)
        message = f"The workbook has content on the sheets {names}. Send only one, or say which to load (--sheet)."
        sheets = tuple(report.sheet for report in checked.reports)
        return Report("", [Finding("several_sheets", [], message, settled=False, readings=sheets)])
    [report] = checked.reports
    if others := checked.unchosen + checked.empty:
        report.changes.append(Change("sheets", [], f"Sheets that are not loaded: {listing(others, len(others))}."))
    return report


def try_sheet(head: Snapshot, submission: Submission, data: bytes | Unreadable, read: Reader = read_grids) -> Trial:
    """Checks a submission against its table, and stores nothing.

    Args:
        head: The state of the lake.
        submission: The file's table, and what has been stated and decided about it.
        data: The file's bytes, or the reason why they were not read.
        read: Reads the file's sheets, as for `check_file`.
    """
    table = head.get(sheet_table_key(submission.table), Table)
    mode = submission.mode or (table.mode if table else None)
    if table and mode is None:
        raise UsageError(
            f"The table {submission.table} already has {count(table.rows, 'row')}. "
            f"Say what {submission.file} does to them: --mode replace or --mode append."
        )
    trial = Trial(head, submission, table, mode, Report(""), None, {})
    choices, append = trial.remembered | submission.choices, mode == "append"
    try:
        if isinstance(data, Unreadable):
            raise data
        trial.checked = check_file(submission.file, data, choices, read)
    except Unreadable as error:
        if isinstance(error, Misstated) and (submission.choices.sheet or submission.choices.header_row):
            raise UsageError(f"{submission.source} {error}") from None
        trial.report.findings.append(Finding("unreadable", [], f"The file {error}"))
        return trial
    trial.report = report = _one_report(trial.checked)
    if report.values and report.status != "returned":
        # A column with an open finding has no settled type yet, so it would only seem not to fit.
        against = table if report.status == "passed" and (append or not submission.fresh) else None
        trial.columns = fit_columns(report, against, choices, append=append)
        if table and append and report.status == "passed":
            wider = replace(table, columns=tuple(trial.columns.items()))
            check_overlap(report, read_rows(head.lake.store, wider), choices)
    return trial
