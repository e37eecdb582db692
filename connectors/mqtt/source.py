"""The MQTT source: one split, whose id names the session that the broker keeps for it."""

import contextlib
import logging
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from tailrace.connectors import (
    OutageError,
    Reader,
    Split,
    Table,
    TailraceError,
    failing_at_first_start,
)
from tailrace.connectors.formats.message_source import MessageSource
from tailrace.connectors.mqtt.options import MqttSourceOptions
from tailrace.connectors.mqtt.reader import METADATA_TYPES, MqttReader
from tailrace.connectors.mqtt.receiver import Receiver
from tailrace.connectors.mqtt.session_log import Position, SessionLog, new_session, sessions_in

logger = logging.getLogger(__name__)


class MqttSource(MessageSource[MqttSourceOptions]):
    """Reads a topic filter, at least once, through a persistent session."""

    options_model = MqttSourceOptions
    identity_options = ("topic",)
    event_time_metadata = "timestamp"
    own_metadata_types = METADATA_TYPES
    bounded = False
    polls_block = False
    # A checkpoint waits while the log's files of one linger are read.
    longest_rest_seconds = 0.5

    def __init__(self, options: MqttSourceOptions, table: Table) -> None:
        options.check()
        super().__init__(options, table)
        self._acknowledged: Sequence[Split] = ()

    @property
    def preview_harm(self) -> str | None:
        if self.options.topic.startswith(("$share/", "$queue/")):
            return "it would take messages from the other members of its shared subscription"
        return None

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if known:
            return []
        log = self._log(new_session(self.runtime.folder, self.runtime.scope.attempt))
        with failing_at_first_start(outage=OutageError):
            self._receiver(log).begin_session()
        return [Split(log.session, Position(self.runtime.scope.lineage).to_bytes())]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        # End the sessions from before a fresh start or a change of topic. The next start retries.
        sessions = sessions_in(self.runtime.folder)
        with contextlib.suppress(OutageError):
            self._end([name for name in sessions if sessions[name] < sessions.get(split.id, 0)])
        log = self._log(split.id)
        position = Position.of(split.position)
        if position.lineage != self.runtime.scope.lineage:
            position = self._after_rewind(position, log)
        log.seek(position)
        decode = partial(self.decoder.chunk, columns=columns, metadata=metadata)
        return MqttReader(log, self._receiver(log), decode)

    def _after_rewind(self, position: Position, log: SessionLog) -> Position:
        trimmed = log.trimmed_total()
        loss = f"Table {self.table.name} cannot be rewound: MQTT does not send messages again."
        if trimmed is not None and trimmed > position.total and self.options.on_data_loss == "fail":
            raise TailraceError(
                f"{loss} To go on without the {trimmed - position.total:,} that it had read since "
                "that checkpoint, set 'source.on_data_loss' = 'skip'."
            )
        if trimmed is None or trimmed > position.total:
            logger.warning("%s", loss)
        total = max(position.total, trimmed or 0)
        return Position(self.runtime.scope.lineage, position.read, total)

    def acknowledge(self, splits: Sequence[Split]) -> None:
        if splits != self._acknowledged:
            for split in splits:
                self._log(split.id).trim(Position.of(split.position))
            self._acknowledged = splits

    def forget(self) -> None:
        self._end(list(sessions_in(self.runtime.folder)))

    def _end(self, sessions: Sequence[str]) -> None:
        from tailrace.connectors.mqtt.connection import Connection

        for session in sessions:
            Connection(self.options, self.table, session).close()
            self._log(session).delete()

    def _log(self, session: str) -> SessionLog:
        return SessionLog(self.runtime.folder, session, self.options.max_backlog, self.rest_seconds)

    def _receiver(self, log: SessionLog) -> Receiver:
        options = self.options
        if not self.runtime.keeps_state:  # Long enough to reconnect; no later run will.
            options = options.model_copy(update={"session_expiry": timedelta(minutes=1)})
        return Receiver(options, self.table, log, self.runtime.scope.attempt)
