"""The reader of an MQTT source."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa

from tailrace.connectors import Chunk, Indices, NoRows, Reader
from tailrace.connectors.formats.arrays import concat_text
from tailrace.connectors.mqtt.receiver import Receiver
from tailrace.connectors.mqtt.session_log import SessionLog
from tailrace.connectors.support.brokers import empty_chunk

logger = logging.getLogger(__name__)

METADATA_TYPES: Mapping[str, pa.DataType] = {"topic": pa.string(), "timestamp": pa.timestamp("us")}


class MqttReader(Reader):
    """Reads a session's log, while a receiver fills it on a thread of its own."""

    def __init__(self, log: SessionLog, receiver: Receiver, decode: Callable[..., Chunk]) -> None:
        self._log, self._receiver, self._decode = log, receiver, decode
        self._empty_chunk = empty_chunk(decode, METADATA_TYPES)
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._receive, name="mqtt", daemon=True)
        self._thread.start()

    def poll(self, max_records: int) -> Chunk | NoRows:
        self._log_warnings()
        if self._failure:
            raise self._failure
        has_caught_up = self._receiver.has_caught_up
        messages = self._log.take(max_records)
        is_drained = not self._log.unread_bytes
        if messages is None:
            return NoRows.CAUGHT_UP if has_caught_up and is_drained else self._empty_chunk

        def positions(records: Indices) -> pa.Array:
            chosen = messages.select(["topic", "timestamp"]).take(records)
            return concat_text("topic ", chosen[0], " at ", chosen[1].cast(pa.string()))

        chunk = self._decode(messages["payload"], positions=positions, own_metadata=messages.column)
        return replace(chunk, caught_up=is_drained, awaits_upstream=not has_caught_up)

    def position(self) -> bytes:
        return self._log.position.to_bytes()

    def close(self) -> None:
        self._receiver.stopping.set()
        self._thread.join()
        self._log_warnings()

    def _receive(self) -> None:
        try:
            self._receiver.run()
        except BaseException as error:
            self._failure = error

    def _log_warnings(self) -> None:
        while self._receiver.warnings:
            logger.warning("%s", self._receiver.warnings.popleft())
