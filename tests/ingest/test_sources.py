"""Identity: which files are read, and that none of them doubles anything."""

import base64
import gzip
import shutil
from datetime import timedelta

import pytest

from snowfence.ingest import far_logs, selection
from snowfence.lake.ledger import Lake
from snowfence.maintenance.compact import compact
from tests.enrich.harness import config, write_configs
from tests.support.cli import snowfence
from tests.support.logs import NOON, event, event_id, pixel, thrift
from tests.support.project import DAY, broken, day, hit, item


def counts(line):
    return tuple(line[name] for name in ("status", "records", "events", "failures", "duplicates"))


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_run_does_nothing(project):
    project.write("a.log", [hit(1, 2), broken(3), pixel({}, ip="1.1.1.1").replace(b"/i", b"/wp-login.php")])
    first = project.run()
    assert (*counts(first), first["noise"], first["commit"]) == ("published", 3, 2, 1, 0, 1, 1)
    before = files_of(project.lake)
    assert counts(project.run()) == ("unchanged", 0, 0, 0, 0)
    assert files_of(project.lake) == before


@pytest.mark.parametrize("name", ["0-before.log", "z-after.log.gz"])
def test_a_copy_is_duplicates_and_outlives_a_rollback(quick, name):
    lines = [hit(1, 2), broken(3), b"garbage"]
    quick.write("m.log", lines)
    first = quick.run()
    quick.write(name, lines)
    assert counts(quick.run()) == ("published", 3, 0, 0, 4)
    assert quick.one("SELECT DISTINCT source FROM events") == str(quick.logs / min(name, "m.log"))
    quick.job("rollback", first["run"])
    assert quick.events() == [1, 2]
    assert quick.one("SELECT count(*) FROM failures") == 2
    quick.text("audit")


def test_identical_lines_are_one_event_with_an_id_and_two_without(quick):
    nameless = pixel(event(0, eid=None))
    quick.write("a.log", [hit(1), hit(1), nameless, nameless])
    quick.write("b.log", [nameless])
    assert counts(quick.run()) == ("published", 5, 3, 0, 2)
    assert quick.one("SELECT count(DISTINCT event_id) FROM events") == 3


def test_a_struct_is_the_same_however_it_is_wrapped(quick):
    record = thrift(event(1), event(2))
    (quick.logs / "bare").write_bytes(record)
    quick.write("lines", [base64.b64encode(record)])
    assert counts(quick.run()) == ("published", 2, 2, 0, 2)


def test_garbage_is_one_failure_whatever_day_its_copies_land_on(quick):
    quick.write("a.log", [hit(1), b"garbage"])
    quick.run()
    quick.write("b.log", [b"garbage", hit(2, day=2)])
    assert counts(quick.run()) == ("published", 2, 1, 0, 1)
    assert quick.lines("sql", "SELECT collector_tstamp::DATE AS day FROM failures") == [{"day": day(0)}]
    quick.text("audit")


def test_a_touched_file_is_not_read_again(quick):
    quick.write("a.log", [hit(1)])
    quick.run()
    quick.settle("a.log")
    assert counts(quick.run()) == ("unchanged", 0, 0, 0, 0)


def test_a_rewrite_that_keeps_size_and_time_is_noticed(quick):
    quick.write("a.log", [hit(1), hit(2)])
    quick.settle("a.log")
    quick.run()
    quick.write("a.log", [hit(1), hit(3)])
    quick.settle("a.log")
    assert quick.run(code=3)["gates"][0]["gate"] == "loss"
    assert quick.events() == [1, 2]


def test_half_a_line_waits_while_the_file_grows(quick):
    path, line = quick.write("a.log", [hit(1)]), hit(2)
    with path.open("ab", buffering=0) as file:
        file.write(line[:-30])
        assert counts(quick.run()) == ("published", 1, 1, 0, 0)
        assert quick.run()["status"] == "unchanged"
        file.write(line[-30:] + b"\n")
    assert quick.run()["gained"] == 1
    assert (quick.events(), quick.one("SELECT count(*) FROM failures")) == ([1, 2], 0)


def test_half_a_line_fails_once_the_file_is_still_and_heals_if_it_grows_after_all(quick):
    line = hit(2)
    quick.write("a.log", [hit(1)], unfinished=line[:-30])
    quick.run()
    quick.settle("a.log")
    assert counts(quick.run()) == ("published", 1, 0, 1, 0)
    quick.write("a.log", [hit(1), line])
    assert counts(quick.run()) == ("published", 2, 2, 0, 0)
    assert quick.one("SELECT count(*) FROM failures") == 0


