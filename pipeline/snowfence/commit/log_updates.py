"""What one run's reading of a log means for that log, as the ledger has it now.

Other jobs may have committed since the reading was planned: they may have loaded the same records or later ones, or
seen the file corrected. So everything here starts from the ledger's entry at the head, and never from the plan's.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from snowfence.ingest.listing import is_archive
from snowfence.ingest.plan import Job, Reading
from snowfence.ingest.reports import Read
from snowfence.lake.entries import Parked, Slice, Source
from snowfence.lake.ranges import DayRanges, Ranges, covers, from_on, union
from snowfence.lake.sources import Log


@dataclass(frozen=True)
class LogUpdate:
    """A reading that still has something to do with its log."""

    reading: Reading
    read: Read
    job: Job
    log: Log  # with what was learned of the file, and before any row is added
    taken: DayRanges  # the records whose rows it brings
    damage: str | None
    before: Source | None  # the ledger's entry without this reading

    def _rereads_same_bytes(self, day: str) -> bool:
        """Returns whether the day's rows came from the very bytes that this reading took whole.

        They may be other records now, under another format or a later release, so their numbers say nothing.
        """
        before, reading = self.before, self.reading
        if before is None or day in before.stale or self.job.kind != "backfill" or reading.skip:
            return False
        return (before.version, before.edition) == (reading.version, reading.edition)

    def _removes_unnumbered(self, day: str) -> bool:
        """Rows of an earlier edition, of a recovery or of format 1 go only if the day is read from its start."""
        return self.taken[day][0][0] == 0 or self.reading.corrects is not None

    def replaces_rows(self, day: str) -> bool:
        """A run only adds rows, unless the day's rows came from content that has since changed."""
        return self.job.kind == "backfill" or day in self.log.source.stale

    def replaces(self, day: str, piece: Slice) -> bool:
        """Returns whether the rows of a live slice give way. Rows of records beyond the reading never do."""
        if self._rereads_same_bytes(day):
            return True
        if piece.records and piece.edition == self.reading.edition:
            return covers(self.reading.taken(day, self.read.records), piece.records)
        return self._removes_unnumbered(day)

    def only_ending_changed(self, leaving: list[Slice]) -> bool:
        """Returns whether the log has merely grown since these rows were made, which completed its last records."""
        source = self.log.source
        is_same_edition = all(piece.edition == source.edition for piece in leaving if piece.records)
        return source.revision > 0 and is_same_edition and self.reading.corrects is None

    def rereads_same_records(self, day: str, leaving: list[Slice]) -> bool:
        """Returns whether each record behind the leaving rows has been read again, and so has a new outcome."""
        source = self.log.source
        # A record can move to another day when its format is corrected, and the window may not have that day.
        has_every_day = all(each in self.job.window for each in self.read.days)
        if has_every_day and self._rereads_same_bytes(day):
            return True
        return (
            (day not in source.stale or self.only_ending_changed(leaving))
            and (self.read.records >= source.records or self.reading.version == source.version)
            and (has_every_day or self.read.days.get(day, 0) >= sum(piece.counts.records for piece in leaving))
        )

    def published(self, run: str) -> Log:
        """Returns the log once the rows are live. Whoever had parked these records, they wait no longer."""
        log, source = self.log, self.log.source
        fresh = {day for day in self.taken if self.replaces_rows(day) and self._removes_unnumbered(day)}
        if self.reading.revision < source.revision:
            fresh -= set(source.stale)  # it ended before the records that changed, so their old rows are still live
        log = log.with_source(
            stale=tuple(day for day in source.stale if day not in fresh),
            ceded=tuple(day for day in source.ceded if day not in fresh),
        )
        log = log.with_loaded({day: union(source.loaded(day), ranges) for day, ranges in self.taken.items()})

        def read_now(_: Parked, day: str) -> Ranges:
            return self.reading.taken(day, max(self.read.records, 1)) if day in self.job.window else ()

        log = log.released(read_now)
        is_whole = not self.reading.skip
        return log.without_parks(lambda parked: parked.run == run or (is_whole and not parked.records))

    def held(self, run: str) -> Log:
        """Returns the log while the run is held. Only the records that it took are parked."""
        if not self.taken and not self.damage:
            return self.log
        damaged = self.reading.version if self.damage else None
        return self.log.with_park(Parked(run, tuple(sorted(self.taken)), damaged, self.taken, held=True))


