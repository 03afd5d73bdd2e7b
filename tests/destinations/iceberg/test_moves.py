"""The table follows the lake through runs, backfills, recoveries, rollbacks and new columns."""

from datetime import UTC, date, datetime

import pytest

from snowfence import load_settings
from snowfence.destinations import differences, update
from snowfence.lake.ledger import Lake
from tests.support import cli
from tests.support.iceberg import by_polars, by_pyiceberg, data_files, numbers_in, open_table
from tests.support.logs import contexts, entity, event, pixel, unstruct, write_schema
from tests.support.project import broken, day, hit, item


def apps(*numbers, app="shop"):
    return dict.fromkeys(numbers, app)


def operations(project):
    return [snapshot.summary.operation.value for snapshot in open_table(project.table).snapshots()]


@pytest.mark.parametrize("share_rows", [1, 100_000])
def test_each_move_is_one_snapshot_with_the_lakes_events(project, shown, monkeypatch, share_rows):
    monkeypatch.setattr(differences, "SHARE_ROWS", share_rows)
    monkeypatch.setattr("snowfence.destinations.iceberg.data_files._BATCH_ROWS", share_rows)
    monkeypatch.setattr("snowfence.destinations.iceberg.data_files.GROUP_BYTES", share_rows)
    project.schema(False)
    project.write("a", [hit(1, 2), hit(3, aid="old"), item(4), broken(5), hit(6, day=1)])
    project.run()
    assert shown() == apps(1, 2, 6) | {3: "old"}

    project.write("b", [hit(1, 2), hit(7, day=2)])
    project.run()
    assert shown() == apps(1, 2, 6, 7) | {3: "old"}

    project.job("backfill", "--all")
    assert operations(project) == ["append", "append"], "a backfill that changes nothing moves no row"

    project.schema(True)
    project.job("recover")
    rules = project.root / "rules.yaml"
    rules.write_text("rules:\n- {name: app, when: {aid: old}, set: {aid: new}, always: true}")
    backfill = project.backfill(0, 0, "--rules", rules)["run"]
    assert shown() == apps(1, 2, 4, 6, 7) | {3: "new"}

    project.lines("rollback", backfill)
    assert shown() == apps(1, 2, 4, 6, 7) | {3: "old"}
    assert operations(project) == ["append", "append", "append", "overwrite", "overwrite"]
    first = open_table(project.table).snapshots()[0].snapshot_id
    assert len(by_pyiceberg(project.table, "event_id", snapshot_id=first)) == 4


def test_rolling_back_the_only_run_leaves_an_empty_table(project, shown):
    project.write("a", [hit(1), hit(2, day=1)])
    run = project.run()["run"]
    project.lines("rollback", run)
    assert shown() == {}
    project.job("promote", run)
    assert shown() == apps(1, 2)
    assert operations(project) == ["append", "delete", "append"]


def test_a_completed_line_replaces_the_row_of_its_half_and_no_other(project, shown):
    line = pixel(event(2, aid=None) | {"aid": "shop"})
    project.write("a", [item(1), hit(3)], unfinished=line[: line.index(b"aid=shop")] + b"aid=sh")
    project.settle("a")
    project.run()
    assert shown() == apps(1, 3) | {2: "sh"}

    project.schema(False)
    project.write("a", [item(1), hit(3), line, hit(4)])
    run = project.run()["run"]
    assert shown() == apps(1, 2, 3, 4)
    project.lines("rollback", run)
    assert shown() == apps(1, 3) | {2: "sh"}


def test_a_query_for_one_day_opens_that_days_files(project, clickhouse):
    project.write("a", [hit(1), hit(2, day=1), hit(3, day=1), hit(4, day=2)])
    project.run()
    table = open_table(project.table)
    days = {row["partition"]["collector_tstamp_day"]: row["record_count"] for row in table.inspect.files().to_pylist()}
    assert days == {date(2024, 3, 5): 1, date(2024, 3, 6): 2, date(2024, 3, 7): 1}
    scan = table.scan(
        "collector_tstamp >= '2024-03-06T00:00:00+00:00' AND collector_tstamp < '2024-03-07T00:00:00+00:00'"
    )
    assert (len(list(scan.plan_files())), len(scan.to_arrow())) == (1, 2)
    sql = "SELECT count() AS n FROM {table} WHERE toDate(collector_tstamp, 'UTC') = '2024-03-06'"
    assert clickhouse(project.table, sql) == [{"n": 2}]


def test_typed_columns_evolve_and_survive_a_merge(project, clickhouse):
    registry, column = project.root / "registry", "contexts_com_example_item_1"
    project.write("a", [hit(1), item(2)])
    project.run()
    more = {
        "sku": {"type": "string"},
        "count": {"type": "integer"},
        "box": {"type": "object", "properties": {"at": {"type": "string", "format": "date-time"}}},
        "any": {},
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    write_schema(registry, "item", more, "1-0-1")
    write_schema(registry, "sale", {"paid": {"type": "boolean"}})
    data = {"sku": "b", "count": 2, "box": {"at": "2024-03-05T10:00:00Z"}, "any": {"a": [1]}, "tags": ["x", "y"]}
    sale = unstruct(entity("sale", {"paid": True}))
    project.write("b", [hit(3, co=contexts(entity("item", data, "1-0-1"))), hit(4, e="ue", ue_pr=sale)])
    project.run()

    typed = data | {"box": {"at": datetime(2024, 3, 5, 10, tzinfo=UTC)}, "any": '{"a":[1]}', "_schema_version": "1-0-1"}
    old = dict.fromkeys(more) | {"sku": "a", "_schema_version": "1-0-0"}
    for files in (2, 1):
        assert len(data_files(project.table)) == files
        for read, absent in ((by_pyiceberg, []), (by_polars, None)):
            rows = read(project.table, "event_id", column, "unstruct_event_com_example_sale_1")
            rows.sort(key=lambda row: row["event_id"])
            assert [row[column] for row in rows] == [absent, [old], [typed], absent]
            assert [row["unstruct_event_com_example_sale_1"] for row in rows] == [None, None, None, {"paid": True}]
        sql = f"SELECT each.sku AS sku, each.count AS count FROM {{table}} ARRAY JOIN {column} AS each ORDER BY sku"
        assert clickhouse(project.table, sql) == [{"sku": "a", "count": None}, {"sku": "b", "count": 2}]
        project.lines("gc", "--keep-days", 0)


def test_a_large_days_load_files_enter_the_table_unchanged(project, monkeypatch):
    monkeypatch.setattr(differences, "LARGE_DAY_ROWS", 10)
    project.write("a", [hit(1), hit(2, day=1), hit(*range(3, 13), day=2), hit(13, day=3)])
    cli.lines("run", project.logs, "--lake", project.lake)
    lake = Lake.open(str(project.lake))
    planned = update.plan_update(load_settings(iceberg=project.table), lake)
    prepared = [planned.prepare(share) for share in planned.shares()]
    assert [sorted(each.added.days) for each in prepared] == [[day(0), day(1)], [day(2)], [day(3)]]
    planned.finish(prepared)
    assert data_files(project.table)[2].read_bytes() == lake.store.read(prepared[1].added.name)
    assert numbers_in(project.table) == list(range(1, 14))
