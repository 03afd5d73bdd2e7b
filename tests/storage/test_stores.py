"""One contract for folders and buckets."""

import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snowfence.model.errors import SnowfenceError
from snowfence.storage import open_store, read_uri

NOISE = random.Random(1).randbytes(1_500_000)


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path):
    return open_store(str(tmp_path / "store") if request.param == "folder" else request.getfixturevalue("bucket"))


@pytest.mark.parametrize("data", [b"", b"\r", b"a\r\n\r\n--b\n", NOISE], ids=["empty", "cr", "lines", "large"])
@pytest.mark.parametrize("name", ["a", "deep/er/größe #1?%2F+[x].gz"])
def test_what_is_put_is_read(store, name, data):
    store.put(name, data)
    with store.open(name) as file:
        assert file.read() == store.read(name) == read_uri(store.uri(name)) == data
    entry = store.stat(name)
    assert (entry.name, entry.size) == (name, len(data)) and abs(entry.modified - time.time()) < 60
    assert list(store.list()) == [entry]


def test_files_are_listed_by_the_start_of_their_names(store):
    for name in ("raw/03-01T09", "raw/03-01/a", "raw/03-02T09", "raw/x/03-01", "03-01"):
        store.put(name, b"")
    assert sorted(entry.name for entry in store.list_starting("raw/03-01")) == ["raw/03-01/a", "raw/03-01T09"]


def test_a_missing_file(store):
    store.put("folder/a", b"1")
    assert store.stat("b") is None and store.stat("folder") is None and list(store.list("other")) == []
    with pytest.raises(FileNotFoundError):
        store.read("b")
    with pytest.raises(FileNotFoundError), store.open("b"):
        pass
    store.delete("folder/a")
    store.delete("folder/a")
    assert store.stat("folder/a") is None


def test_a_prefix_is_a_whole_folder_name(store):
    for name in ("day/a", "day/sub/b", "days/c", "day.txt"):
        store.put(name, b"")
    for prefix in ("day", "day/"):
        assert sorted(entry.name for entry in store.list(prefix)) == ["day/a", "day/sub/b"]


def test_one_of_racing_creators_wins_even_with_equal_content(store):
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: store.create("commit", b"same"), range(8))) == [False] * 7 + [True]
    assert not store.create("commit", b"other") and store.read("commit") == b"same"


def test_seeking_reads_the_right_bytes(store):
    store.put("a", NOISE)
    chance = random.Random(2)
    with store.open("a") as file:
        for _ in range(25):
            start, length = chance.randrange(len(NOISE) + 9), chance.choice([0, 1, 70_000, 600_000])
            file.seek(start)
            assert file.read(length) == NOISE[start : start + length]
        assert file.seek(-3, 2) == len(NOISE) - 3 and file.read() == NOISE[-3:] and file.read() == b""


@pytest.mark.parametrize("seed", range(20))
def test_a_local_file_is_checked_against_its_version_however_it_is_read(tmp_path, seed):
    store, rng = open_store(str(tmp_path)), random.Random(seed)

    def read_about(file):
        for _ in range(rng.randrange(4)):
            start = file.seek(rng.choice([0, file.tell(), rng.randrange(len(NOISE))]))
            size = rng.choice([10, 100_000, len(NOISE)])
            assert file.read(size) == NOISE[start : start + size]

    store.put("a", NOISE)
    version = store.version(store.stat("a"))
    with store.open("a", version) as file:
        read_about(file)
    with pytest.raises(SnowfenceError, match="rewritten"), store.open("a", version) as file:
        read_about(file)
        with (tmp_path / "a").open("r+b") as changing:
            place = changing.seek(rng.randrange(len(NOISE)))
            changing.write(bytes([NOISE[place] ^ 1]))
        file.seek(0)
        file.read()


def test_a_version_gives_its_content_or_an_error(store):
    store.put("a", b"first")
    listed = store.stat("a")
    version = store.version(listed)
    with store.open("a", version) as file:
        assert file.read() == b"first"
    store.put("a", b"other")
    assert store.stat("a").stamp != listed.stamp
    with pytest.raises(SnowfenceError, match="rewritten"), store.open("a", version) as file:
        file.read()


def test_a_writer_leaves_all_or_nothing(store):
    with pytest.raises(KeyError), store.writer("a") as file:
        file.write(b"half")
        raise KeyError
    assert list(store.list()) == []
    with store.writer("a") as file:
        for _ in range(12):  # past the size of one upload request
            file.write(NOISE)
    assert store.read("a") == NOISE * 12


def test_a_pickled_store_is_the_same_store(store):
    store.put("a", b"1")
    assert pickle.loads(pickle.dumps(store)).read("a") == b"1"


def test_duckdb_reads_by_uri(store):
    for number in range(3):
        with store.writer(f"{number}.parquet") as file:
            pq.write_table(pa.table({"n": [number, 10]}), file)
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    store.attach(connection)
    store.attach(connection)
    uris = [store.uri(f"{number}.parquet") for number in range(3)]
    rows = connection.execute("SELECT filename, sum(n) FROM read_parquet(?) GROUP BY 1 ORDER BY 1", [uris]).fetchall()
    assert rows == list(zip(uris, [10, 11, 12], strict=True))
