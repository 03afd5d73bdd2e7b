"""Forgetting Ann leaves no byte of her in the lake, whatever is done afterwards, and leaves Bob as he was."""

import base64
import json
import tarfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

import snowfence
from snowfence.cli import forget as command
from snowfence.lake.ledger import Lake
from snowfence.maintenance.erasure import search, steps
from tests.enrich.harness import config
from tests.maintenance.erasure.people import ANN, ANN_ID, BOBS, LAPTOP, PHONE, People, ann, bob, sent
from tests.support.byte_search import files_holding, holds
from tests.support.logs import NOON, event, event_id, thrift, tomcat, write_schema
from tests.support.project import DAY, without_beam


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_she_is_erased_everywhere_and_nothing_brings_her_back(planted):
    places = {name.removeprefix("_internal/").split("/")[0] for name in files_holding(planted.lake, ANN)}
    assert places >= {"events", "failures", "fixes", "incomplete", "archive", "runs"}, "the search can find her"
    bobs = "SELECT * FROM events WHERE user_id IS DISTINCT FROM 'qzann@example.com' AND event_id NOT LIKE '%0000a__'"
    before = planted.lines("sql", f"{bobs} ORDER BY event_id", "--raw")

    planted.forget()
    planted.assert_gone(BOBS)
    assert planted.lines("sql", "SELECT * FROM events ORDER BY event_id", "--raw") == before

    planted.job("rollback", planted.runs["backfill"])
    for name in ("undone", "staged", "held"):
        planted.job("promote", planted.runs[name], "--force")
    planted.job("run", planted.lake / "archive")
    events = [*BOBS, 21, 22, 23, 27]
    planted.assert_gone(events)

    write_schema(planted.root / "registry", "later", {"sku": {"type": "string"}})
    assert planted.job("recover")["events"] == 1, "Bob's failure shared a request with her"
    planted.assert_gone([*events, 4])

    keys = planted.lines("sql", "SELECT event_key, event_id FROM events ORDER BY 1")
    backfill = planted.job("backfill", "--all")
    assert (backfill["status"], backfill["gained"], backfill["lost"]) == ("published", 0, 0)
    assert planted.lines("sql", "SELECT event_key, event_id FROM events ORDER BY 1") == keys
    planted.assert_gone([*events, 4])

    planted.load("later", [sent(ann(30), bob(30), day=6), sent(ann(31, uid=None), day=6)])
    assert planted.job("runs", "last")["forgotten"] == 2
    planted.lines("gc", "--keep-days", 0)
    planted.assert_gone([*events, 4, 30])


def test_the_receipt_counts_each_place_and_names_the_records_of_the_logs(planted):
    receipt = planted.forget()
    # Events 1, 2, 3, 4, 6, 9, 12, 20, 25 and 26. Failures 5, 8, 10 and 11, the dropped 7, and the line of noise.
    expected = {"events": 10, "failures": 6, "incomplete": 3, "fixes": 1, "archives": 4}
    assert {place: receipt["counts"][place] for place in expected} == expected
    assert (receipt["ids"], receipt["unmatched"], receipt["cookies"], receipt["spared"]) == (1, 0, 3, 1)
    assert receipt["logs"][str(planted.logs / "first")] == [[1, 4], [5, 15]]
    assert {Path(log).name for log in receipt["logs"]} == {"first", "copy", "second", "undone", "staged", "held"}
    assert json.loads(Path(receipt["file"]).read_text()) == receipt
    assert ANN_ID not in planted.text("forget", "--user-id", ANN_ID)


def test_a_lake_of_the_first_release_forgets_too(tmp_path, monkeypatch):
    """Release 0.1.0 made this lake by `People.plant`, and packed the first run's pins as it does a stream's."""
    without_beam(monkeypatch)
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as packed:
        packed.extractall(tmp_path, filter="data")
    project = People(tmp_path)
    assert json.loads((project.lake / "lake.json").read_text())["format"] == 1
    places = {name.removeprefix("_internal/").split("/")[0] for name in files_holding(project.lake, ANN)}
    assert places >= {"events", "failures", "fixes", "archive", "runs", "pinned"}

    project.forget()
    project.assert_gone(BOBS, "--allow-expired")
    runs = project.lines("runs")
    project.job("rollback", next(run["run"] for run in runs if run["kind"] == "backfill"))
    for run in runs:
        if run["status"] in ("rolled_back", "staged", "held"):
            project.job("promote", run["run"], "--force")
    write_schema(project.root / "registry", "later", {"sku": {"type": "string"}})
    project.job("recover")
    project.job("backfill", project.logs, project.lake / "archive", "--all")
    project.assert_gone([*BOBS, 4, 21, 22, 23, 27], "--allow-expired")


