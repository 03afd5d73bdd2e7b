"""The last check: whether a cleaned sheet fits the table that it is meant for."""

import numpy as np
import pyarrow as pa

from snowfence.sheets.check import Report
from snowfence.sheets.findings import Change, Choices, Finding, count, named
from snowfence.sheets.grid import box_name, parse_box
from snowfence.sheets.rows import duplicates
from snowfence.sheets.table_rows import TYPES, type_name
from snowfence.sheets.tables import Table

_WIDER = {("integer", "number"), ("date", "datetime")}  # the second holds every value of the first
_NOUNS = {"text": "text", "integer": "numbers", "number": "numbers", "boolean": "true or false"}


def _noun(kind: str) -> str:
    return _NOUNS.get(kind, "dates")


def fit_columns(report: Report, table: Table | None, choices: Choices, *, append: bool) -> dict[str, str]:
    """Returns the table's columns after the load. The report gains findings, and its values take those types."""
    held = dict(table.columns) if table else {}
    columns = dict(held)
    for name in [name for name in held if name not in report.columns]:
        message = f"The table has a column {name}, which this sheet lacks. Add it, under its usual header."
        report.add(Finding("table_schema", [_row_name(report, None)], message, name), choices)
        if not append:
            del columns[name]
    for at, (name, cell) in enumerate(zip(report.columns, report.header_cells, strict=True)):
        values = report.values[at]
        own = type_name(values.type)
        columns[name] = kind = held.get(name, own)
        if table and name not in held:
            message = f"The table has no column {name}. Correct the header if it is misspelled, or remove the column."
            report.add(Finding("table_schema", [cell], message, name), choices)
        elif values.null_count == len(values):
            values = pa.nulls(len(values))
        elif (kind, own) in _WIDER:
            columns[name] = own
            report.changes.append(Change("type", [cell], f"The table's column {name} changes from {kind} to {own}."))
        elif kind == "text" and own != "text":
            values = report.written[at]
            report.changes.append(Change("type", [cell], f"The table holds {name} as text, so it loads as written."))
        elif kind != own and (own, kind) not in _WIDER:
            message = f"The table's column {name} holds {_noun(kind)}, but this sheet has {_noun(own)} there."
            report.add(Finding("table_schema", [cell], message, name, settled=not append), choices)
            columns[name] = own
        report.values[at] = values.cast(TYPES[columns[name]])
    return columns


def _row_name(report: Report, number: int | None) -> str:
    """Returns a row of the sheet's table, by default its header."""
    (top, left, _, _), (_, right, _, _) = parse_box(report.header_cells[0]), parse_box(report.header_cells[-1])
    row = top if number is None else number - 1
    return box_name(row, left, row, right)


def check_overlap(report: Report, loaded: pa.Table, choices: Choices) -> None:
    """Finds rows that an append would double, as when a file is saved again or has grown."""
    both = [
        pa.concat_arrays([*loaded[name].cast(values.type).chunks, values])
        for name, values in zip(report.columns, report.values, strict=True)
    ]
    rows, firsts = duplicates(both)
    if not len(again := rows[(rows >= len(loaded)) & (firsts < len(loaded))] - len(loaded)):
        return
    cells = named(_row_name(report, number) for number in report.row_numbers[again].tolist())
    message = f"The table already has {count(len(again), 'row')} of this sheet. Send only new rows."
    report.add(finding := Finding("already_loaded", cells, message, removable=True), choices)
    if finding.among(choices.drop):
        report.dropped[finding.id] = len(again)
        kept = np.delete(np.arange(len(report.row_numbers)), again)
        report.values, report.row_numbers = [values.take(kept) for values in report.values], report.row_numbers[kept]
        report.changes.append(Change("rows", cells, f"{count(len(again), 'row')} left out, as already loaded."))
