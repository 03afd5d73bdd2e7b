"""Cuts the lake's JSON columns into their schema and data pairs. The data stays text, so it is parsed only once."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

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
