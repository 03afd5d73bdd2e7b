"""How a process manages its memory. Only one that is Snowfence's alone is tuned, and not a caller of the Python API."""

import atexit
import ctypes
import gc
import os
import sys
from functools import cache

RARELY = 200_000  # new objects between the collector's own rounds
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of these settings in malloc.h


def tune_process() -> None:
    """Tunes the allocators and the garbage collector for batches. Call it before NumPy and Arrow are imported."""
    # Nothing here multiplies matrices, and an idle thread per core costs start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator would return each batch's memory to the system, and fault it in again for the next.
    # Never returning it adds 60 MB to the peak. Sharing the C library's allocator adds more, because Arrow's
    # aligned buffers fragment it.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "5000")
    _keep_freed_memory()
    # Imports and batches make many objects and few cycles, so looking for those is mostly wasted, as it is at exit.
    gc.set_threshold(RARELY)
    atexit.register(gc.freeze)


def is_tuned() -> bool:
    """Returns whether the process is Snowfence's alone, and so has been through `tune_process`."""
    return gc.get_threshold()[0] == RARELY


def _keep_freed_memory() -> None:
    """Asks the C library's allocator to keep it too. Only glibc has these settings."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 128 << 20)


@cache
def _set_aside_start_up() -> None:
    """What the imports made is never garbage, and would be most of the work of each full collection."""
    gc.freeze()


def between_batches() -> None:
    """One cycle, such as a user's script may make, can hold a whole batch. Now, little else is young."""
    if is_tuned():
        _set_aside_start_up()
        # This restarts the collector's own count, so the older generations need their turns here too.
        _, young, middle = gc.get_count()
        gc.collect(2 if middle >= 10 else 1 if young >= 10 else 0)


def release_memory() -> None:
    """Call it when one kind of work is done. Each allocator would keep what that needed, while the next uses others."""
    import pyarrow as pa  # not before `tune_process` has run

    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()
