"""One event, from its line in a log to its rows in the lake and in BigQuery.

Arrow reads the few row groups that the filters do not rule out. That takes less time than starting DuckDB would.
"""

import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import xxhash
from msgspec.structs import replace

from snowfence.adapters import Router
from snowfence.commit.proposal import load_proposal
from snowfence.enrich.values import entities_in
from snowfence.iglu.keys import SchemaKey
from snowfence.ingest.locating import locate, reading_of
from snowfence.ingest.reading import read_log
from snowfence.ingest.reports import WRITE, Read
from snowfence.lake.entries import ATTACHED_BY, Part
from snowfence.lake.id_filters import IdSearch
from snowfence.lake.keys import proposal_key
from snowfence.lake.ledger import Snapshot
from snowfence.lake.pinned_names import PublicPaths
from snowfence.lake.pins import CONFIGURATION
from snowfence.lake.rows import REASONS, read_mask, rows_equal_to
from snowfence.lake.sources import load_log
from snowfence.model.days import ALL_TIME, Window
from snowfence.model.errors import SnowfenceError
from snowfence.model.outcomes import Stage
from snowfence.model.records import Record
from snowfence.model.redaction import hide, redact_record
from snowfence.model.settings import Settings
from snowfence.process.parse import split
from snowfence.triage.samples import Line, decode_record, kept_record

MOST_KEYS = 100  # a broken tracker can give thousands of events one id

_FIX_FIELDS = ("rule", "action", "field", "schema", "path", "before", "after")
_ABOUT = ("event_id", "collector_tstamp", "app_id", "v_tracker", "event")
_SHARED = ("event_key", "run_id", "source", "record", "event_index", "platform", *_ABOUT)
_ENVELOPES = ("unstruct_event", "contexts", "derived_contexts")
_COLUMNS = {
    "events": (*_SHARED, *_ENVELOPES),
    "failures": (*_SHARED, "outcome", "stage", "cause", "problems", "raw", "format", "timed"),
}


class Step(msgspec.Struct):
    """What one run made of the event from one source."""

    run: str
    kind: str
    state: str  # live, duplicate, closed or replaced; or the status of a run that is not published
    source: str
    record: int
    event_index: int | None
    outcome: str
    stages: dict[str, str]
    cause: str | None
    problems: list[dict[str, Any]]
    schemas: dict[str, str | None]  # the digest of each as the run pinned it
    fixes: list[dict[str, Any]]
    configuration: dict[str, Any] | None
    shown: bool  # queries give this row. Of equal copies, that is the one whose source's name sorts first


class Trace(msgspec.Struct):
    event_key: str
    event_id: str | None
    collector_tstamp: datetime
    app_id: str | None
    v_tracker: str | None
    event: str | None
    outcome: str | None  # today's; None if no published run has it
    source: str
    record: int
    event_index: int | None
    line: str | None  # None if no log has the record any more
    decoded: dict[str, list[Line]] | None
    history: list[Step]
    bigquery: list[dict[str, Any]] | None

    @property
    def current(self) -> Step:
        return _current(self.history)


def _current(history: Sequence[Step]) -> Step:
    """Returns the step that gives an event its outcome, and whose problems are marked in its record."""
    return next((step for step in history if step.state == "live"), history[-1])


class Traced(NamedTuple):
    traces: list[Trace]  # at most `MOST_KEYS`, the earliest days first
    total: int  # of the events that have the id


Row = dict[str, Any]


def _unlisted_parts(snapshot: Snapshot, window: Window, *, published: bool) -> list[Part]:
    """Returns what runs wrote that is no longer, or not yet, in the lake."""
    parts, window = [], snapshot.expiry.kept(window)
    for run in snapshot.runs():
        wanted = run.status != "published" or (published and run.kind != "stream")
        kept = wanted and any(day in window for day in run.days) and snapshot.tree.get(proposal_key(run.run))
        if kept:
            parts += [part for part in load_proposal(snapshot, run.run).report.parts if part.day in window]
    return parts


def _as_outcome(row: Row) -> Row:
    """Returns an event's row in the shape of a failure's, and either with the schemas that it names."""
    if row["part"].kind == "failures":
        return row | {"schemas": [problem["schema"] for problem in row["problems"]]}
    envelopes = (msgspec.json.decode(row[name]) for name in _ENVELOPES if row[name])
    schemas = [entity["schema"] for envelope in envelopes for entity in entities_in(envelope)]
    return row | {"outcome": "event", "stage": WRITE, "cause": None, "problems": [], "raw": None, "schemas": schemas}


