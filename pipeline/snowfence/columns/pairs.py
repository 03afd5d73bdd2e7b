"""Cuts the lake's JSON columns into their schema and data pairs. The data stays text, so it is parsed only once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.iglu.keys import ENTITY


class _Pair(msgspec.Struct, gc=False):
    schema: str
    data: msgspec.Raw


class _Entities(msgspec.Struct, gc=False):
    data: list[_Pair]


class _Event(msgspec.Struct, gc=False):
    data: _Pair


_decode_entities = msgspec.json.Decoder(_Entities).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Pairs(NamedTuple):
    """The pairs of some texts, end to end."""

    starts: np.ndarray  # the place of each text's first pair, and then the number of pairs
    schemas: pa.DictionaryArray
    data: list[msgspec.Raw]

    def data_at(self, places: np.ndarray) -> pa.Array:
        """Returns the JSON text of some pairs' data."""
        texts = [self.data[place] for place in places.tolist()]
        offsets = _starts(np.fromiter(map(len, texts), np.int64, len(texts)))
        return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))


def _views(texts: pa.Array) -> list[memoryview]:
    """Returns the bytes of each text that is not null, without copying them."""
    if texts.null_count == len(texts):
        return []
    _, offsets, content = texts.buffers()
    bounds, whole = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4), memoryview(content)
    rows = np.flatnonzero(texts.is_valid())
    return [whole[start:stop] for start, stop in zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True)]


def _pairs_of_each(texts: pa.Array, source: str) -> list[list[_Pair]]:
    """Returns the pairs of each text that is not null."""
    if source == ENTITY:
        return [envelope.data for envelope in map(_decode_entities, _views(texts))]
    return [[envelope.data] for envelope in map(_decode_event, _views(texts))]


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def split_pairs(texts: Sequence[pa.Array], source: str) -> Pairs:
    """Returns the pairs in arrays of envelopes, which hold entities or events as `source` says. A null has none."""
    held = [pairs for array in texts for pairs in _pairs_of_each(array, source)]
    is_present = pa.chunked_array(texts).is_valid().to_numpy()
    counts = np.zeros(len(is_present), np.int64)
    counts[is_present] = list(map(len, held))
    schemas = pa.array([pair.schema for pairs in held for pair in pairs], pa.string())
    return Pairs(_starts(counts), schemas.dictionary_encode(), [pair.data for pairs in held for pair in pairs])


class Entities(NamedTuple):
    """The entities, or the self-describing events, that have one schema in some rows."""

    schema: str
    data: pa.Array  # JSON texts
    picks: np.ndarray  # for each entity, the place of its text, which others may share
    rows: np.ndarray
    ranks: np.ndarray  # these give the order within a row, among the entities of other schemas too


def _sorted_by_number(numbers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the order that sorts numbers below `count`, and where the run of each then starts."""
    order = np.argsort(numbers.astype(np.min_scalar_type(count)), kind="stable")  # small numbers get a radix sort
    return order, _starts(np.bincount(numbers, minlength=count))


def entities_by_schema(columns: Sequence[pa.ChunkedArray], source: str, first_row: int) -> Iterator[Entities]:
    """Yields the entities in the JSON columns of some rows, which are numbered from `first_row`.

    The result does not keep the columns in memory.
    """
    *sent, last = columns
    # What trackers send as entities seldom repeats, but what enrichments add does.
    distinct, first = last.dictionary_encode().combine_chunks(), sum(map(len, sent))
    pairs = split_pairs([*(chunk for column in sent for chunk in column.chunks), distinct.dictionary], source)
    schemas, numbers = pairs.schemas.dictionary.to_pylist(), pairs.schemas.indices.to_numpy()
    pair_order, pair_starts = _sorted_by_number(numbers, len(schemas))
    data, picks = pairs.data_at(pair_order), np.empty_like(pair_order)
    picks[pair_order] = np.arange(len(numbers)) - pair_starts[numbers[pair_order]]

    texts = pa.concat_arrays([pa.array(np.arange(first)), pc.add(distinct.indices, first)])
    held = pa.LargeListArray.from_arrays(pairs.starts, np.arange(len(numbers))).take(texts)
    rows, places = pc.list_parent_indices(held).to_numpy() % max(len(last), 1), held.flatten().to_numpy()
    ranks, starts = _sorted_by_number(numbers[places], len(schemas))
    picks, rows = picks[places[ranks]], rows[ranks] + first_row
    for number, schema in enumerate(schemas):
        own = slice(starts[number], starts[number + 1])
        yield Entities(schema, data[pair_starts[number] : pair_starts[number + 1]], picks[own], rows[own], ranks[own])
