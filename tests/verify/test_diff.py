"""A large day is compared in slices of time."""

import codecs
import gzip
import random

from snowfence.model.fields import BY_COLUMN
from snowfence.verify import diff, snowplow_events
from tests.support.logs import event, tomcat
from tests.support.project import NOON, Project, broken, hit, item, without_beam


def test_slices_add_up_to_the_day(tmp_path, monkeypatch):
    without_beam(monkeypatch)
    monkeypatch.setattr(diff, "SLICE_ROWS", 50)
    monkeypatch.setattr(diff, "PAIRS_AT_ONCE", 7)
    project = Project(tmp_path)
    project.write("a.log", [item(number) if number % 10 == 0 else hit(number) for number in range(100)])
    project.write("b.log", [broken(100)])
    project.run()
    project.schema(False)
    (tmp_path / "rules.yaml").write_text("rules: [{name: visits, set: {domain_sessionidx: 1}}]")
    (tmp_path / "no-enrichments").mkdir()
    flags = ("--rules", tmp_path / "rules.yaml", "--enrichments", tmp_path / "no-enrichments")
    staged = project.job("backfill", "--all", "--stage", *flags)
    (found,) = project.lines("diff", staged["run"])
    assert [found[name] for name in ("gained", "lost", "changed", "same")] == [1, 10, 90, 0]
    assert found["columns"]["event_fingerprint"] == 90
    shown = [(example["change"], example["column"]) for example in found["examples"]]
    assert [shown.count(kind) for kind in (("gained", None), ("lost", None), ("changed", "event_fingerprint"))] == [
        1,
        3,
        3,
    ]


def test_events_are_paired_whatever_their_order_in_the_files(tmp_path, monkeypatch):
    without_beam(monkeypatch)
    monkeypatch.setattr(diff, "PAIRS_AT_ONCE", 16)
    monkeypatch.setattr(diff, "BATCH_ROWS", 4)
    project = Project(tmp_path)
    records = {number: hit(number, aid=f"app{number % 3}", page=f"Page {number}") for number in range(60)}
    for name in range(3):
        project.write(f"{name}.log", list(records.values())[name * 20 : name * 20 + 20])
        project.run()
    shuffled = random.Random(1).sample(list(records.values()), len(records))
    for name in range(3):
        project.write(f"{name}.log", shuffled[name::3])
    (tmp_path / "rules.yaml").write_text("rules: [{name: app, when: {aid: app1}, set: {aid: new}, always: true}]")
    staged = project.job("backfill", "--all", "--stage", "--rules", tmp_path / "rules.yaml")
    (found,) = project.lines("diff", staged["run"])
    assert [found[name] for name in ("gained", "lost", "changed", "same")] == [0, 0, 20, 40]
    assert found["columns"] == {"app_id": 20, "event_fingerprint": 20}
    apps = [example for example in found["examples"] if example["column"] == "app_id"]
    assert [(int(each["event_id"][-12:], 16) % 3, each["before"], each["after"]) for each in apps] == [
        (1, "app1", "new")
    ] * 3


def test_snowplows_events_are_paired_across_files_slices_and_hours(tmp_path, monkeypatch):
    without_beam(monkeypatch)
    monkeypatch.setattr(diff, "BY_ID_ROWS", 16)
    monkeypatch.setattr(diff, "SLICE_ROWS", 40)
    monkeypatch.setattr(snowplow_events, "_BATCH_BYTES", 8000)
    project = Project(tmp_path)
    # Each id is used twice, hours apart.
    project.write("a.log", [tomcat(event(n % 25, page=f"Page {n}"), ms=NOON + n * 600_000) for n in range(50)])
    project.run()
    project.text("export", "--out", tmp_path / "all.tsv")
    lines = [line for line in (tmp_path / "all.tsv").read_bytes().splitlines() if b"Page 49\t" not in line]
    lines = [line.replace(b"Page 30\t", b"Other\t") for line in random.Random(1).sample(lines, 49)]
    next_day = lines[0].replace(b"2024-03-05", b"2024-03-06")
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / "a.tsv").write_bytes(codecs.BOM_UTF8 + b"\r\n".join(["\t".join(BY_COLUMN).encode(), *lines[:20]]))
    (theirs / "b.gz").write_bytes(gzip.compress(b"\n\n".join([*lines[20:], next_day, b""])))
    days = project.lines("diff", "--snowplow", theirs)
    counts = [[day[name] for name in ("gained", "lost", "changed", "same", "columns")] for day in days]
    assert counts == [[1, 0, 1, 48, {"page_title": 1}], [0, 1, 0, 0, {}]]

    (theirs / "b.gz").write_bytes(gzip.compress(lines[20])[:-9])
    assert "cut off" in project.text("diff", "--snowplow", theirs, code=2)