def _stages(row: Row) -> dict[str, str]:
    order = [*Stage, WRITE]
    passed = {str(stage): "passed" for stage in order[: order.index(row["stage"])]}
    return passed if row["stage"] == WRITE else passed | {row["stage"]: row["outcome"]}


def _pinned(snapshot: Snapshot, row: Row) -> tuple[dict[str, str | None], dict[str, Any] | None]:
    """Returns the digest of each schema that a row names, and its run's configuration."""
    pins = snapshot.lake.pins(row["run_id"])
    schemas: dict[str, str | None] = dict.fromkeys(filter(None, row["schemas"]))
    for uri in schemas:
        with suppress(FileNotFoundError):
            if SchemaKey.parse(uri) and (document := pins.read(f"schemas/{uri.removeprefix('iglu:')}")):
                schemas[uri] = xxhash.xxh3_64_hexdigest(document)
    configuration = None
    with suppress(FileNotFoundError):
        configuration = msgspec.json.decode(pins.read(CONFIGURATION))
    return schemas, configuration


def _first_copy_as_original(snapshot: Snapshot, steps: Sequence[Step]) -> None:
    """Calls the copy that was published first live, and the later ones duplicates, as their runs counted them.

    The lake itself chooses among equal rows by their sources' names, so that the order of runs does not matter.
    """
    shown = next((step for step in steps if step.shown), None)
    if shown is None or shown.kind == "recover":
        return
    copies = [step for step in steps if step.state == "duplicate" and step.outcome == shown.outcome]
    first = min([shown, *copies], key=lambda step: snapshot.find_run(step.run).commit or 0)
    shown.state, first.state = "duplicate", "live"


def _line(record: Record, raw: bool) -> str:
    text = record.data.decode(errors="replace")
    if not raw:
        return hide(re.sub(r"[\x00-\x1f\x7f]+", " ", text))
    return base64.b64encode(record.data).decode() if b"\0" in record.data else text


class Tracer:
    def __init__(self, snapshot: Snapshot, settings: Settings, window: Window, raw: bool):
        self._snapshot, self._settings = snapshot, settings
        self._window, self._raw, self._store = window, raw, snapshot.lake.store
        self._listed = {part.file: part for part in snapshot.parts(window=window)}
        self._adapt, self._paths = Router(settings.adapters).adapt, PublicPaths(snapshot.lake)

    def _select(
        self, parts: Sequence[Part], columns: Mapping[str, Sequence[str]], column: str, value: str
    ) -> list[Row]:
        """Returns the rows, hidden or not, in which `column` has this value, each with its `part` and `number` there.

        `columns` says which kinds of part to search, and what to read from each.
        """
        search = IdSearch(self._store, value)

        def rows_in(part: Part) -> list[Row]:
            likely = search.likely_rows(part)
            found = rows_equal_to(self._store, part, column, value, likely, columns[part.kind]) if likely else ()
            return [row | {"part": part, "number": number} for number, row in found]

        files = {part.file: part for part in parts if part.kind in columns}
        return [row for rows in self._store.each(rows_in, files.values()) for row in rows]

    def keys(self, wanted: str) -> list[tuple[str, str]]:
        """Returns the day and key of each event with this event id or event key, in order."""
        column = "event_key" if len(wanted) == 32 else "event_id"
        parts = [*self._listed.values(), *_unlisted_parts(self._snapshot, self._window, published=False)]
        hits = self._select(parts, dict.fromkeys(_COLUMNS, ("event_key",)), column, wanted)
        days = {row["event_key"]: row["part"].day for row in hits}
        return sorted((day, key) for key, day in days.items())

    def _state(self, row: Row) -> str:
        part, run = self._listed.get(row["part"].file), self._snapshot.run(row["run_id"])
        state = (REASONS[read_mask(self._store, part)[row["number"]]] or "live") if part else "replaced"
        return run.status if run and run.status != "published" and state == "replaced" else state

    def _shown(self, row: Row, records: list[Row]) -> list[Row]:
        """Returns what may be shown of a row's problems or fixes. Format 1 kept the keys of maps in their paths."""
        public = records if self._raw else self._paths.of_each(row["run_id"], records)
        return [redact_record(record, self._raw) for record in public]

    def _step(self, row: Row, fixes: list[Row]) -> Step:
        run, state = self._snapshot.run(row["run_id"]), self._state(row)
        schemas, configuration = _pinned(self._snapshot, row)
        own = [fix for fix in fixes if all(fix[name] == row[name] for name in ATTACHED_BY)]
        return Step(
            run=row["run_id"],
            kind=run.kind if run else "",
            state=state,
            source=row["source"],
            record=row["record"],
            event_index=row["event_index"],
            outcome=row["outcome"],
            stages=_stages(row),
            cause=row["cause"],
            problems=self._shown(row, row["problems"]),
            schemas=schemas,
            fixes=self._shown(row, [{name: fix[name] for name in _FIX_FIELDS} for fix in own]),
            configuration=configuration,
            shown=state == "live",
        )

    def _history(self, day: str, key: str) -> list[tuple[Step, Row]]:
        parts = [part for part in self._listed.values() if part.day == day]
        parts += _unlisted_parts(self._snapshot, Window(day, day), published=True)
        fixes = self._select(parts, {"fixes": (*ATTACHED_BY, *_FIX_FIELDS)}, "event_key", key)
        found = [_as_outcome(row) for row in self._select(parts, _COLUMNS, "event_key", key)]
        # Compaction leaves a row in two files, of which the lake's own must speak last.
        found.sort(key=lambda row: row["part"].file in self._listed)
        rows = {(row["run_id"], row["source"], row["record"]): row for row in found}
        history = [(self._step(row, fixes), row) for _, row in sorted(rows.items())]
        _first_copy_as_original(self._snapshot, [step for step, _ in history])
        return history

    def _is_record_of(self, record: Record, row: Row) -> bool:
        """A log may have been overwritten since. A key is made from a record's bytes, and so tells."""
        events, failed, _ = split([replace(record, only=frozenset([row["event_index"] or 0]))], self._adapt)
        return row["event_key"] in [*(event.key for event in events), *(failure.key for failure in failed)]

    def _record(self, row: Row) -> Record | None:
        """Returns the record as a failure kept it, or as its log has it."""
        if row["raw"] is not None:
            return kept_record(row)
        log = load_log(self._snapshot, row["source"])
        holder = log and locate(self._snapshot, [log])[0].holder
        if log and holder:
            with suppress(SnowfenceError):
                records = read_log(reading_of(log, holder), ALL_TIME, Read(holder.version), lambda _: None)
                record = next((record for record in records if record.number == row["record"]), None)
                return record if record and self._is_record_of(record, row) else None
        return None

    def _in_bigquery(self, day: str, row: Row, outcome: str | None) -> list[dict[str, Any]] | None:
        if not self._settings.bigquery:
            return None
        from snowfence.destinations.bigquery.queries import Queries

        # What a duplicate repeats may have another key, or be another loader's.
        identifier = (outcome == "duplicate" and row["event_id"]) or row["event_key"]
        return Queries(self._settings, self._snapshot, "trace").events(identifier, day, expected=outcome == "event")

    def follow(self, day: str, key: str) -> Trace:
        history = self._history(day, key)
        steps = [step for step, _ in history]
        step, row = history[steps.index(_current(steps))]
        outcome = {"live": step.outcome, "duplicate": "duplicate"}.get(step.state)
        # Every step with this key had the same bytes, so any of them that still has the record will do.
        record = next(
            filter(None, map(self._record, [row, *(other for _, other in history if other is not row)])), None
        )
        lake, adapters = self._snapshot.lake, self._settings.adapters
        return Trace(
            event_key=key,
            **{name: row[name] for name in _ABOUT},
            outcome=outcome,
            source=step.source,
            record=step.record,
            event_index=step.event_index,
            line=_line(record, self._raw) if record else None,
            decoded=decode_record(lake, record, row, adapters, self._raw) if record else None,
            history=steps,
            bigquery=self._in_bigquery(day, row, outcome),
        )


def trace(
    snapshot: Snapshot, settings: Settings, wanted: str, window: Window = ALL_TIME, *, raw: bool = False
) -> Traced:
    """Follows the events that have this event id or event key."""
    tracer = Tracer(snapshot, settings, window, raw)
    keys = tracer.keys(wanted.strip().lower())
    return Traced([tracer.follow(day, key) for day, key in keys[:MOST_KEYS]], len(keys))
