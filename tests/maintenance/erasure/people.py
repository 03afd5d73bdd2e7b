"""A lake in which Ann is everywhere, beside Bob, who shares her laptop and some of her requests.

Each of Ann's values contains `qzann`, and each of her events has a number from 0xA00, so `ANN` matches any trace.
"""

import base64
import json

from snowfence.formats.avro import Message
from snowfence.ingest.archive import store_archive
from snowfence.lake.ledger import Lake
from snowfence.settings import load_settings
from tests.support.byte_search import files_holding
from tests.support.logs import NOON, contexts, entity, event, pixel, thrift, tomcat
from tests.support.project import DAY, Project

ANN = r"qzann|-8000-000000000a[0-9a-f]{2}"
ANN_ID = "qzann@example.com"
PHONE, LAPTOP = "qzann-phone", "family-laptop"
ITEM = contexts(entity("item", {"sku": "a"}))
UNKNOWN = contexts(entity("later", {"sku": "a"}))  # fails until `recover`
BOBS = [1, 2, 3, 6, 7, 20, 25, 26]  # the events that show in the planted lake once Ann is gone
RULES = f"""
rules:
  - {{name: retitle, when: {{app: mended}}, always: true, set: {{page_title: fixed}}}}
  - {{name: objector, drop: true, when: {{user_id: [{ANN_ID}, cy@example.com], app: dropped}}}}
"""


def ann(number, **params):
    return event(0xA00 + number, **{"uid": ANN_ID, "duid": PHONE, "page": f"qzann {number}"} | params)


def bob(number, **params):
    return event(number, **{"uid": "bob@example.com", "duid": "bob-phone", "page": f"bob {number}"} | params)


def sent(*events, day=0):
    return tomcat(*events, ms=NOON + day * DAY + int(events[0]["eid"][-3:], 16) * 1000)


def first_log():
    retried = ann(12, dtm=str(NOON), stm=str(NOON))
    return [
        sent(bob(1)),
        sent(ann(1, duid=LAPTOP)),
        sent(ann(2, uid=None)),  # anonymous, on her phone
        sent(ann(3, uid=None, duid=LAPTOP)),
        sent(bob(2, duid=LAPTOP)),
        sent(ann(4), bob(3), bob(4, co=UNKNOWN), ann(5, vid="qzann")),  # one request
        sent(ann(6, aid="mended")),
        sent(ann(7, aid="dropped")),
        sent(ann(8, duid="qzann-tablet", vid="many")),  # only a failure ties this cookie to her
        sent(ann(9, uid=None, duid="qzann-tablet"), day=1),
        pixel(ann(10, vid="many")),
        sent(ann(11))[:-20],  # cut off
        tomcat(retried, ms=NOON + 1000),
        tomcat(retried | {"stm": str(NOON + 9000)}, ms=NOON + 10_000),
        f"not a log line, but uid={ANN_ID.replace('@', '%40')} is in it".encode(),
        sent(bob(5, vid="many")),
        sent(event(6), day=1),
    ]


class People(Project):
    """`runs` has the id of each run by the name of its log."""

    def __post_init__(self):
        super().__post_init__()
        (self.root / "rules.yaml").write_text(RULES)
        self.flags += ("--rules", self.root / "rules.yaml")
        self.runs = {}

    def settings(self, **more):
        given = {"lake": str(self.lake), "schemas": [str(self.root / "registry")]}
        return load_settings(rules=str(self.root / "rules.yaml"), **given | more)

    def load(self, name, records, *flags, code=0):
        self.write(name, records)
        self.settle(name)
        self.runs[name] = self.job("run", self.logs / name, *flags, code=code)["run"]
        return self.runs[name]

    def archive(self, *records):
        messages = [Message(record, str(at), NOON) for at, record in enumerate(records)]
        return store_archive(Lake.open(str(self.lake)), self.settings(), messages)

    def forget(self, *flags, code=0):
        return self.job("forget", "--user-id", ANN_ID, *flags, code=code)

    def plant(self):
        self.load("first", first_log())
        self.load("copy", [sent(ann(1, duid=LAPTOP)), sent(bob(7))])
        self.load("second", [sent(ann(20), bob(20), day=2)])
        self.runs["backfill"] = self.backfill(2)["run"]
        self.job("rollback", self.load("undone", [sent(ann(21), bob(21), day=3)]))
        self.load("staged", [sent(ann(22), bob(22), day=4)], "--stage")
        self.archive(thrift(ann(25), bob(25)), base64.b64encode(thrift(ann(26))), thrift(bob(26)))
        self.job("run", self.lake / "archive")
        self.archive(thrift(ann(27), bob(27)), json.dumps(ann(28)).encode())  # no run has taken this one
        self.load("held", [sent(ann(23), bob(23), ann(24, vid="many"), day=5)], "--max-failure-rate", 0, code=3)
        self.lines("failures")  # which fills the cache of counts
        return self

    def assert_gone(self, events, *flags):
        """No byte of Ann is left, these events show, and the lake is sound."""
        assert not (files := files_holding(self.lake, ANN)), files
        assert self.events() == sorted(events)
        self.lines("audit", *flags)
