"""What it costs to get data out of a lake: load files, typed columns in `sql`, `trace` and bad rows."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
from benchmarks.cost import CENTRAL, HERE, SNOWFENCE, generate, loaded, measure

import snowfence
from snowfence.lake.ledger import Lake
from snowfence.model.days import ALL_TIME
from snowfence.model.settings import Settings
from snowfence.verify.trace import Tracer
from snowfence.verify.trace import trace as follow

TURNS = 3  # the least time counts

_SNOWPLOW = "com_snowplowanalytics_snowplow"
_QUERIES = {
    "an entity of every event": f"count(DISTINCT contexts_{_SNOWPLOW}_web_page_1[1].id)",
    "an entity of some events": f"count(contexts_{_SNOWPLOW}_ecommerce_product_1[1].price)",
    "a self-describing event": f"count(DISTINCT unstruct_event_{_SNOWPLOW}_link_click_1.target_url)",
}
_FLOORS = {"start-up alone": "count(*)", "only reading `contexts`": "max(strlen(contexts))"}
_DUCKDB = """import duckdb, json, sys
((found,),) = duckdb.read_parquet(sys.argv[2:]).query("events", sys.argv[1]).fetchall()
print(json.dumps({"found": found}))"""


def _least_cpu(*command: object) -> tuple[float, list[dict]]:
    turns = [measure(1, *command) for _ in range(TURNS)]
    return min(cost.cpu for cost, _ in turns), turns[0][1]


def _on_lake(lake: Path, *words: object) -> tuple[float, list[dict]]:
    return _least_cpu(*SNOWFENCE, *words, "--config", lake.with_name("snowfence.yaml"), "--json")


def _prepare_load_files(lake: Path) -> dict:
    return measure(1, sys.executable, HERE / "prepare_load_files.py", lake)[1][0]


def load_files(args: argparse.Namespace) -> None:
    for name in ("plain", "200-schemas"):
        with loaded(args, generate(args, name), "run") as (job, lake):
            cpu = _prepare_load_files(lake)["cpu"]
        print(f"{name:<12} {cpu / job.events * 1e6:5.1f} µs an event, {cpu / job.cpu:+.0%} on {job.micros:.1f} µs")


def typed_sql(args: argparse.Namespace) -> None:
    print(f"{'CPU seconds, with start-up':<28}{'sql':>7}{'DuckDB on typed Parquet':>25}{'times':>7}")
    with loaded(args, generate(args), "run") as (_, lake):
        files = _prepare_load_files(lake)["events"]
        for name, expression in _QUERIES.items():
            query = f"SELECT {expression} AS found FROM events"
            ours, found = _on_lake(lake, "sql", query)
            theirs, expected = _least_cpu(sys.executable, "-c", _DUCKDB, query, *files)
            if found != expected or not found[0]["found"]:
                sys.exit(f"`{query}` gives {found} on the lake, and {expected} on its load files.")
            print(f"{name:<28}{ours:>7.2f}{theirs:>25.2f}{ours / theirs:>7.1f}", flush=True)
        for name, expression in _FLOORS.items():
            print(f"{name:<28}{_on_lake(lake, 'sql', f'SELECT {expression} FROM events')[0]:>7.2f}", flush=True)


def _least_seconds(action: Callable[[], int], expected: int) -> float:
    seconds = []
    for _ in range(TURNS):
        started, found = time.process_time(), action()
        seconds.append(time.process_time() - started)
        if found != expected:
            sys.exit(f"A search found {found} events, and not {expected}.")
    return min(seconds)


def _read_every_id(lake: str, wanted: str) -> int:
    """Searches as 0.1.0 did: DuckDB reads every id, straight from the disk."""
    head = Lake.open(lake).head()
    query = "SELECT event_key, collector_tstamp FROM read_parquet(?, hive_partitioning = false) WHERE event_id = ?"
    with duckdb.connect() as connection:
        files = ([head.lake.store.uri(part.file) for part in head.parts(kind)] for kind in ("events", "failures"))
        return len({row for names in files for row in connection.execute(query, [names, wanted]).fetchall()})


def _search(lake: str, wanted: str) -> int:
    return len(Tracer(Lake.open(lake).head(), Settings(lake=lake), ALL_TIME, raw=False).keys(wanted))


def _follow(lake: str, wanted: str) -> int:
    return follow(Lake.open(lake).head(), Settings(lake=lake), wanted).total


def compare_searches(lake: str) -> None:
    (known,) = snowfence.sql(Settings(lake=lake), "SELECT min(event_id) FROM events")[0].to_pylist()
    ids = {"an id that is absent": ("80000000-0000-4000-8000-000000000000", 0), "an id that is there": (known, 1)}
    print(f"{'CPU seconds':<22}{'search':>8}{'reading every id':>18}{'times':>7}{'whole trace':>13}")
    for name, (wanted, expected) in ids.items():
        actions = (partial(action, lake, wanted) for action in (_search, _read_every_id, _follow))
        new, old, whole = (_least_seconds(action, expected) for action in actions)
        print(f"{name:<22}{new:>8.4f}{old:>18.4f}{old / new:>7.1f}{whole:>13.4f}")


def trace(args: argparse.Namespace) -> None:
    with loaded(args, generate(args), "run") as (_, lake):
        compare_searches(str(lake))


def bad_rows(args: argparse.Namespace) -> None:
    with loaded(args, generate(args, "half-failing"), "run") as (_, lake):
        export = ("export", "--format", "bad-rows", "--out", lake.with_name("bad-rows.jsonl"))
        start_up, _ = _on_lake(lake, *export, "--to", "2000-01-01")
        for name, flags in {"masked": (), "raw": ("--raw",)}.items():
            cpu, (written,) = _on_lake(lake, *export, *flags)
            print(f"{name:<8}{(cpu - start_up) / written['rows'] * 1e6:6.1f} µs a row, for {written['rows']:,} rows")


def diff(args: argparse.Namespace) -> None:
    with loaded(args, generate(args), "run") as (job, lake):
        # With no enrichments, every event differs in many columns.
        none = lake.with_name("none.json")
        none.write_text('{"schema": "iglu:com.snowplowanalytics.snowplow/enrichments/jsonschema/1-0-0", "data": []}')
        common = ("--config", lake.with_name("snowfence.yaml"), "--json")
        backfill = ("backfill", "--all", "--stage", "--enrichments", none, "--schemas", CENTRAL)
        measure(1, *SNOWFENCE, *backfill, *common)
        cost, _ = measure(job.events, *SNOWFENCE, "diff", "last", *common)
        print(f"diff of {job.events:,} events: {cost.cpu:.1f} CPU seconds, {cost.peak:,.0f} MB", flush=True)
        # The lake's own events, as enriched TSV, stand in for Snowplow's.
        measure(1, *SNOWFENCE, "export", "--out", theirs := lake.with_name("enriched.tsv"), *common)
        cost, days = measure(job.events, *SNOWFENCE, "diff", "--snowplow", theirs, *common)
    if differing := [day["day"] for day in days if day["gained"] or day["lost"] or day["changed"]]:
        sys.exit(f"On {differing[0]} the lake differs from its own export.")
    print(f"diff --snowplow of {sum(day['same'] for day in days):,}: {cost.cpu:.1f} CPU seconds, {cost.peak:,.0f} MB")
