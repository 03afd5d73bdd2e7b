"""Event fingerprint: a digest of an event's parameters, the same for every retry of it."""

from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cryptography.hazmat.primitives import hashes

from snowfence.enrich.batch import NO_TEXT, Enrichment, Events, rows_where
from snowfence.enrich.config import Config, Options

_MARK = "\x1f"


class _Parameters(Options, frozen=True):
    hash_algorithm: Literal["MD5", "SHA1", "SHA256", "SHA384", "SHA512"]
    exclude_parameters: frozenset[str]


def _texts(columns: dict[str, pa.Array], size: int) -> pa.Array:
    """Returns a text for each event: every name and value that it has, sorted by name and each followed by the mark."""
    parts: list[pa.Array | pa.Scalar] = []
    for name, values in sorted(columns.items()):
        label = pa.scalar(name, pa.string())
        parts += pc.if_else(values.is_valid(), label, NO_TEXT) if values.null_count else label, values
    return pc.binary_join_element_wise(*parts, pa.repeat("", size), _MARK, null_handling="skip")


def build(config: Config) -> Enrichment:
    parameters = config.read(_Parameters)
    excluded = parameters.exclude_parameters
    # This library brings its own OpenSSL, whose MD5 is quicker than that of the older ones under `hashlib`.
    digest = partial(hashes.Hash.hash, getattr(hashes, parameters.hash_algorithm)())

    def enrich(events: Events) -> None:
        texts = _texts(
            {name: found for name, found in events.param_columns.items() if name not in excluded}, events.size
        )
        _, offsets, buffer = texts.buffers()
        data, bounds = memoryview(buffer).cast("B"), np.frombuffer(offsets, np.int32, events.size + 1).tolist()
        found = [digest(data[start:end]).hex() for start, end in pairwise(bounds)]
        for row in rows_where(events.irregular) if events.irregular is not None else ():
            pairs = sorted(events.params[row].items())
            text = "".join(f"{name}{_MARK}{value}{_MARK}" for name, value in pairs if name not in excluded)
            found[row] = digest(text.encode()).hex()
        events["event_fingerprint"] = pa.array(found, pa.string())

    return enrich
