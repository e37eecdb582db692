"""Questions to the brokers about one topic. Each has a deadline, and errors that name them."""

import contextlib
import difflib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType

from tailrace.connectors import RetryableError, TailraceError
from tailrace.connectors.kafka.options import KafkaOptions
from tailrace.connectors.kafka.properties import Properties

ClientT = TypeVar("ClientT")

_REQUEST_SECONDS = 15.0
# Long enough to try each address of a host, and for news of a new topic to reach every broker.
_GRACE_SECONDS = 2.0
_STEP_SECONDS = 0.02
_NOT_ALLOWED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
)


class NotAllowedError(TailraceError):
    """An access rule forbids it."""


class NoTopicError(TailraceError):
    pass


class Topic(NamedTuple):
    id: str
    """A topic that is deleted and created again has another."""
    partitions: range


class Cluster:
    """Any thread may ask."""

    def __init__(self, options: KafkaOptions, properties: Properties, *, creates: bool) -> None:
        """With `creates`, brokers that make a topic on first use are given the chance."""
        self.topic = options.topic
        self.timeout_seconds = options.timeout.total_seconds()
        self.servers = properties["bootstrap.servers"]
        self._properties = properties
        self._patience = min(self.timeout_seconds, _REQUEST_SECONDS)
        self._cancelled = threading.Event()
        self._troubles: deque[KafkaError] = deque(maxlen=16)
        self._missing_seconds = _GRACE_SECONDS * (3 if creates else 1)
        creating = {"allow.auto.create.topics": creates}
        self._admin = self.client(AdminClient, creating, {"error_cb": self._troubles.append})

    def client(
        self, kind: Callable[[Properties], ClientT], defaults: Properties, fixed: Properties
    ) -> ClientT:
        """The user's properties may replace the defaults."""
        quick = {"retry.backoff.ms": 20, "reconnect.backoff.max.ms": 1000}
        try:
            return kind(quick | defaults | self._properties | fixed)
        except KafkaException as refusal:
            reason = refusal.args[0].str()
            raise TailraceError(f"Bad settings for Kafka at {self.servers}: {reason}") from None

    def failure(self, action: str, error: KafkaError) -> TailraceError:
        kind: type[TailraceError] = RetryableError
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

    def describe(self) -> Topic:
        names = TopicCollection([self.topic])

        def send(seconds: float) -> Iterable[Future[Any]]:
            return self._admin.describe_topics(names, request_timeout=seconds).values()

        try:
            [found] = self._ask("reach", send)
        except NoTopicError as missing:
            raise NoTopicError(f"{missing}{self._nearest_topic()}") from None
        return Topic(str(found.topic_id), range(len(found.partitions)))

    def earliest(self, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(partitions, OffsetSpec.earliest(), committed=False)

    def latest(self, partitions: Iterable[int], *, committed: bool) -> dict[int, int]:
        """With `committed`, they stop at the first open transaction."""
        return self._offsets(partitions, OffsetSpec.latest(), committed)

    def offsets_at(self, partitions: Iterable[int], millis: int) -> dict[int, int]:
        """Of the first record at or after that time, in the partitions that have one."""
        return self._offsets(partitions, OffsetSpec.for_timestamp(millis), committed=False)

    def group_offsets(self, group: str, partitions: Iterable[int]) -> dict[int, int]:
        """Those that the group has, once no open transaction could change them."""
        asked = [TopicPartition(self.topic, number) for number in partitions]
        [answer] = self._ask(
            f"read the offsets of group {group} for",
            lambda seconds: self._admin.list_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(group, asked)],
                require_stable=True,
                request_timeout=seconds,
            ).values(),
        )
        return {each.partition: each.offset for each in answer.topic_partitions if each.offset >= 0}

    def commit_offsets(self, group: str, offsets: Mapping[int, int]) -> None:
        given = [TopicPartition(self.topic, *pair) for pair in offsets.items()]
        self._ask(
            f"commit the offsets of group {group} for",
            lambda seconds: self._admin.alter_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(group, given)], request_timeout=seconds
            ).values(),
        )

    def topic_settings(self) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, self.topic)
        [entries] = self._ask(
            "read the settings of",
            lambda limit: self._admin.describe_configs([resource], request_timeout=limit).values(),
        )
        return {name: entry.value for name, entry in entries.items()}

    def cancel(self) -> None:
        """Make the questions of other threads fail at once."""
        self._cancelled.set()

    def close(self) -> None:
        self._admin.__exit__(None, None, None)

    def _offsets(self, partitions: Iterable[int], spec: Any, committed: bool) -> dict[int, int]:
        asked = {TopicPartition(self.topic, number): spec for number in partitions}
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED

        def send(seconds: float) -> Iterable[Future[Any]]:
            sent = self._admin.list_offsets(asked, isolation_level=level, request_timeout=seconds)
            return [sent[partition] for partition in asked]

        answers = zip(asked, self._ask("list the offsets of", send) if asked else (), strict=True)
        return {each.partition: answer.offset for each, answer in answers if answer.offset >= 0}

    def _ask(self, action: str, send: Callable[[float], Iterable[Future[Any]]]) -> list[Any]:
        """Send a request until it is answered without an error, or time is up."""
        self._admin.poll(0)
        self._troubles.clear()
        started = time.monotonic()
        while True:
            try:
                return self._answers(action, list(send(self._patience)), started)
            except KafkaException as refusal:
                error = refusal.args[0]
            waited = time.monotonic() - started
            if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                if waited > self._missing_seconds:
                    raise NoTopicError(f"There is no topic {self.topic} at {self.servers}.")
            elif error.code() == KafkaError.UNKNOWN_MEMBER_ID:
                raise self.failure(action, KafkaError(error.code(), "other consumers are in it"))
            elif error.code() in _NOT_ALLOWED or waited > self._patience:
                raise self.failure(action, error)
            if self._cancelled.wait(max(_STEP_SECONDS, waited / 10)):
                raise self.failure(action, error)
            with contextlib.suppress(KafkaException):  # Or the client keeps to what it last heard.
                self._admin.list_topics(self.topic, _GRACE_SECONDS)

    def _answers(self, action: str, futures: list[Future[Any]], started: float) -> list[Any]:
        while wait(futures, _STEP_SECONDS).not_done:
            self._admin.poll(0)
            troubles, waited = list(self._troubles), time.monotonic() - started
            causes = [each for each in troubles if each.code() != KafkaError._ALL_BROKERS_DOWN]
            silence = KafkaError(KafkaError._TIMED_OUT, f"no answer in {waited:.0f} seconds")
            failure = self.failure(action, causes[-1] if causes else silence)
            all_down = len(causes) < len(troubles)
            if (
                waited > (_GRACE_SECONDS if all_down else self._patience)
                or not isinstance(failure, RetryableError)
                or self._cancelled.is_set()
            ):
                raise failure
        answers = [future.result() for future in futures]
        for answer in answers:
            for partition in getattr(answer, "topic_partitions", ()):
                if partition.error:
                    raise KafkaException(partition.error)
        return answers

    def _nearest_topic(self) -> str:
        try:
            names = self._admin.list_topics(timeout=_GRACE_SECONDS).topics
        except KafkaException:
            return ""
        nearest = difflib.get_close_matches(self.topic, list(names), n=1, cutoff=0.8)
        return f" Did you mean '{nearest[0]}'?" if nearest else ""