@pytest.mark.parametrize("undone", ["the completion", "the completion, after a compaction", "the first run", None])
def test_completing_half_a_line_costs_no_earlier_event_whose_schema_has_gone(quick, undone):
    quick.write("a.log", [item(1), hit(2), broken(3)], unfinished=hit(4)[:-30])
    quick.settle("a.log")
    first = quick.run()["run"]
    quick.schema(False)
    quick.write("a.log", [item(1), hit(2), broken(3), hit(4), item(5)])
    run = quick.run()
    assert (run["status"], run["gained"], run["lost"]) == ("published", 1, 0)

    def check(events, failures):
        assert (quick.events(), quick.one("SELECT count(*) FROM failures")) == (events, failures)
        assert quick.one("SELECT sum(added - removed) FROM changes") == len(events)
        quick.text("audit")

    check([1, 2, 4], 2)
    assert quick.run()["status"] == "unchanged"
    if undone == "the first run":
        quick.job("rollback", first)
        check([2, 4], 3)
    elif undone:
        assert "compaction" not in undone or compact(Lake.open(str(quick.lake)), quiet=timedelta(0))
        quick.job("rollback", run["run"])
        check([1, 2], 2)
        quick.job("promote", run["run"])
        check([1, 2, 4], 2)
    else:
        assert quick.job("backfill", "--all", code=3)["lost"] == 1, "a backfill is there to judge them again"
    quick.schema(True)
    quick.job("backfill", "--all")
    check([1, 2, 4, 5], 1)


@pytest.mark.parametrize("stored, has_id", [("alone", True), ("compacted", False), ("beside a duplicate", True)])
def test_half_a_line_that_loaded_as_an_event_gives_way_to_the_whole_one_and_costs_no_other(quick, stored, has_id):
    line = pixel(event(2, eid=event_id(2) if has_id else None))
    earlier = [item(1), hit(3), *[hit(3)] * (stored == "beside a duplicate")]
    path = quick.write("a.log", earlier)
    if stored in ("alone", "compacted"):
        quick.run()
    path.write_bytes(path.read_bytes() + line[:-20])
    quick.settle("a.log")
    quick.run()
    assert stored != "compacted" or compact(Lake.open(str(quick.lake)), quiet=timedelta(0))

    def keys():
        assert quick.one("SELECT sum(added - removed) FROM changes") == quick.one("SELECT count(*) FROM events")
        return {row["event_key"]: row["record"] for row in quick.lines("sql", "SELECT event_key, record FROM events")}

    before = keys()
    quick.schema(False)
    quick.write("a.log", [*earlier, line, hit(4)])
    run = quick.run()
    assert (run["status"], run["lost"]) == ("published", 0)
    after = keys()
    assert [before[key] for key in before.keys() - after.keys()] == [len(earlier)]
    assert sorted(after[key] for key in after.keys() - before.keys()) == [len(earlier), len(earlier) + 1]
    quick.text("audit")
    assert quick.run()["status"] == "unchanged"

    quick.job("rollback", run["run"])
    assert keys() == before
    quick.job("promote", run["run"])
    assert keys() == after
    quick.schema(True)
    quick.job("backfill", "--all")
    assert keys().keys() == after.keys()
    quick.text("audit")


