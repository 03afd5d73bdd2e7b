"""`gc`: enforcing retention in the lake and its destinations, and then deleting the files that nothing needs."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from snowfence.destinations import configured
from snowfence.destinations.unnamed import warn_of_unnamed
from snowfence.destinations.update import collect_destinations
from snowfence.jobs.destinations import bring_up_to_date, open_destinations, require_all_destinations
from snowfence.lake.entries import new_id
from snowfence.lake.expiry import Expiry
from snowfence.lake.keys import RETENTION_KEY
from snowfence.lake.ledger import Changes, Lake, Snapshot
from snowfence.maintenance.gc import Collected, collect
from snowfence.maintenance.retention.cutoffs import Doubt, check_confirmations
from snowfence.maintenance.retention.due import Due
from snowfence.maintenance.retention.expire import Decision, Expirer, expiring, finish, finishing
from snowfence.maintenance.retention.names import expire_names
from snowfence.model.arguments import Texts, as_texts, require_settings
from snowfence.model.settings import Settings


@dataclass
class Retained:
    """What retention did, or in a dry run would do."""

    expired: Due
    doubts: list[Doubt]
    if_confirmed: Due  # all that would have expired without the doubts
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what is past its time, and could not be deleted

    @property
    def is_held(self) -> bool:
        """Whether data is kept for longer than the settings allow, until a person acts."""
        return bool(self.problems) or self.if_confirmed.exceeds(self.expired)


def _retained(settings: Settings, decision: Decision, waiting_archives: list[str]) -> Retained:
    retained, expiry = Retained(decision.due, decision.doubts, decision.if_confirmed), decision.expiry
    if not settings.retention and (expiry.events_days or expiry.raw_days):
        retained.notes.append("This lake has had a `retention`, but these settings have none, so nothing more expires.")
    if waiting_archives:
        retained.problems.append(
            f"Expired archives that are kept, because no run has published their events: {len(waiting_archives):,}, "
            f"such as {waiting_archives[0]}. Start the stream, or promote or roll back the run that holds them."
        )
    return retained


def _purge(settings: Settings, lake: Lake, expiry: Expiry) -> list[str]:
    """Has the destinations follow an expiry, and returns what they say is out of their reach."""
    # The runs' causes and a destination's history hold no record, so they lose something only when a day goes.
    names = expire_names(lake) if "events" in expiry.unpurged else None
    open_destinations(settings, lake)
    bring_up_to_date(settings, lake, sheets=False)
    limits = []
    if names:
        limits = [limit for destination in configured(settings) for limit in destination.purge(lake)]
        names.scrub_history(thorough=bool(names.unused))
        names.scrub_pins()
    finish(lake, expiry)
    return limits


def _remember_consent(lake: Lake, names: set[str]) -> None:
    def build(head: Snapshot) -> Changes:
        expiry = replace(head.expiry, other_loaders=head.expiry.other_loaders | names)
        return {} if expiry == head.expiry else {RETENTION_KEY: expiry}

    lake.commit(new_id(), build)


def _expire_other_loaders(
    settings: Settings, lake: Lake, retained: Retained, confirmed: Collection[str], *, dry_run: bool
) -> None:
    """Expires the rows that the lake did not write. No log can bring those back, so a person confirms it once."""
    retention, allowed = settings.retention, lake.head().expiry.other_loaders
    if not retention.events_days or retention.keep_other_loaders:
        return
    confirmation = f"other-loaders={retention.events_days}d"
    going, if_confirmed = Counter[str](), Counter[str]()
    first_day, last_day = retained.expired.events_before, retained.if_confirmed.events_before
    for destination in configured(settings):
        is_allowed = confirmation in confirmed or destination.name in allowed
        # Each count scans the tables, so where all that is due goes, deleting is left to count it.
        all_go = is_allowed and first_day == last_day
        due = destination.other_rows_before(lake, last_day) if last_day and not all_go else {}
        if due and not is_allowed:
            reason = (
                f"{destination.name} has expired rows that this lake did not write, and that no backfill can bring "
                "back. To keep them, set `keep_other_loaders: true` under `retention`."
            )
            retained.doubts.append(Doubt(confirmation, reason))
        gone: Mapping[str, int] = {}
        if is_allowed and first_day and (all_go or due):
            gone = destination.other_rows_before(lake, first_day, delete=not dry_run)
        going.update(gone)
        if_confirmed.update(due or gone)
    if confirmation in confirmed and not dry_run:
        _remember_consent(lake, {destination.name for destination in configured(settings)})
    retained.expired = replace(retained.expired, other_loaders=dict(going))
    retained.if_confirmed = replace(retained.if_confirmed, other_loaders=dict(if_confirmed))


def _enforce(settings: Settings, lake: Lake, expirer: Expirer) -> Retained:
    planned = expirer.decide(lake.head())
    if planned.due.days or planned.due.stripped_files:
        require_all_destinations(settings, lake)
    decision = expirer.commit_cutoffs()
    damaged = expirer.strip()
    retained = _retained(settings, decision, expirer.delete_archives())
    retained.problems += [
        f"{lake.store.uri(file)} is damaged, so its expired records cannot be taken out. Restore it, or rebuild its "
        "day with `snowfence backfill` and delete it with `snowfence gc --keep-days 0`."
        for file in damaged
    ]
    if (expiry := lake.head().expiry).unpurged:
        require_all_destinations(settings, lake)
        retained.notes += (f"Out of reach: {limit}" for limit in _purge(settings, lake, expiry))
    return retained


def _rehearse(settings: Settings, lake: Lake, expirer: Expirer) -> tuple[Retained, Changes]:
    """Returns what retention would do, and changes that stand for its commits."""
    decision = expirer.decide(head := lake.head())
    retained = _retained(settings, decision, decision.holdings.old_archives(decision.expiry)[1])
    return retained, expiring(decision, new_id()) | finishing(head, decision.expiry)


def gc(
    settings: Settings, *, keep_days: float = 7, dry_run: bool = False, confirm: Texts = ()
) -> tuple[Collected, Retained | None]:
    """Deletes what is past its retention, merges small files, and deletes the files that nothing needs.

    Args:
        settings: What `load_settings` returns. Once anything expires, they must name every destination of the lake.
        keep_days: How much history to keep for rollbacks. History never keeps what has expired.
        dry_run: Only count.
        confirm: Confirmations such as `events=400d`. Without one, no period is shortened, and no other loader's
            row expires.

    Returns:
        What was deleted, and what retention did, if the settings or the lake have any.
    """
    require_settings(settings)
    check_confirmations(confirmed := as_texts(confirm, "confirm"))
    lake, retained = Lake.open(settings.lake), None
    assumed: Changes = {}
    if settings.retention or lake.head().expiry != Expiry():
        expirer = Expirer(lake, settings.retention, confirmed)
        if dry_run:
            retained, assumed = _rehearse(settings, lake, expirer)
        else:
            retained = _enforce(settings, lake, expirer)
        _expire_other_loaders(settings, lake, retained, confirmed, dry_run=dry_run)
    warn_of_unnamed(settings, lake, "is not tidied")
    collected = collect(lake, keep := timedelta(keep_days), dry_run=dry_run, assuming=assumed)
    collect_destinations(settings, lake, keep, collected, dry_run=dry_run)
    return collected, retained
