"""Finding and replacing spans of text in a whole column, without a Python object for each of its rows."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Spans:
    """A text column's bytes, end to end. Every position counts from the start of those bytes."""

    def __init__(self, column: pa.Array) -> None:
        _, offsets, data = column.buffers()
        self._offsets = np.frombuffer(offsets, np.int32, len(column) + 1, column.offset * 4)
        self._is_valid = column.is_valid().to_numpy(zero_copy_only=False)
        self._data = (data or pa.py_buffer(b""))[: self._offsets[-1]]
        self.starts = self._offsets[:-1]
        self.ends = np.where(self._is_valid, self._offsets[1:], self.starts)  # a null may still have bytes
        whole = [None, pa.py_buffer(np.array([0, len(self._data)], np.int32)), self._data]
        self._lower = pc.ascii_lower(pa.Array.from_buffers(pa.string(), 1, whole))[0].as_buffer().to_pybytes()

    def find(self, texts: np.ndarray | Sequence[bytes], starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Returns where each lower-case text first occurs within its bounds, whatever its case there, or else -1."""
        return np.fromiter(map(self._lower.find, texts, starts.tolist(), ends.tolist()), np.int64, len(texts))

    def between(self, starts: np.ndarray, ends: np.ndarray) -> list[memoryview]:
        data = memoryview(self._data).cast("B")
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def replaced(self, starts: np.ndarray, ends: np.ndarray, texts: np.ndarray | Sequence[bytes]) -> pa.Array:
        """Returns the column with a text in place of each span. The spans are in order, and none is empty."""
        first, *kept = self.between(np.append(0, ends), np.append(starts, len(self._data)))
        data = b"".join([first, *chain.from_iterable(zip(texts, kept, strict=True))])
        growth = np.append(0, np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) - (ends - starts)))
        offsets = pa.array(self._offsets + growth[np.searchsorted(starts, self._offsets)], pa.int32()).buffers()[1]
        present = pa.py_buffer(np.packbits(self._is_valid, bitorder="little"))
        return pa.Array.from_buffers(pa.string(), len(self._is_valid), [present, offsets, pa.py_buffer(data)])
