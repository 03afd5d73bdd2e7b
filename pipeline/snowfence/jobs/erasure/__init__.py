"""`forget`: erasing people from the lake and its destinations, and keeping them out.

named_people.py  Reading the ids that were asked for
course.py        The order of an erasure's steps
spreading.py     Taking a step through Beam
"""

import os
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from snowfence.commands import public
from snowfence.commit.obeying import is_unfinished
from snowfence.commit.protections import protections_of, remembered
from snowfence.enrich import load_enrichments
from snowfence.jobs.destinations import require_all_destinations
from snowfence.jobs.erasure.course import Erasure, let_return
from snowfence.jobs.erasure.named_people import Ids, Named, named_people
from snowfence.jobs.launch import check_runner, open_lake
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.protections import Protections, shortfalls
from snowfence.maintenance.erasure.receipt import Receipt
from snowfence.model.arguments import Texts, as_texts
from snowfence.model.errors import UsageError
from snowfence.model.people import ID_COLUMNS
from snowfence.model.settings import Settings
from snowfence.storage import split_uri

Confirm = Callable[[Receipt], bool]
"""Is shown what has been found, and says whether to erase it."""


def _check_salt(settings: Settings, head: Snapshot) -> None:
    """Without the lake's salt, a search for a plain id would find nothing, and say that all was well."""
    hashed = remembered(head).pseudonyms
    if hashed and (fields := hashed.fields.intersection(ID_COLUMNS)):
        own = protections_of(load_enrichments(settings.enrichments).describe(), None)
        if found := shortfalls(Protections(pseudonyms=replace(hashed, fields=fields, anonymous_only=True)), own):
            raise UsageError(
                f"The lake holds digests of ids, which these settings cannot make. {found[0].message}",
                "Pass the --enrichments that your jobs use.",
            )


def _check(settings: Settings, lake: Lake) -> None:
    check_runner(settings)
    if settings.runner == "DataflowRunner":
        from snowfence.jobs.dataflow import submit as dataflow

        dataflow.check(settings)
    _check_salt(settings, lake.head())
    require_all_destinations(settings, lake)


def _export(settings: Settings, lake: Lake, named: Named, location: str) -> Receipt:
    store, name = split_uri(location)
    if store.uri(name).startswith(lake.store.uri("")):
        raise UsageError(f"{location} is inside the lake, where it would outlive an erasure.", "Name another file.")
    erasure, encoder = Erasure(settings, lake.head(), named, everybody=False), msgspec.json.Encoder(enc_hook=str)
    with store.writer(name) as file:
        for row in erasure.rows():
            file.write(encoder.encode(row) + b"\n")
    return replace(erasure.preview(), status="exported", file=location)


@public
def forget(
    settings: Settings,
    files: Texts = (),
    *,
    user_id: Ids = (),
    domain_userid: Ids = (),
    network_userid: Ids = (),
    dry_run: bool = False,
    export: str | os.PathLike[str] | None = None,
    returned: bool = False,
    finish: bool = False,
    confirm: Confirm | None = None,
) -> Receipt:
    """Erases people from the lake and its destinations for good, and keeps them out from now on.

    Args:
        settings: What `load_settings` returns. They must name every destination that the lake has loaded.
        files: CSV files with any of the columns `user_id`, `domain_userid` and `network_userid`.
        user_id: One plain id, or several. The anonymous events of their cookies go too.
        domain_userid: One first-party cookie, or several. Events of people who were signed in stay.
        network_userid: The same for the collector's cookie.
        dry_run: Only count.
        export: Write what is held about the people to this file as JSON Lines, and erase nothing.
        returned: Let in the events that these people send from now on. Their earlier events stay forgotten.
        finish: Finish an erasure that was stopped. It needs no id, and any other erasure does so too.
        confirm: Is shown the counts before anything is erased, and returns whether to go on.
    """
    given = dict(zip(ID_COLUMNS, (user_id, domain_userid, network_userid), strict=True))
    named = named_people(given, as_texts(files, "files"))
    if dry_run + (export is not None) + returned > 1 or (finish and (returned or export is not None)):
        raise UsageError("A dry run, an export, a return and finishing are different things.", "Ask for one at a time.")
    if not named and not finish:
        raise UsageError("Nobody is named.", "Pass --user-id, --domain-userid, --network-userid or a CSV file.")
    lake = Lake.open(settings.lake)
    if returned:
        return let_return(lake, named)
    _check(settings, lake)
    if export is not None:
        return _export(settings, lake, named, as_texts(export, "export")[0])
    head = (lake if dry_run else open_lake(settings, create=False)).head()
    erasure = Erasure(settings, head, named, everybody=finish or is_unfinished(head))
    if dry_run:
        return erasure.preview()
    if confirm and not confirm(preview := erasure.preview()):
        return replace(preview, status="cancelled")
    return erasure.carry_out()
