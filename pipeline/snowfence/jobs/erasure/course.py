"""The course of one erasure. Every step can be taken twice, so repeating one that was killed finishes its work.

1. Search the lake. A dry run or an export ends here, and has written nothing to it.
2. Commit the list. From here on, no commit adds a row of the people, and no stream archives one.
3. Rewrite the files that hold them, and commit their replacements, and the runs without the names that they sent.
4. Move the destinations, and have each erase what a move does not reach.
5. Delete the old files and the other copies, and commit that the erasure has finished.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from snowfence.adapters import Router
from snowfence.destinations import configured
from snowfence.enrich.catalog import SCRIPTS
from snowfence.enrich.config import read_configs
from snowfence.enrich.pii import id_pseudonyms
from snowfence.jobs.destinations import bring_up_to_date
from snowfence.jobs.erasure.named_people import Named, owners_of, seeds
from snowfence.jobs.erasure.spreading import in_process, spread
from snowfence.lake.entries import Counts, Run, new_id
from snowfence.lake.forgotten import entry_or_first, forgotten_people, with_list
from snowfence.lake.keys import FORGOTTEN_KEY, run_key
from snowfence.lake.ledger import Changes, Lake, Snapshot
from snowfence.lake.rewriting import History, purge, replacing
from snowfence.lake.rule_copies import scrub_copies
from snowfence.lake.sent_names import SentNames
from snowfence.maintenance.erasure.export import held_rows
from snowfence.maintenance.erasure.leftovers import erase_leftovers
from snowfence.maintenance.erasure.receipt import Receipt, draft_receipt, store_receipt, stored_receipt
from snowfence.maintenance.erasure.search import Search
from snowfence.maintenance.erasure.steps import links_in
from snowfence.model.errors import Outage, SnowfenceError, UsageError
from snowfence.model.people import ID_COLUMNS, Ids, People
from snowfence.model.settings import Settings
from snowfence.process.forgetting import Screen

_HALF_DONE = "The people are on the list, but not all is erased until this command is repeated."


def _has_scripts(settings: Settings) -> bool:
    configs = read_configs(settings.enrichments) if settings.enrichments else []
    return any(config.name in SCRIPTS for config in configs)


class Erasure:
    """Making one searches the lake, and changes nothing.

    Args:
        settings: They name the destinations, and the enrichments that make pseudonyms.
        head: The lake.
        named: The ids that were asked for.
        everybody: Whether to look for all who are on the list too, as after an erasure that was stopped.
    """

    def __init__(self, settings: Settings, head: Snapshot, named: Named, *, everybody: bool) -> None:
        self._settings, self._head, self._lake, self._everybody = settings, head, head.lake, everybody
        self._destinations, entry = configured(settings), entry_or_first(head)
        people = seeds(named, People(entry.key, pseudonyms=id_pseudonyms(settings.enrichments)))
        self._owners, listed = owners_of(named, people), forgotten_people(head).entries
        # Cookies that an earlier erasure found are still theirs, though no row shows it any more.
        known = listed if everybody else listed[np.isin(listed["owner"], self._owners)]
        elsewhere = list(self._other_rows(people, ID_COLUMNS))
        links = links_in(people, Ids(*([row[column] for row in elsewhere] for column in ID_COLUMNS)), as_sent=True)
        thorough = everybody or _has_scripts(settings)
        self._search = Search(head, new_id(), people, partial(spread, self._lake, settings), thorough=thorough)
        self._search.begin(self._list_files(), links, known)

    def _list_files(self) -> dict[str, int]:
        self._files = {entry.name: entry.size for entry in self._lake.store.list()}
        return self._files

    def _other_rows(self, people: People, columns: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
        return (row for each in self._destinations for row in each.other_rows(self._lake, people, columns))

    def preview(self) -> Receipt:
        """Returns what would be erased. Of a destination, it counts only the rows that are not the lake's."""
        receipt, people = draft_receipt(self._head, self._search, self._owners), self._search.people
        rules = scrub_copies(self._lake.store, people, self._files, dry_run=True)
        others = Counter(row["place"] for row in self._other_rows(people, ID_COLUMNS))
        return replace(receipt, counts=receipt.counts | {"rules": rules}, destinations=dict(others))

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yields all that is held about the people."""
        search = self._search
        screen = Screen(search.people, Router(self._settings.adapters).adapt, search.keys, search.sent)
        doubtful = search.doubtful  # nobody may be handed what could be another person's
        yield from (row for row in held_rows(self._head, screen, search.found) if row["event_key"] not in doubtful)
        yield from self._other_rows(search.people)

    def carry_out(self) -> Receipt:
        listed = self._commit_list()
        try:
            self._search.go_on(self._list_files())
            self._search.erase()
            receipt = self._commit_rewrites()
            names = SentNames(listed, self._search.people, self._search.schemas)
            names.scrub_reports(self._files)
            names.scrub_runs()
            receipt = self._erase_in_destinations(receipt)
            purge(self._lake)
            receipt = erase_leftovers(self._lake, receipt, self._files, names, again=self._everybody)
        except SnowfenceError as error:
            raise (Outage if isinstance(error, Outage) else SnowfenceError)(str(error), _HALF_DONE) from None
        return self._finish(receipt)

    def _commit_list(self) -> Snapshot:
        entries = self._search.lasting_entries()

        def build(head: Snapshot) -> Changes:
            entry = with_list(head, entry_or_first(head), forgotten_people(head).plus(entries))
            return {FORGOTTEN_KEY: replace(entry, unfinished=(*entry.unfinished, self._search.operation))}

        return self._lake.commit(new_id(), build)

    def _commit_rewrites(self) -> Receipt:
        """Returns the receipt so far, which is stored first so that its counts outlive a kill."""
        lake, search, history, receipts = self._lake, self._search, History(), list[Receipt]()
        search.spread = partial(in_process, lake, self._settings)

        def build(head: Snapshot) -> Changes:
            # A compaction or another erasure may have copied the people into files that have not been searched.
            replacements = head.replacements().entries
            copies = [new.file for each in replacements.values() for new in each.files]
            search.go_on(dict.fromkeys({*history.files(head), *copies} - replacements.keys(), 0))
            search.erase()
            receipt = replace(draft_receipt(head, search, self._owners), status="unfinished", commit=head.number + 1)
            receipts.append(store_receipt(lake, receipt))
            counts = Counts(forgotten=receipt.counts["events"] + receipt.counts["failures"])
            run = Run(receipt.run, "forget", "published", receipt.commit, datetime.now(UTC), counts=counts)
            return {**replacing(head, run.run, search.rewrites, history), run_key(run.run): run}

        lake.store.delete_all(list(search.unused_files(lake.commit(search.operation, build))))
        return receipts[-1]

    def _erase_in_destinations(self, receipt: Receipt) -> Receipt:
        moves = bring_up_to_date(self._settings, self._lake, sheets=False)
        removed, limits = Counter({moved.name: moved.deleted for moved in moves}), list(receipt.cannot_erase)
        for destination in self._destinations:
            removed.update(destination.erase_other_rows(self._lake, self._search.people))
            limits += destination.purge(self._lake)
        return replace(receipt, destinations=dict(removed), cannot_erase=tuple(limits))

    def _finish(self, receipt: Receipt) -> Receipt:
        lake, taken_over = self._lake, entry_or_first(self._head).unfinished
        for earlier in filter(None, (stored_receipt(lake, run) for run in taken_over if self._head.run(run))):
            receipt = receipt.including(earlier)
        receipt = store_receipt(lake, replace(receipt, status="published", finished=datetime.now(UTC)))

        def build(head: Snapshot) -> Changes:
            left = tuple(run for run in entry_or_first(head).unfinished if run not in (receipt.run, *taken_over))
            return {FORGOTTEN_KEY: replace(entry_or_first(head), unfinished=left)}

        lake.commit(new_id(), build)
        return receipt


def let_return(lake: Lake, named: Named) -> Receipt:
    """Ends the people's entries now. They stay on the list, so that a backfill still leaves out earlier events."""
    operation, now = new_id(), datetime.fromtimestamp(lake.now(), UTC)

    def build(head: Snapshot) -> Changes:
        people = forgotten_people(head)
        entries, owners = people.entries.copy(), owners_of(named, people)
        if absent := len(np.setdiff1d(owners, entries["owner"])):
            raise UsageError(
                f"The list lacks {absent:,} of the {len(owners):,} ids.", "Name them as you did when you forgot them."
            )
        theirs = np.isin(entries["owner"], owners)
        entries["until"][theirs] = np.minimum(entries["until"][theirs], int(now.timestamp() * 1000))
        run = Run(operation, "forget", "published", head.number + 1, now, notes=("People returned.",))
        return {
            FORGOTTEN_KEY: with_list(head, entry_or_first(head), People(people.key, entries)),
            run_key(operation): run,
        }

    head = lake.commit(operation, build)
    return store_receipt(lake, Receipt(operation, "returned", head.number, now, ids=sum(map(len, named.values()))))
