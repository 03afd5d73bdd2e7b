"""Checks each statement that Snowfence sends to BigQuery during a test, since the emulator lets much pass.

Bounds, labels and byte limits are checked here. If SNOWFENCE_SQL_LOG names a folder, each statement is also written
there with its tables' columns, for `scripts/check-sql` to put through Google's analyser.
"""

import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

LONGEST_STATEMENT = 1024 * 1024
_READ = re.compile(r"(?:FROM|JOIN) `([^`]+)`((?:(?!(?:FROM|JOIN) `|;\n).)*)", re.DOTALL)


def partition_column(table):
    return table["timePartitioning"].get("field") or "_PARTITIONTIME" if "timePartitioning" in table else None


def unbounded_tables(sql, tables):
    """The partitioned tables that a script reads with no range of real days on the partition column."""
    found = []
    for name, rest in _READ.findall(sql):
        column = partition_column(tables.get(name, {}))
        first_days = re.findall(rf"\b{column}`? (?:BETWEEN|>=) '([\d-]+)'", rest)
        if column and (not first_days or min(first_days) < "1900"):
            found.append(name)
    return found


def faults_of(sql, config, tables):
    faults = [f"no bounds on the partitions of {name}" for name in unbounded_tables(sql, tables)]
    # A user's own SQL is exempt, and so is a search for other loaders' rows, which may be of any earlier day.
    if config.labels.get("snowfence") in ("test", "forget", "retention"):
        faults = []
    if "snowfence" not in config.labels:
        faults.append("no label")
    if not config.maximum_bytes_billed:
        faults.append("no byte limit")
    if ("time_zone", "UTC") not in [(each.key, each.value) for each in config.connection_properties]:
        faults.append("not in UTC")
    if len(sql) > LONGEST_STATEMENT:
        faults.append("too long")
    return [f"{fault}: {sql[:3000]}" for fault in faults]


def _log(sql, config, tables):
    if folder := os.environ.get("SNOWFENCE_SQL_LOG"):
        named = {name: tables[name] for name in re.findall(r"`([^`]+)`", sql) if name in tables}
        entry = {
            "test": os.environ.get("PYTEST_CURRENT_TEST"),
            "sql": sql,
            "parameters": {each.name: each.to_api_repr()["parameterType"] for each in config.query_parameters},
            "tables": {name: table.get("schema", {}).get("fields", []) for name, table in named.items()},
        }
        with Path(folder, f"{os.getpid()}.jsonl").open("a") as file:
            file.write(json.dumps(entry) + "\n")


@contextmanager
def checked_statements(monkeypatch):
    """Yields the statements, and fails afterwards if any has a fault."""
    from google.cloud.bigquery import Client

    tables, statements, faults = {}, [], []

    def noting(method):
        def call(*args, **options):
            table = method(*args, **options)
            tables[f"{table.project}.{table.dataset_id}.{table.table_id}"] = table.to_api_repr()
            return table

        return call

    def query(client, sql, config=None, *, send=Client.query, **options):
        # Only Snowfence names its jobs. A dry run is of a user's SQL, which may be wrong.
        if options.get("job_id", "").startswith("snowfence_"):
            statements.append(sql)
            faults.extend(faults_of(sql, config, tables))
            _log(sql, config, tables)
        return send(client, sql, config, **options)

    for name in ("get_table", "create_table", "update_table"):
        monkeypatch.setattr(Client, name, noting(getattr(Client, name)))
    monkeypatch.setattr(Client, "query", query)
    yield statements
    assert faults == []
