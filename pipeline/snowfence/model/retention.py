"""The `retention` section of the settings. It decides what is deleted, so nothing in it is guessed."""

import re

from snowfence.model.sections import Section

MOST_DAYS = 36_500
_PERIOD = re.compile(r"\s*([0-9]{1,9})\s*(?:d|days?)\s*", re.IGNORECASE)

Period = str | int | float | None  # a number is let in only so that its refusal can name the remedy


def _days(name: str, period: Period) -> int | None:
    if period is None:
        return None
    # Other units are refused: `m` can mean minutes or months, and a bare number can mean anything.
    found = _PERIOD.fullmatch(period) if isinstance(period, str) else None
    if not found or not 1 <= int(found[1]) <= MOST_DAYS:
        raise ValueError(f"`{name}: {period}` is not a whole number of days from 1d to {MOST_DAYS}d, such as 400d")
    return int(found[1])


class RetentionSettings(Section, frozen=True, omit_defaults=True):
    """How long data is kept. Without a period, it is kept for ever."""

    events: Period = None
    raw: Period = None  # the records and values of failures, and a stream's archives
    keep_other_loaders: bool = False  # whether `events` spares the rows that this lake did not write to a table

    def __post_init__(self) -> None:
        events, raw = self.events_days, self.raw_days
        if events and raw and raw > events:
            raise ValueError(f"`raw: {self.raw}` is longer than `events: {self.events}`, so the two may be swapped")

    @property
    def events_days(self) -> int | None:
        return _days("events", self.events)

    @property
    def raw_days(self) -> int | None:
        return _days("raw", self.raw)

    def __bool__(self) -> bool:
        return self.events is not None or self.raw is not None
