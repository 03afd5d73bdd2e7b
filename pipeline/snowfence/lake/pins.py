"""A run's pins: the schemas and configuration that it uses, fixed so that all of its workers agree on them.

Pins are kept as a log of numbered segments under `runs/<run>/`, each created only if absent. A pin's value is the one
in the earliest segment that has it. A worker that loses the race for a segment reads it, and so learns all that the
others have pinned. A process that has the run to itself pins in memory, and writes many pins as one segment.

`gc` later packs an ended run's pins into one file under `pinned/`, named by its content, which a stream's batches
therefore share. Format 1 kept a file for each pin, or an index of such files, and those are read as they are.
"""

import gzip
import io
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from typing import Any, BinaryIO, NoReturn

import msgspec
import xxhash

from snowfence.lake.tree import read_compressed
from snowfence.model.errors import SnowfenceError
from snowfence.storage import Entry, Store, read_uri

CONFIGURATION = "configuration.json"  # the pin that describes a run's settings, without secrets

PIN_SET = re.compile(r"runs/[^/]+/pins(?:-\d+\.json\.gz|\.json)|pinned/\w+\.json\.gz")  # a file with many pins
FORMAT_1_FILE = re.compile(r"runs/[^/]+/pins/(.+)")  # and one with a single pin, which has that name

_SEGMENT = re.compile(r"pins-\d{6}\.json\.gz")
_FORMAT_1_INDEX, _FORMAT_1_FOLDER = "pins.json", "pins/"

_read_by_digest = lru_cache(1024)(read_uri)


def _segment_name(run: str, number: int) -> str:
    return f"runs/{run}/pins-{number:06}.json.gz"


def _compressed(pins: Mapping[str, bytes]) -> bytes:
    return gzip.compress(msgspec.json.encode(pins, order="sorted"), 1, mtime=0)


def first_files(run: str) -> tuple[str, str]:
    """Returns the file that a run writes first, in each format. `gc` deletes it first, so it marks a whole set."""
    return _segment_name(run, 0), f"runs/{run}/{CONFIGURATION}"


def read_pin_files(store: Store, run: str, names: Sequence[str]) -> dict[str, bytes]:
    """Returns the pins in some of the files under `runs/<run>/`."""

    def read(name: str) -> dict[str, bytes]:
        own = name.removeprefix(f"runs/{run}/")
        if _SEGMENT.fullmatch(own):
            return read_compressed(store, name, dict[str, bytes])
        if own == _FORMAT_1_INDEX:
            index = msgspec.json.decode(store.read(name), type=dict[str, str])
            uris = [store.uri(f"pinned/{digest}") for digest in index.values()]
            return dict(zip(index, store.each(_read_by_digest, uris), strict=True))
        if own == CONFIGURATION or (own.startswith(_FORMAT_1_FOLDER) and "/." not in own):
            return {own.removeprefix(_FORMAT_1_FOLDER): store.read(name)}
        return {}

    return {pin: data for pins in store.each(read, sorted(names)) for pin, data in pins.items()}


def read_pin_set(store: Store, name: str) -> dict[str, bytes]:
    """Returns the pins in a file that matches `PIN_SET`, or none if `gc` has deleted it."""
    if (data := store.read_if_present(name)) is None:
        return {}
    if name.endswith(_FORMAT_1_INDEX):
        return read_pin_files(store, name.split("/")[1], [name])
    return msgspec.json.decode(gzip.decompress(data), type=dict[str, bytes])


def write_pin_set(store: Store, name: str, pins: Mapping[str, bytes]) -> None:
    """Rewrites a file that matches `PIN_SET`, as only an erasure may. An index of format 1 can only lose pins."""
    if name.endswith(_FORMAT_1_INDEX):
        index = msgspec.json.decode(store.read(name), type=dict[str, str])
        store.put(name, msgspec.json.encode({pin: digest for pin, digest in index.items() if pin in pins}))
    elif pins:
        store.put(name, _compressed(pins))


def packed(pins: Mapping[str, bytes]) -> tuple[str, bytes]:
    """Returns the name and the content of the one file that holds the pins."""
    data = _compressed(pins)
    return f"pinned/{xxhash.xxh3_128_hexdigest(data)}.json.gz", data


