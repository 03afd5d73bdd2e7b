"""A newcomer's first commands, and the settings file."""

import subprocess
import sys
import zipfile

import pytest

from snowfence.model.errors import UsageError
from snowfence.settings import load_settings
from tests.support.cli import lines, snowfence
from tests.support.logs import contexts, entity, event, tomcat, write_log, write_schema
from tests.support.shared import ROOT


def test_the_demo_runs_once_and_ignores_the_settings_around_it(tmp_path):
    (tmp_path / "snowfence.yaml").write_text("lake: mine\nbigquery: my-project.atomic.events\n")
    first, second = (lines("demo")[0] for _ in range(2))
    assert (first["status"], second["status"], len(first["days"])) == ("published", "unchanged", 35)
    assert min(first[name] for name in ("events", "failures", "noise")) > 0
    assert not (tmp_path / "mine").exists()
    assert "holds other files" in snowfence("demo", ".", code=2).stderr


def test_a_new_project_runs_on_its_own_schemas_and_is_never_overwritten(tmp_path):
    snowfence("init", "shop")
    product = entity("product", {"sku": "tent", "price": 19.99})
    write_log(tmp_path / "shop" / "logs" / "a.log", [tomcat(event(1, co=contexts(product)))])
    assert load_settings("shop/snowfence.yaml").schemas == (str(tmp_path / "shop/schemas"), "https://iglucentral.com")
    assert lines("run", "--config", "shop/snowfence.yaml", "--schemas", "shop/schemas")[0]["events"] == 1
    assert "exists already" in snowfence("init", "shop", code=2).stderr


def test_missing_schemas_are_explained(tmp_path):
    write_log(tmp_path / "a.log", [tomcat(event(1, co=contexts(entity("item", {}))))])
    said = snowfence("run", "a.log", "--lake", "lake").stdout
    assert "1 record held 1 outcome = 0 events + 1 failure + 0 noise + 0 duplicates + 0 dropped" in said
    assert "iglu:com.example/item/jsonschema/1-0-0" in said and "--schemas LOCATION" in said


def test_a_schema_that_is_no_json_is_explained(tmp_path):
    write_log(tmp_path / "a.log", [tomcat(event(1, co=contexts(entity("item", {}))))])
    write_schema(tmp_path / "iglu", "item", {}).write_text('{"type": "object",}')
    said = snowfence("run", "a.log", "--lake", "lake", "--schemas", "iglu").stdout
    assert "1 schema cannot be used" in said and "`snowfence schemas lint --lake lake --schemas iglu` says why" in said
    assert "not JSON at line 1" in snowfence("schemas", "lint", "iglu", code=1).stdout


CLEAN = "lake: lake\nschemas:\n  - schemas\nworkers: 2\ngates:\n  max_failure_rate: 0.05\n"
SAVED = {
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "one schema, not a list": CLEAN.replace("\n  - ", " ").encode(),
    "quoted numbers": CLEAN.replace("2", '"2"').replace("0.05", "'0.05'").encode(),
    "an exponent, which YAML 1.1 reads as text": CLEAN.replace("0.05", "5e-2").encode(),
    "empty sections": (CLEAN + "rules:\nalerts:\n").encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_settings_as_people_save_them(tmp_path, data):
    (tmp_path / "snowfence.yaml").write_bytes(data)
    found = load_settings()
    assert (found.lake, found.schemas) == (str(tmp_path / "lake"), (str(tmp_path / "schemas"),))
    assert (found.workers, found.gates.max_failure_rate) == (2, 0.05)


WRONG = {
    "a misspelt key": ("laek: lake\n", "laek"),
    "a repeated key": ("lake: a\nlake: b\n", "line 2"),
    "a tab": ("gates:\n\tmin_events: 1\n", "line 2"),
    "no-break spaces": ("lake:\xa0lake\nworkers: 1\n", "no-break spaces"),
    "endless nesting": ("lake: " + "[" * 2000, "too many levels"),
    "a percentage": ("gates:\n  max_failure_rate: 5\n", "max_failure_rate"),
    "no mapping": ("lake\n", "lake: lake"),
}


@pytest.mark.parametrize("text, said", WRONG.values(), ids=WRONG)
def test_a_wrong_setting_is_named(tmp_path, text, said):
    (tmp_path / "snowfence.yaml").write_text(text)
    with pytest.raises(UsageError, match=said):
        load_settings()


def test_commands_that_run_no_job_do_not_import_beam(tmp_path):
    write_log(tmp_path / "a.log", [tomcat(event(1))])
    run = lines("run", "a.log", "--lake", "lake", "--stage")[0]["run"]
    commands = [["promote", run], ["run", "a.log"], ["inspect", "a.log"], ["sql", "from events"], ["diff", run]]
    commands += [["runs"], ["failures"], ["audit"], ["rollback", run], ["gc"]]
    script = f"""
import sys
from snowfence.cli.main import cli
for command in {commands!r}:
    assert not cli([*command, "--lake", "lake"], standalone_mode=False), command
assert "apache_beam" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_local_job_imports_neither_duckdb_nor_the_connectors_of_beam(tmp_path):
    write_log(tmp_path / "a.log", [tomcat(event(1))])
    script = """
import contextlib, sys
from snowfence.cli.main import main
with contextlib.suppress(SystemExit):
    main()
assert "apache_beam" in sys.modules
assert not sys.modules.keys() & {"duckdb", "apitools", "boto3", "pymongo", "google.cloud.bigquery"}
"""
    subprocess.run([sys.executable, "-c", script, "run", "a.log", "--lake", "lake"], check=True)
    assert len(lines("sql", "from events", "--lake", "lake")) == 1


def test_a_wheel_holds_every_file_of_the_package(tmp_path):
    sources = [
        path for name in ("pipeline/snowfence", "schemas") for path in (ROOT / name).rglob("*") if path.is_file()
    ]
    sources = [path.relative_to(ROOT) for path in sources if path.suffix != ".pyc"]
    for name in (*sources, "setup.py", "pyproject.toml", "README.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    expected = {
        f"snowfence/{path}" if path.parts[0] == "schemas" else str(path.relative_to("pipeline")) for path in sources
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected
