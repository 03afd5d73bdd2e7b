"""What every job does: check its settings, pin them, and take a plan through the graph."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec

from snowfence import __version__
from snowfence.columns.admission import use_ahead
from snowfence.columns.model import column_settings
from snowfence.commit.proposal import propose
from snowfence.commit.protections import accepts_a_change, check_job, protections_of, record_change
from snowfence.commit.publish import Check, Publisher
from snowfence.destinations import configured
from snowfence.destinations.bigquery import find_in_table
from snowfence.destinations.unnamed import warn_of_unnamed
from snowfence.formats import check_format
from snowfence.ingest.asked_once import note_tasks
from snowfence.ingest.plan import Job, Plan, PublishOptions, publish_options
from snowfence.ingest.processing import Context, build_processor
from snowfence.jobs.destinations import bring_up_to_date, open_destinations
from snowfence.jobs.workers import other_workers
from snowfence.lake.entries import Run
from snowfence.lake.forgotten import take_up_later_lists
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.pins import CONFIGURATION
from snowfence.lake.purged import explaining_purges
from snowfence.maintenance.gc import delete_output_if_disk_full
from snowfence.model.errors import UsageError
from snowfence.model.interrupts import remembering_interrupts
from snowfence.model.sections import MonitorSettings
from snowfence.model.settings import Settings
from snowfence.sheets import bigquery as sheet_tables
from snowfence.storage import open_store
from snowfence.transforms import local_import, quiet_import

Progress = Callable[[int, int], None]
"""Hears how many bytes of how many have been read."""

RUNNERS = ("DirectRunner", "DataflowRunner")


def check_monitor(settings: Settings) -> None:
    if settings.monitor != MonitorSettings() or settings.gates.findings:
        from snowfence.monitor.gate import check_gate

        check_gate(settings)
    if settings.alerts.has_channel and settings.lake:
        from snowfence.alerts.send import Alerts

        Alerts(settings.alerts, open_store(settings.lake))


def check_runner(settings: Settings) -> None:
    if settings.runner not in RUNNERS:
        raise UsageError(f"The runner {settings.runner} is not supported. Use {' or '.join(RUNNERS)}.")


def check_settings(settings: Settings) -> dict[str, Any]:
    """Refuses a mistake before anything is written. Returns what decides a run's rows, without secrets."""
    check_runner(settings)
    check_format(settings.format)
    check_monitor(settings)
    if settings.beam:
        with quiet_import():
            from snowfence.transforms.local import beam_options
        beam_options(settings.beam)
    processor = build_processor(settings, Job("", "run", 0), None, find_in_table)
    if settings.runner == "DataflowRunner":
        from snowfence.jobs.dataflow import submit as dataflow

        dataflow.check(settings)
    return {
        "snowfence": __version__,
        "schemas": processor.steps.schemas.describe(),
        "format": settings.format,
        "adapters": msgspec.to_builtins(settings.adapters),
        "old_table": settings.old_table,
        "columns": msgspec.to_builtins(column_settings(settings)),
        **processor.describe(),
    }


def check_protections(
    settings: Settings, head: Snapshot, recipe: dict[str, Any], *, accept_change: bool = False
) -> tuple[str, ...]:
    """Refuses a job that protects personal data less than the lake does. Returns what the user has given up."""
    return check_job(head, protections_of(recipe["enrichments"], settings.rules), accept_change=accept_change)


def checked_options(
    settings: Settings, head: Snapshot, recipe: dict[str, Any], stage: bool, *, accept_change: bool, **overrides: bool
) -> PublishOptions:
    """Checks a job's protections, and returns the terms on which it may publish."""
    accepted = check_protections(settings, head, recipe, accept_change=accept_change)
    terms = publish_options(settings, stage, **overrides)
    return msgspec.structs.replace(terms, overrides=(*terms.overrides, *accepted))


def start_stream(settings: Settings, lake: Lake, recipe: dict[str, Any], *, accept_change: bool) -> tuple[str, ...]:
    """Checks a stream's protections, and commits a change that the user accepts. Returns notes on that change.

    Its batches then accept nothing, so the flag does not cover a file that is edited or lost later.
    """
    protections = protections_of(recipe["enrichments"], settings.rules)
    accepted = check_job(lake.head(), protections, accept_change=accept_change)
    return record_change(lake, protections, accepted) if accepted else ()


