"""Retention through the command line. Each record carries a mark of its age, which a search of every byte looks for."""

import re
import tarfile
import time
from datetime import date, timedelta
from pathlib import Path
from unittest import mock

import pytest

from snowfence.commit.publish import Publisher
from snowfence.destinations.bigquery import erasure
from snowfence.formats.avro import Message
from snowfence.ingest.archive import store_archive
from snowfence.jobs import gc as job
from snowfence.lake.ledger import Lake
from snowfence.lake.sent_names import SentNames
from snowfence.maintenance.retention import names
from snowfence.maintenance.retention.expire import Expirer
from snowfence.model.settings import Settings
from snowfence.settings import load_settings
from snowfence.transforms import settle as settle_steps
from tests.lake.stored import story
from tests.support.byte_search import files_holding, tables_holding
from tests.support.cli import snowfence
from tests.support.cloud import query
from tests.support.logs import NOON, contexts, entity, event, event_id, thrift, tomcat
from tests.support.project import DAY, Project, broken, hit, item

GONE, BARE, WHOLE = 21, 11, 10  # ages in days: just past `events`, just past `raw`, and just within it
RULES = "rules:\n  - name: mend\n    when: {app: mended}\n    remove: vid\n"


def ago(age):
    """The number by which `hit` knows the day of this age."""
    return int(time.time() * 1000) // DAY - NOON // DAY - age


def named(age):
    return str(date(2024, 3, 5) + timedelta(ago(age)))


def configure(project, retention="{events: 20d, raw: 10d}"):
    (project.root / "rules.yaml").write_text(RULES)
    (project.root / "snowfence.yaml").write_text(f"rules: rules.yaml\nretention: {retention}\n")


def records(age, first):
    """An event, a failure and a fixed event, numbered from `first`. Only a record holds the mark `sent`."""
    own = {"day": ago(age), "page": f"seen-{age}-"}
    return [
        hit(first, **own),
        hit(first + 1, vid=f"sent-{age}-", **own),
        hit(first + 2, vid=f"sent-{age}-", aid="mended", **own),
    ]


def three_days(first):
    return [*records(GONE, first), *records(BARE, first + 10), *records(WHOLE, first + 20)]


def kept(first):
    return [first + 10, first + 12, first + 20, first + 22]


def archive(project, number, age):
    ms = NOON + ago(age) * DAY
    message = Message(thrift(event(number), ms=ms, headers=[f"X-Mark: sent-{age}-"]), str(number), ms)
    return store_archive(Lake.open(str(project.lake)), Settings(), [message])


def assert_expired(project, *folders):
    for folder in (project.lake, *folders):
        assert files_holding(folder, f"(seen|sent)-{GONE}-|sent-{BARE}-") == []
    assert all(day["ok"] for day in project.lines("audit"))


@pytest.fixture
def loaded(quick):
    """Has events 1 to 23 on the three days, and 99 of today."""
    configure(quick)
    quick.write("a.log", [*three_days(1), hit(99, day=ago(0))])
    quick.first = quick.run()["run"]
    return quick


