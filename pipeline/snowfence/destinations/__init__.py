"""The places that follow the ledger: BigQuery, an Iceberg table and a Pub/Sub topic.

A destination shows one commit of the lake, and moves forward by the rows that differ between that commit and the
latest. The lake never waits for it, so after an outage one move catches up.

    base.py         What a destination must do
    feeds.py        The sets of rows that a destination can follow, such as events and failures
    differences.py  Which rows come and go between two commits
    load_files.py   Those rows as Parquet files, which all destinations at the same commit share
    following.py    Checking that a destination follows this lake
    unnamed.py      Noticing a destination that the settings leave out
    update.py       Bringing every destination up to date

To add a destination, subclass `Destination` and add it to `configured`.
"""

from msgspec.structs import replace

from snowfence.destinations.base import Destination
from snowfence.destinations.bigquery import BigQueryDestination
from snowfence.destinations.iceberg import IcebergDestination
from snowfence.model.settings import Settings


def configured(settings: Settings) -> list[Destination]:
    """Returns the destinations that the settings name. It makes no request, and imports no client library."""
    found: list[Destination] = []
    if settings.bigquery:
        found.append(BigQueryDestination(settings))
    if settings.iceberg or settings.iceberg_table:
        found.append(IcebergDestination(settings))
    if settings.topic:
        from snowfence.destinations.topic import TopicDestination

        found.append(TopicDestination(settings.topic))
    return found


def tables_and_topic(settings: Settings) -> tuple[Settings, Settings]:
    """Returns settings that name only the tables, and settings that name only the topic.

    A stream moves its tables at a pace that suits them, and the topic waits neither for that nor for their outages.
    """
    no_tables = replace(settings, bigquery=None, iceberg=None, iceberg_table=None, iceberg_config=None)
    return replace(settings, topic=None), no_tables
