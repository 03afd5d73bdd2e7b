"""How far retention has gone in a lake.

Only `gc` reads the setting and a clock. It turns them into two days in the ledger, which never move back, and which
every job obeys whatever its own settings and clock. The invariants:

- No commit names a part of a day before `events_before`, and `Snapshot.earlier` leaves such parts out of the past.
- No job adds a part of failures or fixes of a day before `raw_before`, unless that part is `stripped`.
"""

from typing import Literal

import msgspec

from snowfence.lake.entries import Part
from snowfence.model.days import ALL_TIME, Window

STRIPPED_KINDS = ("failures", "fixes")  # these hold what was sent, before any enrichment has anonymised it


class Expiry(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its key is `retention`."""

    events_before: str = ALL_TIME.first
    raw_before: str = ALL_TIME.first  # never earlier than `events_before`
    events_days: int | None = None  # the periods in force
    raw_days: int | None = None
    enforced: str = ""  # the date on which `gc` last applied them, by the clock of the store
    commit: int = 0  # the last one that removed or rewrote any part
    other_loaders: frozenset[str] = frozenset()  # destinations where a person has let other loaders' rows expire too
    # What the destinations and the old files may still hold, because no `gc` has got to its end since.
    unpurged: frozenset[Literal["events", "raw"]] = frozenset()

    def kept(self, window: Window = ALL_TIME) -> Window:
        """Returns the days of the window that have not expired. There may be none."""
        return Window(max(window.first, self.events_before), window.last)

    def with_records(self, window: Window = ALL_TIME) -> Window:
        """Returns the days of the window whose failures still have their records."""
        return Window(max(window.first, self.raw_before), window.last)

    def must_strip(self, part: Part) -> bool:
        return part.kind in STRIPPED_KINDS and not part.stripped and self.events_before <= part.day < self.raw_before
