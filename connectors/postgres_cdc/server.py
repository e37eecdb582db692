"""Connects to PostgreSQL, and puts its errors in a user's terms."""

import contextlib
import re
import select
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg import pq
from psycopg.rows import namedtuple_row

from tailrace.connectors import NoRows, RetryableError, TailraceError
from tailrace.connectors.postgres_cdc.options import PostgresCdcOptions, parameters_of
from tailrace.connectors.postgres_cdc.position import CENTS_SCALE
from tailrace.connectors.support.postgres import CONNECTION_DEFAULTS, is_permanent, server_name

Connection = psycopg.Connection[Any]

_SETTINGS = {
    # Values come as text, spelt alike in the snapshot and the log whatever the server's defaults.
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "lc_monetary": "C",
    # The log ignores row security, so a snapshot that it would filter must fail.
    "row_security": "off",
    "lock_timeout": "20s",
    # A snapshot goes at the pipeline's pace.
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "jit": "off",
}
_APPLY_SETTINGS = f"""
SELECT set_config(name, value, false)
FROM (VALUES {", ".join(map(repr, _SETTINGS.items()))}) AS wanted (name, value)
WHERE current_setting(name, true) IS NOT NULL
"""
_BATCH_BYTES = 8 << 20


class NoWalSenderError(RetryableError):
    """The server has as many replication connections as it allows."""


class Server:
    """Opens connections to one PostgreSQL server, with settings that fix the text of values."""

    def __init__(self, options: PostgresCdcOptions) -> None:
        given = parameters_of(options)
        self._parameters = CONNECTION_DEFAULTS | given | {"client_encoding": "UTF8"}
        self.name = server_name(given.get("host"), given.get("port"))
        self.money_scale = CENTS_SCALE
        """The decimals of the database's own currency, as of the latest connection."""

    def connect(self, *, replication: bool = False) -> Connection:
        mode = "database" if replication else "off"
        try:
            connection = psycopg.connect(
                psycopg.conninfo.make_conninfo(**self._parameters | {"replication": mode}),
                autocommit=True,
                prepare_threshold=None if replication else 2,
                row_factory=namedtuple_row,
            )
        except psycopg.Error as error:
            reason = _reason(error).rpartition("failed: ")[2]
            message = f"Cannot connect to {self.name}: {reason}"
            if re.search("start (walsender|WAL sender)", message):
                message += " The user needs the REPLICATION privilege: ALTER ROLE name REPLICATION."
            if "max_wal_senders" in reason:
                raise NoWalSenderError(
                    f"{self.name} has no free WAL sender. End replication connections that are no "
                    "longer used, or raise max_wal_senders and restart the server."
                ) from None
            is_final = is_permanent(reason) or not isinstance(error, psycopg.OperationalError)
            raise (TailraceError if is_final else RetryableError)(message) from None
        [(self.money_scale,)] = connection.execute("SELECT scale(0::money::numeric)")
        connection.execute(_APPLY_SETTINGS)
        return connection

    @contextlib.contextmanager
    def naming_errors(self, action: str, advice: str = "") -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            kind = RetryableError if isinstance(error, psycopg.OperationalError) else TailraceError
            raise kind(
                f"Cannot {action} in {self.name}: {_reason(error)} {advice}".strip()
            ) from None


def _reason(error: psycopg.Error) -> str:
    text = error.diag.message_primary or str(error).strip().partition("\n")[0]
    return " ".join(text.split()).rstrip(".") + "."


def start_copy(connection: Connection, command: str) -> None:
    """Start a COPY through libpq, since psycopg's own can neither poll nor replicate."""
    _checked(connection.pgconn.exec_(command.encode()))


def receive(connection: Connection, count: int) -> tuple[list[memoryview], NoRows | None]:
    """Up to `count` received messages, and CAUGHT_UP or ENDED if there are no more."""
    pgconn, size = connection.pgconn, 0
    messages: list[memoryview] = []
    while len(messages) < count and size < _BATCH_BYTES:
        length, message = pgconn.get_copy_data(1)
        if length > 0:
            messages.append(message)
            size += length
        elif length < 0:
            while (result := pgconn.get_result()) and _checked(result) == pq.ExecStatus.COMMAND_OK:
                pass
            return messages, NoRows.ENDED
        elif has_input(connection):
            pgconn.consume_input()
        else:
            return messages, NoRows.CAUGHT_UP
    return messages, None


def has_input(connection: Connection, within_ms: int = 0) -> bool:
    """Whether the connection's socket becomes readable within that time."""
    waiter = select.poll()
    waiter.register(connection.pgconn.socket, select.POLLIN)
    return bool(waiter.poll(within_ms))


def _checked(result: pq.abc.PGresult) -> int:
    if result.status == pq.ExecStatus.FATAL_ERROR:
        error = psycopg.errors.error_from_result(result)
        raise error if error.sqlstate else psycopg.OperationalError(str(error))
    return result.status


def quoted(*names: str) -> str:
    """A quoted SQL identifier, with dots between its parts."""
    return psycopg.sql.Identifier(*names).as_string()
