"""Snowfence: raw Snowplow collector logs in, every event accounted for.

    import snowfence

    settings = snowfence.load_settings()
    snowfence.run(settings)
    print(snowfence.sql(settings, "SELECT count(*) FROM events"))

Each name is imported when it is first used, so importing the package costs nothing. Beam is imported only by a job
that has something to read.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.1"

if TYPE_CHECKING:
    from snowfence.jobs import backfill as backfill
    from snowfence.jobs import forget as forget
    from snowfence.jobs import promote as promote
    from snowfence.jobs import recover as recover
    from snowfence.jobs import rollback as rollback
    from snowfence.jobs import run as run
    from snowfence.lake.entries import Run as Run
    from snowfence.maintenance.erasure.receipt import Receipt as Receipt
    from snowfence.model.days import Window as Window
    from snowfence.model.errors import Outage as Outage
    from snowfence.model.errors import SnowfenceError as SnowfenceError
    from snowfence.model.errors import UsageError as UsageError
    from snowfence.model.settings import Settings as Settings
    from snowfence.queries import audit as audit
    from snowfence.queries import sql as sql
    from snowfence.settings import load_settings as load_settings

# Each public name, and the module that has it.
_HOMES = {
    "load_settings": "settings",
    "run": "jobs",
    "backfill": "jobs",
    "recover": "jobs",
    "promote": "jobs",
    "rollback": "jobs",
    "forget": "jobs",
    "audit": "queries",
    "sql": "queries",
    "Settings": "model.settings",
    "Window": "model.days",
    "Run": "lake.entries",
    "Receipt": "maintenance.erasure.receipt",
    "SnowfenceError": "model.errors",
    "UsageError": "model.errors",
    "Outage": "model.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'snowfence' has no attribute {name!r}")
    return getattr(importlib.import_module(f"snowfence.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