def as_format_2(reading: Reading, read: Read, old: Log | None) -> Reading:
    """Converts a reading from a run that format 1 staged or rolled back, which read its file whole to replace older
    rows.
    """
    if read.fingerprint or not old or old.source.fingerprint or old.source.version == reading.version:
        return reading
    return replace(reading, edition=reading.version[-8:], corrects=old.source.edition)


def _ending_has_changed(read: Read, later: Source) -> bool:
    """Returns whether the last records of a reading turned out otherwise, when another job read on past them."""
    last = read.records - 1
    was_completed = read.cut and (last not in read.line_ends or read.line_ends[last] != later.line_ends.get(last))
    has_moved_day = any(later.days.get(day, 0) < records for day, records in read.days.items())
    return was_completed or (read.tail is not None and has_moved_day)


def is_overtaken(reading: Reading, read: Read, old: Source) -> bool:
    """Returns whether another job has seen the file with content that contradicts this reading."""
    if is_archive(reading.location):
        return False
    if old.edition != reading.edition:
        return old.edition != reading.corrects
    if old.revision > reading.revision and read.tail is not None:
        return True  # the half line that this reading took has been completed
    if not old.fingerprint or not read.fingerprint or old.version == reading.version or not old.records:
        return False
    if reading.is_new and read.records and old.fingerprint.first != read.fingerprint.first:
        return True  # the two jobs saw different logs under one name
    if old.records > read.records and old.named_format == reading.format:
        return _ending_has_changed(read, old)
    is_as_long = (old.records, old.revision, old.named_format) == (read.records, reading.revision, reading.format)
    return is_as_long and old.fingerprint != read.fingerprint


def new_damage(old: Log | None, reading: Reading, read: Read) -> str | None:
    """Returns what is wrong with an archive, unless a person has already published it as it is."""
    is_known = old and old.source.damage and old.source.version == reading.version
    return None if old and is_known and (old.source.done or not old.parks) else read.damage


def _describe(reading: Reading, read: Read) -> Source:
    return Source(
        version=reading.version,
        stamp=reading.stamp,
        date=reading.date,
        format=read.format,
        days=read.days,
        waiting=read.waiting,
        tail=read.tail,
        damage=read.damage,
        file=reading.file,
        named_format=reading.format,
        fingerprint=read.fingerprint,
        ends=read.ends,
        line_ends=read.line_ends,
        edition=reading.edition,
        revision=reading.revision,
    )


def _with_file_as_read(old: Log, reading: Reading, read: Read, promoting: bool) -> Log:
    """Returns the log with what the reading learned of its file, unless the ledger knows of a later state."""
    known, log = old.source, old
    if known.edition != reading.edition:
        log = log.corrected(reading.edition)
    elif known.revision < reading.revision:
        log = log.with_new_ending()
    elif read.records <= known.records and (
        promoting or (read.records < known.records and reading.version != known.version)
    ):
        return log
    if known.damage and known.version != reading.version:
        log = log.repaired()
    before = log.source
    source = replace(_describe(reading, read), stale=before.stale, ceded=before.ceded, revision=before.revision)
    loaded = {day: before.loaded(day) for day in before.done}
    # A day that no longer has a record may still have rows, as when a corrected format moves records to another day.
    emptied = loaded.keys() - read.days.keys()
    log = Log(log.name, replace(source, stale=tuple(sorted({*source.stale, *emptied}))), log.parks)
    log = log.with_loaded({day: ranges for day, ranges in loaded.items() if day not in emptied})
    return log.released(lambda _, __: from_on(max(read.records, 1)))


def update_of(old: Log | None, reading: Reading, read: Read, job: Job, *, promoting: bool) -> LogUpdate:
    """Returns what a reading brings to its log.

    Args:
        old: The log as the ledger has it now, or None if it has none.
        reading: What the run was to take from the file.
        read: What it found there.
        job: The run.
        promoting: Whether the run ended earlier, so that the file may have moved since.
    """
    if old:
        log = _with_file_as_read(old, reading, read, promoting)
    else:
        log = Log(reading.uri, _describe(reading, read), {})
    taken = {}
    for day in sorted({*read.days, *log.source.stale}):
        stop = read.ends.get(day, read.records) if day in read.days else 1
        ranges = reading.taken(day, stop) if day in job.window else ()
        # Another job may have loaded the same records meanwhile. Only a backfill does them again.
        if ranges and (job.kind == "backfill" or not covers(log.source.loaded(day), ranges)):
            taken[day] = ranges
    return LogUpdate(reading, read, job, log, taken, new_damage(old, reading, read), old.source if old else None)
