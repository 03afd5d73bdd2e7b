"""One event on its way through the stages, and the ways in which it can leave them."""

import msgspec

from snowfence.model.fixes import Fix
from snowfence.model.outcomes import DROPPED, BadRow, Outcome, Problem, Stage
from snowfence.model.records import Params, Record, Request

FORGOTTEN = Problem("forgotten", "event", "Its person has been forgotten, so nothing of it is kept.")


class RawEvent(msgspec.Struct, gc=False):
    key: str
    index: int
    record: Record
    request: Request
    params: Params
    fixes: tuple[Fix, ...] = ()
    original: "RawEvent | None" = None  # the event as it was split, if rules have worked on it since


class Failed(msgspec.Struct, gc=False):
    """An event, or a record that cannot be split, that does not become a row."""

    key: str
    record: Record
    event: RawEvent | None
    stage: Stage
    kind: BadRow
    problems: tuple[Problem, ...]
    outcome: Outcome = Outcome.FAILURE
    index: int | None = None


def fail(
    event: RawEvent, stage: Stage, kind: BadRow, problems: tuple[Problem, ...], outcome: Outcome = Outcome.FAILURE
) -> Failed:
    return Failed(event.key, event.record, event, stage, kind, problems, outcome, event.index)


def forgotten(key: str, record: Record, index: int | None, stage: Stage, event: RawEvent | None = None) -> Failed:
    """Returns the outcome of a forgotten person's event. It keeps the event's place, and none of its content."""
    empty = msgspec.structs.replace(record, data=b"")
    return Failed(key, empty, event, stage, BadRow.ENRICHMENT, (FORGOTTEN,), Outcome.FORGOTTEN, index)


def drop_in(failed: Failed) -> Problem | None:
    """Returns the problem with which a rule or a script dropped the event, if one did."""
    return next((problem for problem in failed.problems if problem.code.startswith(DROPPED)), None)


def as_dropped(failed: Failed, problem: Problem) -> Failed:
    """A dropped event's other problems no longer matter, so only the reason is kept."""
    return msgspec.structs.replace(failed, problems=(problem,), outcome=Outcome.DROPPED)


def id_from_key(key: str) -> str:
    """Returns the id of an event that was sent without one.

    It has the shape of a version 4 UUID, as trackers' ids do.
    """
    return f"{key[:8]}-{key[8:12]}-4{key[13:16]}-a{key[17:20]}-{key[20:]}"
