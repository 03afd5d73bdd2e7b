"""Outcomes as the lake's Arrow tables."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snowfence import __version__
from snowfence.enrich.batch import Events
from snowfence.model.fields import BY_COLUMN, EVENT_TYPES
from snowfence.model.outcomes import Problem, cause_of
from snowfence.model.redaction import hide
from snowfence.model.tables import EVENTS, FAILURES, FIXES, INCOMPLETE, TIME
from snowfence.process import values
from snowfence.process.events import Failed, Fix, RawEvent, id_from_key
from snowfence.process.incomplete import EnrichedRow, Identity, gather, identity

_MAX_VALUE = 2000  # of an offending value, in characters; the raw record holds the rest
_COPIED_BYTES = 16 << 10  # past this, the failures of one record share its bytes in memory
_REPEATED_BYTES = 64 << 20  # and past this, the later ones have a null `raw`, and rely on the first

_RAW = FAILURES.get_field_index("raw")
_EVENT_COLUMNS = [(field.name, field.type) for field in EVENTS]
_COLUMN_TYPES = set(EVENTS.types)
_NO_FAILURES, _NO_FIXES, _NO_INCOMPLETE = FAILURES.empty_table(), FIXES.empty_table(), INCOMPLETE.empty_table()


class Tables:
    def __init__(self, run_id: str, now_ms: int, hides: Callable[[str, str | None], bool]) -> None:
        self._hides = hides
        self._run_id, self._now = run_id, now_ms * 1000

    def stamp(self, events: Events) -> None:
        events["etl_tstamp"] = pa.repeat(pa.scalar(self._now, TIME), events.size)
        events["v_etl"] = pa.repeat(pa.scalar(f"snowfence-{__version__}", pa.string()), events.size)

    def events(self, raw: Sequence[RawEvent], events: Events) -> pa.Table:
        return pa.Table.from_arrays(self._event_arrays(raw, events), schema=EVENTS)

    def incomplete(self, rows: Sequence[EnrichedRow], wanted: Mapping[Identity, Failed]) -> pa.Table:
        """Returns the incomplete events of the `wanted` failures, which are made from their enriched `rows`."""
        tables = []
        for group, events in gather(rows, wanted):
            problems = [wanted[identity(each.event)].problems for each in group]
            # An invalid event can lose more values in Enrich. Those problems follow its failure's own.
            shown = [_masked(dict.fromkeys((*own, *each.problems))) for own, each in zip(problems, group, strict=True)]
            arrays = self._event_arrays([each.event for each in group], events)
            arrays.append(pa.array(list(map(cause_of, problems)), pa.string()))
            arrays.append(pa.array(shown, INCOMPLETE.field("problems").type))
            tables.append(pa.Table.from_arrays(arrays, schema=INCOMPLETE))
        return pa.concat_tables(tables) if tables else _NO_INCOMPLETE

    def _event_arrays(self, raw: Sequence[RawEvent], events: Events) -> list[pa.Array]:
        columns = events.columns | {
            "event_key": pa.array([event.key for event in raw], pa.string()),
            "run_id": pa.repeat(pa.scalar(self._run_id, pa.string()), len(raw)),
            "source": pa.array([event.record.source for event in raw], pa.string()),
            "record": pa.array([event.record.number for event in raw], pa.int64()),
            "event_index": pa.array([event.index for event in raw], pa.int32()),
        }
        nulls = {kind: pa.nulls(len(raw), kind) for kind in _COLUMN_TYPES}
        return [columns[name] if name in columns else nulls[kind] for name, kind in _EVENT_COLUMNS]

    def failures(self, failed: Sequence[Failed]) -> pa.Table:
        if not failed:
            return _NO_FAILURES
        failed = sorted(failed, key=lambda each: (*_origin(each), each.index or 0))
        table = _table([self._failure(each) for each in failed], FAILURES)
        records = ((data, len(list(siblings))) for (_, _, data), siblings in groupby(failed, _origin))
        return table.set_column(_RAW, FAILURES.field("raw"), raw_column(records))

    def fixes(self, raw: Sequence[RawEvent]) -> pa.Table:
        rows = [self._fix(fix) | self._lineage(event, _event_id(event)) for event in raw for fix in event.fixes]
        return _table(rows, FIXES) if rows else _NO_FIXES

    def _fix(self, fix: Fix) -> dict[str, Any]:
        """What the event's columns hide must not stay readable beside them."""
        row = msgspec.structs.asdict(fix)
        if self._hides(fix.field, fix.schema):
            row |= {"before": fix.before and hide(fix.before), "after": fix.after and hide(fix.after)}
        return row

    def _lineage(self, outcome: RawEvent | Failed, event_id: str | None) -> dict[str, Any]:
        return {
            "collector_tstamp": outcome.record.time * 1000,
            "event_id": event_id,
            "event_key": outcome.key,
            "run_id": self._run_id,
            "source": outcome.record.source,
            "record": outcome.record.number,
            "event_index": outcome.index,
        }

    def _failure(self, failed: Failed) -> dict[str, Any]:
        record, event, problems = failed.record, failed.event, failed.problems
        params = event.params if event else {}
        return self._lineage(failed, _event_id(event) if event and params else None) | {
            "outcome": failed.outcome,
            "stage": failed.stage,
            "type": failed.kind,
            "cause": cause_of(problems),
            "problems": [
                (p.code, p.field, p.message, p.schema, p.path, p.value and p.value[:_MAX_VALUE]) for p in problems
            ],
            "etl_tstamp": self._now,
            "app_id": _label(params.get("aid"), "app_id"),
            "platform": params.get("p") if params.get("p") in values.PLATFORMS else None,
            "v_tracker": _label(params.get("tv"), "v_tracker"),
            "event": EVENT_TYPES.get(params.get("e", "")),
            "schema": next((problem.schema for problem in problems if problem.schema), None),
            "format": record.format,
            "timed": record.timed,
            "occurrence": record.occurrence,
        }


