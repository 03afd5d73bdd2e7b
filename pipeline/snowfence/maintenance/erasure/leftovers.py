"""The copies outside the parts and the archives: notes about runs, caches, load files and half-written files."""

import re
from collections.abc import Iterable
from functools import partial

import msgspec
from msgspec.structs import replace

from snowfence.formats.byte_search import words
from snowfence.lake.forgotten import forgotten_people, outdated_lists
from snowfence.lake.ledger import Lake
from snowfence.lake.rule_copies import scrub_copies
from snowfence.lake.sent_names import ERASED, SentNames
from snowfence.maintenance.erasure.receipt import Receipt
from snowfence.storage import Store

# Counts are made again when they are needed. A move that began before the erasure has been overtaken by its own.
_DISPOSABLE = re.compile(r"cache/counts/[^.].*|work/[^/]+/load\.[^/]+")
_PROSE = re.compile(r"(marks|alerts/unsent)/\w+\.json")


def _scrub_prose(store: Store, names: SentNames, file: str) -> None:
    """Erases a mark's note, or the text of an alert that is yet to be sent, if it has an id or an erased name."""

    def scrubbed(value: object, key: str = "") -> object:
        if isinstance(value, dict):
            return {key: scrubbed(item, key) for key, item in value.items()}
        if key in ("note", "title", "body") and isinstance(value, str):
            return ERASED if names.has_id(words(value.encode())) or names.is_named_in(value) else value
        return value

    stored = msgspec.json.decode(store.read_if_present(file) or b"null")
    if (new := scrubbed(stored)) != stored:
        store.put(file, msgspec.json.encode(new))


def erase_leftovers(lake: Lake, receipt: Receipt, files: Iterable[str], names: SentNames, *, again: bool) -> Receipt:
    """Returns the receipt, with what was done here.

    Args:
        lake: The lake, whose destinations have followed the erasure.
        receipt: What has been done so far.
        files: The lake's files, as they were listed before the erasure's rewrites were committed.
        names: Has scrubbed the reports and the runs' entries.
        again: Whether an earlier erasure may have been stopped half way through this.
    """
    head, files = lake.head(), list(files)
    lake.store.delete_all([*filter(_DISPOSABLE.fullmatch, files), *outdated_lists(head)])
    lake.store.delete_abandoned_drafts(files)
    names.scrub_history(thorough=again)
    list(lake.store.each(partial(_scrub_prose, lake.store, names), filter(_PROSE.fullmatch, files)))
    names.scrub_pins()
    return replace(receipt, counts=receipt.counts | {"rules": scrub_copies(lake.store, forgotten_people(head), files)})
