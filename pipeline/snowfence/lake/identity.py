"""`lake.json`, which holds a lake's id and the version of its format.

A lake of an earlier format is read as it is, because every field that was added since has a default. Its first write
replaces `lake.json` whole. From then on, earlier releases refuse the lake. No other file is rewritten.

Format 3 added the notes on sent ids, and retention's records of consent and of expired retries. A release that knows
only format 2 would give the lake another key as it forgot somebody, and no note could then be matched again.
"""

import uuid

import msgspec

from snowfence.lake.data_files import write_note, write_notes_on_format_1
from snowfence.model.errors import SnowfenceError, UsageError
from snowfence.storage import Store

FORMAT = 3
IDENTITY_FILE = "lake.json"


class Identity(msgspec.Struct, frozen=True):
    format: int
    id: str


class DamagedLedger(SnowfenceError):
    """A file of the ledger is missing or damaged."""


def damaged(store: Store, name: str) -> DamagedLedger:
    return DamagedLedger(
        f"The ledger's file {store.uri(name)} is missing or damaged.",
        "If `gc` ran meanwhile, run the command again. Otherwise restore the file, or run `snowfence repair`.",
    )


def read_identity(store: Store) -> Identity | None:
    """Returns None if the store has no `lake.json`."""
    data = store.read_if_present(IDENTITY_FILE)
    if data is None:
        return None
    try:
        identity = msgspec.json.decode(data, type=Identity)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise damaged(store, IDENTITY_FILE) from None
    if not 1 <= identity.format <= FORMAT:
        raise UsageError(
            f"{store.root} has format {identity.format}, and this release reads formats 1 to {FORMAT}.",
            "Upgrade Snowfence.",
        )
    return identity


def create_identity(store: Store) -> Identity:
    """Starts a lake. If another job starts it at the same moment, both get the same identity."""
    identity = Identity(FORMAT, uuid.uuid4().hex)
    try:
        created, _ = store.together(
            lambda: store.create(IDENTITY_FILE, msgspec.json.encode(identity)), lambda: write_note(store)
        )
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UsageError(f"No lake can be made at {store.root} ({error.strerror}).", "Name another folder.") from None
    return identity if created else read_identity(store) or create_identity(store)


def write_identity(store: Store, lake_id: str) -> None:
    """Marks the lake as being in today's format, in one atomic write."""
    write_notes_on_format_1(store)
    store.put(IDENTITY_FILE, msgspec.json.encode(Identity(FORMAT, lake_id)))
