"""The name of a schema that only Ann sent goes with her. One that Bob sent too stays."""

import gzip
import tarfile
from pathlib import Path

import pytest

from snowfence.alerts.send import Alerts
from snowfence.commit.publish import Publisher
from snowfence.lake.ledger import Lake
from snowfence.lake.sent_names import SentNames
from tests.maintenance.erasure.people import ANN, ANN_ID, BOBS, ITEM, UNKNOWN, People, ann, bob, sent
from tests.maintenance.erasure.test_races import before
from tests.support.byte_search import files_holding
from tests.support.logs import contexts, entity
from tests.support.project import without_beam

HIS = "iglu:com.example/later/jsonschema/1-0-0"


def records(first):
    own = contexts(entity(f"qzann_{first}", {}))
    return [sent(ann(first, co=own), bob(first)), sent(ann(first + 1, co=UNKNOWN), bob(first + 1, co=UNKNOWN))]


def schemas_of(project, run):
    return {cause.schema for cause in Lake.open(str(project.lake)).head().run(run).causes.values()}


def test_it_leaves_runs_pins_proposals_marks_and_history(empty):
    first = empty.load("a", records(1))
    empty.lines("gc")  # which packs the pins
    staged = empty.load("staged", records(3), "--stage")
    (empty.root / "gates.yaml").write_text("gates: {max_schema_failure_rate: 0}")
    held = empty.load("held", records(5), "--config", empty.root / "gates.yaml", code=3)
    [hers] = [cause["cause"] for cause in empty.lines("failures") if "qzann" in str(cause)]
    [his] = [cause["cause"] for cause in empty.lines("failures") if "later" in str(cause)]
    empty.job("failures", hers, "--mark", "ignored", "--note", "Only com.example/qzann_1.")
    empty.job("failures", his, "--mark", "ignored", "--note", f"Reported by {ANN_ID}.")
    places = {name.split("/")[0] for name in files_holding(empty.lake, "qzann_")}
    assert places >= {"pages", "pinned", "runs", "marks"}
    running = Lake.open(str(empty.lake))
    running.head().runs()  # it now has the ledger's pages in memory

    empty.forget()
    running.commit("another job", lambda head: {"run/~": head.run(first)})
    running.commit("its undoing", lambda head: {"run/~": None, f"order/{head.number:012}/~": None})
    empty.assert_gone([1])
    assert schemas_of(empty, first) == {HIS, "(erased)"}
    for run in (staged, held):
        empty.job("promote", run, "--force")
    empty.job("rollback", first)
    empty.assert_gone([3, 5])
    assert schemas_of(empty, held) == {HIS, "(erased)"}


def test_it_leaves_the_checkpoints_of_a_backfill_which_is_then_taken_over(empty, monkeypatch):
    empty.load("a", [sent(bob(9))])
    empty.write("b", records(1))
    empty.settle("b")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Publisher, "publish", lambda *_: 1 / 0)
        empty.job("backfill", empty.logs / "b", "--all")
    [stopped] = {name.split("/")[1] for name in files_holding(empty.lake, "qzann_") if name.startswith("work/")}

    empty.forget()
    assert files_holding(empty.lake, ANN) == [] and files_holding(empty.lake / "work" / stopped, "example/later")
    run = empty.job("backfill", empty.logs / "b", "--all")["run"]
    empty.assert_gone([1, 9])
    assert schemas_of(empty, run) - {"(erased)"} == {HIS}


