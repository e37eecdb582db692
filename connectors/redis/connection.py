"""The connection to a Redis server."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from tailrace.connectors import OutageError, Table, TailraceError
from tailrace.connectors.redis.options import RedisOptions
from tailrace.connectors.support.brokers import (
    ANSWER_SECONDS,
    CONNECT_SECONDS,
    RETRY,
    connection_error,
    host_and_port,
)

T = TypeVar("T")

# A script is running, a replica has yet to take over, or the server cannot write just now.
_TRANSIENT_REFUSALS = ("BUSY", "MASTERDOWN", "MISCONF", "NOREPLICAS", "TRYAGAIN")


class Connection:
    """A Redis client whose errors name the server, and whose outages are retried."""

    def __init__(self, options: RedisOptions, table: Table) -> None:
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        url, password = options.url(), options.password and options.password.get_secret_value()
        self.name = f"Redis at {host_and_port(url)}"
        self._table_name = table.name
        if uses_tls := options.asks_for_tls or url.scheme == "rediss":
            options.tls_context(table)  # It names a file that is wrong.
        authorities, certificate, key = options.tls_files(table)
        self._client = Redis(
            url.hostname or "",
            url.port or 0,
            db=int(url.path.strip("/") or 0),
            username=options.username or unquote(url.username or "") or None,
            password=password or unquote(url.password or "") or None,
            ssl=uses_tls,
            ssl_check_hostname=True,
            ssl_ca_certs=authorities,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            socket_connect_timeout=CONNECT_SECONDS,
            socket_timeout=ANSWER_SECONDS,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
        )

    def run(self, work: Callable[[Any], T]) -> T:
        """Call `work` with the client, and retry it in an outage. It must be safe to repeat."""
        return RETRY.call(lambda: self.run_once(work))

    def close(self) -> None:
        self._client.close()

    def run_once(self, work: Callable[[Any], T]) -> T:
        from redis import exceptions

        try:
            return work(self._client)
        except exceptions.AuthenticationError:
            raise TailraceError(
                f"{self.name} refused the credentials of table {self._table_name}."
            ) from None
        except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise connection_error(self.name, cause) from None
        except (exceptions.MovedError, exceptions.ClusterCrossSlotError):
            raise TailraceError(
                f"{self.name} is part of a cluster, which is not supported."
            ) from None
        except exceptions.RedisError as error:
            transient = (exceptions.ReadOnlyError, exceptions.OutOfMemoryError)
            is_outage = isinstance(error, transient) or str(error).startswith(_TRANSIENT_REFUSALS)
            kind = OutageError if is_outage else TailraceError
            reason = str(error).rstrip(".")
            raise kind(f"{self.name} refused table {self._table_name}: {reason}.") from None
