"""Metadata, offset and group requests to the brokers, each with a deadline."""

import contextlib
import difflib
import io
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from functools import cached_property, partial
from typing import Any, TypeVar

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from tailrace.connectors import Backoff, OutageError, RetryableError, RetryPolicy, TailraceError
from tailrace.connectors.kafka.options import KafkaOptions
from tailrace.connectors.kafka.properties import Properties
from tailrace.connectors.kafka.topic import Topic, topic_id_of

AnswerT = TypeVar("AnswerT")
ClientT = TypeVar("ClientT")

_REQUEST_SECONDS = 15.0
# Long enough to try each address of a host, and for news of a new topic to reach every broker.
GRACE_SECONDS = 2.0
_STEP_SECONDS = 0.02
_RETRY = RetryPolicy(math.inf, first_pause=_STEP_SECONDS, longest_pause=0.25, quiet=True)
"""The pauses between tries. The time limit depends on the error."""
# The client aborts the process if a request to a group's coordinator times out, so we time it.
_NO_TIMEOUT_SECONDS = 3600.0
_EARLIEST, _LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION)
_NOT_ALLOWED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
)


class NotAllowedError(TailraceError):
    """An access rule of the brokers forbids a request."""


class NoTopicError(TailraceError):
    """The table's topic does not exist."""


