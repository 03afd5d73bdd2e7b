"""What an earlier release stored opens whole, and can be worked on. The values are those of `stored/story.py`."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.lake.stored.story import FORGOTTEN, IN_LATIN_1, tell
from tests.support.logs import event_id
from tests.support.project import Project, hit

STORED = sorted(Path(__file__).with_name("stored").glob("format-?.tar.xz"))
LOADED = [1, 2, 3, 4, 5, 7, 12]


@pytest.fixture(scope="module", params=[*STORED, "made today"], ids=lambda param: Path(param).name)
def original(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    if request.param == "made today":
        tell(root / "elsewhere").root.rename(root / "project")
    else:
        with tarfile.open(request.param) as packed:
            packed.extractall(root / "project", filter="data")
    return root / "project"


@pytest.fixture
def stored(original, tmp_path):
    return Project(shutil.copytree(original, tmp_path / "project"))


def run_of(project, **wanted):
    [run] = [run["run"] for run in project.lines("runs") if wanted.items() <= run.items()]
    return run


def test_every_table_is_whole(stored):
    assert stored.events() == LOADED
    assert stored.one("SELECT contexts_com_example_item_1[1].sku FROM events WHERE contexts IS NOT NULL") == "a"
    assert stored.lines("sql", "SELECT outcome, event_id FROM failures WHERE outcome != 'forgotten' ORDER BY 1") == [
        {"outcome": "failure", "event_id": event_id(6)},
        {"outcome": "noise", "event_id": None},
    ]
    assert stored.lines("sql", "SELECT event_id, rule, before FROM fixes", "--raw") == [
        {"event_id": event_id(5), "rule": "uncounted-visits", "before": "many"}
    ]
    assert stored.lines("sql", "SELECT cost_centre, paid_on, amount FROM costs ORDER BY 1") == [
        {"cost_centre": "0040", "paid_on": "2024-08-03", "amount": 1234.5},
        {"cost_centre": "0107", "paid_on": "2024-06-26", "amount": 8},
    ]
    stored.lines("audit", "--allow-expired")


def test_the_changes_add_up_to_the_events_before_and_after_a_job(stored):
    total = "SELECT sum(added - removed) FROM changes"
    assert stored.one(total) == len(LOADED)
    stored.job("run", stored.write("new.log", [hit(99)]), code=3)  # the story leaves a run held
    assert stored.one(total) == len(LOADED) + 1


def test_history_and_marks_are_kept(stored):
    [trace] = stored.lines("trace", event_id(5))
    assert [(step["outcome"], step["state"]) for step in trace["history"]] == [("failure", "closed"), ("event", "live")]
    assert stored.lines("failures") == []
    assert [cause["count"] for cause in stored.lines("failures", "--show", "ignored")] == [1]


def test_waiting_runs_can_be_promoted(stored):
    stored.job("promote", run_of(stored, status="staged"))
    stored.job("promote", run_of(stored, status="held"), "--force")
    assert stored.events() == sorted([*LOADED, 9, 10])


def test_a_recovery_can_be_undone_and_done_again(stored):
    stored.job("rollback", run_of(stored, kind="recover"))
    assert stored.events() == [number for number in LOADED if number != 5]
    stored.job("recover", "--rules", stored.root / "rules.yaml")
    assert stored.events() == LOADED


def test_the_same_records_keep_their_keys(stored):
    run = stored.job("backfill", stored.logs / "second.log.gz", stored.lake / "archive", "--all")
    assert (run["records"], run["gained"], run["lost"]) == (3, 0, 0)
    stored.lines("gc", "--keep-days", 0)
    assert stored.events() == LOADED


def test_whoever_was_forgotten_stays_so(stored):
    could_forget = json.loads((stored.lake / "lake.json").read_text())["format"] >= 2
    stored.job("run", stored.write("later.log", [hit(14, uid=FORGOTTEN)]), code=3)  # a held run waits
    assert stored.events() == (LOADED if could_forget else [*LOADED, 14])


def test_an_event_is_still_found_by_the_id_that_it_was_sent_with(stored):
    has_notes = json.loads((stored.lake / "lake.json").read_text())["format"] >= 3
    stored.lines("forget", "--user-id", IN_LATIN_1, "--yes")
    assert stored.events() == [number for number in LOADED if number != 7 or not has_notes]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_first_write_upgrades_the_lake_and_rewrites_nothing_else(stored):
    identity, before = stored.lake / "lake.json", contents(stored.lake)
    runs = [run["run"] for run in stored.lines("runs")]
    assert (stored.events(), contents(stored.lake)) == (LOADED, before), "reading writes nothing"
    stored.job("promote", run_of(stored, status="staged"))
    after = contents(stored.lake)
    assert json.loads(after.pop(identity)) == {"format": 3, "id": json.loads(before.pop(identity))["id"]}
    assert all(after[path] == data for path, data in before.items() if path.parent.name != "receipts")
    assert [run["run"] for run in stored.lines("runs")][:-1] == runs
    # A format 1 writer that opened the lake earlier needs `root`, so it cannot build on the new commit.
    assert "root" not in json.loads(max((stored.lake / "ledger").glob("0*.json")).read_bytes())


def test_a_backfill_gives_old_failures_their_incomplete_events(stored):
    cause = stored.one("SELECT cause FROM failures WHERE outcome = 'failure'")
    stake = stored.job("failures", cause)["stake"]
    assert stake["events"] + stake["uncounted"] == 1
    if stake["uncounted"]:
        first, last = stake["uncounted_days"]
        assert f"backfill --from {first} --to {last}" in stored.text("failures", cause)
        stored.job("backfill", stored.logs, "--from", first, "--to", last, "--rules", stored.root / "rules.yaml")
    assert stored.lines("sql", "SELECT event_id FROM incomplete_events") == [{"event_id": event_id(6)}]
