"""Plain rows of an xlsx sheet are scanned without an XML parser, which must make no difference."""

from random import Random

import numpy as np
import pytest

from snowfence.sheets import xlsx_cells
from snowfence.sheets.grid import Unreadable
from snowfence.sheets.xlsx_cells import SheetScan
from snowfence.sheets.xlsx_plain import plain_cells

COLUMNS = {"A": 0, "B": 1, "Z": 25, "AB": 27}
TELLING = [0, 12]


def sheet(rows):
    return f'<?xml version="1.0"?><worksheet><sheetData>{"".join(rows)}</sheetData></worksheet>'.encode()


def plain_row(number, column="A"):
    return f'<row r="{number}"><c r="{column}{number}"><v>1</v></c></row>'


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(xlsx_cells, "_BLOCK", 400)


@pytest.mark.parametrize("seed", range(10))
def test_the_scan_finds_what_was_written_among_plain_rows(seed, monkeypatch):
    random, rows, styled, hidden, formulas, values = Random(seed), [], [], [], [], 0
    for row in range(200):
        oddity, cells = random.choice(["hidden", "formula", "no address", *[None] * 30]), ""
        for name, column in list(COLUMNS.items())[: 2 if oddity == "no address" else random.randrange(5)]:
            style, kind = random.choice([None, 3, 12]), random.choice(["", ' t="s"'])
            content = "><f>1</f><v>1</v></c>" if oddity == "formula" else random.choice(["/>", "><v>-1.5E3</v></c>"])
            address = "" if oddity == "no address" else f' r="{name}{row + 1}"'
            cells += "<c" + address + (f' s="{style}"' if style else "") + kind + content
            styled += [[row, column, style or 0]] * ((style or 0) in TELLING)
            formulas += [((row, column), "1")] * (oddity == "formula")
            values += content != "/>"
        attributes = {"no address": "", "hidden": f' r="{row + 1}" hidden="1"'}.get(oddity, f' r="{row + 1}" ht="15"')
        rows.append(f"<row{attributes}>{cells}</row>")
        hidden += [row] * (oddity == "hidden")
    taken = []
    monkeypatch.setattr(xlsx_cells, "plain_cells", lambda xml: taken.append(plain_cells(xml)) or taken[-1])
    scan = SheetScan(sheet(rows), TELLING)
    assert any(taken) and not all(taken)
    assert np.hstack(scan.styled).T.tolist() == styled
    assert (scan.hidden_rows, scan.formulas, scan.values) == (hidden, formulas, values)


def test_rows_in_a_comment_are_not_cells():
    rows = [plain_row(number) for number in range(1, 101)]
    assert SheetScan(sheet([*rows[:20], "<!--", *rows[20:90], "-->", *rows[90:]]), []).values == 30


def test_a_far_value_among_plain_rows_is_refused_but_a_far_format_is_not():
    def with_cell(cell):
        rows = [plain_row(number) for number in range(1, 101)]
        return sheet([*rows[:50], f'<row r="51">{cell}</row>', *rows[51:]])

    assert SheetScan(with_cell('<c r="XFD1000000" s="1"/>'), []).values == 99
    with pytest.raises(Unreadable):
        SheetScan(with_cell('<c r="XFD1000000"><v>1</v></c>'), [])
