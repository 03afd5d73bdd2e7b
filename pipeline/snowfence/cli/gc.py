"""`gc`."""

import click
import msgspec

from snowfence.cli.options import DESTINATION_FLAGS, with_settings
from snowfence.cli.output import command, emit, message, say
from snowfence.cli.summary import HELD, counted
from snowfence.jobs import gc as job
from snowfence.maintenance.gc import Collected
from snowfence.maintenance.retention.due import Due
from snowfence.model.settings import Settings

_KEEP_DAYS = 7


def _say_due(headline: str, due: Due) -> None:
    say(headline, bold=True)
    if due.days:
        rows = f"{counted(due.events, 'event')} and {counted(due.failures, 'failure')}"
        say(f"  {counted(due.days, 'day')} before {due.events_before}, with {rows}")
    if due.stripped_files:
        failures = counted(due.stripped_failures, "open failure")
        say(f"  the records and values of failures and fixes before {due.raw_before}, among them {failures}")
    if due.archives:
        say(f"  {counted(due.archives, 'stream archive')}")
    for table, count in due.other_loaders.items():
        say(f"  {counted(count, 'row')} before {due.events_before} that another loader wrote, in {table}")


def _confirming(retained: job.Retained, confirmed: tuple[str, ...], keep_days: float) -> str:
    flags = [f"--confirm {text}" for text in (*confirmed, *(doubt.confirmation for doubt in retained.doubts))]
    if keep_days != _KEEP_DAYS:
        flags.append(f"--keep-days {keep_days:g}")
    return command(" ".join(["gc", *flags]))


def _say_retained(retained: job.Retained, confirming: str, dry_run: bool) -> None:
    if retained.expired:
        _say_due("Retention would delete for good:" if dry_run else "Retention deleted for good:", retained.expired)
    elif not retained.doubts and not retained.problems:
        say("Nothing is past its retention.")
    for note in retained.notes:
        say(note)
    for problem in retained.problems:
        say(problem, fg="red")
    if retained.if_confirmed.exceeds(retained.expired):
        _say_due("Once you confirm it, retention deletes for good, in all:", retained.if_confirmed)
    for doubt in retained.doubts:
        say(doubt.reason, fg="yellow")
    if retained.doubts:
        say(f"If that is right, confirm it once: {confirming}")


def _say_collected(collected: Collected, dry_run: bool) -> None:
    if collected.compacted:
        say(f"Merged small files, so that queries open {collected.compacted:,} fewer.")
    say(
        f"{'Would delete' if dry_run else 'Deleted'} "
        f"{counted(collected.files, 'file')}, {collected.bytes / 1e6:,.1f} MB. "
        f"Runs after commit {collected.horizon} can be rolled back."
    )


@click.command()
@click.option(
    "--keep-days",
    type=click.FloatRange(0, 36500),
    default=_KEEP_DAYS,
    show_default=True,
    help="History to keep for rollbacks.",
)
@click.option("--dry-run", is_flag=True, help="Only count.")
@click.option("--confirm", metavar="NAME=VALUE", multiple=True, help="Confirm what gc has asked about, as in raw=30d.")
@with_settings("lake", *DESTINATION_FLAGS)
def gc(settings: Settings, as_json: bool, keep_days: float, dry_run: bool, confirm: tuple[str, ...]) -> None:
    """Delete what is past its retention, merge small files, and delete the files that nothing needs.

    It exits with 3 if something is past its retention, and waits for a person.
    """
    collected, retained = job.gc(settings, keep_days=keep_days, dry_run=dry_run, confirm=confirm)
    is_held = retained is not None and retained.is_held and not dry_run
    if as_json:
        status = "dry_run" if dry_run else "held" if is_held else "published"
        emit({"status": status, **vars(collected), "retention": message(msgspec.to_builtins(retained))})
    else:
        if retained:
            _say_retained(retained, _confirming(retained, confirm, keep_days), dry_run)
        _say_collected(collected, dry_run)
    if is_held:
        click.get_current_context().exit(HELD)