def test_a_cut_archive_is_named_and_holds_the_run_until_it_is_repaired(quick):
    whole = gzip.compress(b"".join(hit(n) + b"\n" for n in range(300)))
    (quick.logs / "a.gz").write_bytes(whole[: len(whole) // 2])
    quick.settle("a.gz")
    held = quick.run(code=3)
    assert [(gate["gate"], gate["source"]) for gate in held["gates"]] == [("archive", str(quick.logs / "a.gz"))]
    quick.job("promote", held["run"], "--force", code=3)
    assert (quick.run(code=3)["parked"], quick.events()) == (1, [])
    (quick.logs / "a.gz").write_bytes(whole)
    assert (quick.run()["parked"], quick.events()) == (0, list(range(300)))


def test_a_backfill_finds_records_whatever_the_file_is_called(quick):
    midnight = NOON + DAY // 2
    straddling = [pixel(event(n), ms=midnight + offset) for n, offset in ((1, -1000), (2, 0))]
    quick.write("2024-03-05-23.log", straddling)
    quick.write("2021-01-01.log", [hit(3, day=1)])
    quick.write("2024-03-25-late.log", [hit(4, day=20), hit(5, day=1)])
    assert counts(quick.backfill(1, 1, quick.logs)) == ("published", 3, 3, 0, 0)
    assert quick.events() == [2, 3, 5]
    assert counts(quick.run()) == ("published", 2, 2, 0, 0), "the days that the backfill left"
    assert quick.events() == [1, 2, 3, 4, 5]
    quick.text("audit")


def test_a_backfill_does_not_read_far_files_and_says_so(quick):
    quick.write("2024-03-25.log", [hit(n, day=20) for n in range(100, 900)])
    quick.write("2024-03-05.log", [hit(1)])
    assert "Skipped 1 file: never read" in quick.text("backfill", quick.logs, "--from", day(0), "--to", day(0))
    assert quick.backfill(0, 0, quick.logs, "--read-all")["skipped"] == {}
    assert quick.backfill(0)["skipped"] == {"hold no record of the window, by the ledger": 1}


def month(first, days):
    """Enough lines for a backfill to judge the file by its ends."""
    return [hit(first + n, day=days[n * len(days) // 1600]) for n in range(1600)]


@pytest.mark.parametrize("ending", [".log", ".log.gz"])
def test_a_monthly_file_named_for_the_1st_is_read_for_the_20th(quick, ending):
    quick.write(f"2024-02-01{ending}", month(10_000, [-33, -5]))
    quick.write(f"2024-03-01{ending}", month(20_000, [-4, -3, 15, 26]))
    result = quick.backfill(15, 15, quick.logs)
    assert result["events"] == 400 and list(result["skipped"].values()) == [1], "February ends long before"
    assert quick.backfill(5, 5, quick.logs)["skipped"]["hold no record of the window, by the ledger"] == 1


def test_another_writers_file_does_not_tell_where_a_file_ends(quick):
    quick.write("2024-03-01-web1.gz", month(10_000, [-4, -3, 15, 26]))
    quick.write("2024-03-05-web2.gz", month(20_000, [0]))
    assert quick.backfill(15, 15, quick.logs)["events"] == 400


@pytest.mark.parametrize(
    "names",
    [
        ("E2ABC.2024-01-01-10.a1b2c3d4.gz", "E2ABC.2024-01-01-23.99ffe0d1.gz", "E2ABC.2024-01-02-00.0badcaf3.gz"),
        ("2024-01-01/part-0000.gz", "2024-01-01/part-0001.gz", "2024-01-02/part-0000.gz"),
        ("raw-2024-01-01T10:00:00Z.gz", "raw-2024-01-01T11:00:00Z.gz", "raw-2024-01-02T00:00:00Z.gz"),
    ],
)
def test_an_archive_of_hourly_files_is_not_read_for_one_day(quick, monkeypatch, names):
    monkeypatch.setattr(far_logs, "PEEK_BYTES", 100)
    for number, name in enumerate(names):
        quick.write(name, [hit(number, day=-64 + number // 2)])
    assert quick.backfill(0, 0, quick.logs)["skipped"] == {selection.FAR: 2}


@pytest.mark.parametrize("link", ["folder", "file"])
@pytest.mark.parametrize("first", ["own name", "link"])
def test_a_backfill_through_a_symlink_replaces_the_rows(quick, link, first):
    log, other = quick.write("a.log", [hit(1), pixel(event(0, eid=None))]), quick.root / "zz"
    if link == "folder":
        other.symlink_to(quick.logs)
    else:
        other.mkdir()
        (other / "b.log").symlink_to(log)
    loaded, again = (quick.logs, other) if first == "own name" else (other, quick.logs)
    quick.job("run", loaded)
    write_configs(config("anon_ip", {"anonOctets": 2}))
    result = quick.job("backfill", again, "--all", "--enrichments", "enrichments.json")
    assert counts(result) == ("published", 2, 2, 0, 0)
    assert [row["ip"][-4:] for row in quick.lines("sql", "SELECT user_ipaddress AS ip FROM events")] == [".x.x"] * 2
    quick.text("audit")


def test_a_backfill_changes_only_run_ids_and_processing_times(project):
    project.write(
        "a.log", [hit(1, 2, url="https://a.example/?utm_source=x"), pixel(event(0, eid=None)), item(3, day=1)]
    )
    project.write("b.log", [broken(4), b"garbage", hit(1, 2, url="https://a.example/?utm_source=x")])
    project.run("--workers", 2)
    queries = [
        f"SELECT * EXCLUDE (run_id, etl_tstamp) FROM {view} ORDER BY event_key" for view in ("events", "failures")
    ]
    before = [project.lines("sql", query, "--raw") for query in queries]
    result = project.job("backfill", "--all")
    assert [project.lines("sql", query, "--raw") for query in queries] == before
    assert project.one("SELECT DISTINCT run_id FROM events") == result["run"]
    assert [(line["gained"], line["lost"], line["changed"]) for line in project.lines("diff", "last")] == [
        (0, 0, 0)
    ] * 2


def test_a_backfill_prints_its_range(quick):
    quick.write("a.log", [hit(1), hit(2)])
    quick.run()
    said = quick.text("backfill", "--all")
    assert "2024-03-05 12:00:01 to 2024-03-05 12:00:02" in said


def test_an_expired_files_events_stay(quick):
    quick.write("a.log", [hit(1)])
    quick.write("b.log", [hit(2)])
    quick.run()
    (quick.logs / "a.log").unlink()
    assert quick.backfill(0)["skipped"] == {"gone from storage; their rows stay as they are": 1}
    assert quick.events() == [1, 2]


def test_moved_logs_double_nothing_and_are_reprocessed_in_their_new_place(quick):
    quick.write("a.log", [hit(1), hit(2, day=1)])
    quick.run()
    shutil.move(quick.logs / "a.log", quick.logs / "z.log")
    assert counts(quick.run()) == ("unchanged", 0, 0, 0, 0)
    quick.text("audit")
    result = quick.job("backfill", "--all")
    assert counts(result) == ("published", 2, 2, 0, 0)
    assert quick.one("SELECT DISTINCT run_id FROM events") == result["run"]
    quick.job("rollback", result["run"])
    assert quick.events() == [1, 2]
    quick.text("audit")


def test_globs_hidden_files_and_a_lake_among_the_logs(quick):
    for number, name in enumerate(["x/a.log", "x/y/b.log", "x/.draft", "x/_SUCCESS", "c.txt"]):
        quick.write(name, [hit(number)])
    assert quick.job("run", quick.logs / "*" / "*.log")["events"] == 1
    assert quick.job("run", quick.logs / "**" / "*.log")["events"] == 1
    quick.flags = ("--lake", quick.logs / "la[k]e=1")
    assert [quick.run()["status"] for _ in range(2)] == ["published", "unchanged"]
    assert quick.events() == [0, 1, 4]


MISTAKES = {
    "missing path": (["run", "nowhere"], "No file matches nowhere"),
    "missing schemas": (["run", "logs", "--schemas", "nowhere"], "nowhere"),
    "unknown format": (["run", "logs", "--format", "nginx"], "nginx"),
    "unknown runner": (["run", "logs", "--runner", "Flink"], "Flink"),
    "unknown flag": (["run", "logs", "--fast"], "--fast"),
    "unknown Beam flag": (["run", "logs", "--lake", "lake", "--", "--no_such_flag=1"], "--no_such_flag"),
    "no window": (["backfill", "logs", "--from", "2024-03-05"], "--to"),
    "ambiguous day": (["backfill", "logs", "--from", "03/05/2024", "--to", "03/05/2024"], "YYYY-MM-DD"),
    "a percentage for a fraction": (["run", "logs", "--max-failure-rate", "5"], "0.05"),
    "no lake to query": (["sql", "SELECT 1"], "no lake"),
}


@pytest.mark.parametrize("args, said", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_one_message_and_changes_nothing(project, args, said):
    project.write("a.log", [hit(1)])
    result = snowfence(*args, *(() if "--" in args else ("--lake", "lake")), code=2)
    assert said in result.stderr
    assert not project.lake.exists()


def test_a_backfill_with_no_paths_takes_the_ledgers_files_and_the_settings(quick):
    (quick.root / "snowfence.yaml").write_text("logs: logs/late\n")
    quick.write("late/b.log", [hit(2)])
    assert counts(quick.backfill(0)) == ("published", 1, 1, 0, 0)
    quick.job("run", quick.write("a.log", [hit(1)]))
    quick.write("late/c.log", [hit(3)])
    assert counts(quick.backfill(0)) == ("published", 3, 3, 0, 0)