def test_nothing_brings_back_what_has_expired(loaded):
    project = loaded

    def run(name, first, *flags, code=0):
        return project.job("run", project.write(name, three_days(first)), *flags, code=code)["run"]

    backfilled = project.job("backfill", "--all")["run"]
    undone = run("undone.log", 101)
    project.job("rollback", undone)
    staged, held = run("staged.log", 201, "--stage"), run("held.log", 301, "--max-failure-rate", 0, code=3)
    for number, age in enumerate((GONE, BARE, WHOLE), 401):
        archive(project, number, age)
    project.job("run", project.lake / "archive", code=3)
    for mark in (f"seen-{GONE}-", f"sent-{BARE}-"):
        assert {"failures", "fixes" if "sent" in mark else "incomplete"} <= {
            name.removeprefix("_internal/").split("/")[0] for name in files_holding(project.lake, mark)
        }

    expired = project.job("gc")["retention"]["expired"]
    # The first run, the staged one and the held one each have two events and a failure a day, and an archive has one.
    counts = [expired[name] for name in ("days", "events", "failures", "stripped_failures", "archives")]
    assert counts == [1, 7, 3, 3, 2]
    assert project.events() == [*kept(1), 99, 402, 403]
    assert_expired(project)
    assert files_holding(project.lake, f"sent-{WHOLE}-") and files_holding(project.lake, f"seen-{BARE}-")
    assert project.one("SELECT count(*) FROM incomplete_events") == 2

    assert project.lines("diff", staged) and project.lines("trace", event_id(212))
    project.job("rollback", backfilled)
    for each in (undone, staged, held):
        project.job("promote", each, "--force", "--accept-loss")
    assert_expired(project)
    (project.root / "snowfence.yaml").write_text("rules: rules.yaml\n")
    run("late.log", 501)
    project.job("recover")
    project.job("backfill", "--all", "--read-all", "--accept-loss")
    assert project.events() == sorted([*kept(1), 99, *kept(101), *kept(201), *kept(301), 402, 403, *kept(501)])
    assert_expired(project)
    assert project.run()["skipped"] == {"already done": 5}
    assert [(day["day"], day["expired"]) for day in project.lines("audit") if day["expired"]] == [(named(GONE), 16)]
    assert "have expired" in project.text("backfill", "--from", named(GONE), "--to", named(GONE), code=2)


@pytest.mark.parametrize("is_killed", [False, True], ids=["at once", "killed among the pages"])
def test_a_name_that_a_sender_made_up_goes_with_its_last_failure(quick, monkeypatch, is_killed):
    def naming(number, name, age):
        return hit(number, day=ago(age), co=contexts(entity(name, {})))

    def causes(run):
        return {cause.schema for cause in Lake.open(str(quick.lake)).head().run(run).causes.values()}

    configure(quick, "{raw: 10d}")
    quick.write("a.log", [naming(1, "qzold", GONE), naming(2, "both", GONE), naming(3, "both", BARE)])
    first = quick.run()["run"]
    quick.schema(False)
    quick.write("b.log", [item(4, day=ago(WHOLE)), hit(99, day=ago(0))])
    mended = quick.run()["run"]
    quick.schema(True)
    quick.job("backfill", "--from", named(WHOLE), "--to", named(WHOLE))
    quick.lines("gc", "--keep-days", 0)
    held = quick.job("run", quick.write("c.log", [naming(5, "qzheld", GONE)]), "--max-failure-rate", 0, code=3)["run"]
    quick.lines("failures")
    assert {name.split("/")[0] for name in files_holding(quick.lake, "qzold|qzheld")} >= {"pages", "pinned", "runs"}

    configure(quick)
    if is_killed:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(SentNames, "scrub_history", lambda *_, thorough: 1 / 0)
            quick.lines("gc")
    quick.lines("gc")
    assert files_holding(quick.lake, "qzold|qzheld") == []
    assert causes(first) == {"(erased)", "iglu:com.example/both/jsonschema/1-0-0"} and causes(held) == {"(erased)"}
    assert causes(mended) == {"iglu:com.example/item/jsonschema/1-0-0"}
    assert_expired(quick)


def test_kept_failures_are_not_read_for_names_that_kept_runs_have(quick, monkeypatch):
    configure(quick)
    quick.write("a.log", [hit(1, day=ago(GONE))])
    quick.run()
    quick.write("b.log", [hit(2, day=ago(0), co=contexts(entity("unknown", {}))), hit(99, day=ago(0))])
    quick.run()
    monkeypatch.setattr(names, "read_columns", lambda *_: pytest.fail("a file of failures was read"))
    quick.lines("gc")
    assert quick.events() == [99]


def test_a_failure_keeps_its_counts_and_cause_and_comes_back_only_from_its_log(quick):
    configure(quick, "{raw: 10d}")
    quick.schema(False)
    quick.write("a.log", [item(1, day=ago(BARE)), item(2, day=ago(0))])
    quick.run()
    [before] = quick.lines("failures")
    quick.job("gc")
    assert quick.lines("failures") == [before]
    assert "past its retention" in quick.text("failures", before["cause"])
    assert "past its retention" in quick.text("trace", event_id(1))
    assert quick.job("export", "--format", "bad-rows", "--out", "bad.jsonl")["rows"] == 1
    quick.schema(True)
    [note] = quick.job("recover")["notes"]
    assert quick.job("recover", "--dry-run")["notes"] == [note] and "have expired" in quick.text(
        "suggest", before["cause"]
    )
    assert quick.events() == [2] and "retried: 1." in note
    snowfence(*note.split("`")[1].split()[1:], *quick.flags)
    assert quick.events() == [1, 2]


