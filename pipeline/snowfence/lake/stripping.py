"""Rewriting a stored part of failures or fixes whose records have expired."""

from collections.abc import Iterable

import pyarrow as pa
from msgspec.structs import replace

from snowfence.lake.entries import Part
from snowfence.lake.expired_rows import stripped
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.lake.pinned_names import PublicPaths
from snowfence.lake.replacements import Replacements
from snowfence.lake.rewriting import Edit, Rewrite, replacement_of, rewrite


def strip_part(lake: Lake, operation: str, part: Part) -> Rewrite:
    """Writes a part again without what was sent. `operation` starts the new file's name."""
    paths = PublicPaths(lake)

    def edit(table: pa.Table) -> Edit:
        if part.is_format_1:  # its paths hold the keys of maps, which are values too
            table = paths.table(table) if part.kind == "failures" else paths.fixes(table)
        return Edit(stripped(part.kind, table))

    done = rewrite(lake.store, operation, part.file, edit)
    return replace(done, kept=done.kept and replace(done.kept, stripped=True))


def stripped_in_time(head: Snapshot, operation: str, parts: Iterable[Part]) -> list[Part]:
    """Returns a run's new parts, having stripped those whose records have expired since it began."""
    parts, lake, expiry = list(parts), head.lake, head.expiry
    rewrites = [strip_part(lake, operation, part) for part in parts if expiry.must_strip(part)]
    # No commit is to name the old files, so the ledger need not hear of these replacements.
    entries = {done.file: replacement_of(lake.store, operation, 0, done, []) for done in rewrites}
    return list(Replacements(entries).current(parts))
