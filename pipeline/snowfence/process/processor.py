"""Parse, Validate and Enrich. Each stage takes a batch, and returns what passed and a table of what failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from snowfence.adapters import Router
from snowfence.enrich import Enrichments
from snowfence.formats.bad_rows import ORIGINS
from snowfence.iglu import Schemas
from snowfence.model.interrupts import stop_if_interrupted
from snowfence.model.outcomes import Outcome
from snowfence.model.people import People
from snowfence.model.records import Record
from snowfence.model.runtime import between_batches
from snowfence.model.sections import AdapterSettings
from snowfence.model.tables import EVENTS
from snowfence.process.already_loaded import AlreadyLoaded, OldPipeline
from snowfence.process.events import Failed, RawEvent
from snowfence.process.forgetting import Screen
from snowfence.process.incomplete import EnrichedRow, Identity, identity
from snowfence.process.late_ids import LateIds
from snowfence.process.repair import Repair
from snowfence.process.sent_ids import NO_NOTES, SentIdNotes
from snowfence.process.steps import Direct, Hook, Steps, Typed
from snowfence.process.tables import Tables, still_failing
from snowfence.rules import Rules


@dataclass(slots=True)
class Parsed:
    events: list[RawEvent]
    outcomes: int  # how many the records were split into, failures included
    from_bad_rows: bool = False  # whether any record came from a bad row

    def __len__(self) -> int:
        return len(self.events)


@dataclass(slots=True)
class Valid:
    batches: list[Typed]  # one, and more where rules repaired events
    from_bad_rows: bool = False
    invalid: dict[Identity, Failed] = field(default_factory=dict)  # the failures that are to get an incomplete event
    retried: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.batches))


class Enriched(NamedTuple):
    events: pa.Table
    fixes: pa.Table
    incomplete: pa.Table
    sent_ids: pa.Table = NO_NOTES  # the lake stores these among the fixes


class Outcomes(NamedTuple):
    events: pa.Table
    failures: pa.Table
    fixes: pa.Table


def _new_failures(failed: list[Failed], table: pa.Table, retried: Mapping[str, str]) -> dict[Identity, Failed]:
    """Returns the open failures among a stage's, except those whose earlier rows a recovery leaves in place."""
    unchanged = set(table["event_key"].filter(still_failing(table, retried)).to_pylist()) if retried else set()
    return {identity(each): each for each in failed if each.outcome is Outcome.FAILURE and each.key not in unchanged}


class Processor:
    """Turns records into outcomes. `snowfence.ingest.processing.build_processor` is the one place that makes it.

    Args:
        run_id: The run that each row names.
        now_ms: The processing time of each row, in epoch milliseconds.
        adapters: The settings of the webhook adapters.
        schemas: Finds schemas, and refuses those for which the table has no room.
        enrichments: The enrichments, in the order in which they run.
        rules: The user's fixes and checks, or None if there is no rules file.
        table_limits: Fails the events that the BigQuery table could not hold.
        old_pipeline: What events from Snowplow's bad rows are checked against.
        people: The lake's list of forgotten people.
    """

    def __init__(
        self,
        run_id: str,
        now_ms: int,
        *,
        adapters: AdapterSettings,
        schemas: Schemas,
        enrichments: Enrichments,
        rules: Rules | None,
        table_limits: Hook,
        old_pipeline: OldPipeline,
        people: People,
    ) -> None:
        self.schemas = schemas
        self.rules = Rules() if rules is None else rules
        self._tables = Tables(run_id, now_ms, enrichments.hides)
        router = Router(adapters)
        screen = Screen(people, router.adapt)
        self.steps = Steps(router, schemas, enrichments, self._tables, table_limits, screen)
        has_scripts = any(getattr(enrichment, "untrusted", False) for enrichment in enrichments.main)
        self._late_ids = LateIds(screen) if people and (self.rules.fixes or has_scripts) else None
        self._notes = SentIdNotes(people, has_scripts, bool(self.rules.fixes))
        self._stages = Direct(self.steps) if rules is None else Repair(self.steps, rules)
        self._already_loaded = AlreadyLoaded(self.steps, old_pipeline)
        self.drop_retries = self._stages.drop_retries

    def describe(self) -> dict[str, Any]:
        """Returns the configuration that decides the results, without secrets."""
        return {"enrichments": self.steps.enrichments.describe(), "rules": self._stages.describe()}

    def parse(self, records: Sequence[Record]) -> tuple[Parsed, pa.Table]:
        between_batches()
        events, failed, outcomes = self._stages.parse(records)
        stop_if_interrupted()
        from_bad_rows = any(record.format in ORIGINS for record in records)
        if from_bad_rows:
            events, failed = self._already_loaded.parsed(events, failed)
        failed = self._late_ids.failures(failed) if self._late_ids else failed
        return Parsed(events, outcomes, from_bad_rows), self._tables.failures(failed)

    def validate(self, parsed: Parsed, retried: Mapping[str, str] | None = None) -> tuple[Valid, pa.Table]:
        """In a recovery, `retried` has the earlier cause of each key. What fails as it did is not enriched again."""
        batches, failed = self._stages.validate(parsed.events)
        stop_if_interrupted()
        failed = self._late_ids.failures(failed) if self._late_ids else failed
        failures = self._tables.failures(failed)
        invalid = _new_failures(failed, failures, retried or {})
        enriched_for_rules = {identity(each.event) for batch in batches for each in batch.failed_rows}
        batches = [batch.keeping_invalid(invalid.keys() - enriched_for_rules) for batch in batches]
        return Valid(batches, parsed.from_bad_rows, invalid, retried or {}), failures

    def enrich(self, valid: Valid) -> tuple[Enriched, pa.Table]:
        done: list[Typed] = []
        failed: list[Failed] = []
        failed_rows: list[EnrichedRow] = []
        for batch in valid.batches:
            enriched, refused = self._stages.enrich(batch)
            stop_if_interrupted()
            failed += refused
            for each in enriched:
                failed_rows += each.failed_rows
                passed, held = self._already_loaded.enriched(each) if valid.from_bad_rows else (each, [])
                done.append(passed)
                failed += held
        if self._late_ids:
            done, failed, failed_rows = self._late_ids.enriched(done, failed, failed_rows)
        done = list(filter(None, done))
        events = [self._tables.events(batch.raw, batch.events) for batch in done]
        fixes = self._tables.fixes([event for batch in done for event in batch.raw if event.fixes])
        failures = self._tables.failures(failed)
        incomplete = self._tables.incomplete(
            failed_rows, valid.invalid | _new_failures(failed, failures, valid.retried)
        )
        by_key = {each.event.key: each.event for each in failed_rows}
        notes = [self._notes([by_key[key] for key in incomplete["event_key"].to_pylist()], incomplete)]
        notes += (self._notes(batch.raw, table) for batch, table in zip(done, events, strict=True))
        whole = pa.concat_tables(events) if events else EVENTS.empty_table()
        return Enriched(whole, fixes, incomplete, pa.concat_tables(notes)), failures

    def process(self, records: Sequence[Record]) -> Outcomes:
        parsed, unparsed = self.parse(records)
        valid, invalid = self.validate(parsed)
        enriched, unenriched = self.enrich(valid)
        return Outcomes(enriched.events, pa.concat_tables([unparsed, invalid, unenriched]), enriched.fixes)