def test_a_dry_run_deletes_nothing_and_a_shorter_period_waits_until_it_is_confirmed(loaded):
    everything = loaded.events()
    planned = loaded.job("gc", "--dry-run")
    assert planned["retention"]["expired"]["events"] == 2 and planned["files"] >= 4  # a file of each kind
    assert loaded.events() == everything and files_holding(loaded.lake, f"sent-{GONE}-")
    loaded.job("gc")
    configure(loaded, "{events: 2d, raw: 1d}")
    held = loaded.job("gc", "--confirm", "events=20d", code=3)["retention"]
    assert (held["expired"]["events"], held["if_confirmed"]["events"]) == (0, 4)
    assert loaded.events() == [*kept(1), 99] and files_holding(loaded.lake, f"sent-{WHOLE}-")
    [command] = [
        line.partition(": ")[2] for line in loaded.text("gc", code=3).splitlines() if "confirm it once" in line
    ]
    snowfence(*command.split()[1:], code=None)
    assert not files_holding(loaded.lake, f"sent-{WHOLE}-")


def test_a_fast_clock_deletes_nothing_early(loaded, monkeypatch):
    loaded.job("gc")
    monkeypatch.setattr(Lake, "now", lambda lake: time.time() + 365 * 86400)
    assert "This machine says that today is" in loaded.text("gc", code=3)
    assert loaded.events() == [*kept(1), 99] and files_holding(loaded.lake, f"sent-{WHOLE}-")


def test_in_a_bucket_the_machines_clock_does_not_count(quick, bucket, monkeypatch):
    quick.flags = ("--lake", f"{bucket}/lake", *quick.flags[2:])
    configure(quick)
    quick.write("a.log", three_days(1))
    quick.run()
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 365 * 86400)
    quick.job("gc")
    assert quick.events() == kept(1)


def test_a_job_that_began_before_the_expiry_obeys_it(loaded, monkeypatch):
    publish = Publisher.publish

    def after_gc(publisher, verdict=None):
        job.gc(load_settings(lake=loaded.lake))
        return publish(publisher, verdict)

    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "publish", after_gc)
        loaded.write("b.log", three_days(101))
        [note] = loaded.run()["notes"]
    assert loaded.events() == [*kept(1), 99, *kept(101)] and note.endswith(": 3.")
    assert loaded.one("SELECT count(*) FROM failures WHERE format = 'expired'") == 2
    loaded.job("gc")
    assert_expired(loaded)


def test_a_job_goes_on_if_a_file_expires_while_it_is_reading_it(loaded, monkeypatch):
    settle_bundle = settle_steps.settle_bundle

    def after_gc(*args):
        job.gc(load_settings(lake=loaded.lake))
        return settle_bundle(*args)

    with monkeypatch.context() as patch:
        patch.setattr(settle_steps, "settle_bundle", after_gc)
        loaded.write("b.log", [*three_days(101), *records(GONE, 1)])
        loaded.run()
    assert loaded.events() == [*kept(1), 99, *kept(101)]
    loaded.job("gc")
    assert_expired(loaded)


@pytest.mark.parametrize("owner, step", [(Expirer, "strip"), (job, "finish"), (job, "collect")])
def test_the_next_gc_finishes_one_that_was_killed(loaded, monkeypatch, owner, step):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(owner, step, lambda *_, **__: 1 / 0)
        job.gc(load_settings(lake=loaded.lake))
    assert loaded.events() == [*kept(1), 99]
    wrong = [day["day"] for day in loaded.lines("audit", code=1) if day["problems"]]
    assert wrong == ([named(GONE), named(BARE)] if step == "strip" else [named(GONE)])
    loaded.job("gc")
    assert_expired(loaded)


