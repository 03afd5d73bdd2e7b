"""The Gate and Publish steps. They are steps of the graph because a template's launcher does not wait for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from apache_beam.metrics import Metrics
from msgspec.structs import asdict

from snowfence.commit.publish import Check, Publisher, Verdict
from snowfence.commit.settle import Settled, combined
from snowfence.lake.entries import Run
from snowfence.lake.ledger import Lake
from snowfence.lake.purged import again_if_purged, unless_purged
from snowfence.model.runtime import release_memory
from snowfence.model.settings import Settings
from snowfence.transforms.settle import Proposed

METRICS = "snowfence"


@dataclass(frozen=True)
class Judged:
    publisher: Publisher
    verdict: Verdict | None  # None if an earlier try has committed the run, or if the verdict must be reached again


def gate(
    gathered: tuple[str, Iterable[Proposed | Settled]], lake: Lake, settings: Settings, checks: Sequence[Check]
) -> Judged:
    """Decides whether a run is published. Being held is a verdict like any other, and never an exception."""
    release_memory()
    run, messages = gathered[0], list(gathered[1])
    (proposed,) = (message for message in messages if isinstance(message, Proposed))
    assert proposed.is_whole(messages), "a run was gathered before all of it was settled"
    settled = combined(message for message in messages if isinstance(message, Settled))
    proposal, head = proposed.proposal, lake.head()
    publisher = Publisher(lake, run, proposal, proposal.plan.terms, settings, checks, settled)
    return Judged(publisher, None if head.run(run) else unless_purged(lake, lambda: publisher.decide(head), None))


def publish(judged: Judged) -> Run:
    run = again_if_purged(judged.publisher.lake, lambda: judged.publisher.publish(judged.verdict))
    _measure(run)
    return run


def _measure(run: Run) -> None:
    """Feeds dashboards. They may count a retried step twice, so the ledger's counts are the exact ones."""
    for name, count in (asdict(run.counts) | {f"runs_{run.status}": 1}).items():
        Metrics.counter(METRICS, name).inc(count)
    if run.lag is not None:
        Metrics.distribution(METRICS, "lag_ms").update(int(run.lag * 1000))
