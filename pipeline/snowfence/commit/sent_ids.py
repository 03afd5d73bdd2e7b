"""Finding events by the ids that they were sent with, where their columns no longer have those.

`process/sent_ids.py` writes a note on each such event. Before notes existed, only a rule's fix had the earlier value.
"""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from snowfence.lake.rewriting import row_groups
from snowfence.model.people import DIGESTED, ID_COLUMNS, USER, People, SentIds
from snowfence.model.tables import SENT_IDS
from snowfence.storage import Store


def id_fixes(store: Store, file: str) -> Iterator[pa.Table]:
    """Yields those of a file's fixes that are notes, or that changed an id."""
    for table in row_groups(store, file, ["action", "field", "path", "before", "event_key"]):
        if len(own := table.filter(pc.field("field").isin(ID_COLUMNS))):
            yield own


def _listed(people: People, values: pa.Array) -> pa.Array:
    """Says which values are on the list, as any kind of id."""
    distinct = values.unique().drop_null().to_pylist()
    return pc.is_in(
        values, pa.array([each for kind in ID_COLUMNS for each in people.find(kind, distinct)], pa.string())
    )


def _from_notes(people: People, fixes: pa.Table) -> dict[str, SentIds]:
    notes = fixes.filter(pc.field("action") == SENT_IDS).combine_chunks()
    ids = pc.split_pattern(pc.replace_substring_regex(notes["path"], r"(\w+)", DIGESTED + r"\1"), ",")
    rows = pc.list_parent_indices(ids).filter(_listed(people, pc.list_flatten(ids))).unique()
    return dict(zip(notes["event_key"].take(rows).to_pylist(), map(tuple, ids.take(rows).to_pylist()), strict=True))


def _from_rules(people: People, fixes: pa.Table) -> dict[str, SentIds]:
    changes = fixes.filter((pc.field("action") != "rename") & pc.field("before").is_valid())  # a rename has only names
    keys = changes["event_key"].filter(_listed(people, changes["before"]))
    changes = changes.filter(pc.is_in(changes["event_key"], keys.combine_chunks()))
    first: dict[str, dict[str, str]] = {}
    digested = people.digested(changes["before"].to_pylist())
    for key, column, before in zip(
        changes["event_key"].to_pylist(), changes["field"].to_pylist(), digested, strict=True
    ):
        first.setdefault(key, {}).setdefault(column, before)
    return {key: tuple(map(ids.get, ID_COLUMNS)) for key, ids in first.items()}


def sent_ids_in(people: People, fixes: pa.Table) -> dict[str, SentIds]:
    """Returns by key the ids of those events that were sent with a listed one. `fixes` come from `id_fixes`."""
    return _from_rules(people, fixes) | _from_notes(people, fixes)


def _with_ids(events: pa.Table, ids: Mapping[str, list[str | None]]) -> pa.Table:
    for column, values in ids.items():
        events = events.set_column(events.column_names.index(column), column, pa.array(values, pa.string()))
    return events


def spellings(people: People, sent: Mapping[str, SentIds], events: pa.Table) -> list[pa.Table]:
    """Returns some events as they are stored, and also as they were sent if any of them is in `sent`.

    One that has lost its user id gets it back in both, so that it is not taken for an anonymous event of its device.
    """
    own = list(map(sent.get, events["event_key"].to_pylist())) if sent else []
    if not any(own):
        return [events]
    as_sent = {column: events[column].to_pylist() for column in ID_COLUMNS}
    users = list(as_sent[USER])
    for row, ids in enumerate(own):
        for column, value in zip(ID_COLUMNS, ids, strict=True) if ids else ():
            if value is not None:
                as_sent[column][row] = value
        if not people.is_id(users[row]):
            users[row] = as_sent[USER][row]
    return [_with_ids(events, {USER: users}), _with_ids(events, as_sent)]
