"""The functions of the Python API that only read the lake: `sql` and `audit`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import duckdb
import msgspec

from snowfence.commands import public
from snowfence.lake import views
from snowfence.lake.ledger import Lake
from snowfence.model.arguments import as_window
from snowfence.model.days import ALL_TIME, Window
from snowfence.model.errors import SnowfenceError, UsageError
from snowfence.model.settings import Settings
from snowfence.sheets.tables import add_views

if TYPE_CHECKING:
    import pyarrow as pa

    from snowfence.verify.audit import DayAudit


@public
def sql(
    settings: Settings,
    query: str,
    parameters: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    window: Window = ALL_TIME,
    run: str | None = None,
    raw: bool = False,
) -> "pa.Table":
    """Runs a DuckDB query over the views of `snowfence sql`, and returns all of its rows.

    Args:
        settings: What `load_settings` returns.
        query: The SQL.
        parameters: The values of each `?` as a list, or of each `$name` as a dict.
        window: The days that the views hold. A narrow one opens fewer files.
        run: The id of a staged or held run, to query the lake as it would be with that run published.
        raw: Show the personal data in failures and fixes, which is otherwise hidden.
    """
    import pyarrow as pa  # the command line prints its rows without it

    with connection_for(settings, query, window=as_window(window), run=run, raw=raw) as connection:
        rows = connection.sql(query, params=parameters)
        return pa.table({}) if rows is None else rows.to_arrow_table()  # a statement such as COPY has no rows


@contextmanager
def connection_for(
    settings: Settings, query: str, *, window: Window, run: str | None, raw: bool
) -> Iterator[views.Connection]:
    """Yields a connection that has the views which `query` needs, and explains the errors of running it."""
    snapshot = Lake.open(settings.lake).head()
    if run:
        from snowfence.commit.preview import around

        _, snapshot = around(settings, snapshot, run)
    try:
        with (
            views.naming_damage(),
            views.connect(snapshot, window, raw=raw, query=query) as connection,
        ):
            add_views(connection, snapshot, query)
            if not connection.extract_statements(query):
                raise UsageError("The query is empty. Try `snowfence sql 'select count(*) from events'`.")
            yield connection
    except duckdb.IOException as error:
        raise SnowfenceError(str(error)) from None
    except duckdb.Error as error:
        raise UsageError(
            f"{error}\nThe views are events, incomplete_events, failures, fixes, runs and changes; "
            "`describe events` lists columns."
        ) from None


class Audit(msgspec.Struct, frozen=True):
    """What `audit` counted on each day. It is true only if everything agrees, so it can be asserted."""

    days: list["DayAudit"]

    @property
    def problems(self) -> list[str]:
        return [f"{day.day}: {problem}" for day in self.days for problem in day.problems]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


@public
def audit(settings: Settings, *, window: Window = ALL_TIME, allow_expired: bool = False) -> Audit:
    """Recounts the raw logs, the lake's files, the ledger and the destinations. A difference is not an exception.

    Args:
        settings: What `load_settings` returns.
        window: The days to recount. The default is all time.
        allow_expired: Do not count a raw log that is gone as a problem.
    """
    from snowfence.verify.audit import audit as recount  # a query should not wait for these imports

    window = as_window(window)
    return Audit(list(recount(Lake.open(settings.lake).head(), settings, window, allow_expired=allow_expired)))
