"""Finds what calamine leaves out of an xlsx sheet: styles, merges, hidden cells and formulas without a result.

expat calls a Python function for every element, which is slow. So that function only collects the attributes of cells,
which are decoded together after each block of XML, and `xlsx_plain` takes the blocks that it can. The scan runs before
calamine does, because calamine gives memory to every cell up to the farthest one, and a stray cell could take it all.
"""

import re
from collections import Counter
from collections.abc import Iterator
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from snowfence.sheets.damage import DAMAGED, library_call, required, whole_number
from snowfence.sheets.grid import MAX_COLUMNS, Box, Budget, Cell, Unreadable, parse_box, raw
from snowfence.sheets.xlsx_plain import plain_cells

TRUE = ("1", "true")
_BLOCK = 1 << 18  # bytes
_RANGE = re.compile(r"\$?[A-Z]{1,3}\$?[1-9]\d{0,8}(?::\$?[A-Z]{1,3}\$?[1-9]\d{0,8})?", re.ASCII)
_ROW_START, _ROW_END = b"<row ", b"</row>"

Attributes = dict[str, str]


def range_of(attributes: Attributes, name: str = "ref") -> Box:
    """Reads an attribute that names a cell or a range."""
    reference = required(attributes, name).upper()
    if not _RANGE.fullmatch(reference):
        raise Unreadable(DAMAGED)
    return parse_box(reference)


