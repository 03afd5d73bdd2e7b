"""A part's filter never rules out a value that the part holds, and rules out nearly all others."""

import uuid
from itertools import pairwise
from random import Random
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snowfence.lake.checksums import BLOCK_BYTES, CheckedFile, Unreadable
from snowfence.lake.id_filters import IdSearch, verify_filter
from snowfence.lake.rows import read_columns, rows_equal_to
from snowfence.lake.writing import parquet_writer, write_parquet
from snowfence.storage import open_store

IDS = {
    "random": lambda number: str(uuid.UUID(int=Random(number).getrandbits(128))),
    "counted": lambda number: str(uuid.UUID(int=number)),
    "any text": lambda number: f"{number}{'é' * (number % 50)}",
}


def rows(numbers, make_id=IDS["random"]):
    ids = pa.array([make_id(number) if number % 7 else None for number in numbers], pa.string())
    return pa.table({"event_key": pa.array([f"{number:032x}" for number in numbers], pa.string()), "event_id": ids})


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path))


def write_groups(store, table, bounds):
    with store.writer("a") as file, parquet_writer(file, table.schema) as writer:
        for start, stop in pairwise(bounds):
            writer.write_table(table[start:stop])
    return part_of(table)


def part_of(table):
    return SimpleNamespace(file="a", rows=len(table))


@pytest.mark.parametrize("make_id", IDS.values(), ids=IDS)
def test_a_filter_keeps_the_rows_that_hold_a_value_and_little_else(store, make_id, monkeypatch):
    monkeypatch.setattr("snowfence.lake.id_filters._LEAST_ROWS", 100)
    table = rows(range(400), make_id)
    part = write_groups(store, table, [0, 1, 1, 150, 200, 300, 400])
    stretches = [range(150), range(150, 300), range(300, 400)]  # small groups share one

    def searches(table):
        values = [(number, value) for column in table.columns for number, value in enumerate(column.to_pylist())]
        return [(number, IdSearch(store, value).likely_rows(part)) for number, value in values if value]

    held, absent = searches(table), searches(rows(range(400, 800), make_id))
    assert pq.read_table(store.uri("a")).equals(table)
    assert all(any(number in stretch and stretch in likely for stretch in stretches) for number, likely in held)
    assert sum(len(likely) - 1 for _, likely in held) < 0.02 * 2 * len(held)
    assert sum(len(likely) for _, likely in absent) < 0.02 * 3 * len(absent)


def test_a_search_finds_every_row_with_an_id_in_whichever_groups_they_lie(store):
    sharing = [1, 4999, 5001, 5020, 19_998]
    table = rows(range(20_000), lambda number: "shared" if number in sharing else str(number))
    part = write_groups(store, table, [0, 5000, 5010, 10_000, 15_000, 20_000])

    def found(among):
        return list(rows_equal_to(store, part, "event_id", "shared", among, ["event_key"]))

    expected = [(number, {"event_key": f"{number:032x}"}) for number in sharing]
    assert found(IdSearch(store, "shared").likely_rows(part)) == expected
    assert found([range(5000, 10_000)]) == expected[2:4]


def test_a_file_of_format_1_may_hold_anything(store):
    pq.write_table(table := rows(range(3)), store.uri("a"))
    assert IdSearch(store, "absent").likely_rows(part_of(table)) == [range(3)]
    verify_filter(store, "a")


def test_a_damaged_filter_is_refused(store):
    write_parquet(store, "a", table := rows(range(80_000), IDS["counted"]))
    with store.open("a") as file:
        end = CheckedFile(file, "a").sealed_bytes
    data = store.read("a")
    start = (end // BLOCK_BYTES - 3) * BLOCK_BYTES  # Arrow reads the last blocks with the footer
    store.put("a", data[:start] + bytes(BLOCK_BYTES) + data[start + BLOCK_BYTES :])
    assert read_columns(store, "a").equals(table)  # so only the filter is damaged
    with pytest.raises(Unreadable):
        verify_filter(store, "a")
    with pytest.raises(Unreadable):
        assert all(IdSearch(store, key).likely_rows(part_of(table)) for key in table["event_key"][:100].to_pylist())
