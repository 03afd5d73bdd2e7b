"""Follows a subscription: it receives messages, archives them in the lake, and only then acknowledges them.

Beam's local Pub/Sub source acknowledges before it processes, and would lose messages in a crash. Here Google's client
keeps a streaming pull open, bounds what is outstanding, and extends each message's lease until it is archived.

That client retries an outage in silence, and a quiet stream does not prove that a subscription is empty. So while
nothing arrives, single pulls ask as well. They show an outage, and several empty ones in a row show idleness.
"""

import os
import queue
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from snowfence.formats.avro import Message
from snowfence.ingest import archive
from snowfence.ingest.listing import LogFile
from snowfence.jobs.stream.chores import Chore, Log
from snowfence.lake.ledger import Lake, Snapshot
from snowfence.model.errors import Outage, UsageError
from snowfence.model.settings import Settings
from snowfence.remote import google
from snowfence.remote.concurrency import concurrently

# isort: split
import grpc
from google.api_core import exceptions
from google.api_core.grpc_helpers import wrap_errors
from google.cloud.pubsub_v1 import SubscriberClient
from google.cloud.pubsub_v1.subscriber.scheduler import Scheduler
from google.cloud.pubsub_v1.types import FlowControl
from google.pubsub_v1 import PullRequest
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

HOLD_SECONDS = 4.0  # how long an archive is filled
QUIET_SECONDS = 2.0  # without a message, after which a single pull asks
EMPTY_REPLIES = 4  # in a row, after which the subscription counts as empty
LEASE_SECONDS = 10  # the shortest that Pub/Sub allows, so that what a killed stream held comes back soon
REDELIVERY_SECONDS = LEASE_SECONDS + 2.0
BACKLOG_BYTES = 128 << 20  # of unpublished archives, past which messages are left in Pub/Sub
# Until it is archived, a message is in memory several times over, beside the batch that is being processed.
ARCHIVE_BYTES, ARCHIVE_MESSAGES = 8 << 20, 10_000
FLOW = FlowControl(
    max_bytes=2 * ARCHIVE_BYTES,  # one archive fills while the last is written
    max_messages=2 * ARCHIVE_MESSAGES,
    max_duration_per_lease_extension=LEASE_SECONDS,
)
_ACKS = 1000  # a request may hold 512 kB
_EMULATOR = "PUBSUB_EMULATOR_HOST"


def _client() -> SubscriberClient:
    if host := os.environ.get(_EMULATOR):
        # The client's own channel to an emulator refuses a reply of over 4 MB.
        channel = grpc.insecure_channel(host, [("grpc.max_receive_message_length", -1)])
        return SubscriberClient(transport=SubscriberGrpcTransport(channel=channel))
    return SubscriberClient(credentials=google.credentials(_EMULATOR))


class _AtOnce(Scheduler):
    """Calls back on the client's own thread. A pool would cost more than the callback, which only queues a message."""

    def __init__(self) -> None:
        self._requests: queue.Queue[Any] = queue.Queue()

    @property
    def queue(self) -> Any:
        return self._requests

    def schedule(self, callback: Callable[..., Any], *args: Any, **keywords: Any) -> None:
        callback(*args, **keywords)

    def shutdown(self, await_msg_callbacks: bool = False) -> list[Any]:
        return []


