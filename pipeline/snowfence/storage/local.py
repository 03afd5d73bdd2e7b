"""A store in a folder of this machine."""

import fcntl
import io
import os
import re
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import xxhash

from snowfence.model.errors import SnowfenceError
from snowfence.storage.base import Entry, Store

_CHUNK = 1 << 20
_DRAFT = re.compile(r"(?:^|/)\.[^/]+\.[0-9a-f]{8}\.tmp$")
_ESCAPED_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")


def _printable(path: str) -> str:
    r"""Returns the path with each byte that is not UTF-8 written as `\xe9`, so that the lake can record it."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def _on_disk(path: str) -> str:
    """Undoes `_printable`, unless a file really has such a name."""
    if "\\x" not in path or os.path.lexists(path):
        return path
    return os.fsdecode(_ESCAPED_BYTE.sub(lambda found: bytes.fromhex(found[1].decode()), os.fsencode(path)))


class _Prefix(io.RawIOBase):
    """The first bytes of a file that may be growing. It digests them as they are read, to tell their version."""

    def __init__(self, file: io.FileIO, size: int) -> None:
        self._file, self._size = file, size
        self._digest, self._digested = xxhash.xxh3_128(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(self._size + offset) if whence == os.SEEK_END else self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start, view = self._file.tell(), memoryview(buffer)
        count = self._file.readinto(view[: max(0, self._size - start)]) or 0
        if start < self._digested:  # these bytes may differ from those that were digested, so that starts again
            self._digest, self._digested = xxhash.xxh3_128(), 0
        if start == self._digested:
            self._digest.update(view[:count])
            self._digested += count
        return count

    def version(self) -> str:
        """Returns the size and the digest of the bytes. It first reads those that have not been digested yet."""
        self.seek(self._digested)
        buffer = bytearray(min(self._size - self._digested, _CHUNK))
        while self.readinto(buffer):
            pass
        return f"{self._size}:{self._digest.hexdigest()}"


def _size(version: str) -> int:
    return int(version.partition(":")[0])


def _entry(name: str, found: os.stat_result) -> Entry:
    # A copy can preserve the modification time, but nothing can preserve the change time.
    stamp = f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
    return Entry(_printable(name), found.st_size, found.st_mtime, stamp)


def is_later(stamp: str, other: str) -> bool:
    """Returns whether one stamp of a file is later than another stamp of the same file."""
    return int(stamp.rpartition(":")[2]) > int(other.rpartition(":")[2])


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_folder(os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync_folder(os.path.dirname(folder))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


class LocalStore(Store):
    remote = False

    def __init__(self, root: str) -> None:
        self.root = _printable(os.path.abspath(os.path.expanduser(root)))

    def _path(self, name: str) -> str:
        return _on_disk(self.uri(name))

    @contextmanager
    def open(self, name: str, version: str | None = None) -> Iterator[BinaryIO]:
        with io.FileIO(self._path(name)) as file:
            if version is None:
                yield io.BufferedReader(file)
                return
            prefix = _Prefix(file, _size(version))
            yield io.BufferedReader(prefix)
            if prefix.version() != version:
                raise SnowfenceError(f"{self.uri(name)} was rewritten while it was read.", "Run the command again.")

    def stat(self, name: str) -> Entry | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISREG((found := os.stat(self._path(name))).st_mode):
                return _entry(name, found)
        return None

    def version(self, entry: Entry) -> str:
        with io.FileIO(self._path(entry.name)) as file:
            return _Prefix(file, entry.size).version()

    def extends(self, entry: Entry, version: str) -> bool:
        with io.FileIO(self._path(entry.name)) as file:
            return _Prefix(file, _size(version)).version() == version

    def list(self, prefix: str = "") -> Iterator[Entry]:
        seen = set()
        for folder, folders, names in os.walk(self._path(prefix), onerror=_raise_unless_gone, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:  # links can form a loop
                folders.clear()
                continue
            seen.add(real)
            relative = os.path.relpath(_printable(folder), self.root)
            for name in names:
                if entry := self.stat(_printable(name if relative == "." else f"{relative}/{name}")):
                    yield entry

    @contextmanager
    def _draft(self, name: str, *, replace: bool) -> Iterator[BinaryIO]:
        """Writes beside the final name, so that a reader sees all of the file or none."""
        folder, base = os.path.split(self._path(name))
        _make_folder(folder)
        draft = f"{folder}/.{base}.{uuid.uuid4().hex[:8]}.tmp"
        try:
            with open(draft, "xb") as file:
                with suppress(OSError):  # some file systems have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield file
                file.flush()
                os.fsync(file.fileno())
                (os.replace if replace else os.link)(draft, self._path(name))
            _sync_folder(folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def create(self, name: str, data: bytes) -> bool:
        try:
            with self._draft(name, replace=False) as file:
                file.write(data)
        except FileExistsError:
            # Whoever made the file may have deleted it since, so its absence says nothing.
            is_blocked = os.path.isdir(path := self._path(name)) or not os.path.isdir(os.path.dirname(path))
            if is_blocked:
                raise
            return False
        return True

    def put(self, name: str, data: bytes) -> None:
        with self.writer(name) as file:
            file.write(data)

    @contextmanager
    def writer(self, name: str) -> Iterator[BinaryIO]:
        with self._draft(name, replace=True) as file:
            yield file

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path(name))

    def delete_abandoned_drafts(self, names: Iterable[str]) -> None:
        """A writer locks its draft before it writes a byte, and the lock ends with its process."""
        for name in filter(_DRAFT.search, names):
            with suppress(FileNotFoundError, BlockingIOError), open(self._path(name), "rb") as file:
                if file.read(1):
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    self.delete(name)

    def remove_empty_folders(self, prefix: str) -> None:
        for folder, _, _ in os.walk(self._path(prefix), topdown=False):
            with suppress(OSError):  # it is not empty
                os.rmdir(folder)

    def attach(self, connection: Any) -> None:
        """DuckDB reads local paths by itself."""
