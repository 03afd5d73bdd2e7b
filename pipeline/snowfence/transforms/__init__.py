"""Beam's wiring around the plain functions."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from snowfence.model.runtime import is_tuned

# Beam imports these if it can, and does without them as it does when its extras are not installed.
_CONNECTORS = (
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
    "apache_beam.io.hadoopfilesystem",
    "apitools",
    "bson",
    "google.cloud.dataflow",
)


@contextmanager
def quiet_import() -> Iterator[None]:
    """On import, Beam warns about the clients of its own connectors, which Snowfence does not use."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def local_import() -> Iterator[None]:
    """Is `quiet_import` for a job on this machine. Beam's connectors would be most of its import's time and memory.

    A caller of the Python API may go on to use them, or Dataflow, so only Snowfence's own processes go without.
    """
    hidden = [name for name in _CONNECTORS if name not in sys.modules] if is_tuned() else []
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    try:
        with quiet_import():
            yield
    finally:
        for name in hidden:
            del sys.modules[name]
