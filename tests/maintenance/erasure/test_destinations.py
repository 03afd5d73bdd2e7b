"""Every destination follows an erasure, with the tables and snapshots that lie beside it."""

from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

from snowfence.jobs.erasure import spreading
from snowfence.storage import open_store
from tests.jobs.dataflow.test_dataflow import OFFLINE, run_here
from tests.maintenance.erasure.people import ANN, ANN_ID, PHONE, UNKNOWN, People, ann, bob, sent
from tests.support.byte_search import files_holding, holds, tables_holding
from tests.support.cli import lines, snowfence
from tests.support.cloud import query
from tests.support.iceberg import by_pyiceberg
from tests.support.logs import contexts, entity, event_id, write_schema


def test_iceberg_keeps_no_snapshot_of_her(empty):
    table = empty.root / "iceberg"
    empty.flags += ("--iceberg", table)
    empty.load("a", [sent(ann(1), bob(1)), sent(ann(2, uid=None), day=1)])
    empty.job("rollback", empty.load("b", [sent(ann(3), bob(2), day=2)]))
    backfill = empty.backfill(0)["run"]
    assert files_holding(table, ANN)
    refused = snowfence("forget", "--user-id", ANN_ID, "--lake", empty.lake, code=2)
    assert str(table) in refused.stderr, "a forgotten flag must not leave her there"

    assert empty.forget()["destinations"] == {str(table): 2}
    assert files_holding(table, ANN) == []
    empty.job("rollback", backfill)
    empty.job("promote", empty.runs["b"])
    empty.job("backfill", "--all")
    assert files_holding(table, ANN) == []
    assert sorted(row["event_id"] for row in by_pyiceberg(table, "event_id")) == [event_id(1), event_id(2)]
    empty.assert_gone([1, 2])


def test_bigquery_keeps_her_in_no_table(empty, dataset):
    def theirs(number, day, user, cookie):
        time = f"TIMESTAMP '2024-03-{5 + day:02} 12:{number // 60:02}:{number % 60:02}'"
        return f"('{event_id(number)}', {time}, 'old', {repr(user) if user else 'NULL'}, '{cookie}')"

    table = f"{dataset}.events"
    empty.flags += ("--bigquery", table)
    empty.load("a", [sent(ann(1, aid="mended"), bob(1), bob(2, co=UNKNOWN)), sent(ann(2, vid="many"))])
    rows = [theirs(0xA03, 1, ANN_ID, PHONE), theirs(0xA04, 2, ANN_ID, "qzann-old"), theirs(0xA05, 3, None, "qzann-old")]
    rows += [theirs(8, 2, "bob", "qz-his"), theirs(9, 3, "bob", "qz-his")]
    query(f"INSERT INTO `{table}` (event_id, collector_tstamp, v_etl, user_id, domain_userid) VALUES {', '.join(rows)}")
    empty.load("b", [sent(ann(3), day=1), sent(bob(3), day=2)])  # the other loader has her event already
    adoption = empty.backfill(2, 2, "--adopt")["run"]
    (empty.root / "gates.yaml").write_text("gates: {max_schema_failure_rate: 0}")
    own_schema = [sent(ann(6, co=contexts(entity("qzann_1", {}))))]
    empty.job("rollback", empty.load("c", own_schema, "--config", empty.root / "gates.yaml", code=3))
    query(
        f"CREATE TABLE `{table}_stage_0123456789abcdef` AS "
        f"SELECT collector_tstamp, user_id, domain_userid, network_userid FROM `{table}`"
    )
    suffixes = {name.partition("_")[2].partition("_")[0] for name in tables_holding(dataset, ANN)}
    assert suffixes == {"", "backup", "duplicates", "failures", "fixes", "incomplete", "runs", "stage"}

    assert empty.forget("--dry-run")["destinations"][table] == 2
    receipt = empty.forget()
    assert tables_holding(dataset, ANN) == []
    assert any("time travel" in limit for limit in receipt["cannot_erase"])

    empty.job("rollback", adoption)
    write_schema(empty.root / "registry", "later", {"sku": {"type": "string"}})
    empty.job("recover")
    empty.backfill(0, 1)
    assert tables_holding(dataset, ANN) == []
    loaded = sorted(row["event_id"] for row in query(f"SELECT event_id FROM `{table}`"))
    assert loaded == [event_id(number) for number in (1, 2, 3, 8, 9)]
    empty.assert_gone([1, 2, 3])


def test_each_step_is_a_job_on_dataflow(tmp_path, bucket, monkeypatch):
    """The jobs are translated for Dataflow, and their graphs are then run here."""
    project, lake, jobs = People(tmp_path), f"{bucket}/lake", []
    project.write("a", [sent(ann(number), bob(number), day=number) for number in (1, 2)])
    snowfence("run", project.logs, "--lake", lake)
    translate = DataflowRunner.run_pipeline

    def translate_and_run(runner, *args, **options):
        result = translate(runner, *args, **options)
        jobs.append(result.job.options.get_all_options()["job_name"])
        run_here(result.job)
        return result

    monkeypatch.setattr(DataflowRunner, "run_pipeline", translate_and_run)
    monkeypatch.setattr(spreading, "WORKER_BYTES", 0)
    snowfence("forget", "--user-id", ANN_ID, "--lake", lake, "--runner=DataflowRunner", "--", *OFFLINE)
    assert [name.split("-")[-2] for name in jobs] == ["link", "find", "follow", "erase"]
    store = open_store(lake)
    assert [file.name for file in store.list() if holds(store.read(file.name), ANN)] == []
    assert lines("sql", "SELECT count(*) AS events FROM events", "--lake", lake) == [{"events": 2}]
