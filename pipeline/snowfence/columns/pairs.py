"""Sorts the schema and data pairs of the lake's JSON columns by schema. The data stays text, to be parsed only once."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.iglu.keys import ENTITY, EVENT

# An entity's position is a number that sorts as entities do: its row, and in these low bits its place within the row.
PLACE_BITS = 32
_FIRST_DERIVED = 1 << 31  # the place of a row's first derived entity, which follows all that were sent


class _Pair(msgspec.Struct, gc=False):
    schema: str
    data: msgspec.Raw


class _Entities(msgspec.Struct, gc=False):
    data: list[_Pair]


class _Event(msgspec.Struct, gc=False):
    data: _Pair


_decode_entities = msgspec.json.Decoder(_Entities).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Entities(NamedTuple):
    """The entities, or the self-describing events, that have one schema in some rows."""

    schema: str
    data: pa.Array  # JSON texts
    picks: np.ndarray  # for each entity, the number of its text, which others may share
    positions: np.ndarray


def _numbered_texts(texts: pa.Array, first: int) -> Iterator[tuple[int, memoryview]]:
    """Returns the number and the bytes of each text that is not null, without copying them."""
    _, offsets, content = texts.buffers()
    bounds, whole = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4), memoryview(content or b"")
    rows = np.flatnonzero(texts.is_valid())
    views = [whole[start:stop] for start, stop in zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True)]
    return zip((rows + first).tolist(), views, strict=True)


class _Pile:
    """The data of one schema's pairs so far, end to end."""

    def __init__(self) -> None:
        self._content, self._lengths, self._positions = bytearray(), array("q", [0]), array("q")

    def add(self, data: list[msgspec.Raw], positions: list[int]) -> int:
        """Copies the data, so that the texts that it lies in need not be kept. Returns the number of bytes."""
        self._content += (joined := b"".join(data))
        self._lengths.fromlist(list(map(len, data)))
        self._positions.fromlist(positions)
        return len(joined)

    def entities(self, schema: str) -> Entities:
        count, offsets = len(self._positions), np.cumsum(self._lengths)
        data = pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(self._content))
        return Entities(schema, data, np.arange(count), np.asarray(self._positions))


class _Piles:
    """The pairs of one JSON column, which holds entities or events as `source` says."""

    def __init__(self, source: str) -> None:
        self.bytes = self._rows = 0
        self._holds_lists, self._piles = source == ENTITY, defaultdict[str, _Pile](_Pile)

    def add(self, texts: pa.Array) -> None:
        found = defaultdict[str, tuple[list[msgspec.Raw], list[int]]](lambda: ([], []))
        for row, text in _numbered_texts(texts, self._rows) if len(texts) else ():
            pairs = _decode_entities(text).data if self._holds_lists else [_decode_event(text).data]
            for position, pair in enumerate(pairs, row << PLACE_BITS):
                data, positions = found[pair.schema]
                data.append(pair.data)
                positions.append(position)
        self.bytes += sum(self._piles[schema].add(*own) for schema, own in found.items())
        self._rows += len(texts)

    def entities(self) -> list[Entities]:
        return [pile.entities(schema) for schema, pile in self._piles.items()]


def _derived_entities(column: pa.DictionaryArray) -> Iterator[Entities]:
    """What trackers send seldom repeats, but what enrichments add does. So each distinct text is parsed only once."""
    piles = _Piles(ENTITY)
    piles.add(column.dictionary)
    for schema, data, picks, positions in piles.entities():
        starts = np.searchsorted(positions >> PLACE_BITS, np.arange(len(column.dictionary) + 1))
        by_row = pa.LargeListArray.from_arrays(starts, picks).take(column.indices)
        rows, picks = pc.list_parent_indices(by_row).to_numpy(), by_row.flatten().to_numpy()
        yield Entities(schema, data, picks, rows << PLACE_BITS | _FIRST_DERIVED | positions[picks] % _FIRST_DERIVED)


class EntitySorter:
    """Takes the JSON columns of some rows, a table at a time, and keeps only what their typed columns need."""

    def __init__(self) -> None:
        self._sent = {source: _Piles(source) for source in (ENTITY, EVENT)}  # a source is named after its column
        self._derived = [pa.array([], pa.string()).dictionary_encode()]

    @property
    def bytes(self) -> int:
        return sum(piles.bytes for piles in self._sent.values()) + sum(each.nbytes for each in self._derived)

    def add(self, events: pa.Table) -> None:
        for source, piles in self._sent.items():
            for texts in events[source].chunks:
                piles.add(texts)
        self._derived += events["derived_contexts"].dictionary_encode().chunks

    def finish(self) -> dict[tuple[str, str], list[Entities]]:
        """Returns the entities by their source and schema."""
        found = defaultdict[tuple[str, str], list[Entities]](list)
        for source, piles in self._sent.items():
            for entities in piles.entities():
                found[source, entities.schema].append(entities)
        for entities in _derived_entities(pa.concat_arrays(self._derived)):
            found[ENTITY, entities.schema].append(entities)
        return found
