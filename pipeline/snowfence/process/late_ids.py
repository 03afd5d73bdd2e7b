"""Catching a forgotten person's events whose ids were not sent, but set by a rule or a script."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from snowfence.model.outcomes import Stage
from snowfence.model.people import ID_COLUMNS, Ids
from snowfence.process.events import FORGOTTEN, Failed, RawEvent, forgotten
from snowfence.process.forgetting import Screen, events_in, with_lost_users
from snowfence.process.incomplete import EnrichedRow, identity
from snowfence.process.steps import Typed


def _emptied(failed: Failed) -> Failed:
    return forgotten(failed.key, failed.record, failed.index, failed.stage)


@dataclass(frozen=True)
class LateIds:
    screen: Screen

    def failures(self, failed: Sequence[Failed]) -> list[Failed]:
        """Returns the outcomes, with those of forgotten people emptied."""
        theirs = set(map(id, self.screen.theirs(events_in([], failed))))
        return [_emptied(each) if id(each.event) in theirs else each for each in failed]

    def _covered(self, ids: Ids, events: Sequence[RawEvent]) -> list[int]:
        people = self.screen.people
        return people.covered(with_lost_users(people, ids, events), lambda row: events[row].record.time)

    def _is_theirs(self, failed: EnrichedRow) -> bool:
        ids = Ids(*([failed.events[column][failed.row].as_py()] for column in ID_COLUMNS))
        return bool(self._covered(ids, [failed.event]))

    def enriched(
        self, batches: Sequence[Typed], failed: Sequence[Failed], failed_rows: Sequence[EnrichedRow]
    ) -> tuple[list[Typed], list[Failed], list[EnrichedRow]]:
        """Returns the finished events, the other outcomes and the failed rows, once forgotten people are out."""
        gone = {identity(each.event) for each in failed_rows if self._is_theirs(each)}
        others = [_emptied(each) if identity(each) in gone else each for each in self.failures(failed)]
        kept = []
        for batch in filter(None, batches):
            ids = Ids(*(batch.events[column].to_pylist() for column in ID_COLUMNS))
            rows = self._covered(ids, batch.raw)
            theirs = (batch.raw[row] for row in rows)
            others += [forgotten(event.key, event.record, event.index, Stage.ENRICH) for event in theirs]
            events = replace(batch.events, problems={row: [FORGOTTEN] for row in rows})
            kept.append(Typed(batch.raw, events).without_failed())
        return kept, others, [each for each in failed_rows if identity(each.event) not in gone]