def _decode_addresses(addresses: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the rows and columns of addresses such as AB12, or None if any is missing or written otherwise."""
    offsets, data = raw(addresses)
    starts, sizes = offsets[:-1], np.diff(offsets)
    if sizes.min() < 2 or sizes.max() > 10:
        return None
    rows, columns = np.zeros((2, len(sizes)), np.int64)
    for position in range(sizes.max()):
        mark, inside = data.take(starts + position, mode="clip").astype(np.int64), position < sizes
        is_letter = inside & (mark >= ord("A")) & (mark <= ord("Z")) & (rows == 0)
        is_digit = inside & (mark >= ord("0")) & (mark <= ord("9")) & (columns > 0)
        if (inside != (is_letter | is_digit)).any():
            return None
        columns = np.where(is_letter, columns * 26 + mark - ord("A") + 1, columns)
        rows = np.where(is_digit, rows * 10 + mark - ord("0"), rows)
    return (rows - 1, columns - 1) if rows.all() else None


def _blocks(xml: bytes) -> Iterator[bytes]:
    """Yields the XML in blocks, which end with a row if one ends nearby."""
    start = 0
    while start < len(xml):
        row_end = xml.find(_ROW_END, start + _BLOCK, start + 2 * _BLOCK)
        stop = row_end + len(_ROW_END) if row_end >= 0 else start + _BLOCK
        yield xml[start:stop]
        start = stop


def _may_mislead(xml: bytes) -> bool:
    """After a comment, CDATA or an instruction has begun, or in UTF-16, what looks like a row may be none."""
    return b"<!" in xml or b"\0" in xml or b"<?" in xml.replace(b"<?xml ", b"", 1)


class SheetScan:
    """One pass over a sheet's XML.

    Args:
        xml: The sheet's part.
        telling_styles: The numbers of the styles whose cells are to be listed in `styled`.
        count_strings: Whether to fill `string_uses`, which slows the scan.
    """

    def __init__(self, xml: bytes, telling_styles: list[int], *, count_strings: bool = False) -> None:
        self.merges: list[Box] = []
        self.hidden_rows: list[int] = []
        self.hidden_columns: set[int] = set()
        self.styled = [np.zeros((3, 0), np.int64)]  # for each block: rows, columns and styles
        self.formulas: list[tuple[Cell, str | None]] = []  # each with its result, if that was saved
        self.string_uses = Counter[str]()
        self.values = self._height = self._width = 0
        self._telling, self._count_strings = telling_styles, count_strings
        self._row, self._last_place = -1, (0, -1)
        self._in_data = True  # extensions after the cells have formulas of their own
        # These describe the cells that are not yet decoded. The numbers index `_cells`.
        self._cells: list[Attributes] = []
        self._filled: list[Attributes] = []
        self._row_starts: dict[int, int] = {}
        self._watched: dict[int, tuple[bool, list[str]]] = {}  # whether it has a formula, and its value's text
        self._parser = expat.ParserCreate(intern=None)
        self._parse(xml)

    def _parse(self, xml: bytes) -> None:
        cells, filled, other = self._cells, self._filled, self._element
        value = None if self._count_strings else "v"

        def start(tag: str, attributes: Attributes) -> None:
            if tag == "c":
                cells.append(attributes)
            elif tag == value and cells:
                filled.append(cells[-1])
            else:
                other(tag, attributes)

        with library_call():  # an encoding that expat lacks raises errors of several kinds
            expat.ParserCreate().Parse(xml[:512])
        self._parser.StartElementHandler = start
        self._parser.StartDoctypeDeclHandler = _refuse_doctype
        try:
            self._parse_blocks(xml)
        except expat.ExpatError:
            raise Unreadable(DAMAGED) from None

    def _parse_blocks(self, xml: bytes) -> None:
        may_skip, is_between_rows = not self._count_strings, False
        for block in _blocks(xml):
            # The parser always gets the last row, from which it knows where a row or a cell without an address lies.
            last_row = max(block.rfind(_ROW_START), 0)
            rest = block[last_row:] if may_skip and is_between_rows and self._take_plain(block[:last_row]) else block
            self._parser.Parse(rest)
            is_between_rows = rest.endswith(_ROW_END)
            may_skip = may_skip and is_between_rows and not _may_mislead(rest)
            self._decode(len(self._cells) - 1)  # the last cell may go on in the next block
        self._parser.Parse(b"", True)
        self._decode(len(self._cells))

    def _take_plain(self, xml: bytes) -> bool:
        """Notes the cells of some whole rows, or returns False if they are not all plain."""
        cells = plain_cells(xml)
        places = cells and _decode_addresses(cells.addresses)
        if not (cells and places):
            return False
        self._decode(len(self._cells))
        rows, columns = places
        self._extend(rows[cells.has_value], columns[cells.has_value])
        self._note_styles(rows, columns, cells.styles)
        self.values += int(cells.has_value.sum())
        return True

    def _element(self, tag: str, attributes: Attributes) -> None:
        match tag.rpartition(":")[2]:
            case "row":
                self._in_data = True
                self._row = whole_number(attributes["r"]) - 1 if "r" in attributes else self._row + 1
                self._row_starts[len(self._cells)] = self._row
                if attributes.get("hidden") in TRUE:
                    self.hidden_rows.append(self._row)
            case "c":
                self._cells.append(attributes)
            case "v" | "is" if self._cells:
                self._filled.append(self._cells[-1])
                if self._count_strings and self._cells[-1].get("t") == "s":
                    self._watch(is_formula=False)
            case "f" if self._cells and self._in_data:
                self._watch(is_formula=True)
            case "extLst":
                self._in_data = False
            case "mergeCell":
                self.merges.append(range_of(attributes))
            case "col" if attributes.get("hidden") in TRUE:
                first, last = (whole_number(required(attributes, name)) for name in ("min", "max"))
                self.hidden_columns.update(range(first - 1, min(last, MAX_COLUMNS)))

    def _watch(self, *, is_formula: bool) -> None:
        """Collects the text of the present cell's value. Other cells are spared the calls for text and end tags."""
        parser, text, index = self._parser, list[str](), len(self._cells) - 1
        self._watched[index] = (is_formula, text)

        def end(tag: str) -> None:
            name = tag.rpartition(":")[2]
            # The value follows the formula, so the text from there to the end of the cell is the value.
            parser.CharacterDataHandler = text.append if name == "f" else None
            if name != "f":
                parser.EndElementHandler = None

        parser.EndElementHandler = end
        parser.CharacterDataHandler = None if is_formula else text.append

    def _place_in_turn(self, cells: list[Attributes]) -> tuple[np.ndarray, np.ndarray]:
        """Places cells one by one, since a cell without an address follows the one before it."""
        row, column = self._last_place
        places = []
        for index, cell in enumerate(cells):
            if index in self._row_starts:
                row, column = self._row_starts[index], -1
            row, column = range_of(cell, "r")[:2] if "r" in cell else (row, column + 1)
            places.append((row, column))
        rows, columns = np.array(places).T
        return rows, columns

    def _decode(self, count: int) -> None:
        """Decodes the first `count` of the collected cells, checks them against the limits, and forgets them."""
        if count <= 0:
            return
        cells = self._cells[:count]
        addresses = pa.array([cell.get("r") for cell in cells], pa.string())
        rows, columns = _decode_addresses(addresses) or self._place_in_turn(cells)
        self._last_place = int(rows[-1]), int(columns[-1])
        self._check_extent(cells, rows, columns)
        if self._telling:
            self._note_styles(rows, columns, pa.array([cell.get("s", "0") for cell in cells], pa.string()))
        for index in [index for index in self._watched if index < count]:
            is_formula, pieces = self._watched.pop(index)
            text = "".join(pieces).strip()
            if cells[index].get("t") == "s":
                self.string_uses[text] += 1
            if is_formula:
                may_be_empty = cells[index].get("t") in ("str", "inlineStr")
                self.formulas.append(((int(rows[index]), int(columns[index])), text if text or may_be_empty else None))
        self._watched = {index - count: watched for index, watched in self._watched.items()}
        self._row_starts = {index - count: row for index, row in self._row_starts.items() if index >= count}
        del self._cells[:count]
        pending = [cell for cell in self._filled[-1:] if self._cells and cell is self._cells[-1]]
        self.values += len(self._filled) - len(pending)
        self._filled[:] = pending

    def _note_styles(self, rows: np.ndarray, columns: np.ndarray, styles: pa.Array) -> None:
        with library_call():
            ids = styles.cast(pa.int64()).to_numpy()
        self.styled.append(np.stack([rows, columns, ids])[:, np.isin(ids, self._telling)])

    def _check_extent(self, cells: list[Attributes], rows: np.ndarray, columns: np.ndarray) -> None:
        if len(self._filled) < len(cells) or not Budget().has_room(*self._extent_with(rows, columns)):
            # A cell that is only formatted takes no memory, however far away it is.
            with_value = set(map(id, self._filled))
            filled = np.fromiter(map(with_value.__contains__, map(id, cells)), bool, len(cells))
            rows, columns = rows[filled], columns[filled]
        self._extend(rows, columns)

    def _extent_with(self, rows: np.ndarray, columns: np.ndarray) -> tuple[int, int]:
        return max(self._height, int(rows.max(initial=-1)) + 1), max(self._width, int(columns.max(initial=-1)) + 1)

    def _extend(self, rows: np.ndarray, columns: np.ndarray) -> None:
        """Makes the sheet large enough for some cells that have values, if the limits allow it."""
        self._height, self._width = self._extent_with(rows, columns)
        Budget().allow(self._height, self._width)


def _refuse_doctype(*declaration: object) -> None:
    """The format forbids a document type, whose entities could make a small file expand greatly."""
    raise Unreadable(DAMAGED)
