"""The lake's three JSON columns as typed columns in SQL. Most of a query's time goes to parsing, so they parse little.

Stored JSON escapes no character of a URI, so a text that lacks a schema's name has no pair with that schema.
"""

import re
from collections.abc import Iterable, Sequence

import duckdb

from snowfence.columns.model import SOURCE_COLUMNS, Column, Columns
from snowfence.columns.typed_sql import Converter, named, quoted
from snowfence.iglu.keys import ENTITY, EVENT
from snowfence.model.sql import literal

_MOST_SEARCHES = 4  # of a text for a schema's name. More would take as long as parsing it
_MOST_CUTS = 2  # of single entities out of a text, for the same reason
_PAIR = '{"schema": "VARCHAR", "data": "JSON"}'
# From a JSON column to its list of schema and data pairs.
_PAIRS = {
    ENTITY: lambda text: f"""from_json({text}, '{{"data": [{_PAIR}]}}').data""",
    EVENT: lambda text: f"""[from_json({text}, '{{"data": {_PAIR}}}').data]""",
}
_PAIR_START = '{"schema":"'  # as the lake stores it


def reachable_columns(connection: duckdb.DuckDBPyConnection, model: Columns, query: str | None) -> list[Column]:
    """Returns the typed columns that a query could read, or all of them for no query. Each one takes planning."""
    if query is None or _reaches_all(connection, query):
        return model.filled()
    words = set(re.findall(r"\w+", query.lower()))
    return [column for column in model.filled() if column.name.lower() in words]


def _reaches_all(connection: duckdb.DuckDBPyConnection, query: str) -> bool:
    """Returns whether the query may read every column. Only one plain SELECT that names its columns does not."""
    ((tree,),) = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    # A table's name or alias, used as a column, stands for its whole row.
    tables = set(
        re.findall(r'"(?:table_name|alias)":"([^"]+)"', re.sub(r'"class":"\w+","type":"\w+","alias"', "", tree))
    )
    named = set(re.findall(r'"column_names":\["([^"]+)"\]', tree))
    whole_rows = {name.lower() for name in tables} & {name.lower() for name in named}
    marks = '"error":true|"class":"(STAR|POSITIONAL_REFERENCE)"|"type":"(SHOW_REF|TABLE_FUNCTION|PIVOT)"|"NATURAL"'
    return bool(whole_rows or re.search(marks + "|information_schema|duckdb_|sqlite_|pg_", tree))


def view_columns(columns: Sequence[Column]) -> list[str]:
    """Returns a select-list item over the JSON columns for each typed column."""
    by_source = {source: [each for each in columns if each.source == source] for source in SOURCE_COLUMNS}
    shared = {source: _shared_pairs(source, own) for source, own in by_source.items()}
    items = []
    for column in columns:
        pairs = shared[column.source]
        if column.source == ENTITY and len(by_source[ENTITY]) <= _MOST_CUTS:
            # Derived entities are short and repeat, so cutting them would gain nothing.
            pairs = pairs | {"contexts": _PAIRS[ENTITY](_cut_to_entity("contexts", column))}
        items.append(f"{_view_column(column, pairs.values())} AS {quoted(column.name)}")
    return items


def _after_vendor(column: Column) -> str:
    """Returns `/name/format/`. A search for that is quicker than one for the URI, since few characters are slashes."""
    return f"/{column.family.partition('/')[2]}/"


def _shared_pairs(source: str, columns: Sequence[Column]) -> dict[str, str]:
    """Returns SQL for the pairs in each JSON column. The typed columns share it, so DuckDB parses each text once."""
    names = sorted({literal(_after_vendor(column)) for column in columns})

    def if_wanted(text: str) -> str:
        searches = " OR ".join(f"contains({text}, {name})" for name in names)
        return f"if({searches}, {text}, NULL)" if len(names) <= _MOST_SEARCHES else text

    return {text: _PAIRS[source](if_wanted(text)) for text in SOURCE_COLUMNS[source]}


def _cut_to_entity(text: str, column: Column) -> str:
    """Returns SQL for an envelope that has the same entities of a column as `text`, and if possible no others.

    The text is split at the schema's name. What looks like an entity there may lie inside another one's data. It does
    not if the text before it, or else the text after it, is valid JSON once the envelope around it is completed.
    In any doubt, and where there are several such entities, the result is the whole text.
    """
    name, start = _after_vendor(column), f"{_PAIR_START}iglu:{column.family.partition('/')[0]}"
    before, after, next_pair = "pieces[1]", "pieces[2]", literal(f",{_PAIR_START}")
    valid_before, valid_after = f"""json_valid({before} || '"}}]}}')""", f"""json_valid('{{"":[{{"":"' || {after})"""
    is_entity = (
        f"len(pieces) = 2 AND ends_with({before}, {literal(start)}) "
        f"AND if(strlen({before}) < strlen({after}), {valid_before}, {valid_after})"
    )
    ending = f"if(contains({after}, {next_pair}), left({after}, instr({after}, {next_pair}) - 1) || ']}}', {after})"
    cut = f"""if({is_entity}, '{{"data":[' || {literal(start + name)} || {ending}, NULL)"""
    # A cut is not valid if it ended at a pair inside the entity's own data.
    chosen = named(cut, "cut", f"CASE WHEN json_valid(cut) THEN cut WHEN len(pieces) > 1 THEN {text} END")
    return named(f"string_split({text}, {literal(name)})", "pieces", chosen)


def _view_column(column: Column, pairs: Iterable[str]) -> str:
    converter = Converter(column, "pair.schema")
    is_own = converter.has_version(list(column.versions))
    # To join the lists before filtering them would copy every pair.
    own = ", ".join(f"list_filter({each}, lambda pair: {is_own})" for each in pairs)
    records = f"list_transform(list_concat({own}), lambda pair: {converter.convert('pair.data')})"
    return f"coalesce({records}, [])" if column.source == ENTITY else f"{records}[1]"
