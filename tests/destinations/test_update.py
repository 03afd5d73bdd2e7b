"""What every destination gets from an update, shown with one that keeps its rows in memory."""

import random
import threading
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import pyarrow.parquet as pq
import pytest

from snowfence.destinations import differences, update
from snowfence.destinations.base import Destination, Move, Moved
from snowfence.destinations.differences import Difference
from snowfence.lake.ledger import Lake
from snowfence.maintenance.compact import compact
from snowfence.model.days import Window
from snowfence.model.errors import Outage
from snowfence.model.settings import Settings
from snowfence.transforms import load
from tests.support import logs
from tests.support.project import Project, without_beam


@dataclass
class Memory(Destination):
    name: str
    kind = "Memory"
    commit: int = 0
    down: bool = False
    rows: list = field(default_factory=list)
    files: set = field(default_factory=set)

    def check_access(self): ...
    def open(self, lake): ...
    def audit(self, snapshot, window): ...
    def purge(self, lake):
        return ()

    def relocate(self, lake): ...

    def shown_commit(self, lake):
        return self.commit

    def plan(self, head):
        if self.down:
            raise Outage(f"{self.name} is down.")
        return MemoryMove(self, head.lake, head.number, Difference("events", self.commit, head.number))


@dataclass
class MemoryMove(Move):
    memory: Memory
    lake: Lake
    commit: int
    difference: Difference

    def differences(self):
        return [self.difference]

    def apply(self, files):
        def read(side):
            names = [getattr(each, side).name for each in files[self.difference] if getattr(each, side)]
            self.memory.files.update(names)
            return [row for name in names for row in pq.read_table(self.lake.store.uri(name)).to_pylist()]

        gone, added = {row["key"] for row in read("removed")}, read("added")
        self.memory.rows = [row for row in self.memory.rows if row["event_key"] not in gone] + added
        self.memory.commit = self.commit
        return Moved(self.memory.name, self.commit, len(added), len(gone))


def head(project):
    return Lake.open(str(project.lake)).head()


@pytest.fixture
def project(tmp_path, monkeypatch):
    without_beam(monkeypatch)
    return Project(tmp_path)


@pytest.fixture
def follow(project, monkeypatch):
    def call(*destinations):
        monkeypatch.setattr(update, "configured", lambda settings: list(destinations))
        return update.bring_up_to_date(Settings(), head(project).lake)

    return call


def test_destinations_share_files_and_one_that_is_down_holds_up_no_other(project, follow):
    late, one, other = Memory("gs://bucket/late", down=True), Memory("one"), Memory("other")
    project.write("a", [logs.tomcat(logs.event(1))])
    project.run()
    with pytest.raises(Outage, match=r"late is down.*The lake is up to date"):
        follow(late, one, other)
    assert len(one.rows) == len(one.files) == 1 and one.files == other.files
    assert (late.commits_behind(head(project)), one.commits_behind(head(project))) == (head(project).number, 0)

    project.job("backfill", "--all")
    project.lines("gc", "--keep-days", 0)
    assert head(project).horizon.commit <= one.commit
    late.down = False
    assert [moved.inserted for moved in follow(late, one)] == [1, 0]
    assert late.kept_commit(head(project).lake) == head(project).number


@pytest.mark.parametrize("seed", range(3))
def test_exactly_the_changed_rows_move_however_the_work_is_shared(project, follow, monkeypatch, seed):
    monkeypatch.setattr(differences, "SHARE_ROWS", 1)
    chance, memory, before = random.Random(seed), Memory("memory"), set()
    for step in range(8):
        action = chance.choice(["run", "backfill", "compact"]) if step > 2 else "run"
        if action == "run":
            numbers = chance.sample(range(12), 4)
            project.write(
                f"log{-step}", [logs.tomcat(logs.event(n, aid=f"app{n % 3}"), ms=logs.NOON + n * 1000) for n in numbers]
            )
            project.run()
        elif action == "backfill":
            rules = project.root / "rules.yaml"
            rules.write_text(
                f"rules:\n- {{name: app, when: {{aid: app{chance.randrange(3)}}}, set: {{aid: new}}, always: true}}"
            )
            project.job("backfill", "--all", "--rules", rules)
        else:
            compact(head(project).lake, quiet=timedelta(0))
        (moved,) = follow(memory)
        columns = ("event_key", "app_id", "source", "record")
        now = {tuple(row.values()) for row in project.lines("sql", f"SELECT {', '.join(columns)} FROM events")}
        assert sorted(tuple(row[name] for name in columns) for row in memory.rows) == sorted(now)
        assert (moved.inserted, moved.deleted) == (len(now - before), len(before - now))
        before = now


def test_a_row_moves_however_little_a_backfill_changes_it(project, follow):
    # These differ only in the last byte of two 8-byte words, and DuckDB gives both the same hash.
    before, after = "shop-eu1-store-4-web", "shop-eu8-store-9-web"
    rules, memory = project.root / "rules.yaml", Memory("memory")
    project.write("a", [logs.tomcat(logs.event(1, aid=before))])
    (without_fingerprint := project.root / "no-enrichments").mkdir()
    project.run("--enrichments", without_fingerprint)
    follow(memory)
    rules.write_text(f"rules: [{{name: app, set: {{aid: {after}}}, always: true}}]")
    project.job("backfill", "--all", "--rules", rules, "--enrichments", without_fingerprint)
    follow(memory)
    assert [row["app_id"] for row in memory.rows] == [after]


def test_steps_are_whole_days_that_leave_no_gap(monkeypatch):
    monkeypatch.setattr(differences, "STEP_ROWS", 10)
    rows = Counter({"2024-03-01": 4, "2024-03-02": 6, "2024-03-05": 25, "2024-03-06": 1})
    assert differences.steps(rows, Window("2024-02-01")) == [
        Window("2024-02-01", "2024-03-04"),
        Window("2024-03-05", "2024-03-05"),
        Window("2024-03-06"),
    ]


def test_a_streams_load_waits_for_the_one_under_way(tmp_path, monkeypatch):
    turns, order = load.Turns(Lake.open(str(tmp_path / "lake"), create=True), "work/loading"), []
    waiting, ended = threading.Event(), threading.Event()
    monkeypatch.setattr(load.time, "sleep", lambda _: (waiting.set(), ended.wait()))
    turns.take("first")
    turns.take("first")  # a retry
    second = threading.Thread(target=lambda: (turns.take("second"), order.append("second starts")))
    second.start()
    assert waiting.wait(30)
    order.append("first ends")
    turns.give_up("first")
    ended.set()
    second.join()
    assert order == ["first ends", "second starts"]