class Subscription:
    remote = False

    def __init__(self, name: str, settings: Settings, log: Log) -> None:
        self.name, self._settings, self._log, self._client = name, settings, log, _client()
        self._chore: Chore | None = None
        self._arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()  # from the client's thread
        self._messages: list[Message] = []  # not yet archived
        self._acks: list[str] = []  # not yet sent
        self._leased: list[Any] = []  # the client extends their leases until they are dropped
        self._empty_replies, self._redelivered_by, self._backlog = 0, float("inf"), 0
        self.idle = False
        self.trouble: str | None = None

    def _doing(self, verb: str) -> AbstractContextManager[None]:
        return google.explained(f"{verb} {self.name}", "roles/pubsub.subscriber on the subscription")

    @contextmanager
    def _pulling(self) -> Iterator[None]:
        with self._doing("pull from"):
            try:
                yield
            except (exceptions.NotFound, exceptions.InvalidArgument):
                raise UsageError(
                    f"There is no subscription {self.name}.", "Check the name with: gcloud pubsub subscriptions list"
                ) from None
            except (exceptions.Aborted, exceptions.Cancelled) as error:
                raise Outage(f"Could not pull from {self.name}: {google.error_text(error)}.") from None

    def _ask(self) -> None:
        """Makes one single pull that Pub/Sub must answer at once, so that silence means an outage."""
        with self._pulling():
            request = PullRequest(subscription=self.name, max_messages=_ACKS, return_immediately=True)
            # The client's own `pull` would warn about `return_immediately` each time.
            reply: Any = wrap_errors(self._client.transport.pull)(request, timeout=10)
        for received in type(reply).pb(reply).received_messages:
            message = received.message
            self._messages.append(Message(message.data, message.message_id, message.publish_time.ToMilliseconds()))
            self._acks.append(received.ack_id)
        self._empty_replies = 0 if self._messages else self._empty_replies + 1
        self.trouble = None

    def _take(self, seconds: float) -> int:
        """Takes one message of the streaming pull if it comes in time. Returns its weight, or 0."""
        try:
            leased = self._arrived.get(timeout=seconds)
        except queue.Empty:
            return 0
        self._empty_replies = 0
        self._messages.append(
            Message(leased.data, leased.message_id, round(leased.publish_time.timestamp() * 1e6) // 1000)
        )
        self._acks.append(leased.ack_id)
        self._leased.append(leased)
        return archive.weight(self._messages[-1])

    def _fill(self, chore: Chore) -> None:
        """Gathers messages until an archive is full or due, or until it has been quiet for a while."""
        until, size = time.monotonic() + QUIET_SECONDS, 0
        while time.monotonic() < until and not chore.closing.is_set():
            weight = self._take(0.1)
            if weight and not size:
                until = time.monotonic() + HOLD_SECONDS
            size += weight
            if size >= ARCHIVE_BYTES or len(self._messages) >= ARCHIVE_MESSAGES:
                return

    def _acknowledge(self, ids: list[str]) -> None:
        # An acknowledgement that comes too late is refused. Its message comes again, and counts as a duplicate.
        with self._doing("acknowledge to"), suppress(exceptions.InvalidArgument, exceptions.FailedPrecondition):
            self._client.acknowledge(subscription=self.name, ack_ids=ids, retry=None, timeout=30)

    def _keep(self) -> None:
        """Archives what has been gathered, and then acknowledges it. After a failure it can be called again."""
        if self._messages:
            archive.store_archive(self._lake, self._settings, self._messages)
            self._messages = []
        list(concurrently(self._acknowledge, [self._acks[at : at + _ACKS] for at in range(0, len(self._acks), _ACKS)]))
        for leased in self._leased:
            leased.drop()
        self._acks, self._leased = [], []

    @contextmanager
    def _streaming(self) -> Iterator[Any]:
        """Keeps a streaming pull open. What has arrived when it closes is gathered for the next archive."""
        pull = self._client.subscribe(self.name, self._arrived.put, FLOW, _AtOnce())
        try:
            yield pull
        finally:
            pull.cancel()
            pull.exception()  # waits for the client's threads
            while self._take(0):
                pass

    def _receive(self) -> None:
        """Runs until the stream closes. After an error the chore calls it again, which opens a new streaming pull."""
        chore, self._empty_replies = self._chore, 0
        assert chore
        while not chore.closing.is_set():
            self._keep()  # first, since a failure may have left messages here
            if self._backlog > BACKLOG_BYTES:
                chore.closing.wait(0.1)
                continue
            self._ask()
            self._keep()
            self._redelivered_by = time.monotonic() + REDELIVERY_SECONDS
            with self._streaming() as pull:
                while not chore.closing.is_set() and self._backlog <= BACKLOG_BYTES:
                    if pull.done():
                        with self._pulling():
                            raise pull.exception() or exceptions.Cancelled("the streaming pull ended")
                    self._fill(chore)
                    if not self._messages and not chore.closing.is_set():
                        self._ask()
                    self._keep()
            self._empty_replies = 0

    def start(self, lake: Lake) -> None:
        def log(text: str) -> None:
            self.trouble, self._empty_replies = text, 0
            self._log(text)

        self._lake, self._chore = lake, Chore(self._receive, log)
        self._chore.ask()

    def close(self) -> None:
        """Stops pulling, and archives what was pulled."""
        if chore := self._chore:
            chore.close()
            self._chore = None
            self._keep()

    def look(self, head: Snapshot, thorough: bool) -> list[LogFile]:
        if self._chore:
            self._chore.check()
        # Idleness is judged first, so that no archive can come between it and the listing.
        self.idle = self._empty_replies >= EMPTY_REPLIES and time.monotonic() > self._redelivered_by
        files = archive.unpublished(head, archive.marked(head.lake))
        self._backlog = sum(file.entry.size for file in files)
        return files

    def done(self, head: Snapshot, files: Iterable[LogFile]) -> None:
        archive.unpublished(head, [file.entry.name.rpartition("/")[2] for file in files])

    def again(self) -> None:
        """Every look is made afresh."""