def test_only_the_files_that_hold_her_are_rewritten(empty):
    empty.load("a", [sent(ann(1), bob(1)), sent(bob(2), day=1), sent(bob(3, vid="many"))])
    before = {part.file: part for part in Lake.open(str(empty.lake)).head().parts()}
    hers = set(files_holding(empty.lake, ANN)) & before.keys()
    empty.forget()
    assert len(hers) == 1 and {file for file in before if not (empty.lake / file).exists()} == hers


def test_a_dry_run_an_export_and_a_refusal_change_nothing(planted, monkeypatch):
    before = contents(planted.lake)
    dry = planted.forget("--dry-run")
    assert planted.forget("--export", planted.root / "ann.jsonl")["counts"] == dry["counts"]
    assert contents(planted.lake) == before

    exported = (planted.root / "ann.jsonl").read_bytes()
    rows = [json.loads(line) for line in exported.splitlines()]
    shown = [row["event_id"] for row in rows if row["place"] == "events" and row["shows"]]
    assert sorted(shown) == [event_id(0xA00 + number) for number in (1, 2, 3, 4, 6, 9, 12, 20, 25, 26)]
    assert {row["place"] for row in rows} == {"events", "failures", "incomplete", "fixes", "archives"}
    assert not holds(exported, "bob"), "he shared requests with her"

    monkeypatch.setattr(command, "_is_at_terminal", lambda: True)
    monkeypatch.setattr(command.click, "confirm", lambda *_, **__: False)
    assert "Nothing was erased" in planted.text("forget", "--user-id", ANN_ID, code=3)
    assert all(path.read_bytes() == data for path, data in before.items() if path.parent.name != "receipts")
    assert planted.forget("--yes")["counts"] == dry["counts"]


def test_a_cookie_covers_its_anonymous_events_and_no_one_who_is_signed_in(empty):
    anonymous = {"duid": LAPTOP, "tnuid": "11111111-2222-4333-8444-55555555abcd"}
    empty.load("a", [sent(event(1, **anonymous)), sent(event(2, tnuid=anonymous["tnuid"])), sent(bob(3, **anonymous))])
    receipt = snowfence.forget(empty.settings(), network_userid=anonymous["tnuid"].upper(), user_id=["nobody"])
    assert (receipt.counts["events"], receipt.spared, receipt.ids, receipt.unmatched) == (2, 1, 2, 1)
    assert empty.events() == [3]


def test_a_cookie_that_a_server_sends_for_everyone_is_not_followed(empty):
    others = [sent(event(number, uid=f"user-{number}", duid="backend")) for number in range(1, 13)]
    empty.load("a", [sent(ann(1, duid="backend")), sent(event(20, duid="backend")), *others])
    assert empty.forget()["shared_cookies"] == 1
    empty.assert_gone([*range(1, 13), 20])


def test_a_returning_customer_is_loaded_again_but_her_past_is_not(empty, monkeypatch):
    empty.load("a", [sent(ann(1), bob(1)), sent(ann(2, uid=None))])
    empty.forget()
    with monkeypatch.context() as patch:
        patch.setattr(Lake, "now", lambda _: (NOON + DAY) / 1000)
        assert empty.forget("--returned")["status"] == "returned"
    empty.load("b", [sent(ann(3)), sent(ann(4), day=2), sent(ann(5, uid=None), day=2)])
    empty.job("backfill", "--all")
    assert empty.events() == [1, 0xA04, 0xA05]
    empty.forget()
    empty.job("backfill", "--all")
    empty.assert_gone([1])


