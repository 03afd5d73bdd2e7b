"""Takes forgotten people's ids out of the lake's copies of rules files: each run's pins, and those sent to Dataflow.

They are rewritten in place, since runs find them by name.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from snowfence.lake.forgotten import forgotten_people
from snowfence.lake.ledger import Snapshot
from snowfence.lake.pins import PIN_SET, read_pin_set, write_pin_set
from snowfence.model.people import People
from snowfence.rules.load import PINNED_RULES
from snowfence.rules.scrub import scrubbed
from snowfence.storage import Store

# Format 1 kept each pin as a file, which `gc` then named by its content.
_COPY = re.compile(rf"runs/[^/]+/pins/{PINNED_RULES}|pinned/\w+|(?:work|streams)/[^/]+-files/rules/[^/]+")


def _scrub_file(store: Store, scrub: Callable[[bytes], bytes], dry_run: bool, name: str) -> bool:
    if _COPY.fullmatch(name):
        data = store.read_if_present(name) or b""
        if scrub(data) != data and not dry_run:
            store.put(name, scrub(data))
    else:
        data = (pins := read_pin_set(store, name)).get(PINNED_RULES, b"")
        if scrub(data) != data and not dry_run:
            write_pin_set(store, name, pins | {PINNED_RULES: scrub(data)})
    return scrub(data) != data


def scrub_copies(store: Store, people: People, names: Iterable[str], *, dry_run: bool = False) -> int:
    """Scrubs those of the files that hold a rules file, and returns how many named someone."""
    scrub = lru_cache(64)(partial(scrubbed, people=people))
    copies = [name for name in names if _COPY.fullmatch(name) or (PIN_SET.fullmatch(name) and name.endswith(".gz"))]
    return sum(store.each(partial(_scrub_file, store, scrub, dry_run), copies))


def scrub_copies_of_run(head: Snapshot, run: str) -> None:
    """A run needs its rules as they are until it has committed, and the user's own file may still name someone."""
    if head.lake.pins(run).stat(PINNED_RULES):
        store, folders = head.lake.store, (f"runs/{run}", f"work/{run}-files")
        scrub_copies(store, forgotten_people(head), [file.name for folder in folders for file in store.list(folder)])
