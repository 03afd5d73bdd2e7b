"""Where a lake keeps its list of forgotten people: in a file under `forgotten/`, which the ledger names."""

import dataclasses
import re
from collections.abc import Iterator
from functools import lru_cache

import msgspec
import numpy as np
import xxhash

from snowfence.lake.entries import new_id
from snowfence.lake.identity import damaged
from snowfence.lake.keys import FORGOTTEN_KEY
from snowfence.lake.ledger import Changes, Lake, Snapshot
from snowfence.model.people import ENTRY, People, Pseudonyms
from snowfence.storage import read_uri

UNFINISHED = (
    "An erasure has not finished, so the lake may still hold rows of forgotten people.",
    "If no `forget` is running, finish it with `snowfence forget --finish`.",
)
_FOLDER = "forgotten"
_LIST = re.compile(rf"{_FOLDER}/\d{{12}}-[0-9a-f]+-[0-9a-f]+")


class Forgotten(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its key is `forgotten`."""

    key: str  # goes into every digest, so that they mean nothing outside this lake
    file: str = ""
    checksum: str = ""
    commit: int = 0  # the one that last changed the list
    unfinished: tuple[str, ...] = ()  # erasures that have listed their people, and may not have erased them


def list_entry(head: Snapshot) -> Forgotten | None:
    return head.get(FORGOTTEN_KEY, Forgotten)


def entry_or_first(head: Snapshot) -> Forgotten:
    """A lake's key follows from its id, so that jobs can make digests before anybody has been forgotten."""
    return list_entry(head) or Forgotten(xxhash.xxh3_64_hexdigest(head.lake.id.encode()))


@lru_cache(2)
def _read(uri: str, checksum: str) -> np.ndarray:
    data = read_uri(uri)
    if xxhash.xxh3_64_hexdigest(data) != checksum:
        raise FileNotFoundError(uri)
    return np.frombuffer(data, ENTRY)


def forgotten_people(snapshot: Snapshot, pseudonyms: Pseudonyms | None = None) -> People:
    """Returns the list at a commit. If a later list has taken its place on disk, it returns that one."""
    entry, lake = entry_or_first(snapshot), snapshot.lake
    if not entry.file:
        return People(entry.key, pseudonyms=pseudonyms)
    try:
        return People(entry.key, _read(lake.store.uri(entry.file), entry.checksum), pseudonyms)
    except FileNotFoundError:
        head = lake.head()
        if list_entry(head) in (entry, None):
            raise damaged(lake.store, entry.file) from None
        return forgotten_people(head, pseudonyms)


def with_list(head: Snapshot, entry: Forgotten, people: People) -> Forgotten:
    """Stores a list, and returns the entry with which the commit after `head` names it."""
    data, commit = people.entries.tobytes(), head.number + 1
    checksum = xxhash.xxh3_64_hexdigest(data)
    if checksum == entry.checksum:
        return entry
    name = f"{_FOLDER}/{commit:012}-{entry.key}-{checksum}"  # which is all that `repair` needs to use it
    head.lake.store.put(name, data)
    return msgspec.structs.replace(entry, file=name, checksum=checksum, commit=commit)


def later_lists(head: Snapshot) -> list[str]:
    """Returns the lists that were stored after the one in force: by commits that are lost, or that a backup lacks."""
    entry = list_entry(head)
    names = (file.name for file in head.lake.store.list(_FOLDER) if _LIST.fullmatch(file.name))
    return [name for name in names if name > (entry.file if entry else "")]


def restored_list(sound: Snapshot, last: int) -> Forgotten | None:
    """Returns an entry with everybody who is on any later list, or None if there is no such list.

    Args:
        sound: The commit that the lake goes on from.
        last: The number of the latest commit, which may be lost.
    """
    store, later = sound.lake.store, later_lists(sound)
    if not later:
        return None
    entry = list_entry(sound) or Forgotten(max(later).split("-")[1])
    people = People(entry.key)
    for name in sorted(later):
        try:
            entries = _read(store.uri(name), name.split("-")[2])
        except FileNotFoundError:
            raise damaged(store, name) from None
        # The later list knows who has returned since.
        people = People(entry.key, people.entries[~np.isin(people.entries["digest"], entries["digest"])]).plus(entries)
    return with_list(dataclasses.replace(sound, number=last), msgspec.structs.replace(entry, checksum=""), people)


def take_up_later_lists(lake: Lake) -> None:
    """Puts in force any list that was copied into a restored backup, or that a killed erasure did not commit."""
    operation, taken = new_id(), list[str]()

    def build(head: Snapshot) -> Changes:
        taken[:] = later_lists(head)
        restored = restored_list(head, head.number) if taken else None
        if restored is None:
            return {}
        return {FORGOTTEN_KEY: msgspec.structs.replace(restored, unfinished=(*restored.unfinished, operation))}

    if any(lake.store.list(_FOLDER)) and (entry := list_entry(lake.commit(operation, build))):
        lake.store.delete_all(set(taken) - {entry.file})


def outdated_lists(head: Snapshot) -> Iterator[str]:
    """Yields the files of lists that are older than the one in force."""
    if entry := list_entry(head):
        older = f"{_FOLDER}/{entry.commit:012}"
        yield from (file.name for file in head.lake.store.list(_FOLDER) if f"{_FOLDER}/0" <= file.name < older)
