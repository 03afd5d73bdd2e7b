"""Notes the ids that an event was sent with, if its columns end up with others, so that `forget` can still find it.

A rule or a script may have changed them, or a user id may have lost its accents. A note holds digests and no id. It
is stored among the fixes, where it never shows: see `model.tables.SENT_IDS`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from snowfence.model.people import DIGESTED, ID_COLUMNS, USER, People, as_stored
from snowfence.model.tables import FIXES, SENT_IDS
from snowfence.process.events import RawEvent
from snowfence.process.forgetting import ids_as_sent
from snowfence.process.garbled_ids import GARBLED

NO_NOTES = FIXES.empty_table()
_COPIED = ["collector_tstamp", "event_key", "run_id", "source"]


@dataclass(frozen=True)
class SentIdNotes:
    people: People  # for its key and its pseudonyms
    has_scripts: bool
    has_rules: bool

    def _suspects(self, raw: Sequence[RawEvent], events: pa.Table) -> Iterable[int]:
        """Returns the rows whose ids may have changed. Without rules or scripts, this only scans one column."""
        if self.has_scripts:
            return range(len(raw))
        if self.has_rules or USER in self.people.pseudonyms:
            return (row for row, event in enumerate(raw) if event.original or GARBLED in event.params.get("uid", ""))
        if any(GARBLED.encode() in bytes(chunk.buffers()[2] or b"") for chunk in events[USER].chunks):
            return pc.indices_nonzero(pc.match_substring(events[USER], GARBLED)).to_pylist()
        return ()

    def _expected(self, column: str, sent: Sequence[str | None]) -> list[str | None]:
        """Returns what the column would hold if nothing but pseudonymisation had touched it."""
        hide = self.people.pseudonyms.get(column, str)
        stored = {value: hide(clean) for value in set(sent) if value and (clean := as_stored(value))}
        return [stored.get(value or "") for value in sent]

    def __call__(self, raw: Sequence[RawEvent], events: pa.Table) -> pa.Table:
        """Returns the notes on some events or incomplete events, which are given with the raw event of each row."""
        rows = list(self._suspects(raw, events))
        if not rows:
            return NO_NOTES
        events = events.select([*_COPIED, *ID_COLUMNS]).take(rows)
        expected = list(map(self._expected, ID_COLUMNS, ids_as_sent([raw[row].original or raw[row] for row in rows])))
        stored = zip(*(events[column].to_pylist() for column in ID_COLUMNS), strict=True)
        pairs = enumerate(zip(zip(*expected, strict=True), stored, strict=True))
        changed = {row: sent for row, (sent, kept) in pairs if sent != kept}
        if not changed:
            return NO_NOTES
        distinct = [value for value in set().union(*changed.values()) if value and self.people.is_id(value)]
        digests = dict(zip(distinct, self.people.digested(distinct), strict=True))
        paths = [",".join(digests.get(value, "") for value in ids).replace(DIGESTED, "") for ids in changed.values()]
        notes = events.select(_COPIED).take(list(changed)).append_column("path", pa.array(paths))
        for name, value in (("action", SENT_IDS), ("field", USER)):
            notes = notes.append_column(name, pa.repeat(value, len(notes)))
        return pa.concat_tables([NO_NOTES, notes], promote_options="default")
