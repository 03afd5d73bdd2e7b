"""An event is found by the ids that it was sent with, whatever its columns hold, and nobody else's goes with it."""

import base64
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest

from snowfence.commit.publish import Publisher
from snowfence.lake.attached import attached_rows
from snowfence.lake.ledger import Lake
from snowfence.maintenance.compact import compact
from snowfence.model.days import ALL_TIME
from tests.enrich.harness import config
from tests.maintenance.erasure.people import ANN_ID, LAPTOP, ann, bob, sent
from tests.maintenance.erasure.test_forget import hashing_flags
from tests.maintenance.erasure.test_races import before
from tests.support.byte_search import files_holding
from tests.support.logs import NOON, event_id, payload, thrift, tomcat

# Both load as m\ufffdller.
HER, HIM = "müller@example.com", "möller@example.com"
REMOVING_JS = b"function process(event) { event.setUser_id(null); event.setDomain_userid(null); return [] }"
PYTHON = {
    "Python removes it": "event['user_id'] = None",
    "Python hashes it": "event['user_id'] = event['user_id'] and str(len(event['user_id']))",
    "Python overwrites it": "event['user_id'] = 'somebody'",
}
RULES = {
    "a rule renames it": "rename: {uid: se_la}",
    "a rule removes it": "remove: uid",
}
CHANGES = ["JavaScript removes it", *PYTHON, *RULES]


def changing_ids(project, change):
    """Sets the project up so that every event's user id is changed. Fixes are stored masked, as with any `anon_ip`."""
    configs = [config("anon_ip", {"anonOctets": 1})]
    (project.root / "rules.yaml").write_text("rules: []")
    if change in RULES:
        (project.root / "rules.yaml").write_text(f"rules: [{{name: change, always: true, {RULES[change]}}}]")
    elif change in PYTHON:
        (project.root / "mine.py").write_text(f"def process(event):\n    {PYTHON[change]}\n")
        configs.append(config("python_function_config", {"uri": ".", "database": "mine.py"}))
    else:
        configs.append(config("javascript_script_config", {"script": base64.b64encode(REMOVING_JS).decode()}))
    (project.root / "enrichments.json").write_text(json.dumps(configs))
    project.flags += ("--enrichments", project.root / "enrichments.json")


def on_one_laptop():
    hers = [sent(ann(1, duid=LAPTOP)), sent(ann(2, duid=None)), sent(ann(3, uid=None, duid=LAPTOP), day=1)]
    return [*hers, sent(bob(1, duid=LAPTOP)), sent(bob(2, uid=None))]


@pytest.mark.parametrize("change", CHANGES)
def test_she_is_found_by_the_id_that_she_sent_even_once_the_records_have_expired(empty, change):
    changing_ids(empty, change)
    empty.load("a", [*on_one_laptop(), sent(ann(4, vid="many", duid=None)), sent(bob(3, duid=LAPTOP, vid="many"))])
    assert empty.one(f"SELECT count(*) FROM events WHERE user_id = '{ANN_ID}'") == 0
    for_destinations = sum(map(len, attached_rows(Lake.open(str(empty.lake)).head(), "fixes", ALL_TIME)))
    assert empty.one("SELECT count(*) FROM fixes") == for_destinations == (3 if change in RULES else 0), "no note shows"
    (empty.root / "expiry.yaml").write_text("retention: {raw: 30d}\n")
    today = f"today={datetime.now(UTC).date()}"
    empty.lines("gc", "--config", empty.root / "expiry.yaml", "--confirm", today, "--keep-days", 0)
    if "renames" not in change:
        assert files_holding(empty.lake, ANN_ID) == [], "what was scrubbed is not stored"

    receipt = empty.forget()
    counts = receipt["counts"]
    assert (counts["events"], counts["failures"], counts["fixes"]) == (3, 1, 2 if change in RULES else 0)
    assert (receipt["unmatched"], receipt["spared"], counts["hidden"]) == (0, 1, 0)
    empty.assert_gone([1, 2])
    assert empty.one("SELECT count(*) FROM incomplete_events") == 1
    backfill = empty.job("backfill", "--all")
    assert (backfill["gained"], backfill["lost"], backfill["failures"]) == (0, 0, 1)
    empty.assert_gone([1, 2])


def test_the_notes_never_show_and_last_through_a_compaction_a_backfill_and_a_rollback(empty):
    changing_ids(empty, "Python removes it")
    empty.load("a", on_one_laptop())
    empty.load("b", [sent(ann(5, duid=None)), sent(bob(5))])
    assert compact(Lake.open(str(empty.lake)), quiet=timedelta(0))
    backfill = empty.job("backfill", "--all", "--stage")["run"]
    assert "No event is gained, lost or changed" in empty.text("diff", backfill)
    empty.job("promote", backfill)
    assert "sent_ids" not in empty.text("trace", event_id(0xA05), "--raw")

    assert empty.forget("--export", empty.root / "hers.jsonl")["counts"]["events"] == 4
    assert {json.loads(line)["place"] for line in (empty.root / "hers.jsonl").read_text().splitlines()} == {"events"}
    empty.forget()
    empty.job("rollback", backfill)
    empty.assert_gone([1, 2, 5])
    assert empty.job("forget", "--user-id", "bob@example.com", "--dry-run")["counts"]["events"] == 3