def hashing_flags(project, *columns):
    fields = [{"pojo": {"field": field}} for field in columns]
    strategy = {"pseudonymize": {"hashFunction": "SHA-256", "salt": "pepper"}}
    (project.root / "pii.json").write_text(
        json.dumps([config("pii_enrichment_config", {"pii": fields, "strategy": strategy})])
    )
    return "--enrichments", project.root / "pii.json"


def test_the_digest_of_a_placeholder_names_nobody(empty):
    hashing = hashing_flags(empty, "user_id", "domain_userid", "network_userid")
    no_cookie = {"tnuid": "00000000-0000-0000-0000-000000000000"}  # as a collector sends it for anonymous tracking
    empty.load("a", [sent(ann(1, **no_cookie)), sent(ann(2, uid="undefined")), sent(event(1, **no_cookie))], *hashing)
    empty.forget(*hashing)
    empty.load("b", [sent(event(2, **no_cookie))], *hashing)
    empty.assert_gone([1, 2])


def test_her_ids_are_found_in_the_fixes_of_a_rule_that_removed_them(empty):
    rule = "  - {{name: no-{0}, when: {{app: {0}}}, always: true, remove: {0}}}\n"
    (empty.root / "rules.yaml").write_text("rules:\n" + rule.format("uid") + rule.format("duid"))
    hers = [ann(1, aid="uid", duid=LAPTOP), ann(2, aid="duid"), ann(3, uid=None), ann(4, uid=None, aid="duid")]
    Lake.open(str(empty.lake), create=True)
    empty.archive(*map(thrift, hers))
    empty.archive(thrift(bob(1, aid="duid", duid=LAPTOP)), thrift(bob(2, aid="uid")))
    empty.job("run", empty.lake / "archive")
    assert empty.forget()["counts"]["events"] == 4
    empty.assert_gone([1, 2])


@pytest.mark.parametrize("by", ["a rule", "a script"])
def test_her_archive_is_searched_if_her_rows_have_lost_her_id(empty, by):
    if by == "a rule":
        (empty.root / "rules.yaml").write_text("rules: [{name: move, always: true, rename: {uid: se_la}}]")
    else:
        script = base64.b64encode(b"function process(event) { event.setUser_id(null); return [] }").decode()
        (empty.root / "js.json").write_text(json.dumps([config("javascript_script_config", {"script": script})]))
        empty.flags += ("--enrichments", empty.root / "js.json")
    Lake.open(str(empty.lake), create=True)
    empty.archive(thrift(ann(1, duid=None)), thrift(bob(1)))
    assert empty.job("run", empty.lake / "archive")["events"] == 2
    assert empty.one("SELECT count(user_id) FROM events") == 0
    assert empty.forget()["counts"]["events"] == 1
    empty.assert_gone([1])


def test_a_cookie_is_followed_from_a_record_that_cannot_be_decoded(empty):
    cut_off = sent(ann(1, duid="qzann-tablet", url="x" * 100))[:-20]
    shared = sent(ann(2, duid="qzann-watch"), bob(2, url="x" * 100))[:-20]
    anonymous = [sent(ann(3, uid=None, duid="qzann-tablet")), sent(ann(4, uid=None, duid="qzann-watch"))]
    empty.load("a", [cut_off, shared, *anonymous, sent(bob(1, uid=None))])
    empty.forget()
    empty.assert_gone([1])


def test_her_share_of_a_refused_request_is_exported_and_on_the_receipt(empty):
    empty.load("a", [sent(bob(1)), sent(ann(1), bob(2, url="x" * 100))[:-20]])
    empty.forget("--export", empty.root / "ann.jsonl")
    exported = (empty.root / "ann.jsonl").read_bytes()
    assert holds(exported, "qzann 1") and not holds(exported, "bob")
    receipt = empty.forget()
    assert (receipt["counts"]["failures"], receipt["logs"]) == (1, {str(empty.logs / "a"): [[1, 2]]})
    empty.assert_gone([1])


