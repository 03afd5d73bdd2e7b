"""The interface through which every destination follows the ledger."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

import msgspec

from snowfence.lake.ledger import Lake, Snapshot
from snowfence.maintenance.gc import pin_name
from snowfence.model.days import Window
from snowfence.model.errors import Outage, SnowfenceError
from snowfence.storage import Entry

if TYPE_CHECKING:
    from snowfence.columns.table_files import FieldPath
    from snowfence.commit.publish import Check
    from snowfence.destinations.differences import Difference
    from snowfence.destinations.load_files import LoadFiles
    from snowfence.model.people import People


class Moved(msgspec.Struct, frozen=True):
    """What one move did to a destination's events."""

    name: str
    commit: int  # the one that it now shows
    inserted: int = 0
    deleted: int = 0
    duplicates: int = 0  # events that were left out, because another loader had put them there

    def including(self, other: "Moved") -> Self:
        """Returns this move, with the counts of another one added."""
        return msgspec.structs.replace(
            self,
            inserted=self.inserted + other.inserted,
            deleted=self.deleted + other.deleted,
            duplicates=self.duplicates + other.duplicates,
        )

    def log_line(self) -> str:
        return f"{self.name} shows commit {self.commit}: {self.inserted:,} events in, {self.deleted:,} out."


class DayFound(msgspec.Struct, frozen=True):
    """What a destination holds of one day, for `audit` to compare with the lake's files."""

    events: int = 0
    keys: int = 0  # the distinct values of `event_key` among them
    checksum: int = 0  # the sum of the first eight hex digits of each key
    problems: tuple[str, ...] = ()  # faults that those numbers do not show
    notes: tuple[str, ...] = ()


class Move(ABC):
    """One destination's way to a later commit. It is fixed before any file is written, and can be pickled."""

    commit: int  # the one that the destination will show

    @abstractmethod
    def differences(self) -> Sequence["Difference"]:
        """Returns the rows that the move needs as files. Moves that ask for equal differences share the files."""

    def field_ids(self) -> Mapping["FieldPath", int] | None:
        """Returns the ids that the fields of its typed files must carry, if they must."""
        return None

    def stage(self, files: "LoadFiles") -> Any:
        """Does the move's work for one share, on the worker that has just written its files. It may be called twice.

        Returns:
            What `apply` finds in `files.staged`, under the destination's name. If it raises, nothing is there.
        """
        return None

    @abstractmethod
    def apply(self, files: Mapping["Difference", Sequence["LoadFiles"]]) -> Moved | None:
        """Makes the move. Doing so twice, or while another job does, must change nothing more.

        Args:
            files: The files of each difference. They are deleted afterwards, so copy any that must stay.

        Returns:
            None if another job moved the destination first. A new move is then planned.
        """


class Destination(ABC):
    """A place that shows the lake. It is cheap to make and can be pickled, so import clients inside its methods."""

    kind: str  # for people, such as "BigQuery"
    name: str  # as the user gave it
    repair = ""  # a sentence on what to do if `audit` finds wrong rows

    @abstractmethod
    def check_access(self) -> None:
        """Refuses a wrong name or credential. It is called before a lake is made, and writes nothing."""

    @abstractmethod
    def open(self, lake: Lake) -> None:
        """Checks permissions and creates what is absent, before a job does any work.

        It refuses a destination that shows another lake, or a copy of this one.
        """

    @abstractmethod
    def shown_commit(self, lake: Lake) -> int | None:
        """Returns the commit that the destination shows, or None if no job has opened it. It only reads."""

    @abstractmethod
    def plan(self, head: Snapshot) -> Move:
        """Returns the move to `head`.

        It may choose another commit. If that is an earlier one, it is asked again after the move.
        """

    @abstractmethod
    def audit(self, snapshot: Snapshot, window: Window) -> Mapping[str, DayFound] | None:
        """Counts the lake's events in the destination, by day. Returns None if it cannot be read back."""

    def unsent(self, snapshot: Snapshot, window: Window) -> Mapping[str, int]:
        """Counts by day the events that a destination which cannot be read back has yet to be sent."""
        return {}

    @abstractmethod
    def relocate(self, lake: Lake) -> None:
        """Records that the lake which the destination shows is now at this location."""

    @abstractmethod
    def purge(self, lake: Lake) -> Sequence[str]:
        """Deletes for good what it still keeps of rows that its moves have removed, such as old snapshots.

        It is called after a move, whenever rows must not survive anywhere. Calling it twice must do no harm.

        Returns:
            A sentence on each place that may hold such rows and is out of its reach, for the receipt.
        """

    def other_rows(self, lake: Lake, people: "People", columns: Sequence[str] = ()) -> Iterable[dict[str, Any]]:
        """Yields the people's rows that no move reaches, such as another loader's, each with its `place`.

        With `columns`, a row need have no others.
        """
        return ()

    def erase_other_rows(self, lake: Lake, people: "People") -> Mapping[str, int]:
        """Deletes the rows that `other_rows` yields, and returns how many each place had."""
        return {}

    def other_rows_before(self, lake: Lake, day: str, *, delete: bool = False) -> Mapping[str, int]:
        """Counts by place the rows that no move reaches and that were collected before a day. It may delete them."""
        return {}

    def collect(self, lake: Lake, keep: timedelta, *, dry_run: bool) -> Sequence[Entry]:
        """Does its part of `gc`: it lets go of history that is older than `keep`. Returns the files that go."""
        return ()

    def gates(self) -> list["Check"]:
        """Returns the gates that a run must pass because of what this destination holds."""
        return []

    def commits_behind(self, head: Snapshot) -> int:
        return max(head.number - (self.shown_commit(head.lake) or 0), 0)

    def keep_from(self, lake: Lake, commit: int) -> None:
        """Tells `gc` to keep this commit and all later ones, since the next move starts there."""
        lake.store.put(self.pin, b"%d" % commit)

    def kept_commit(self, lake: Lake) -> int | None:
        """Returns what `keep_from` last noted. It asks only the lake, so it works while the destination is down."""
        try:
            return int(lake.store.read(self.pin))
        except FileNotFoundError:
            return None

    @property
    def pin(self) -> str:
        """The file in the lake that `keep_from` writes."""
        return pin_name(self.name.replace("/", "%2F"))


@contextmanager
def after_commit() -> Iterator[None]:
    """Once the lake has moved, any trouble with a destination is a failed step, which the next job finishes."""
    try:
        yield
    except SnowfenceError as error:
        kind = Outage if isinstance(error, Outage) else SnowfenceError
        raise kind(
            error.cause, f"{error.remedy} The lake is up to date, and the next job catches up.".strip()
        ) from None