def test_a_held_run_whose_days_have_expired_holds_nothing_up(loaded):
    loaded.write("held.log", records(GONE, 101))
    held = loaded.run("--max-failure-rate", 0, code=3)["run"]
    loaded.job("gc")
    assert loaded.run()["skipped"] == {"already done": 2}
    assert "left nothing to publish" in loaded.text("promote", held, "--force", code=2)
    assert_expired(loaded)


def test_an_archive_that_no_run_has_published_is_spared(loaded):
    name = archive(loaded, 101, BARE)
    assert name in loaded.text("gc", code=3)
    loaded.job("run", loaded.lake / "archive")
    assert loaded.job("gc")["retention"]["expired"]["archives"] == 1
    assert 101 in loaded.events()
    assert_expired(loaded)


def test_a_retry_stays_hidden_when_its_first_copy_expires(loaded):
    midnight, first_kept = NOON + ago(GONE) * DAY + DAY // 2, named(GONE - 1)
    retried, invalid, other = event(101, dtm="1"), event(102, dtm="1", vid="many"), event(103, dtm="1")
    before = [tomcat(each, ms=midnight - 1000) for each in (retried, invalid, other)]
    after = [tomcat(each, ms=midnight + 1000) for each in (retried, invalid, other | {"page": "only its id is equal"})]
    loaded.write("b.log", [*before, *after, after[-1]])
    assert loaded.run()["duplicates"] == 2

    def assert_hidden():
        assert [number for number in loaded.events() if number > 100] == [103]
        assert loaded.one(f"SELECT count(*) FROM incomplete_events WHERE event_id = '{event_id(102)}'") == 0
        assert_expired(loaded)

    for _ in range(2):
        loaded.job("gc")
        assert_hidden()
        backfill = loaded.job("backfill", "--from", first_kept, "--to", first_kept)
        assert (backfill["events"], backfill["duplicates"], backfill["gained"]) == (1, 2, 0)
        assert_hidden()
    loaded.job("rollback", backfill["run"])
    assert_hidden()
    (loaded.root / "rules.yaml").write_text(f"drop_retries: false\n{RULES}")
    loaded.job("backfill", "--from", first_kept, "--to", first_kept)
    assert loaded.events().count(101) == 1


def test_notice_is_given_of_open_failures_that_will_expire(quick):
    configure(quick, "{raw: 30d}")
    quick.write("a.log", [broken(1, day=ago(24)), broken(2, day=ago(23)), hit(3, day=ago(0))])
    quick.run()
    notice = f"1 open failure is about to become unrecoverable.* of {named(24)}.* on {named(-7)}"

    def findings():
        return [each for each in quick.lines("monitor", code=None) if each.get("check") == "expiring_failures"]

    [finding] = findings()
    for text in (finding["message"], quick.text("failures")):
        assert re.search(notice, text)
    quick.job("gc")
    (quick.root / "snowfence.yaml").unlink()
    assert re.search(notice, quick.text("failures"))
    quick.job("failures", finding["cause"], "--mark", "ignored")
    assert not findings() and "unrecoverable" not in quick.text("failures")


def test_the_destinations_follow(quick, dataset):
    configure(quick)
    quick.write("a.log", [*three_days(1), hit(99, day=ago(0))])
    table, plain = quick.root / "table", quick.flags
    everywhere = (*plain, "--bigquery", f"{dataset}.events", "--iceberg", table)
    snowfence("run", quick.logs, *everywhere)
    assert "is not named" in quick.text("gc", code=2)
    assert files_holding(table, f"seen-{GONE}-") and tables_holding(dataset, f"seen-{GONE}-") == [
        "events",
        "events_incomplete",
    ]
    quick.flags = everywhere
    quick.job("gc")
    assert_expired(quick, table)
    assert tables_holding(dataset, f"seen-{GONE}-") == []
    changes = f"SELECT CAST(day AS STRING) AS day, added, removed FROM `{dataset}.events_changes` WHERE NOT append_only"
    assert query(f"{changes} AND kind = 'retention'") == [{"day": named(GONE), "added": 0, "removed": 2}]
    # The earlier changes were not loaded again, which would make dbt rebuild even under --ignore-retention.
    assert query(f"SELECT COUNT(DISTINCT load_tstamp) AS moves FROM `{dataset}.events_changes`") == [{"moves": 2}]
    for suffix, value in (("failures", "problems[OFFSET(0)].value"), ("fixes", "before")):
        rows = query(f"SELECT {value} AS value FROM `{dataset}.events_{suffix}` ORDER BY collector_tstamp")
        assert [row["value"] for row in rows] == [None, "xxxx-##-"]