@pytest.mark.parametrize("name", ["qzann_1", "qzann_" + "1" * 100], ids=["whole", "cut short"])
def test_it_leaves_a_findings_message_and_an_alert_that_is_yet_to_be_sent(empty, monkeypatch, name):
    told = []
    monkeypatch.setattr(Alerts, "_tell", lambda *_: False)
    (config := empty.root / "alerts.yaml").write_text("alerts: {webhook: 'http://127.0.0.1/never-called'}")
    empty.flags += ("--config", config)
    empty.load("a", [sent(bob(number), day=number) for number in range(1, 9)])
    hers = [sent(ann(number, co=contexts(entity(name, {}))), day=9) for number in range(60)]
    empty.load("b", hers, "--hold-on", "new_cause", code=3)
    assert any(file.startswith("alerts/unsent/") for file in files_holding(empty.lake, "qzann_"))

    empty.forget()
    assert files_holding(empty.lake, ANN) == []
    monkeypatch.setattr(Alerts, "_tell", lambda _, recipient, alert: not told.append(alert))
    empty.text("monitor", code=None)
    assert any("is held" in alert.title for alert in told) and "qzann" not in str(told)


@pytest.mark.parametrize("note", ["Fixed in com.example/item.", "See com.example/qzan and com.example/qzann_10."])
def test_a_note_on_another_schema_stays(empty, note):
    made_up = [contexts(entity("item", {}, version="9-0-0")), contexts(entity("qzann_1", {}))]
    hers = [sent(ann(number, co=each)) for number, each in enumerate(made_up)]
    empty.load("a", [*hers, sent(bob(1, co=ITEM)), sent(bob(2, co=UNKNOWN))])
    [his] = [cause["cause"] for cause in empty.lines("failures") if "later" in str(cause)]
    empty.job("failures", his, "--mark", "ignored", "--note", note)
    empty.forget()
    assert note in empty.text("failures", his)


def test_a_job_that_was_already_running_takes_it_out(empty, monkeypatch):
    empty.load("a", [sent(bob(9))])
    before(monkeypatch, Publisher, "publish", empty.forget)
    run = empty.load("b", records(1))
    empty.assert_gone([1, 9])
    assert schemas_of(empty, run) == {HIS, "(erased)"}


def test_it_goes_where_only_a_rule_has_said_whose_event_it_is(empty):
    rule = f"{{name: identify, when: {{app: kiosk}}, always: true, set: {{user_id: {ANN_ID}}}}}"
    (empty.root / "rules.yaml").write_text(f"rules: [{rule}]")
    empty.load("a", [sent(bob(9))])
    empty.forget()
    empty.load("b", [sent(ann(1, aid="kiosk", uid=None, duid=None, co=contexts(entity("qzann_1", {}))))])
    empty.assert_gone([9])


def test_an_erasure_that_was_stopped_among_the_pages_is_finished(empty, monkeypatch):
    empty.load("a", records(1))
    scrub = SentNames._scrub_file
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SentNames, "_scrub_file", lambda names, file: 1 / 0 if "pages" in file else scrub(names, file))
        empty.forget()
    empty.job("forget", "--finish")
    empty.assert_gone([1])


def test_a_lake_of_the_first_release_loses_names_and_the_keys_of_maps(tmp_path, monkeypatch):
    """That lake has no such names, so its notes on a schema of Bob's are copied for one that no failure names."""
    without_beam(monkeypatch)
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as packed:
        packed.extractall(tmp_path, filter="data")
    project = People(tmp_path)
    [index] = project.lake.glob("runs/*/pins.json")
    index.write_text(index.read_text().replace("/later/", "/qzann_1/"))
    pin = next(project.lake.glob("runs/*/pins")) / "schemas/com.example/qzann_2/jsonschema/1-0-0"
    pin.parent.mkdir(parents=True)
    pin.touch()
    for page in project.lake.glob("pages/*.gz"):
        text = gzip.decompress(page.read_bytes()).decode().replace('"path":null', f'"path":"$.by[\\"{ANN_ID}\\"]"')
        page.write_bytes(gzip.compress(text.encode()))
    assert {name.split("/")[0] for name in files_holding(project.lake, r"qzann_|by\[")} == {"runs", "pages"}

    project.forget()
    project.assert_gone(BOBS, "--allow-expired")
    assert not list(project.lake.rglob("*qzann*"))
