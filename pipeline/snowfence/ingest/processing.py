"""Builds the processor. Every command that judges a record gets its processor here, so they all agree.

A job and a preview differ in one way. A job keeps copies of its schemas and configuration in the lake, where its
workers share them, while a preview writes nothing.
"""

import threading
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from snowfence.adapters import Router
from snowfence.columns.admission import Admission
from snowfence.columns.evolve import Growth
from snowfence.columns.limits import TableLimits
from snowfence.columns.model import Columns, column_settings
from snowfence.enrich import load_enrichments
from snowfence.iglu import Schemas
from snowfence.iglu.resolver import Use
from snowfence.ingest.already_loaded import FindInTable, old_pipeline
from snowfence.ingest.plan import Job
from snowfence.lake.forgotten import forgotten_people
from snowfence.lake.keys import TABLE_LIMITS_KEY
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.schema_cache import open_schema_cache
from snowfence.model.people import People
from snowfence.model.settings import Settings
from snowfence.process.forgetting import Screen
from snowfence.process.processor import Processor
from snowfence.rules import Rules, load_rules
from snowfence.storage import Store, aws

_latest = threading.local()


@dataclass(frozen=True)
class Trial:
    """A change to try on top of today's configuration."""

    today: Processor  # its enrichments are shared, since loading their databases again would be slow
    rules: Rules  # these follow today's rules
    schemas: Mapping[str, Any]  # documents by URI, which are searched before today's registries


def build_processor(
    settings: Settings,
    job: Job,
    base: Snapshot | None,
    find_in_table: FindInTable,
    *,
    pins: Store | None = None,
    trial: Trial | None = None,
) -> Processor:
    """Returns the processor for a job, or raises UsageError if its configuration has a mistake.

    Args:
        settings: They name the schemas, enrichments, rules and adapters.
        job: Its id and time go into each row.
        base: The lake as the job found it. None stands for an empty lake.
        find_in_table: Asks BigQuery which events of Snowplow's bad rows another loader has loaded.
        pins: Where a job keeps the schemas and configuration that it uses. With None, nothing is written.
        trial: A change to try.
    """
    # A recovery or a backfill follows a change to the schemas, which a cached copy would hide.
    cache = open_schema_cache(base.lake.store, pins) if base and pins and job.kind in ("run", "stream") else None
    admit = _admission(base.columns if base else Columns(), settings, pins)
    schemas = Schemas(settings.schemas, pins, cache, overlay=trial.schemas if trial else None, admit=admit)
    if trial:
        enrichments, rules = trial.today.steps.enrichments, trial.today.rules.plus(trial.rules)
        schemas.gaps = trial.today.schemas.gaps
    else:
        shared = base.lake.area("cache") if base and pins else None
        enrichments = load_enrichments(settings.enrichments, pins, schemas, shared)
        rules = load_rules(settings.rules, pins)
    limits = base.get(TABLE_LIMITS_KEY, TableLimits) if base else None
    return Processor(
        job.run,
        job.now,
        adapters=settings.adapters,
        schemas=schemas,
        enrichments=enrichments,
        rules=rules if settings.rules or trial else None,
        table_limits=limits or TableLimits(),
        old_pipeline=old_pipeline(settings, job, base, find_in_table),
        people=people_to_forget(settings, base),
    )


def people_to_forget(settings: Settings, base: Snapshot | None) -> People:
    """Returns the lake's list of forgotten people. No setting can turn it off."""
    if base is None:
        return People()
    if not settings.enrichments:
        return forgotten_people(base)
    from snowfence.enrich.pii import id_pseudonyms

    return forgotten_people(base, id_pseudonyms(settings.enrichments))


def screen_for(settings: Settings, head: Snapshot, keys: Set[str] = frozenset()) -> Screen:
    """Returns what applies the lake's list to records that are already stored."""
    return Screen(people_to_forget(settings, head), Router(settings.adapters).adapt, keys)


def _admission(columns: Columns, settings: Settings, pins: Store | None) -> Callable[[Use], str | None]:
    """Returns a function that gives the reason why the table has no room for a schema, or None if it has."""
    if pins:
        return Admission(columns, pins, column_settings(settings))
    growth = Growth(columns, column_settings(settings))

    def admit(use: Use) -> str | None:
        refusal = growth.add(use)
        return refusal.message if refusal else None

    return admit


@dataclass(frozen=True)
class Context:
    """What the graph's steps are built with. It is the same for every run of a stream."""

    settings: Settings
    find_in_table: FindInTable
    lake: Lake | None = None  # None in a user's own pipeline, where nothing is pinned
    progress: str | None = None  # a local folder where each task notes how many bytes it has read
    aws_variables: Mapping[str, str] = field(default_factory=aws.endpoint_variables)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker gets its context by unpickling, and must then reach logs on S3 as the job's submitter did."""
        vars(self).update(state)
        aws.use_config_file(self.settings.aws_config)
        aws.adopt(self.aws_variables)

    def processor(self, job: Job) -> Processor:
        """Each thread has its own processor, so that fused steps share its caches and none needs a lock."""
        if getattr(_latest, "owner", None) != (job, self.settings):
            base, pins = (self.lake.at(job.base), self.lake.pins(job.run)) if self.lake else (None, None)
            _latest.processor = build_processor(self.settings, job, base, self.find_in_table, pins=pins)
            _latest.owner = (job, self.settings)
        return _latest.processor