def open_lake(settings: Settings, *, create: bool) -> Lake:
    """Returns the lake, once every destination is known to be ready for it too."""
    for destination in configured(settings):
        destination.check_access()
    lake = Lake.open(settings.lake, create=create)
    open_destinations(settings, lake)
    take_up_later_lists(lake)
    warn_of_unnamed(settings, lake, "falls behind until a job names it")
    return lake


def checks_for(settings: Settings) -> list[Check]:
    checks = [gate for destination in configured(settings) for gate in destination.gates()]
    if settings.gates.findings:
        from snowfence.monitor.gate import FindingsGate

        checks.append(FindingsGate(settings))
    if settings.alerts.has_channel:
        from snowfence.monitor.notify import HeldAlerts

        checks.append(HeldAlerts(settings))
    return checks


def pin(context: Context, job: Job, recipe: dict[str, Any], *, is_new: bool = False) -> None:
    """Fixes the run's configuration in the lake, before any worker reads it. A run that `is_new` has no pins yet."""
    assert context.lake
    lake, pins = context.lake, context.lake.pins(job.run)
    lake.upgrade()
    if is_new:
        pins.begin()
    with pins.exclusive():
        pins.create(CONFIGURATION, msgspec.json.encode(recipe))
        schemas = context.processor(job).steps.schemas
        # In a bucket, each schema that a worker has to pin for itself costs it a round trip.
        if lake.store.remote and (earlier := lake.at(job.base).latest_with_events()):
            schemas.pin_ahead(lake.pins(earlier.run))
        use_ahead(schemas, column_settings(context.settings), dbt=bool(context.settings.bigquery))


@contextmanager
def _watching(progress: Progress, whole: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="snowfence-") as folder:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.2):
                progress(sum(file.stat().st_size for file in Path(folder).iterdir()) << 10, whole)

        progress(0, whole)
        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield folder
        finally:
            done.set()
            watcher.join()


def run_graph(context: Context, plan: Plan, others: Sequence[Connection], *, load: bool = True) -> None:
    with local_import():
        from snowfence.graph import build_one
        from snowfence.transforms.local import run_locally

    checks = checks_for(context.settings)
    assert context.lake
    with (
        remembering_interrupts(),
        explaining_purges(context.lake),
        context.lake.pins(plan.job.run).exclusive(when=not others),
    ):
        run_locally(
            lambda pipeline: build_one(pipeline, plan, context, checks, load=load), context.settings.beam, others
        )


def execute(
    settings: Settings, lake: Lake, plan: Plan, recipe: dict[str, Any], workers: int, progress: Progress | None
) -> Run:
    if settings.bigquery and plan.tasks:
        note_tasks(lake, plan)
    if settings.runner == "DataflowRunner":
        from snowfence.jobs.dataflow.submit import submit

        sheet_tables.sync_all(settings, lake)
        return submit(settings, lake, plan, recipe)
    if plan.tasks:
        watching = _watching(progress, sum(task.size for task in plan.tasks)) if progress else nullcontext()
        tidying = (
            nullcontext() if plan.job.kind == "backfill" else delete_output_if_disk_full(lake, plan.job.run)
        )  # it resumes
        with tidying, other_workers(min(workers, len(plan.tasks)) - 1) as others, watching as folder:
            context = Context(settings, find_in_table, lake, folder)
            pin(context, plan.job, recipe, is_new=not plan.resumed)
            run_graph(context, plan, others)
        run = lake.head().find_run(plan.job.run)
    else:
        # With nothing to read, the graph's last steps are called directly, which spares starting Beam.
        if accepts_a_change(plan.terms.overrides):  # the lake takes its new protections from the pins
            pin(Context(settings, find_in_table, lake), plan.job, recipe)
        run = Publisher(lake, plan.job.run, propose(plan, []), plan.terms, settings, checks_for(settings)).publish()
        bring_up_to_date(settings, lake, sheets=False)
    sheet_tables.sync_all(settings, lake)
    return run
