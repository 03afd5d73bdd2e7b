"""The keys of the ledger. Each commit is one sorted map, and this is the only module that spells its keys.

Keys that start alike lie together, so one scan finds a family, such as the parts of one day.
Changing a key changes the lake's format.
"""

from bisect import bisect_left

from snowfence.model.days import DAY_MS

# Families of keys.
TIMED_PARTS = "part/"
UNTIMED_PARTS = "untimed/"  # parts whose records have no time of their own
PARTS = (TIMED_PARTS, UNTIMED_PARTS)
SOURCES = "source/"
FILES = "file/"  # the source that a file holds, where that is not the source of the same name
FIRST_RECORDS = "content/"  # the sources by their first record
PARKS = "park/"  # what each run has parked of each source
PARKING_RUNS = "parking/"  # how many sources each such run has parked
PARKED_SOURCES = "parked/"  # what format 1 parked. An entry moves to PARKS when its source next changes
RUN_ENTRIES = "run/"
RUN_ORDER = "order/"  # the runs by the commit that first recorded them. Format 1 runs have no such key
CHANGE_LOG = "change/"  # how many events each commit added and removed
OWNERS = "owner/"  # the only job that may commit a run which was taken over or given up
PINS = "pins/"  # the file into which `gc` has packed a run's pins and configuration
PROPOSALS = "proposal/"
ADOPTIONS = "adopt/"  # days on which other loaders' rows in BigQuery were replaced
REPLACEMENTS = "replaced/"  # files that were rewritten for good
SHEET_ENTRIES = "sheet/"
SUBMISSIONS = f"{SHEET_ENTRIES}id/"
SHEET_TABLES = "table/"

# Keys of which a lake has one.
COLUMNS_KEY = "columns"
EXPIRED_RETRIES_KEY = "expired-retries"  # events of the first day that is kept, whose first copies have expired
FORGOTTEN_KEY = "forgotten"
HORIZON_KEY = "horizon"
PURGED_KEY = "purged"  # commits before this one name files that have been replaced and deleted
PROTECTIONS_KEY = "protections"  # a format 1 lake has none
RETENTION_KEY = "retention"
TABLE_LIMITS_KEY = "fit"


def day_of_parts(day: str, *, timed: bool = True) -> str:
    """Returns the prefix that the keys of one day's parts share."""
    return f"{TIMED_PARTS if timed else UNTIMED_PARTS}{day}/"


REACHES = tuple(16_000 * 4**level for level in range(8))  # in ms. One more level takes any greater reach
FORMAT_1_PARTS = "", "}"  # within a day, the bounds of the keys that are only a file's name


def part_key(day: str, file: str, *, timed: bool, last: int, reach: int | None) -> str:
    """Returns a part's key. Within a day, parts sort by their level of reach and then by their last time.

    Args:
        day: The part's day.
        file: Its file.
        timed: Whether its records have times of their own.
        last: The time of its last row, in ms.
        reach: How far from that time its rows and their anchors lie, in ms. It is None for a part of format 1.
    """
    place = _place(bisect_left(REACHES, reach), last) if timed and reach is not None else ""
    return day_of_parts(day, timed=timed) + place + file.rpartition("/")[2]


def parts_ending(level: int, times: tuple[int, int]) -> tuple[str, str]:
    """Returns the bounds, within a day, of the keys of one level whose parts end during `times`."""
    return _place(level, times[0]), _place(level, times[1])


def _place(level: int, time: int) -> str:
    return f"~{level}/{time % DAY_MS:08}/"


def source_key(uri: str) -> str:
    return SOURCES + uri


def file_key(uri: str) -> str:
    return FILES + uri


def sources_starting_with(first: str) -> str:
    """Returns the prefix of the keys that end in the name of each source with this first record."""
    return f"{FIRST_RECORDS}{first}/"


def parks_of(source: str) -> str:
    """Returns the prefix of the keys that end in the id of each run that has parked some of a source."""
    return f"{PARKS}{source}\n"


def park_key(source: str, run: str) -> str:
    return parks_of(source) + run


def split_park_key(rest: str) -> tuple[str, str]:
    """Returns the source and the run in what follows PARKS in a key."""
    source, _, run = rest.rpartition("\n")
    return source, run


def parking_key(run: str) -> str:
    return PARKING_RUNS + run


def parked_key(uri: str) -> str:
    return PARKED_SOURCES + uri


def run_key(run: str) -> str:
    return RUN_ENTRIES + run


def order_key(commit: int, run: str) -> str:
    return f"{RUN_ORDER}{commit:012}/{run}"


def change_key(commit: int) -> str:
    return f"{CHANGE_LOG}{commit:012}"


def owner_key(run: str) -> str:
    return OWNERS + run


def pins_key(run: str) -> str:
    return PINS + run


def proposal_key(run: str) -> str:
    return PROPOSALS + run


def replacement_key(file: str) -> str:
    return REPLACEMENTS + file


def submission_key(submission: str) -> str:
    return SUBMISSIONS + submission


def submissions_of(table: str, digest: str = "") -> str:
    """Returns the prefix of the keys that list a table's submissions, or only those with one content."""
    return f"{SHEET_ENTRIES}table/{table}/{digest}"


def sheet_table_key(table: str) -> str:
    return SHEET_TABLES + table
