"""Works out which days expire. Deleting cannot be undone, so neither the setting nor the clock is simply believed.

A lake's first period, and a longer one, count at once. A shorter one waits until a person has confirmed it, and the
old one goes on meanwhile. A bucket's clock is its provider's, and is believed. A folder's clock is the machine's, so it
is believed only as far as the lake's own dates bear it out.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from snowfence.lake.expiry import Expiry
from snowfence.model.days import ALL_TIME, shifted
from snowfence.model.errors import UsageError
from snowfence.model.retention import RetentionSettings

CLOCK_LEAD_DAYS = 3  # by which a folder's clock may be ahead of the lake's latest day, and of its last expiry

_CONFIRMATION = re.compile(r"(events|raw|other-loaders)=[0-9]+d|today=[0-9]{4}-[0-9]{2}-[0-9]{2}")


@dataclass(frozen=True)
class Doubt:
    """Something that `gc` does not act on until a person has confirmed it."""

    confirmation: str  # it repeats the value, so one that is left in a script cannot confirm a later mistake
    reason: str


@dataclass(frozen=True)
class Calendar:
    today: str  # by the clock of the lake's store
    is_reliable: bool  # whether that clock is not this machine's
    days: Collection[str]  # those of which the lake holds anything

    @property
    def latest_day(self) -> str:
        """The lake's latest day. One in the future comes from a sender's wrong clock, and is passed over."""
        return max((day for day in self.days if day <= self.today), default="")


def check_confirmations(confirmed: Iterable[str]) -> None:
    for text in confirmed:
        if not _CONFIRMATION.fullmatch(text):
            raise UsageError(
                f"{text!r} confirms nothing.",
                "Write it as events=400d, raw=30d, other-loaders=400d or today=YYYY-MM-DD, one to a flag.",
            )


def _period(
    name: str, days: int | None, before: int | None, confirmed: Collection[str]
) -> tuple[int | None, Doubt | None]:
    """Returns the period to apply, and the doubt about the one in the settings if that is not it."""
    confirmation = f"{name}={days}d"
    if days is None or before is None or days >= before or confirmation in confirmed:
        return days, None
    return before, Doubt(confirmation, f"`{name}: {days}d` is shorter than the {before}d that this lake has had.")


def _today(old: Expiry, calendar: Calendar, confirmed: Collection[str]) -> tuple[str, Doubt | None]:
    """Returns the date to count from, and the doubt about the clock's date if that is not it."""
    today, known = calendar.today, max(calendar.latest_day, old.enforced)
    confirmation = f"today={today}"
    if calendar.is_reliable or not known or today <= shifted(known, CLOCK_LEAD_DAYS) or confirmation in confirmed:
        return today, None
    return known, Doubt(
        confirmation, f"This machine says that today is {today}, but the lake knows no day after {known}."
    )


def cutoffs(
    old: Expiry, settings: RetentionSettings, calendar: Calendar, confirmed: Collection[str]
) -> tuple[Expiry, list[Doubt]]:
    """Returns how far retention may go now, and the doubts that keep it from going as far as the settings say.

    Args:
        old: How far it has gone.
        settings: The periods. With none, nothing more expires.
        calendar: The date, and the lake's days.
        confirmed: The confirmations that a person has given.
    """
    if not settings:
        return old, []
    events_days, events_doubt = _period("events", settings.events_days, old.events_days, confirmed)
    raw_days, raw_doubt = _period("raw", settings.raw_days, old.raw_days, confirmed)
    today, clock_doubt = _today(old, calendar, confirmed)

    def first_kept(days: int | None) -> str:
        if not days or not calendar.latest_day:
            return ALL_TIME.first
        # Days that the lake has not reached stay open, so no clock can make it refuse the events that come next.
        return min(shifted(today, -days), shifted(calendar.latest_day, 1))

    events_before = max(old.events_before, first_kept(events_days))
    new = replace(
        old,
        events_before=events_before,
        raw_before=max(old.raw_before, events_before, first_kept(raw_days)),
        events_days=events_days,
        raw_days=raw_days,
        enforced=today if events_days or raw_days else old.enforced,
    )
    return new, [doubt for doubt in (events_doubt, raw_doubt, clock_doubt) if doubt]
