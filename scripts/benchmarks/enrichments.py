"""What each enrichment that needs no service adds to the job: loading it, running it, and writing what it adds.

A few microseconds are less than the noise between two whole jobs. So one process takes each batch through Enrich and
Write twice, with the enrichment and without it. Each turn has a new process, so that no cache is warmer than in a job,
and the least time of each batch counts. The earlier steps use no enrichment, and would only add noise.
"""

import argparse
import base64
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.cost import CENTRAL, DATA, chosen, generate
from benchmarks.incomplete import batches_of

from snowfence.destinations.bigquery import find_in_table
from snowfence.enrich.catalog import DEFAULT_ENRICHMENTS
from snowfence.ingest.plan import Job
from snowfence.ingest.processing import build_processor
from snowfence.ingest.reading import Batch
from snowfence.ingest.sink import Sink
from snowfence.lake.entries import new_id
from snowfence.model.runtime import tune_process
from snowfence.model.settings import Settings
from snowfence.process.processor import Valid
from snowfence.storage import open_store

TURNS = 3
PRIVACY = ("anon_ip", "pii_enrichment_config")


def enrichment_parameters(folder: Path) -> dict[str, dict]:
    def file(place: str, name: str) -> dict[str, str]:
        return {"uri": (DATA / place).as_uri(), "database": name}

    (folder / "function.py").write_text("def process(event):\n    if event['app_id'] == 'none':\n        return []\n")
    script = b"function process(event) { if (JSON.parse(event.getContexts() || '{}').data === 0) return []; }"
    campaign = {f"mkt{part.title()}": [f"utm_{part}"] for part in ("medium", "source", "term", "content", "campaign")}
    return {
        "ua_parser_config": {},
        "referer_parser": {"internalDomains": []} | file("referers", "sample.json"),
        "campaign_attribution": {"mapping": "static", "fields": campaign},
        "event_fingerprint_config": {"excludeParameters": ["eid", "stm"], "hashAlgorithm": "MD5"},
        "user_agent_utils_config": {},
        "yauaa_enrichment_config": {},
        "iab_spiders_and_robots_enrichment": {
            "ipFile": file("iab", "ip_exclude_current_cidr.txt"),
            "includeUseragentFile": file("iab", "include_current.txt"),
            "excludeUseragentFile": file("iab", "exclude_current.txt"),
        },
        "bot_detection_enrichment_config": {"useYauaa": False, "useClientSideDetection": True},
        "ip_lookups": {"geo": file("maxmind", "GeoIP2-City.mmdb")},
        "cookie_extractor_config": {"cookies": ["sp"]},  # of the formats, only Thrift has headers for these two
        "http_header_extractor_config": {"headersPattern": "Origin|Accept-Language"},
        "anon_ip": {"anonOctets": 2},
        "pii_enrichment_config": {
            "pii": [{"pojo": {"field": name}} for name in ("user_id", "user_ipaddress", "domain_userid")],
            "strategy": {"pseudonymize": {"hashFunction": "SHA-256", "salt": "benchmark"}},
        },
        "javascript_script_config": {"script": base64.b64encode(script).decode()},
        "python_function_config": {"uri": folder.as_uri(), "database": "function.py"},
    }


def configured(folder: Path, names: Iterable[str]) -> Path:
    """Returns a file that switches these enrichments on."""
    parameters, vendor = enrichment_parameters(folder), "com.snowplowanalytics.snowplow"

    def config(name: str) -> dict:
        model = 2 if name in ("referer_parser", "ip_lookups", "pii_enrichment_config") else 1
        data = {"vendor": vendor, "name": name, "enabled": True, "parameters": parameters[name]}
        return {"schema": f"iglu:{vendor}/{name}/jsonschema/{model}-0-0", "data": data}

    path, configs = folder / "enrichments.json", list(map(config, names))
    path.write_text(json.dumps({"schema": f"iglu:{vendor}/enrichments/jsonschema/1-0-0", "data": configs}))
    return path


class _Side:
    """Enrich and Write with some enrichments. It notes the CPU seconds of its start-up, each batch, and its end."""

    def __init__(self, job: Job, folder: Path, names: Sequence[str]) -> None:
        self.seconds: list[float] = []
        settings = Settings(schemas=(str(CENTRAL.parent),), enrichments=str(configured(folder, names)))
        with self._timed():
            self.processor = build_processor(settings, job, None, find_in_table)
        self._sink = Sink(open_store(str(folder)), Batch(job, 0, "", []))

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.process_time()
        yield
        self.seconds.append(time.process_time() - started)

    def add(self, batch: Batch, valid: Valid) -> None:
        with self._timed():
            self._sink.add_events(replace(batch, items=self.processor.enrich(valid)[0]))

    def close(self) -> int:
        """Returns the number of events that were written."""
        with self._timed():
            return sum(part.rows for part in self._sink.close().parts if part.kind == "events")


def _turn(logs: Path, base: Sequence[str], added: Sequence[str]) -> tuple[list[float], list[float], set[int]]:
    """Returns the times without the added enrichments, the times with them, and the numbers of events written."""
    job = Job(new_id(), "run", 0)
    with tempfile.TemporaryDirectory(dir=logs.parent) as scratch:
        # A third side pays for what a process does only once, which would otherwise fall to whichever side is first.
        first, *sides = (_Side(job, Path(scratch), names) for names in (base, base, [*base, *added]))
        for number, batch in enumerate(batches_of(logs, job)):
            valid, _ = first.processor.validate(first.processor.parse(batch.items)[0])
            if number == 0:
                first.add(batch, valid)
                first.close()
            for side in reversed(sides) if number % 2 else sides:
                side.add(batch, valid)
        written = {side.close() for side in sides}
    return sides[0].seconds, sides[1].seconds, written


def enrichments(args: argparse.Namespace) -> None:
    tune_process()  # The allocators of the processes below take their settings from the environment.
    rows = {name: ((), (name,)) for name in enrichment_parameters(args.folder)}
    rows["anonymisation and PII, after the defaults"] = tuple(DEFAULT_ENRICHMENTS), PRIVACY
    print(f"{args.events:,} events of {args.traffic} traffic, {args.format}")
    print(f"{'':<44}{'µs/event':>9}{'of which start-up':>19}", flush=True)
    for name in chosen(args, rows):
        # The test database knows none of the plain input's addresses, and a miss costs next to nothing.
        logs = generate(args, "located" if name == "ip_lookups" else "plain")
        with multiprocessing.get_context("spawn").Pool(1, tune_process, maxtasksperchild=1) as pool:
            *sides, written = zip(*(pool.apply(_turn, (logs, *rows[name])) for _ in range(TURNS)), strict=True)
        if (counts := set().union(*written)) != {good := json.loads((logs / "truth.json").read_text())["good"]}:
            sys.exit(f"With and without {name}, {sorted(counts)} events were written, but {logs} says {good}.")
        without, with_it = (map(min, zip(*turns, strict=True)) for turns in sides)
        micros = [(more - less) / args.events * 1e6 for less, more in zip(without, with_it, strict=True)]
        print(f"{name:<44}{sum(micros):>+9.1f}{micros[0]:>19.1f}", flush=True)
