"""A folder of logs, schemas and a lake, with the commands that work on it."""

import copy
import os
import pickle
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from apache_beam.internal import pickler

from snowfence import graph
from snowfence.graph import build_one
from snowfence.transforms import local
from tests.support.cli import lines, snowfence
from tests.support.in_process import InProcessRunner
from tests.support.logs import NOON, contexts, entity, event, tomcat, write_log, write_schema

DAY = 86_400_000


def day(number):
    """The day of `hit(..., day=number)`."""
    return f"2024-03-{5 + number:02}"


def hit(*numbers, day=0, **params):
    """A line of sound events."""
    return tomcat(*(event(number, **params) for number in numbers), ms=NOON + day * DAY + numbers[0] % 3600 * 1000)


def item(*numbers, **request):
    """A line of events that pass only while the project has its schema."""
    return hit(*numbers, co=contexts(entity("item", {"sku": "a"})), **request)


def broken(*numbers, **request):
    return hit(*numbers, vid="many", **request)


@dataclass
class Project:
    root: Path

    def __post_init__(self):
        self.lake, self.logs = self.root / "lake", self.root / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        self.flags = ("--lake", self.lake, "--schemas", self.root / "registry")
        self.schema(True)

    def schema(self, present):
        path = write_schema(self.root / "registry", "item", {"sku": {"type": "string"}})
        if not present:
            path.unlink()

    def write(self, name, records, unfinished=b""):
        return write_log(self.logs / name, records, unfinished)

    def settle(self, name):
        """Makes a file old enough to have stopped growing."""
        os.utime(self.logs / name, (1_709_700_000, 1_709_700_000))

    def lines(self, *args, code=0):
        return lines(*args, *self.flags, code=code)

    def text(self, *args, code=0):
        return snowfence(*args, *self.flags, code=code).output

    def job(self, *args, code=0):
        return self.lines(*args, code=code)[0]

    def run(self, *args, code=0):
        return self.job("run", self.logs, *args, code=code)

    def backfill(self, first, last=None, *args, code=0):
        return self.job(
            "backfill", "--from", day(first), "--to", day(first if last is None else last), *args, code=code
        )

    def events(self, *args):
        """The number of each event in the lake, as often as it shows."""
        return sorted(int(row["event_id"][-12:], 16) for row in self.lines("sql", "SELECT event_id FROM events", *args))

    def one(self, query):
        return next(iter(self.lines("sql", query)[0].values()))


def without_beam(monkeypatch):
    """Runs the real graph on a much lighter runner than Beam's, for tests that need hundreds of jobs."""
    idle = defaultdict(list)  # the graphs that no job is running

    def build_once(pipeline, plan, context, checks, **options):
        """Building a graph takes longer than a small job does, so jobs that differ only in their plan share one."""
        key = pickle.dumps((replace(context, lake=None, progress=None), context.lake.store, checks, options))
        if not idle[key]:
            build_one(pipeline, plan, context, checks, **options)
            idle[key].append((pipeline, context))
        first, its_context = built = idle[key].pop()
        vars(its_context.lake).update(vars(context.lake))
        vars(its_context).update(progress=context.progress)
        pipeline.runner.run_instead(first, plan, when_done=lambda: idle[key].append(built))

    monkeypatch.setattr(local, "FnApiRunner", InProcessRunner)
    monkeypatch.setattr(graph, "build_one", build_once)
    monkeypatch.setattr(pickler, "roundtrip", copy.copy)  # or each step would get a copy of the lake
