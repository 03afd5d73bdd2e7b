"""The rules that need enriched columns: checks, drops, the clock limit, and fixes to such columns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence.enrich.batch import Events, rows_where
from snowfence.enrich.values import entities_in, replace_rows
from snowfence.iglu import Schemas
from snowfence.iglu.pruning import without_places
from snowfence.model.fixes import Fix
from snowfence.process.columns import MILLIS
from snowfence.process.derive import warning
from snowfence.process.events import RawEvent
from snowfence.rules import Rules
from snowfence.rules.draft import Draft, Entity
from snowfence.rules.fixes import FixRule
from snowfence.rules.when import Check


class Ruled(RawEvent, gc=False):
    """An event that rules have worked on."""

    used: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()
    settled: int = 0  # how many of its fixes are in the parameters; the rest are made again with each enrichment
    ticket: int = 0  # tells apart the events of one attempt, whose keys may be equal


def draft_of(event: RawEvent) -> Draft:
    draft = Draft(event.record.time, event.request, event.params)
    if isinstance(event, Ruled):
        draft.changes, draft.used, draft.pending = [*event.fixes[: event.settled]], event.used, event.pending
    return draft


def ruled(event: RawEvent, draft: Draft, ticket: int = 0) -> Ruled:
    """Returns `event` as the draft has it. Its key and record never change."""
    same = event.key, event.index, event.record
    request, fixes, original = draft.request or event.request, tuple(draft.changes), event.original or event
    return Ruled(*same, request, draft.params, fixes, original, draft.used, draft.pending, len(fixes), ticket)


def _with_fixes(event: RawEvent, *fixes: Fix) -> Ruled:
    copy = ruled(event, draft_of(event), event.ticket if isinstance(event, Ruled) else 0)
    copy.fixes = event.fixes + fixes
    return copy


class _Columns(dict[str, list[Any]]):
    """Only the columns that rules name leave Arrow. Times are epoch milliseconds, as trackers send them."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def __missing__(self, name: str) -> list[Any]:
        column = self._events[name]
        if pa.types.is_timestamp(column.type):
            column = pc.divide(column.cast(pa.int64()), 1000)
        self[name] = column.to_pylist()
        return self[name]

    def draft(self, row: int, event: RawEvent) -> Draft:
        draft = Draft(event.record.time, event.request, event.params)
        draft.column, draft.row = self.__getitem__, row
        return draft


