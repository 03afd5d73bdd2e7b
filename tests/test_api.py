"""`import snowfence`, as a user's script or an orchestrator calls it."""

import shlex
import subprocess
import sys
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

import snowfence
from snowfence import UsageError, Window
from snowfence.lake.ledger import Lake
from tests.support.logs import contexts, entity
from tests.support.project import Project, day, hit, item, without_beam


@pytest.fixture
def project(tmp_path, monkeypatch):
    without_beam(monkeypatch)
    project = Project(tmp_path)
    project.write("a.log", [hit(1), hit(2, day=1), item(3, day=1)])
    project.settle("a.log")
    return project


@pytest.fixture
def settings(project):
    return snowfence.load_settings(lake=project.lake, schemas=project.root / "registry")


def count(settings, **keywords):
    return snowfence.sql(settings, "SELECT count(*) AS n FROM events", **keywords)["n"][0].as_py()


def test_the_package_imports_nothing_heavy_and_no_name_imports_beam():
    script = (
        "import sys, snowfence\n"
        "assert [name for name in sys.modules if name.startswith(('snowfence.', 'pyarrow'))] == []\n"
        "from snowfence import *\n"
        "load_settings, run, backfill, recover, promote, rollback, audit, sql, Window, Outage, UsageError\n"
        "assert 'apache_beam' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_query_of_events_on_the_command_line_does_not_wait_for_arrow(project, settings):
    project.schema(True)
    snowfence.run(settings, str(project.logs))
    script = (
        "import sys\n"
        "from snowfence.cli.main import cli\n"
        "cli(sys.argv[1:], standalone_mode=False)\n"
        "assert not {'pyarrow', 'numpy'} & set(sys.modules)"
    )
    words = ["sql", "SELECT count(*) AS n FROM (FROM events)", "--lake", str(project.lake), "--json"]
    printed = subprocess.run([sys.executable, "-c", script, *words], check=True, stdout=subprocess.PIPE).stdout
    assert printed.strip() == b'{"n":3}'


def test_an_incident_from_start_to_end(project, settings):
    project.schema(False)
    assert snowfence.run(settings, str(project.logs)).counts.failures == 1
    table = snowfence.sql(settings, "SELECT cause FROM failures WHERE event_id LIKE ?", ["%3"])
    assert isinstance(table, pa.Table)
    project.schema(True)
    with pytest.raises(UsageError, match="No failure has the cause 0123456789"):
        snowfence.recover(settings, "0123456789")
    staged = snowfence.recover(settings, table["cause"][0].as_py().upper(), stage=True)
    assert (count(settings), count(settings, run=staged.run)) == (2, 3)
    snowfence.promote(settings, staged.run)
    assert count(settings) == 3 and count(settings, window=Window(date(2024, 3, 6))) == 2
    snowfence.rollback(settings, staged.run)
    assert count(settings) == 2 and snowfence.audit(settings).ok
    (project.logs / "a.log").unlink()
    found = snowfence.audit(settings)
    assert not found and "a.log" in found.problems[0]


@pytest.mark.parametrize("first", [date(2024, 3, 6), "2024-03-06", "20240306"])
def test_a_window_takes_dates(project, settings, first):
    result = snowfence.backfill(settings, [project.logs], window=Window(first, first))
    assert (result.window, result.counts.events) == (Window(day(1), day(1)), 2)


MISTAKES = {
    "a time as text": ({"window": Window("2024-03-05T00:00:00+00:00", "2024-03-06")}, "is not a day"),
    "a time": ({"window": Window(datetime(2024, 3, 5, tzinfo=UTC))}, "is not a day"),
    "no such day": ({"window": Window("2024-02-30")}, "is not a day"),
    "a reversed window": ({"window": Window("2024-03-06", "2024-03-05")}, "Swap them"),
    "a pair": ({"window": ("2024-03-05", "2024-03-06")}, "is not a window"),
    "an empty name": ({"logs": ""}, "not a name"),
    "a number": ({"logs": [7]}, "not a name"),
}


@pytest.mark.parametrize("arguments, message", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused_before_any_work(project, settings, arguments, message):
    with pytest.raises(UsageError, match=message):
        snowfence.backfill(settings, **{"logs": project.logs} | arguments)
    assert not project.lake.exists()


def test_other_mistakes(project, settings):
    with pytest.raises(UsageError, match="load_settings"):
        snowfence.run("logs")
    snowfence.run(settings, project.logs)
    with pytest.raises(UsageError, match="nothing_here"):
        snowfence.sql(settings, "SELECT nothing_here FROM events")
    for function in (snowfence.promote, snowfence.rollback):
        with pytest.raises(UsageError, match="not a name"):
            function(settings, None)
    for function in (snowfence.recover, snowfence.audit):
        with pytest.raises(UsageError, match="Swap them"):
            function(settings, window=Window("2024-03-06", "2024-03-05"))


def test_commands_in_errors_and_results_carry_the_settings(project, settings):
    def printed(message):
        return shlex.split(message.split("`snowfence ")[-1].split("`")[0])

    flags = ["--lake", str(project.lake), "--schemas", str(project.root / "registry")]
    with pytest.raises(UsageError) as no_lake:
        snowfence.sql(settings, "SELECT 1")
    assert printed(str(no_lake.value)) == ["run", *flags]
    snowfence.run(settings, project.logs)
    for function, words in [(snowfence.promote, "runs"), (snowfence.rollback, "runs"), (snowfence.recover, "failures")]:
        with pytest.raises(UsageError) as unknown:
            function(settings, "0123456789")
        assert printed(str(unknown.value)) == [words, *flags]
    project.write("b.log", [hit(9, co=contexts(entity("absent", {})))])
    project.run()
    (cause,) = project.lines("failures")
    assert printed(cause["problems"][0]["message"]) == ["recover", *flags]
    (part, *_) = Lake.open(str(project.lake)).head().parts("events")
    (project.lake / part.file).write_bytes(b"damaged")
    assert printed(snowfence.audit(settings).problems[0]) == ["backfill", *flags]
    assert printed(project.lines("audit", code=1)[0]["problems"][0]) == ["backfill", *flags]
    with pytest.raises(snowfence.SnowfenceError) as damage:
        snowfence.sql(settings, "FROM events")
    assert printed(str(damage.value)) == ["audit", *flags]