def test_a_job_that_was_already_running_finds_her_by_the_id_that_she_sent(empty, monkeypatch):
    changing_ids(empty, "Python removes it")
    empty.load("a", [sent(ann(9, duid=LAPTOP))])
    before(monkeypatch, Publisher, "publish", empty.forget)
    empty.load("b", on_one_laptop())
    empty.assert_gone([1, 2])


def test_a_servers_cookie_is_not_followed_when_the_user_ids_are_gone(empty):
    changing_ids(empty, "Python removes it")
    others = [sent(bob(number, uid=f"user-{number}", duid="backend")) for number in range(1, 13)]
    empty.load("a", [sent(ann(1, duid="backend")), sent(bob(20, uid=None, duid="backend")), *others])
    assert empty.forget()["shared_cookies"] == 1
    empty.assert_gone([*range(1, 13), 20])


def setting_user_ids(project):
    """Sets the project up so that a script takes each event's user id from its label."""
    changing_ids(project, "Python removes it")
    (project.root / "mine.py").write_text("def process(event):\n    event['user_id'] = event['se_label']\n")


def test_a_servers_cookie_is_not_followed_when_a_script_sets_the_user_ids(empty):
    setting_user_ids(empty)
    others = [sent(bob(number, uid=None, se_la=f"user-{number}", duid="backend")) for number in range(1, 13)]
    empty.load("a", [sent(ann(1, uid=None, se_la=ANN_ID, duid="backend")), *others])
    assert empty.forget()["shared_cookies"] == 1
    empty.assert_gone([*range(1, 13)])


def test_an_export_has_no_event_to_which_a_script_gave_another_persons_id(empty):
    setting_user_ids(empty)
    hers = [ann(1, uid=None, se_la=ANN_ID, duid=LAPTOP), ann(2, uid=None, duid=LAPTOP)]
    empty.load("a", [*map(sent, hers), sent(bob(1, uid=None, se_la="bob@example.com", duid=LAPTOP))])
    empty.forget("--export", empty.root / "hers.jsonl")
    exported = [json.loads(line)["event_id"] for line in (empty.root / "hers.jsonl").read_text().splitlines()]
    assert sorted(exported) == [event["eid"] for event in hers]


def latin_1_body(*events):
    return json.dumps(json.loads(payload(events)), ensure_ascii=False).encode("latin-1")


def posted(*events):
    line = tomcat(*events).rpartition(b"\t")[0]
    return b"%b\t%b" % (line, base64.urlsafe_b64encode(latin_1_body(*events)))


def got(event):
    return tomcat(path="/i", method="GET", query=urlencode(event, encoding="latin-1"))


@pytest.mark.parametrize("hashed", [False, True])
def test_an_id_in_latin_1_is_told_from_another_that_loads_alike(empty, hashed):
    def hers(number, **params):
        return ann(number, uid=HER, **params)

    def his(number, **params):
        return bob(number, uid=HIM, **params)

    empty.flags += hashing_flags(empty, "user_id") if hashed else ()
    failing = posted(hers(5, vid="many"), his(5, vid="many"))
    cut_off = [posted(hers(6, url="x" * 99))[:-20], posted(his(6, url="x" * 99))[:-20]]
    anonymous = sent(ann(7, uid=None))
    (empty.root / "rules.yaml").write_text("rules: []")
    empty.load("a", [posted(hers(1), his(1)), got(hers(2)), got(his(2)), failing, *cut_off, anonymous])
    body = latin_1_body(hers(3), his(3, page="hïs"))
    escaped = urlencode({"uid": HER} | hers(4, duid="qzann-tablet"), encoding="latin-1")
    empty.archive(thrift(body=body, content_type="application/json"), thrift(path="/i", query=escaped, ms=NOON))
    assert empty.one("SELECT count(DISTINCT user_id) FROM events") == 1

    counts = empty.job("forget", "--user-id", HER)["counts"]
    assert (counts["events"], counts["failures"], counts["archives"]) == (3, 2, 2)
    empty.job("run", empty.lake / "archive")
    empty.assert_gone([1, 2, 3])
    empty.job("backfill", "--all")
    empty.assert_gone([1, 2, 3])
    assert empty.one("SELECT count(*) FROM failures WHERE outcome = 'failure'") == 2

    # His share of the requests that she left still says that it is his.
    empty.job("forget", "--user-id", HIM)
    assert files_holding(empty.lake, f"bob|{event_id(3)}") == []


def test_a_job_that_changes_no_id_writes_no_note(empty):
    empty.flags += hashing_flags(empty, "user_id", "domain_userid")
    empty.load("a", [sent(ann(1, uid="é\t1", duid="")), sent(bob(1, uid="undefined")), sent(bob(2, vid="many"))])
    empty.load("b", [sent(ann(2, aid="mended"))])
    assert [part.rows for part in Lake.open(str(empty.lake)).head().parts("fixes")] == [1]
