"""The table follows the ledger."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import UUID

import pyarrow as pa
from msgspec.structs import replace

from snowfence.destinations import update
from snowfence.destinations.bigquery import writes
from snowfence.destinations.bigquery.client import BigQuery, JobFailed
from snowfence.lake.data_files import file_name
from snowfence.lake.entries import Run, new_id
from snowfence.lake.ledger import Lake
from snowfence.lake.rows import shown_rows
from snowfence.lake.writing import write_parquet
from snowfence.maintenance.gc import pin_name
from snowfence.model.settings import Settings
from tests.support import logs
from tests.support.cli import snowfence
from tests.support.cloud import bigquery_client, query, upload
from tests.support.cloud_project import Project, with_entity
from tests.support.shared import IGLU_CENTRAL, SHARED, needs_shared


def stamps(project):
    return {row["event_id"]: row["load_tstamp"] for row in project.select("event_id, load_tstamp")}


def test_run_rerun_recover_backfill_and_rollback(project):
    project.log("a", 1, 2, with_entity(3, "coupon", {"code": "ann@example.com"}), logs.event(4, vid="ann@example.com"))
    project.log("b", 5, day=1)
    project.run()
    project.assert_level([1, 2, 5])
    table, first = project.described(), stamps(project)
    assert (table.time_partitioning.field, table.clustering_fields) == ("collector_tstamp", ["app_id", "event_name"])
    failures = query(f"SELECT * FROM `{project.table}_failures`")
    assert len(failures) == 2 and "xxx@xxxxxxx.xxx" in str(failures) and "ann@" not in str(failures)
    assert "raw" not in failures[0]

    assert project.run()["status"] == "unchanged" and stamps(project) == first
    project.schema("coupon", {"code": {"type": "string"}})
    recovery = project.do("recover")
    project.assert_level([1, 2, 3, 5])
    project.do("rollback", recovery["run"])
    project.assert_level([1, 2, 5])
    assert stamps(project) == first

    staged = project.backfill("--stage")
    project.assert_level([1, 2, 5])
    promoted = datetime.now(UTC)
    project.do("promote", staged["run"])
    project.assert_level([1, 2, 3, 5])
    assert {key for key, at in stamps(project).items() if at >= promoted} == {logs.event_id(3)}
    project.do("rollback", staged["run"])
    project.assert_level([1, 2, 5])

    assert "BigQuery: loaded" in snowfence("trace", logs.event_id(5), *project.flags()).stdout
    project.do("audit")
    query(f"DELETE FROM `{project.table}` WHERE event_id = '{logs.event_id(5)}'")
    assert "2024-03-06" in snowfence("audit", *project.flags(), code=1).output

    tables = sorted(table.table_id for table in bigquery_client().list_tables(project.dataset))
    beside = ("changes", "failures", "fixes", "head", "incomplete", "runs")
    assert tables == ["events", *(f"events_{name}" for name in beside)]
    assert not [entry for entry in project.head().lake.store.list("work") if "/load." in entry.name]


@needs_shared
def test_generated_logs_in_a_bucket_match_their_truth(tmp_path, bucket, dataset):
    make = [sys.executable, SHARED / "bench/make_logs.py", "--events=1500", "--seed=4", "--days=2", "--out", tmp_path]
    subprocess.run([*make, "--format=clj-tomcat"], check=True, capture_output=True)
    truth = json.loads((tmp_path / "truth.json").read_text())
    project = Project(tmp_path, dataset, f"{bucket}/lake")
    project.logs, project.schemas = upload(tmp_path / "logs", f"{bucket}/logs"), IGLU_CENTRAL

    def assert_true():
        project.assert_level()
        ids = [UUID(row["event_id"]).int for row in project.select("event_id")]
        assert (len(ids), sum(ids) % 2**64) == (truth["good"], int(truth["good_id_checksum"]))

    project.run()
    assert_true()
    backfill = project.do("backfill", project.logs, "--all", "--workers=2")
    assert_true()
    project.do("rollback", backfill["run"])
    assert_true()
    assert [run.kind for run in project.head().runs()] == ["run", "backfill", "rollback"]
    page_views = project.select("COUNT(contexts_com_snowplowanalytics_snowplow_web_page_1[SAFE_OFFSET(0)].id) AS n")
    in_lake = project.do("sql", "SELECT count(*) AS n FROM events WHERE contexts LIKE '%/web_page/%'")
    assert page_views == [in_lake] and in_lake["n"] > 0


def test_a_move_over_too_many_partitions_is_split_inside_its_transaction(project, bigquery_proxy, monkeypatch):
    project.create("collector_tstamp TIMESTAMP", "PARTITION BY TIMESTAMP_TRUNC(collector_tstamp, HOUR)")
    hours = range(5)
    times = {hour: logs.NOON + hour * 3_600_000 for hour in hours}
    logs.write_log(project.logs / "a.gz", [logs.tomcat(logs.event(n), ms=ms) for n, ms in times.items()])
    project.run()
    monkeypatch.setattr(writes, "MOST_PARTITIONS", 2)
    scripts, send = [], BigQuery.query

    def strict(bigquery, sql, *args, **options):  # the emulator has no such limit
        if sql.startswith("BEGIN") and scripts.append(sql) is None and len(scripts) == 1:
            raise JobFailed("Too many partitions produced by query, allowed 4000, query produces at least 4001")
        return send(bigquery, sql, *args, **options)

    monkeypatch.setattr(BigQuery, "query", strict)
    logs.write_log(project.logs / "a.gz", [logs.tomcat(logs.event(n, aid="new"), ms=ms) for n, ms in times.items()])
    project.backfill("--accept-loss")
    project.assert_level(hours)
    for verb in ("DELETE FROM", "INSERT INTO"):
        pieces = [each for each in scripts[1].split(";\n") if each.startswith(f"{verb} `{project.table}` ")]
        cuts = [re.findall(r"([<>]=?) '2024-03-05 (\d\d):00:00'", piece) for piece in pieces]
        assert cuts == [[("<", "14")], [(">=", "14"), ("<", "16")], [(">=", "16")]]


def test_a_copy_takes_the_place_of_a_rolled_back_row(project):
    project.log("b", 1, 2)
    first = project.run()
    project.log("a", 2, 3)  # the lower name wins, so a mask hides a row that is loaded already
    project.run()
    project.assert_level([1, 2, 3])
    project.do("rollback", first["run"])
    project.assert_level([2, 3])


def test_a_completed_line_replaces_the_row_of_its_half_and_no_other(project):
    def apps():
        return {row["event_id"]: row["app_id"] for row in project.select("event_id, app_id")}

    earlier = logs.tomcat(with_entity(1, "coupon", {"code": "a"}))
    line = logs.pixel(logs.event(2, aid=None) | {"aid": "shop"})
    project.schema("coupon", {"code": {"type": "string"}})
    path = logs.write_log(project.logs / "a", [earlier], unfinished=line[: line.index(b"aid=shop")] + b"aid=sh")
    os.utime(path, (0, 0))  # a file that is still growing would wait
    project.run()
    assert apps() == {logs.event_id(1): "shop", logs.event_id(2): "sh"}
    first = stamps(project)

    project.schema("coupon", {"code": {"type": "integer"}})
    logs.write_log(path, [earlier, line])
    project.run()
    project.assert_level([1, 2])
    assert set(apps().values()) == {"shop"}
    assert stamps(project)[logs.event_id(1)] == first[logs.event_id(1)]


def test_an_old_lake_and_a_table_left_behind_catch_up(project):
    project.log("a", 1, 2)
    project.run(table=False)
    project.run()
    project.assert_level([1, 2])
    shown = project.head().number
    project.backfill(table=False)
    project.log("b", 3)
    project.run(table=False)
    project.do("gc", "--keep-days", 0, table=False)
    assert project.head().horizon.commit <= shown
    untouched = project.run()
    assert untouched["status"] == "unchanged"
    project.assert_level([1, 2, 3])


def test_tables_that_were_deleted_or_outlived_their_commit_are_loaded_again(project):
    project.log("a", 1, 2, logs.event(3, vid="?"))
    project.run()
    first = stamps(project)
    bigquery_client().delete_table(f"{project.table}_failures")
    project.run()
    project.assert_level([1, 2])
    assert stamps(project) == first
    for suffix in ("", "_head"):
        bigquery_client().delete_table(project.table + suffix)
        project.run()
        project.assert_level([1, 2])
    project.backfill(table=False)
    project.head().lake.store.delete(pin_name(project.table))
    project.do("gc", "--keep-days", 0, table=False)
    project.run()
    project.assert_level([1, 2])


def test_rows_that_only_change_files_stay_as_they_are(project):
    project.log("a", 1, 2)
    project.run()
    project.log("b", 3)
    project.run()
    first, lake, operation = stamps(project), Lake.open(project.lake), new_id()
    project.log("c", 4)
    project.run(table=False)
    one, *_ = parts = lake.head().parts("events")
    rows = pa.concat_tables(table for part in parts for table in shown_rows(lake.store, part))
    write_parquet(lake.store, name := file_name(f"events/{one.day}", operation), rows)
    slices = tuple(piece for part in parts for piece in part.slices)
    merged = replace(one, file=name, rows=4, slices=slices, shown=replace(one.shown, events=4))
    changes = {part.key: None for part in parts} | {merged.key: merged}
    lake.commit(operation, lambda _: changes | {f"run/{operation}": Run(operation, "compact", "published")})

    (moved,) = update.bring_up_to_date(Settings(bigquery=project.table), lake)
    assert (moved.inserted, moved.deleted) == (1, 0) and first.items() < stamps(project).items()
    project.assert_level([1, 2, 3, 4])


def test_racing_repeated_and_overtaken_moves_load_each_row_once(project):
    settings = Settings(bigquery=project.table)
    project.log("a", 1)
    project.run()
    project.log("b", 2)
    project.run(table=False)
    slow = update.plan_update(settings, lake := Lake.open(project.lake))
    files = [slow.prepare(share) for share in slow.shares()]
    project.log("c", 3)
    project.run(table=False)
    with ThreadPoolExecutor(3) as pool:
        moves = list(pool.map(lambda _: update.bring_up_to_date(settings, lake)[0], range(3)))
    assert sorted(moved.inserted for moved in moves) == [0, 0, 2]
    for _ in range(2):
        assert slow.finish(files)[0].commit == lake.head().number > slow.commit
    project.assert_level([1, 2, 3])


def test_another_lake_or_an_older_copy_cannot_move_the_table(project, tmp_path):
    project.log("a", 1)
    project.run()
    shutil.copytree(own := project.lake, tmp_path / "copy")
    project.log("b", 2)
    project.run()

    project.lake = str(tmp_path / "other")
    assert f"shows another lake, which was at {own}" in project.error("run", project.logs, code=2)
    project.lake = str(tmp_path / "copy")
    assert "older or altered copy" in project.error("run", project.logs, code=2)
    project.run(table=False)  # now it has as many commits, but not the same ones
    assert "older or altered copy" in project.error("run", project.logs, code=2)
    project.lake = own
    project.assert_level([1, 2])


def test_a_copy_is_refused_until_it_is_said_to_be_the_lake(project, tmp_path):
    project.log("a", 1)
    project.run()
    own, copy = project.lake, str(shutil.copytree(project.lake, tmp_path / "copy"))
    (tmp_path / "link").symlink_to(own)
    project.log("b", 2)

    project.lake, commits = copy, project.head().number
    message = project.error("run", project.logs, code=2)
    assert f"follows the lake at {own}" in message and project.head().number == commits
    project.do("audit")  # which only reads
    project.lake = str(tmp_path / "link")
    project.do("promote", "last")

    snowfence(*shlex.split(message.split("`")[1])[1:])
    assert f"follows the lake at {copy}" in project.error("run", project.logs, code=2)
    project.lake = copy
    project.run()
    project.assert_level([1, 2])