def _masked(problems: Iterable[Problem]) -> list[tuple[str | None, ...]]:
    """An offending value has not been pseudonymised, so an incomplete event keeps only its shape."""
    return [(p.code, p.field, p.message, p.schema, p.path, p.value and hide(p.value[:_MAX_VALUE])) for p in problems]


def still_failing(failures: pa.Table, retried: Mapping[str, str]) -> np.ndarray:
    """Marks the retried failures that are left as they were, so that a second recovery changes nothing.

    A new cause replaces the old one, unless it is a missing schema, which says less than what was known.

    Args:
        failures: What a stage has made.
        retried: The earlier cause of each key that a recovery retries.
    """
    same = np.zeros(len(failures), bool)
    problems = failures["problems"].combine_chunks()
    missing = pc.equal(problems.flatten().field("code"), "schema_not_found")
    same[problems.value_parent_indices().filter(missing).to_numpy()] = True
    rows = zip(*(failures[name].to_pylist() for name in ("event_key", "cause", "outcome")), strict=True)
    for row, (key, cause, outcome) in enumerate(rows):
        same[row] = outcome == "failure" and key in retried and (same[row] or retried[key] == cause)
    return same


def _origin(failed: Failed) -> tuple[str, int, bytes]:
    return failed.record.source, failed.record.number, failed.record.data


def raw_column(records: Iterable[tuple[bytes, int]]) -> pa.ChunkedArray:
    """Takes each record and the number of its failures, and returns the `raw` of those failures.

    Each failure carries its whole record, which for a large POST of bad events would grow as its size squared.
    """
    chunks: list[pa.Array] = []
    copied: list[bytes | None] = []
    for data, count in records:
        if count * len(data) <= _COPIED_BYTES:
            copied += [data] * count
        else:
            kept = max(1, min(count, _REPEATED_BYTES // len(data)))
            chunks += pa.array(copied, pa.binary()), *[pa.array([data], pa.binary())] * kept
            copied = [None] * (count - kept)
    return pa.chunked_array([*chunks, pa.array(copied, pa.binary())])


def keep_failures(failures: pa.Table, keep: np.ndarray) -> pa.Table:
    """Returns the rows of a stage's failures that `keep` marks, even where they relied on a row that is left out."""
    if not keep.any():
        return _NO_FAILURES
    places = zip(failures["source"].to_pylist(), failures["record"].to_pylist(), strict=True)
    records: list[tuple[bytes, int]] = []
    latest_place, data = None, b""
    for place, raw, is_kept in zip(places, failures["raw"], keep.tolist(), strict=True):
        if place != latest_place or (raw.is_valid and raw.as_py() != data):
            latest_place, data = place, raw.as_py()
            records.append((data, 0))
        records[-1] = (data, records[-1][1] + is_kept)
    kept = failures.drop_columns("raw").filter(keep)
    return kept.add_column(_RAW, FAILURES.field("raw"), raw_column(records))


def _table(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(schema)))


def _label(text: str | None, column: str) -> str | None:
    return text[: BY_COLUMN[column].limit] if text else None


def _event_id(event: RawEvent) -> str | None:
    if "eid" not in event.params:
        return id_from_key(event.key)
    with contextlib.suppress(values.BadValue):
        return values.uuid(event.params["eid"])
    return None