def test_the_plain_id_finds_her_where_the_lake_holds_digests(empty):
    hashing = hashing_flags(empty, "user_id", "domain_userid")
    on_phone = [sent(ann(1)), sent(ann(2, uid=None, vid="many"))]
    on_tablet = [sent(ann(3, duid="qzann-tablet", vid="many")), sent(ann(4, uid=None, duid="qzann-tablet"))]
    empty.load("a", [*on_phone, *on_tablet, sent(bob(1))], *hashing)
    assert "--enrichments" in empty.forget(code=2)["error"]
    empty.forget(*hashing)
    empty.assert_gone([1])
    empty.job("backfill", "--all", *hashing)
    empty.assert_gone([1])


def test_an_id_that_a_rule_sets_is_obeyed_too(empty):
    rule = f"  - {{name: identify, when: {{app: kiosk}}, always: true, set: {{user_id: {ANN_ID}}}}}\n"
    (empty.root / "rules.yaml").write_text(f"rules:\n{rule}")
    at_kiosk = {"aid": "kiosk", "uid": None, "duid": None}
    empty.load("a", [sent(ann(1, **at_kiosk)), sent(ann(2, vid="many", **at_kiosk)), sent(bob(1))])
    empty.forget()
    empty.assert_gone([1])
    empty.job("backfill", "--all")
    empty.assert_gone([1])


def test_several_workers_erase_through_beam(tmp_path):
    project = People(tmp_path)
    project.load("a", [sent(ann(number), bob(number), day=number) for number in (1, 2, 3)])
    assert project.forget("--workers", 2)["counts"]["events"] == 3
    project.assert_gone([1, 2, 3])


MISTAKES = {
    "nobody": ((), "Nobody is named"),
    "an unset variable": (("--user-id", ""), "is empty"),
    "two things at once": (("--user-id", "a", "--dry-run", "--returned"), "one at a time"),
    "a return of a stranger": (("--domain-userid", PHONE, "--returned"), "The list lacks 1 of the 1 ids"),
}


@pytest.mark.parametrize("flags, message", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused(empty, flags, message):
    Lake.open(str(empty.lake), create=True)
    assert message in empty.job("forget", *flags, code=2)["error"]


def test_a_failure_can_be_recovered_after_two_people_have_left_its_request(empty):
    empty.load("a", [tomcat(ann(1), event(2, uid="cy@example.com"), bob(3, vid="many"))])
    empty.forget()
    empty.job("forget", "--user-id", "cy@example.com")
    assert files_holding(empty.lake, "cy@example") == []
    (empty.root / "more.yaml").write_text((empty.root / "rules.yaml").read_text() + "  - {name: mend, remove: vid}\n")
    snowfence.recover(snowfence.load_settings(lake=str(empty.lake), rules=str(empty.root / "more.yaml")))
    assert empty.lines("sql", "SELECT event_index FROM events") == [{"event_index": 2}]
    empty.assert_gone([3])


def test_a_failure_whose_record_has_expired_is_found_through_its_incomplete_event(empty):
    empty.load("a", [sent(ann(1), bob(1)), sent(ann(2, vid="many"), bob(2, vid="many"))])
    (empty.root / "snowfence.yaml").write_text("retention: {raw: 30d}\n")
    empty.lines(
        "gc",
        "--config",
        empty.root / "snowfence.yaml",
        "--confirm",
        "raw=30d",
        "--confirm",
        f"today={datetime.now(UTC).date()}",
    )
    assert empty.forget()["counts"]["failures"] == 1
    empty.assert_gone([1])


@pytest.mark.parametrize("most_hints, reads", [(1 << 24, 1), (0, 2)])
def test_a_file_without_her_is_read_once_unless_it_is_too_large_to_sum_up(empty, monkeypatch, most_hints, reads):
    cut_off = sent(ann(2, uid=None, url="x" * 100), day=1)[:-20]  # only the cookie of her event leads to it
    empty.load("a", [sent(ann(1)), cut_off, sent(bob(1), bob(2, vid="many"), day=2)])
    files, take = [], steps.Worker.__call__
    monkeypatch.setattr(steps.Worker, "__call__", lambda worker, file: files.append(file) or take(worker, file))
    monkeypatch.setattr(search, "_MOST_HINTS", most_hints)
    empty.forget()
    assert list(Counter(file for file in files if "2024-03-07" in file).values()) == [reads] * 3
    empty.assert_gone([1])