class Review:
    def __init__(self, rules: Rules, schemas: Schemas) -> None:
        self._rules, self._schemas = rules, schemas
        self._late = [fix for fix in rules.fixes if any(action.late for action in fix.actions)]
        self._drops = [drop for drop in rules.drops if drop.when.enriched]

    def check(self, events: Events, raw: list[RawEvent]) -> None:
        """Comes before personal data is hidden, so that rules see the real values."""
        if self._rules.max_clock_skew is not None:
            _limit_clock(events, raw, self._rules.max_clock_skew)
        columns = _Columns(events)
        for fix, drafts in self._waiting(raw, columns):
            matched = fix.when.select_enriched(drafts)
            for row in {draft.row for draft in drafts} - {draft.row for draft in matched}:
                raw[row] = spared = _with_fixes(raw[row])
                spared.pending = tuple(name for name in spared.pending if name != fix.name)
            fix.finish(matched, cut=False)
            _save(drafts, columns, events, raw)
        self._judge(events, raw, columns)

    def finish(self, events: Events, raw: list[RawEvent]) -> None:
        """Comes after, so that a cut never changes a hash or leaves part of a value that would have been hidden."""
        columns = _Columns(events)
        for fix, drafts in self._waiting(raw, columns):
            fix.finish(drafts, cut=True)
            _save(drafts, columns, events, raw)

    def _waiting(self, raw: list[RawEvent], columns: _Columns) -> Iterator[tuple[FixRule, list[Draft]]]:
        """Yields each fix that has work left on enriched columns, with its events."""
        rows = defaultdict(list)
        for row, event in enumerate(raw) if self._late and Ruled in set(map(type, raw)) else ():
            for name in event.pending if isinstance(event, Ruled) else ():
                rows[name].append(row)
        return ((fix, [columns.draft(row, raw[row]) for row in rows[fix.name]]) for fix in self._late if rows[fix.name])

    def _judge(self, events: Events, raw: list[RawEvent], columns: _Columns) -> None:
        drafts: dict[int, Draft] = {}

        def among(sifted: np.ndarray) -> list[Draft]:
            rows = np.flatnonzero(sifted).tolist()
            drafts.update({row: columns.draft(row, raw[row]) for row in rows if row not in drafts})
            return [drafts[row] for row in rows]

        # Sifting reads the columns, where an invalid event no longer has all that a drop rule may be looking for.
        lost_values = np.zeros(events.size, bool)
        lost_values[list(events.removed)] = True
        for drop in self._drops:
            for draft in drop.when.select_enriched(drop.when.select(among(drop.when.sift(events) | lost_values))):
                events.fail(draft.row, drop.problem)
        warnings: dict[int, dict[str, None]] = {}
        refused: dict[tuple[int, str], dict[str, Check]] = defaultdict(dict)  # by row and column of entities
        for check in self._rules.checks:
            for draft, problem in check.problems(among(check.sift(events))):
                if not check.warns:
                    events.fail(draft.row, problem)
                    if problem.schema:
                        refused[draft.row, problem.field][check.name] = check
                    continue
                field = f"{problem.schema} {problem.path}" if problem.schema else problem.field
                warnings.setdefault(draft.row, {})[warning(check.name, field, problem.message)] = None
        _fail_stalled(drafts.values(), events)
        self._cut_entities(events, refused, drafts)
        if warnings:
            texts = [",".join(warnings[row]) if row in warnings else None for row in range(events.size)]
            events.derived.append(pa.array(texts, pa.string()))

    def _cut_entities(
        self, events: Events, refused: dict[tuple[int, str], dict[str, Check]], drafts: dict[int, Draft]
    ) -> None:
        """Takes the values that checks have refused out of their entities, for the incomplete events."""
        changes: dict[str, dict[int, str | None]] = defaultdict(dict)
        for (row, column), checks in refused.items():
            text = events[column][row].as_py()
            if text is None:
                continue
            events.note_removed(row, column, text)
            envelope = msgspec.json.decode(text)
            entities = (Entity(column, envelope, item) for item in entities_in(envelope))
            kept = [entity.item for entity in entities if self._cut(entity, checks.values(), drafts[row])]
            if isinstance(envelope["data"], list):
                envelope["data"] = kept
            changes[column][row] = msgspec.json.encode(envelope).decode() if kept else None
        for column, texts in changes.items():
            replace_rows(events, column, texts)

    def _cut(self, entity: Entity, checks: Iterable[Check], draft: Draft) -> bool:
        """Removes an entity's refused values, and returns whether it is still valid without them."""
        places = {place for check in checks for place in check.refused_places(entity, draft)}
        if not places:
            return True
        schema = self._schemas.get(entity.schema)
        entity.item["data"] = without_places(entity.item["data"], places)
        return () not in places and schema.valid(entity.item["data"])


def _fail_stalled(drafts: Iterable[Draft], events: Events) -> None:
    for draft in drafts:
        if draft.stall:
            events.fail(draft.row, draft.stall)


def _save(drafts: list[Draft], columns: _Columns, events: Events, raw: list[RawEvent]) -> None:
    _fail_stalled(drafts, events)
    for name in {change.field for draft in drafts for change in draft.changes}:
        kind = events[name].type
        events[name] = pa.array(columns[name], MILLIS if pa.types.is_timestamp(kind) else kind).cast(kind)
    for draft in drafts:
        if draft.changes:
            raw[draft.row] = _with_fixes(raw[draft.row], *draft.changes)


def _limit_clock(events: Events, raw: list[RawEvent], limit: int) -> None:
    """A `true_tstamp` is set on purpose, and is kept."""
    collected, derived = events["collector_tstamp"], events["derived_tstamp"]
    gap = pc.divide(pc.subtract(collected, derived).cast(pa.int64()), 1000)
    far = pc.and_(pc.greater(pc.abs(gap), limit), events["true_tstamp"].is_null())
    for row in rows_where(far):
        before, after = (str(column[row].as_py()) for column in (derived, collected))
        raw[row] = _with_fixes(raw[row], Fix("max_clock_skew", "set", "derived_tstamp", None, None, before, after))
    events["derived_tstamp"] = pc.if_else(far, collected, derived)