def test_other_loaders_rows_expire_once_a_person_has_confirmed_it(quick, dataset):
    def theirs(number, age):
        values = f"'{event_id(number)}', TIMESTAMP '{named(age)} 00:00:00', 'old', 'seen-{age}-'"
        query(f"INSERT INTO `{table}` (event_id, collector_tstamp, v_etl, page_title) VALUES ({values})")

    def retention(*flags, code=0):
        found = quick.job("gc", *flags, code=code)["retention"]
        return [sorted(found[name]["other_loaders"].values()) for name in ("expired", "if_confirmed")]

    table = f"{dataset}.events"
    quick.flags += ("--bigquery", table)
    quick.write("a.log", [hit(1, day=ago(GONE)), hit(99, day=ago(0))])
    quick.run()
    theirs(101, GONE)
    adoption = quick.job("backfill", "--from", named(GONE), "--to", named(GONE), "--adopt")["run"]
    for number, age in ((102, GONE), (103, GONE), (104, GONE - 1)):
        theirs(number, age)

    configure(quick, "{events: 20d, keep_other_loaders: true}")
    assert retention("--dry-run") == [[], []]
    configure(quick, "{events: 20d}")
    assert retention("--dry-run") == [[], [1, 2]], "one is in the backup"
    assert retention("--dry-run", "--confirm", "other-loaders=20d") == [[1, 2], [1, 2]]
    [asking] = [line for line in quick.text("gc", code=3).splitlines() if "confirm it once" in line]
    assert quick.events() == [99] and len(tables_holding(dataset, f"seen-{GONE}-")) == 2
    snowfence(*asking.partition(": ")[2].split()[1:])
    quick.job("rollback", adoption, code=None)
    assert tables_holding(dataset, f"seen-{GONE}-") == []
    removed = f"SELECT SUM(removed) AS rows_ FROM `{table}_changes` WHERE kind = 'retention' AND lake_id IS NULL"
    assert query(removed) == [{"rows_": 2}]

    theirs(106, GONE)
    with mock.patch.object(erasure, "_count", wraps=erasure._count) as count:
        assert retention() == [[1], [1]] and count.call_count == 1, "each count scans the table"

    theirs(105, GONE)
    configure(quick, "{events: 2d}")
    assert retention(code=3) == [[1], [2]], "the old period goes on, and needs no more confirming"
    assert sorted(row["event_id"] for row in query(f"SELECT event_id FROM `{table}`")) == [event_id(99), event_id(104)]


def test_a_format_1_lake(tmp_path):
    """The days and events are those of `tests/lake/stored/story.py`. Its first day is 5 March 2024."""
    with tarfile.open(Path(story.__file__).with_name("format-1.tar.xz")) as packed:
        packed.extractall(tmp_path / "old", filter="data")
    project = Project(tmp_path / "old")
    project.job("run", project.lake / "archive", code=3)  # the lake has moved, so its archive looks unpublished

    def expire(name, days):
        Path("snowfence.yaml").write_text(f"retention: {{{name}: {days}d}}")
        project.job("gc", "--confirm", f"today={named(0)}", "--keep-days", 36500)
        assert all(day["ok"] for day in project.lines("audit", "--allow-expired"))

    assert files_holding(project.lake, r"\bmany\b")
    expire("raw", 30)
    assert project.events() == [1, 2, 3, 4, 5, 7, 12]
    assert files_holding(project.lake, r"\bmany\b") == [] and not list(project.lake.rglob("*.avro"))
    expire("events", ago(0) - 3)
    for run in project.lines("runs"):
        if run["kind"] == "run" and run["status"] in ("rolled_back", "staged", "held"):
            project.job("promote", run["run"], "--force")
    assert project.events() == [9, 10]
