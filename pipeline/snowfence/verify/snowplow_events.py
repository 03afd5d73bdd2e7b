"""Snowplow's enriched TSV, copied to one temporary file from which any of its events can be read again."""

import codecs
import io
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import IO

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from snowfence.formats import CorruptArchive
from snowfence.formats.compression import read_chunks
from snowfence.formats.lines import Lines, as_collectors_write
from snowfence.ingest.listing import LogFile
from snowfence.lake.views import Connection
from snowfence.model.errors import UsageError
from snowfence.model.fields import BY_COLUMN, FIELDS, Kind

_BATCH_BYTES = 8 << 20
_HEADER = "\t".join(field.column for field in FIELDS[:4]).encode()
_TABS = csv.ParseOptions(delimiter="\t", quote_char=False)
_AS_TEXT = csv.ConvertOptions(
    column_types={field.column: pa.string() for field in FIELDS}, null_values=[""], strings_can_be_null=True
)
_SQL_TYPES = {
    **dict.fromkeys((Kind.INT, Kind.WIDTH, Kind.HEIGHT), "INTEGER"),
    **dict.fromkeys((Kind.DECIMAL, Kind.FLOAT), "DOUBLE"),
    Kind.BOOL: "BOOLEAN",
    Kind.TIME: "TIMESTAMPTZ",
}
_CASTS = {field.column: _SQL_TYPES[field.kind] for field in FIELDS if field.kind in _SQL_TYPES}


def _not_enriched(found: str) -> UsageError:
    return UsageError(f"These are not Snowplow's enriched events, 131 values to a line between tabs ({found}).")


def _lines_of(file: LogFile) -> Iterator[bytes]:
    """Yields the lines that hold events."""
    with file.open() as stream:
        magic = stream.read(256)
        stream.seek(0)
        try:
            chunks = filter(None, read_chunks(stream, magic))
            head = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
            # The last line may lack its ending.
            for line in Lines(chain(as_collectors_write(chain([head], chunks), head), [b"\n"])):
                if not isinstance(line, bytes):
                    raise _not_enriched(f"a line of {file.uri} is too long")
                if line.strip() and not line.startswith(_HEADER):
                    if (values := line.count(b"\t") + 1) != len(FIELDS):
                        raise _not_enriched(f"a line of {file.uri} has {values:,}")
                    yield line + b"\n"
        except CorruptArchive as damage:
            raise UsageError(f"{file.uri} cannot be read, since {damage.cause}.") from None


def _batches(lines: Iterator[bytes]) -> Iterator[list[bytes]]:
    batch, size = list[bytes](), 0
    for line in lines:
        batch.append(line)
        if (size := size + len(line)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _check(events: pa.Table) -> None:
    entities = pc.coalesce(*(events[field.column] for field in FIELDS if field.kind is Kind.JSON))
    if pc.any(pc.starts_with(entities, '"')).as_py():
        raise UsageError("These files have quoted values, as a spreadsheet saves them. Use those that Snowplow wrote.")
    if events["collector_tstamp"].null_count:
        raise UsageError("An event in Snowplow's files has no collector_tstamp, so it belongs to no day.")


class SnowplowEvents:
    """Holds the events, typed as the lake's are.

    Args:
        connection: It reads numbers and times, in more spellings than Arrow does.
        copy: An empty temporary file.
    """

    def __init__(self, connection: Connection, copy: IO[bytes]) -> None:
        self._connection, self._copy = connection, copy

    def take_in(self, files: Sequence[LogFile]) -> Iterator[pa.Table]:
        """Checks and copies the files. Yields their events, each with its `offset` in the copy."""
        for lines in _batches(chain.from_iterable(map(_lines_of, files))):
            _check(events := self._parse(lines))
            offsets = list(accumulate(map(len, lines[:-1]), initial=self._copy.tell()))
            self._copy.writelines(lines)
            yield events.append_column("offset", pa.array(offsets, pa.int64()))
        if not self._copy.tell():
            raise UsageError("Snowplow's files hold no events, so there is nothing to compare. Check the path.")

    def _line_at(self, offset: int) -> bytes:
        self._copy.seek(offset)
        return self._copy.readline()

    def read(self, index: pa.Table) -> pa.Table:
        """Returns the events at the offsets that `index` has."""
        return pa.concat_tables(map(self._parse, _batches(map(self._line_at, index["offset"].to_pylist()))))

    def _parse(self, lines: list[bytes]) -> pa.Table:
        data = b"".join(lines)
        one_block = csv.ReadOptions(column_names=list(BY_COLUMN), block_size=len(data), use_threads=False)
        try:
            events = csv.read_csv(io.BytesIO(data), one_block, _TABS, _AS_TEXT)
            casts = ", ".join(f"CAST({column} AS {kind}) AS {column}" for column, kind in _CASTS.items())
            typed = self._connection.from_arrow(events.select(list(_CASTS))).select(casts).to_arrow_table()
        except pa.ArrowInvalid:  # its own words would quote the line
            raise _not_enriched("a value is not UTF-8, or has a line break") from None
        except duckdb.ConversionException as error:
            raise _not_enriched(str(error).partition("\n")[0]) from None
        return pa.table({name: (typed if name in _CASTS else events)[name] for name in events.column_names})
