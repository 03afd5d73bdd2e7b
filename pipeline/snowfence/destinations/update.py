"""Bringing every destination up to date, which each job and stream ends with.

An update has three phases: `plan_update` asks each destination for its move, `prepare` writes the files of one share,
and `finish` applies the moves. The graph's Load step spreads the second phase over its workers, and
`bring_up_to_date` does all three in this process.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from snowfence.columns.admission import under_settings
from snowfence.destinations import configured, differences, load_files
from snowfence.destinations.base import Destination, Move, Moved, after_commit
from snowfence.destinations.differences import Difference, Share
from snowfence.destinations.feeds import PartFeed
from snowfence.destinations.load_files import LoadFiles
from snowfence.lake.entries import Run, new_id
from snowfence.lake.keys import COLUMNS_KEY, run_key
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.maintenance.gc import Collected
from snowfence.model.errors import SnowfenceError
from snowfence.model.settings import Settings

_SHARES_AT_ONCE = 4


@dataclass(frozen=True)
class Update:
    """The moves of several destinations. It can be pickled."""

    lake: Lake
    operation: str
    commit: int  # the lake's latest, when the update was planned
    moves: list[tuple[Destination, Move]]
    errors: list[SnowfenceError]  # of the destinations that could not be asked, which must not hold up the others

    def _differences(self) -> list[Difference]:
        return list(dict.fromkeys(difference for _, move in self.moves for difference in move.differences()))

    def shares(self) -> list[Share]:
        found = []
        for difference in self._differences():
            shares, feed = differences.shares(self.lake, difference), differences.feed_of(difference)
            if isinstance(feed, PartFeed) and feed.typed:
                unused = load_files.unused_columns(self.lake, shares)
                shares = [replace(share, unused=unused) for share in shares]
            found += shares
        return found

    def prepare(self, share: Share) -> LoadFiles:
        """Writes one share's files, and lets each move that needs them do its part on this worker."""
        takers = [(destination, move) for destination, move in self.moves if share.difference in move.differences()]
        field_ids = next(filter(None, (move.field_ids() for _, move in takers)), None)
        files = load_files.prepare(self.lake, self.operation, share, field_ids)
        for destination, move in takers:
            with suppress(SnowfenceError):  # `apply` tries again and reports it, which holds up no other destination
                files.staged[destination.name] = move.stage(files)
        return files

    def finish(self, prepared: Iterable[LoadFiles]) -> list[Moved]:
        """Applies each move, and then raises the first error. It may be tried again until `discard` is called."""
        files: dict[Difference, list[LoadFiles]] = {difference: [] for difference in self._differences()}
        for each in prepared:
            files[each.difference].append(each)
        results, errors = [], list(self.errors)
        for destination, move in self.moves:
            try:
                results.append(self._apply(destination, move, files))
            except SnowfenceError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return results

    def _apply(self, destination: Destination, move: Move, files: dict[Difference, list[LoadFiles]]) -> Moved:
        moved = move.apply(files)
        if moved and move.differences():
            destination.keep_from(self.lake, moved.commit)
        if moved and moved.commit >= self.commit:
            return moved
        (rest,) = _plan([destination], self.lake.head()).run()
        return rest.including(moved) if moved else rest

    def discard(self, prepared: Iterable[LoadFiles]) -> None:
        self.lake.store.delete_all([name for each in prepared for name in each.names()])

    def run(self) -> list[Moved]:
        """Prepares and finishes the update in this process."""
        prepared: list[LoadFiles] = []
        try:
            prepared.extend(self.lake.store.each(self.prepare, self.shares(), _SHARES_AT_ONCE))
            return self.finish(prepared)
        finally:
            self.discard(prepared)


def _plan(destinations: Sequence[Destination], head: Snapshot) -> Update:
    moves, errors = [], []
    for destination in destinations:
        try:
            moves.append((destination, destination.plan(head)))
        except SnowfenceError as error:
            errors.append(error)
    return Update(head.lake, new_id(), head.number, moves, errors)


def _apply_column_settings(settings: Settings, lake: Lake) -> Snapshot:
    """Gives the lake's schemas the columns that today's settings ask for, though no new event has used them."""
    operation = new_id()

    def build(head: Snapshot) -> dict[str, Any]:
        model = under_settings(head.columns, settings)
        if model == head.columns:
            return {}
        return {COLUMNS_KEY: model, run_key(operation): Run(operation, "seed", "unchanged", finished=datetime.now(UTC))}

    head = lake.head()
    return lake.commit(operation, build) if build(head) else head


def plan_update(settings: Settings, lake: Lake) -> Update:
    return _plan(configured(settings), _apply_column_settings(settings, lake))


def bring_up_to_date(settings: Settings, lake: Lake) -> list[Moved]:
    """Moves every destination that the settings name to the lake's latest commit, in this process."""
    with after_commit():
        return plan_update(settings, lake).run()


def collect_destinations(
    settings: Settings, lake: Lake, keep: timedelta, collected: Collected, *, dry_run: bool
) -> None:
    """Lets each destination delete its history that is older than `keep`, and adds those files to `collected`."""
    for destination in configured(settings):
        files = destination.collect(lake, keep, dry_run=dry_run)
        collected.files += len(files)
        collected.bytes += sum(file.size for file in files)