class Cluster:
    """The brokers of one topic. Thread-safe."""

    def __init__(self, options: KafkaOptions, properties: Properties, *, creates: bool) -> None:
        """With `creates`, allow brokers time to create the topic on first use."""
        self.topic = options.topic
        self.timeout_seconds = options.timeout.total_seconds()
        self.servers = properties["bootstrap.servers"]
        self.properties = properties
        self.limit_seconds = min(self.timeout_seconds, _REQUEST_SECONDS)
        self._cancelled = threading.Event()
        self._client_errors: deque[KafkaError] = deque(maxlen=16)
        self._busy_at = 0.0
        self.missing_seconds = GRACE_SECONDS * (3 if creates else 1)
        creating = {"allow.auto.create.topics": creates}
        self._admin = self.client(AdminClient, creating, {"error_cb": self._client_errors.append})

    def client(
        self, kind: Callable[[Properties], ClientT], defaults: Properties, fixed: Properties
    ) -> ClientT:
        """Build a client. The user's properties override `defaults`, but not `fixed`."""
        quick = {"retry.backoff.ms": 20, "reconnect.backoff.max.ms": 1000}
        try:
            return kind(quick | defaults | self.properties | fixed)
        except KafkaException as refusal:
            reason = refusal.args[0].str()
            raise TailraceError(f"Bad settings for Kafka at {self.servers}: {reason}") from None

    def failure(self, action: str, error: KafkaError) -> TailraceError:
        kind: type[TailraceError] = OutageError
        if error.code() in _NOT_ALLOWED:
            kind = NotAllowedError
        # A connection that drops in the middle of a login has the same code as a wrong password.
        elif error.code() == KafkaError._AUTHENTICATION and "transport" not in error.str():
            kind = TailraceError
        return kind(f"Cannot {action} topic {self.topic} at {self.servers}: {error.str()}.")

    @contextlib.contextmanager
    def naming_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            raise self.failure(action, failure.args[0]) from None

    def partitions(self) -> range:
        return range(len(self._listing_of_topic().topics[self.topic].partitions))

    def describe(self) -> Topic:
        listing = self._listing_of_topic()
        partitions = range(len(listing.topics[self.topic].partitions))
        if not _names_controller(listing):
            return Topic(None, partitions)
        return Topic(topic_id_of(str(self._description().topic_id)), partitions)

    def earliest(self, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(partitions, _EARLIEST, committed=False)

    def latest(self, partitions: Iterable[int], *, committed: bool) -> dict[int, int]:
        """The partitions' end offsets. With `committed`, they stop at an open transaction."""
        return self._offsets(partitions, _LATEST, committed)

    def offsets_at(self, partitions: Iterable[int], millis: int) -> dict[int, int]:
        """The offset of the first record at or after a time, in each partition that has one."""
        return self._offsets(partitions, OffsetSpec.for_timestamp(millis), committed=False)

    def earliest_millis(self, partition: int) -> int | None:
        """The timestamp of a partition's first record, if it has one."""
        found = self._listed([partition], OffsetSpec.for_timestamp(0), committed=False)
        return found[partition].timestamp if found else None

    def group_offsets(self, group: str, partitions: Iterable[int]) -> dict[int, int]:
        """A group's committed offsets, once no open transaction could change them."""
        with contextlib.closing(self.group_client(group)) as consumer:
            return {n.partition: n.offset for n in self.committed(consumer, group, partitions)}

    def group_client(self, group: str) -> Consumer:
        """A consumer that never joins the group. The admin client can crash in reading offsets."""
        fixed = {
            "group.id": group,
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
        }
        consumer: Consumer = self.client(Consumer, {}, fixed)
        return consumer

    def committed(
        self, consumer: Consumer, group: str, partitions: Iterable[int]
    ) -> list[TopicPartition]:
        """A group's committed offsets with their metadata, read through its own client."""
        action = f"read the offsets of group {group} for"
        asked = [TopicPartition(self.topic, number) for number in partitions]

        def read(seconds: float) -> list[TopicPartition]:
            try:
                return consumer.committed(asked, seconds)
            except KafkaException as failure:
                event = consumer.poll(0)  # That the group is forbidden comes only as an event.
                if (error := (event and event.error()) or failure.args[0]).code() in _NOT_ALLOWED:
                    raise self.failure(action, error) from None
                raise

        def answered() -> list[TopicPartition]:
            found = self._in_slices(action, read)
            if error := next((each.error for each in found if each.error), None):
                raise KafkaException(error)
            return [each for each in found if each.offset >= 0]

        return self._retrying(action, answered)

    def delete_group(self, group: str) -> None:
        """Delete a consumer group, with no retry."""
        action, started = f"delete group {group} for", time.monotonic()
        with self.naming_errors(action):
            if not self._can_delete_groups:
                raise TailraceError(f"The brokers at {self.servers} cannot delete group {group}.")
            sent = self._admin.delete_consumer_groups([group], request_timeout=_NO_TIMEOUT_SECONDS)
            while wait(sent.values(), _STEP_SECONDS).not_done:
                self._give_up_if_due(action, started)
            sent[group].result()

    def groups(self) -> list[str]:
        """The names of the consumer groups that this login may see."""
        answers = self._ask(
            "list the groups for",
            lambda seconds: [self._admin.list_consumer_groups(request_timeout=seconds)],
            is_optional=True,
        )
        return [group.group_id for answer in answers for group in answer.valid]

    def rights(self) -> set[str] | None:
        """What this login may do with the topic, such as 'WRITE', if the brokers tell."""
        if not _names_controller(self._listing_of_topic()):
            return None
        allowed = self._description(include_authorized_operations=True).authorized_operations
        return {operation.name for operation in allowed} if allowed else None

    def would_create_topic(self) -> bool:
        """Whether a first write would create the topic, as far as this login can tell."""
        listing = self._listing()
        if not _names_controller(listing):
            return True
        trial = [NewTopic(self.topic)]
        try:
            with self.naming_errors("create"):
                sent = self._admin.create_topics(
                    trial, validate_only=True, request_timeout=self.limit_seconds
                )
                sent[self.topic].result()
        except RetryableError:
            pass  # Only a refusal of this login says anything of creation on first use.
        broker = ConfigResource(ResourceType.BROKER, str(next(iter(listing.brokers))))
        return (self._settings(broker) or {}).get("auto.create.topics.enable") != "false"

    def commit_offsets(self, group: str, offsets: Mapping[int, int]) -> None:
        given = [TopicPartition(self.topic, *pair) for pair in offsets.items()]
        self._ask(
            f"commit the offsets of group {group} for",
            lambda _: self._admin.alter_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(group, given)], request_timeout=_NO_TIMEOUT_SECONDS
            ).values(),
        )

    def topic_settings(self) -> dict[str, str] | None:
        """The topic's settings: empty if the broker has none, and None if they are not allowed."""
        if not _names_controller(self._listing_of_topic()):
            return {}
        return self._settings(ConfigResource(ResourceType.TOPIC, self.topic))

    def cancel(self) -> None:
        """Make the requests of other threads fail at once."""
        self._cancelled.set()

    def close(self) -> None:
        self._admin.__exit__(None, None, None)

    @cached_property
    def _can_delete_groups(self) -> bool:
        """Whether the brokers support DeleteGroups, which only the client's debug log tells.

        Sending that request to a broker that lacks it corrupts the client's memory.
        """
        log, lines = logging.Logger("features", logging.DEBUG), io.StringIO()
        log.addHandler(logging.StreamHandler(lines))
        fixed = {"debug": "feature", "log_level": 7, "logger": log}
        fixed["allow.auto.create.topics"] = False
        with self.client(AdminClient, {}, fixed) as admin:
            admin.list_topics(self.topic, self.limit_seconds)
            admin.poll(0)
        return "ApiKey DeleteGroups" in lines.getvalue()

    def _description(self, **wanted: bool) -> Any:
        names = TopicCollection([self.topic])
        describe = partial(self._admin.describe_topics, names, **wanted)
        [found] = self._ask("reach", lambda limit: describe(request_timeout=limit).values())
        return found

    def _settings(self, resource: ConfigResource) -> dict[str, str] | None:
        describe = partial(self._admin.describe_configs, [resource])
        try:
            answers = self._ask(
                "read the settings of",
                lambda limit: describe(request_timeout=limit).values(),
                is_optional=True,
            )
        except NotAllowedError:
            return None
        return {name: entry.value for entries in answers for name, entry in entries.items()}

    def _offsets(self, partitions: Iterable[int], spec: Any, committed: bool) -> dict[int, int]:
        return {n: found.offset for n, found in self._listed(partitions, spec, committed).items()}

    def _listed(self, partitions: Iterable[int], spec: Any, committed: bool) -> dict[int, Any]:
        asked = {TopicPartition(self.topic, number): spec for number in partitions}
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED

        def send(seconds: float) -> Iterable[Future[Any]]:
            sent = self._admin.list_offsets(asked, isolation_level=level, request_timeout=seconds)
            return [sent[partition] for partition in asked]

        answers = zip(asked, self._ask("list the offsets of", send) if asked else (), strict=True)
        return {each.partition: answer for each, answer in answers if answer.offset >= 0}

    def _ask(
        self,
        action: str,
        send: Callable[[float], Iterable[Future[Any]]],
        *,
        is_optional: bool = False,
    ) -> list[Any]:
        """Send a request, with retries. An optional one gives [] if the broker lacks it."""

        def answered() -> list[Any]:
            started, futures = time.monotonic(), list(send(self.limit_seconds + 1))
            while wait(futures, _STEP_SECONDS).not_done:
                self._give_up_if_due(action, started)
            try:
                answers = [future.result() for future in futures]
            except KafkaException as refusal:
                if is_optional and refusal.args[0].code() == KafkaError._UNSUPPORTED_FEATURE:
                    return []
                raise
            for answer in answers:
                for partition in getattr(answer, "topic_partitions", ()):
                    if partition.error:
                        raise KafkaException(partition.error)
            return answers

        return self._retrying(action, answered)

    def _retrying(self, action: str, attempt: Callable[[], AnswerT]) -> AnswerT:
        """Try until there is an answer without an error, or time is up."""
        self._admin.poll(0)
        started, backoff = time.monotonic(), Backoff(_RETRY)
        # The client reports an outage only once, but also reports a connection closed for idling.
        if started - self._busy_at > GRACE_SECONDS:
            self._client_errors.clear()
        while True:
            try:
                answer = attempt()
                self._client_errors.clear()
                return answer
            except KafkaException as refusal:
                error = refusal.args[0]
            finally:
                self._busy_at = time.monotonic()
            waited = time.monotonic() - started
            if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                if waited > self.missing_seconds:
                    raise NoTopicError(f"There is no topic {self.topic} at {self.servers}.")
            elif error.code() == KafkaError.UNKNOWN_MEMBER_ID:
                raise self.failure(action, KafkaError(error.code(), "other consumers are in it"))
            elif error.code() in _NOT_ALLOWED or waited > self.limit_seconds:
                raise self.failure(action, error)
            if self._cancelled.wait(backoff.pause_after(KafkaException(error))):
                raise self.failure(action, error)
            self._listing()  # Or the client keeps to the leaders that it last heard of.

    def _listing_of_topic(self) -> Any:
        def listed() -> Any:
            listing = self._listing()
            if error := listing.topics[self.topic].error:
                raise KafkaException(error)
            return listing

        try:
            return self._retrying("reach", listed)
        except NoTopicError as missing:
            raise NoTopicError(f"{missing}{self._nearest_topic()}") from None

    def _listing(self) -> Any:
        return self._in_slices("reach", partial(self._admin.list_topics, self.topic))

    def _in_slices(self, action: str, call: Callable[[float], AnswerT]) -> AnswerT:
        """Make a blocking call with timeouts that start short, to hear of a refusal soon."""
        started = time.monotonic()
        while True:
            try:
                return call(0.5 + (time.monotonic() - started) / 2)
            except KafkaException:
                self._give_up_if_due(action, started)
                self._cancelled.wait(_STEP_SECONDS)

    def _give_up_if_due(self, action: str, started: float) -> None:
        self._admin.poll(0)
        errors = list(self._client_errors)
        causes = [each for each in errors if each.code() != KafkaError._ALL_BROKERS_DOWN]
        silence = KafkaError(KafkaError._TIMED_OUT, "no answer in time")
        failure = self.failure(action, causes[-1] if causes else silence)
        limit = GRACE_SECONDS if len(causes) < len(errors) else self.limit_seconds
        is_late = time.monotonic() - started > limit
        if is_late or self._cancelled.is_set() or not isinstance(failure, RetryableError):
            raise failure

    def _nearest_topic(self) -> str:
        try:
            names = self._admin.list_topics(timeout=GRACE_SECONDS).topics
        except KafkaException:
            return ""
        nearest = difflib.get_close_matches(self.topic, list(names), n=1, cutoff=0.8)
        return f" Did you mean '{nearest[0]}'?" if nearest else ""


def _names_controller(listing: Any) -> bool:
    """Whether the metadata names a controller broker, which most admin requests need.

    Some stand-ins for Kafka name none.
    """
    return listing.controller_id in listing.brokers
