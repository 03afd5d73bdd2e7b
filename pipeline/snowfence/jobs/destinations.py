"""What every job does for the destinations: it opens them before its work, and brings them up to date after it."""

from snowfence.commit.protections import adds_protection
from snowfence.destinations import configured
from snowfence.destinations.base import Moved
from snowfence.destinations.unnamed import unnamed
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.protections import Protections
from snowfence.model.days import Window
from snowfence.model.errors import UsageError
from snowfence.model.settings import Settings
from snowfence.sheets import bigquery as sheet_tables


def open_destinations(settings: Settings, lake: Lake) -> None:
    for destination in configured(settings):
        destination.open(lake)


def bring_up_to_date(settings: Settings, lake: Lake, *, sheets: bool = True) -> list[Moved]:
    """Moves every destination to the lake's latest commit, and then the spreadsheets' tables unless told not to."""
    moved = []
    if configured(settings):
        from snowfence.destinations import update  # it imports DuckDB, which a job needs for nothing else

        moved = update.bring_up_to_date(settings, lake)
    if sheets:
        sheet_tables.sync_all(settings, lake)
    return moved


def require_all_destinations(settings: Settings, lake: Lake) -> None:
    """Refuses settings that leave out a destination which the lake has loaded, since that would keep erased rows."""
    for name, remedy in unnamed(settings, lake).items():
        raise UsageError(f"{name} has been loaded from this lake, but is not named.", remedy)


def require_destinations_to_protect(settings: Settings, head: Snapshot, job: Protections, window: Window) -> None:
    """Refuses to protect earlier events in the lake alone, while a destination that is left out keeps them plain."""
    if unnamed(settings, head.lake) and adds_protection(head, job, window):
        require_all_destinations(settings, head.lake)


def relocate(settings: Settings) -> list[str]:
    """Makes the destinations follow the lake at its new location. Returns their names."""
    lake, destinations = Lake.open(settings.lake), configured(settings)
    if not destinations:
        raise UsageError(
            "No destination is named, and the lake itself can be moved freely.", "Name it as your jobs do."
        )
    for destination in destinations:
        destination.relocate(lake)
    return [destination.name for destination in destinations]