class Pins(Store):
    """A run's pins as a store. A pin never changes, and reading one makes no request.

    Args:
        store: The lake's store.
        run: The run's id.
        find_packed: Returns the file into which `gc` has packed the pins, if it has.
    """

    remote = False

    def __init__(self, store: Store, run: str, find_packed: Callable[[], str | None]) -> None:
        self.root, self._store, self._run, self._find_packed = store.uri(f"runs/{run}/pins"), store, run, find_packed
        self._saved: dict[str, bytes] = {}
        self._unsaved: dict[str, bytes] = {}
        self._relied_on: set[str] = set()  # unsaved pins whose value this process is already using
        self._files: set[str] = set()  # those that have been read or written
        self._loaded = self.is_exclusive = False
        self._lock = threading.RLock()
        self.for_cache: dict[str, bytes] = {}  # files for the lake's schema cache, written with the next segment

    def begin(self) -> None:
        """Notes that the run is new, which spares looking for its pins."""
        self._loaded = True

    @contextmanager
    def exclusive(self, when: bool = True) -> Iterator[None]:
        """Declares that no other process pins for this run during the block, so that pins can wait for `save`."""
        self.is_exclusive = when
        try:
            yield
            self.save()
        finally:
            self.is_exclusive = False

    def _load(self) -> None:
        names = {entry.name for entry in self._store.list(f"runs/{self._run}")}
        pack = self._find_packed() if names.isdisjoint(first_files(self._run)) else None
        if pack:
            self._saved = read_compressed(self._store, pack, dict[str, bytes])
        else:
            self._saved |= read_pin_files(self._store, self._run, list(names - self._files))
        self._files |= names
        self._loaded = True

    def _get(self, name: str) -> bytes | None:
        with self._lock:
            if not self._loaded:
                self._load()
            return self._saved.get(name, self._unsaved.get(name))

    def _append(self) -> None:
        number = sum(bool(_SEGMENT.search(name)) for name in self._files)
        if self._store.create(name := _segment_name(self._run, number), _compressed(self._unsaved)):
            self._files.add(name)
            self._saved |= self._unsaved
        else:
            self._load()
        overruled = [name for name in self._relied_on if self._saved.get(name) not in (None, self._unsaved[name])]
        if overruled:
            raise SnowfenceError(f"Another job pinned {overruled[0]} for run {self._run}.", "Run the command again.")
        self._unsaved = {name: data for name, data in self._unsaved.items() if name not in self._saved}
        self._relied_on &= self._unsaved.keys()

    def _append_all(self) -> None:
        while self._unsaved:
            self._append()

    def save(self) -> None:
        """Makes every pin durable. Call it before rows that depend on the pins leave this process."""
        with self._lock:
            files, self.for_cache = self.for_cache, {}
            if files or self._unsaved:
                self._store.together(self._append_all, *(partial(self._store.put, *file) for file in files.items()))

    def create(self, name: str, data: bytes) -> bool:
        """Pins a value unless the name has one, and returns whether this value holds."""
        with self._lock:
            if self._get(name) is not None:
                return False
            self._unsaved[name] = data
            if self.is_exclusive:
                self._relied_on.add(name)
                return True
            try:
                self._append_all()
            finally:
                self._unsaved.pop(name, None)  # after an outage, it must not look as if it were pinned
            return self._get(name) == data

    def put(self, name: str, data: bytes) -> None:
        """Notes something that workers need not agree on. It is written with the next segment."""
        with self._lock:
            if self._get(name) is None:
                self._unsaved[name] = data

    def open(self, name: str, version: str | None = None) -> AbstractContextManager[BinaryIO]:
        data = self._get(name)
        if data is None:
            raise FileNotFoundError(self.uri(name))
        return io.BytesIO(data)

    def stat(self, name: str) -> Entry | None:
        data = self._get(name)
        return None if data is None else Entry(name, len(data), 0, xxhash.xxh3_64_hexdigest(data))

    def version(self, entry: Entry) -> str:
        return entry.stamp

    def list(self, prefix: str = "") -> Iterator[Entry]:
        """Yields the pins in a folder, including those that other workers have made meanwhile."""
        with self._lock:
            if not (self._loaded and self.is_exclusive):
                self._load()
            names = [name for name in {**self._saved, **self._unsaved} if not prefix or name.startswith(f"{prefix}/")]
        return filter(None, map(self.stat, names))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("A pin is small, and never changes.")

    writer = delete = attach = _refuse
