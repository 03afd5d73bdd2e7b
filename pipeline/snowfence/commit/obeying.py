"""Makes a run obey an erasure that was asked for after the run began.

A run's processor knows the list as it was at the run's first commit. If the list has changed by the time the run
commits, its parts are searched and rewritten first. So no commit ever adds a row of a person who is on its list.
"""

from dataclasses import dataclass, field, replace

from msgspec import structs

from snowfence.commit.erasing import Found, erase_part, records_in, search_part
from snowfence.commit.proposal import Proposal, stored_proposal, with_current_files, with_parts
from snowfence.commit.sent_ids import id_fixes, sent_ids_in
from snowfence.ingest.archive import redact_stored
from snowfence.ingest.listing import is_archive
from snowfence.ingest.processing import screen_for
from snowfence.lake.forgotten import UNFINISHED, forgotten_people, list_entry
from snowfence.lake.ledger import Snapshot
from snowfence.lake.replacements import Replacements
from snowfence.lake.rewriting import replacement_of
from snowfence.lake.rule_copies import scrub_copies_of_run
from snowfence.lake.sent_names import SentNames
from snowfence.model.errors import SnowfenceError
from snowfence.model.settings import Settings


def is_unfinished(head: Snapshot) -> bool:
    """Says whether people are on the list whose rows may not have been erased yet."""
    entry = list_entry(head)
    return bool(entry and entry.unfinished)


def refuse_during_erasure(head: Snapshot) -> None:
    """A promotion or a rollback shows rows that are stored already, and those may not have been erased yet."""
    if is_unfinished(head):
        raise SnowfenceError(*UNFINISHED)


def _without_their_names(head: Snapshot, proposal: Proposal, found: list[Found]) -> Proposal:
    """Returns the proposal without the name of any missing schema that only its erased failures had."""
    report = proposal.report
    if not any(piece.counts.forgotten for part in report.parts for piece in part.slices):
        return proposal
    names = SentNames(head, forgotten_people(head), {schema for each in found for schema in each.schemas})
    return structs.replace(proposal, report=structs.replace(report, causes=names.scrubbed_causes(report.causes)))


def _scrub_names_of_run(head: Snapshot, run: str) -> None:
    """A run may have looked for a schema of somebody before it knew that they were forgotten."""
    if all(pin.size for pin in head.lake.pins(run).list("schemas")):
        return
    people, causes = forgotten_people(head), stored_proposal(head, run).report.causes.values()
    names = SentNames(head, people, set(people.digests(cause.schema for cause in causes if cause.schema).tolist()))
    names.scrub_reports(file.name for file in head.lake.store.list(f"runs/{run}"))
    names.scrub_pins()


@dataclass
class LateErasure:
    """What one run has done about the list, over all of its tries to commit."""

    _done: dict[tuple[str, tuple[str, ...]], Proposal] = field(default_factory=dict)  # by list and files
    _files: set[str] = field(default_factory=set)  # those that were rewritten, and the new ones

    def apply(self, head: Snapshot, settings: Settings, proposal: Proposal) -> Proposal:
        """Returns the proposal without anyone who is on the list at `head`."""
        proposal, entry = with_current_files(head, proposal), list_entry(head)
        if entry is None or entry.commit <= proposal.plan.job.base:
            return proposal
        inputs = entry.checksum, tuple(part.file for part in proposal.report.parts)
        if inputs not in self._done:
            self._done[inputs] = self._erase(head, settings, proposal)
        return self._done[inputs]

    def _erase(self, head: Snapshot, settings: Settings, proposal: Proposal) -> Proposal:
        store, run, files = head.lake.store, proposal.plan.job.run, [part.file for part in proposal.report.parts]
        screen = screen_for(settings, head)
        fixes = (part.file for part in proposal.report.parts if part.kind == "fixes")
        tables = (table for file in fixes for table in id_fixes(store, file))
        screen = replace(
            screen, sent=dict(each for table in tables for each in sent_ids_in(screen.people, table).items())
        )
        found = list(store.each(lambda file: search_part(store, screen, file), files))
        if not any(found):  # the erasure itself may have rewritten the parts
            return _without_their_names(head, proposal, found)
        screen = replace(screen, keys={key for each in found for key in each.keys})
        found = list(store.each(lambda file: search_part(store, screen, file), files))
        rewrites = [erase_part(store, screen, run, each.file, records_in([each])) for each in found if each]
        self._files.update(file for done in rewrites for file in (done.file, *done.new_files))
        # No commit has named the old files, so the ledger need not hear of these replacements.
        replacements = {done.file: replacement_of(store, run, 0, done, []) for done in rewrites}
        proposal = with_parts(proposal, list(Replacements(replacements).current(proposal.report.parts)))
        return _without_their_names(head, proposal, found)

    def clean_up(self, head: Snapshot, settings: Settings, proposal: Proposal) -> None:
        """Deletes what the run still has of the people, once it has committed."""
        if list_entry(head) is None:
            return
        lake, root = head.lake, head.lake.store.uri("")
        if self._files:
            lake.store.delete_all(
                self._files - {part.file for part in stored_proposal(head, proposal.run).report.parts}
            )
            # The stream that wrote an archive may have been killed before it saw the new list.
            for log in proposal.logs:
                if is_archive(log.location) and log.location.startswith(root):
                    redact_stored(lake, settings, log.location.removeprefix(root))
        scrub_copies_of_run(head, proposal.plan.job.run)
        if self._files or head.find_run(proposal.run).counts.forgotten:
            _scrub_names_of_run(head, proposal.run)
