"""Finds the cells in plain rows of an xlsx sheet, several times as fast as an XML parser.

A plain row is not hidden, has no formula or inline text, and is written as Excel, LibreOffice and most libraries write
it. One regular expression proves that a run of rows is plain, and then each attribute lies at a known place.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TEXT = r"[ !#-%'-;=?-~]*"  # printable ASCII that means nothing to XML
_LOOKS = "spans|s|ht|custom[A-Z][a-z]+|thick[A-Z][a-z]+|outlineLevel|collapsed|x14ac:dyDescent"
_ROW_START = rf'<row r="[1-9]\d{{0,6}}"( ({_LOOKS})="{_TEXT}"| hidden="false")*>'
_CELL = rf'<c r="[A-Z]{{1,3}}[1-9]\d{{0,6}}"( s="\d{{1,9}}")?( t="[a-z]+")?( ?/>|><v>{_TEXT}</v></c>)'
_ROWS = rf"\A({_ROW_START}({_CELL})*</row>)+\z"


class PlainCells(NamedTuple):
    addresses: pa.Array
    styles: pa.Array  # their numbers, as text
    has_value: np.ndarray


def _pieces(xml: bytes, starts: np.ndarray, stops: np.ndarray) -> pa.Array:
    """Returns the text from each start up to its stop. They must be in order."""
    bounds = np.column_stack([starts, stops]).astype(np.int32).ravel()
    with_gaps = pa.StringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(xml))
    return with_gaps.take(np.arange(0, len(bounds), 2))


def plain_cells(xml: bytes) -> PlainCells | None:
    """Returns the cells in some whole rows, or None unless the rows are all plain and have a cell among them."""
    if b"<c " not in xml or not pc.match_substring_regex(pa.scalar(xml, pa.binary()), _ROWS).as_py():
        return None
    data = np.frombuffer(xml, np.uint8)
    tags, quotes = np.flatnonzero(data == ord("<")), np.flatnonzero(data == ord('"'))
    initials = data[tags + 1]
    cells = np.flatnonzero(initials == ord("c"))
    first = np.searchsorted(quotes, tags[cells])  # a cell's first two quotes hold its address, and the next its style
    address_ends = quotes[first + 1]
    has_style = data[address_ends + 2] == ord("s")
    starts = np.where(has_style, address_ends + len('" s="'), address_ends)
    stops = np.where(has_style, quotes.take(first + 3, mode="clip"), address_ends)
    styles = pc.if_else(has_style, _pieces(xml, starts, stops), "0")
    return PlainCells(_pieces(xml, quotes[first] + 1, address_ends), styles, initials[cells + 1] == ord("v"))
