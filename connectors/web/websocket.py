"""The `websocket` source: messages from a server that cannot resume."""

import logging

from pydantic import Field, SecretStr

from tailrace.connectors import Connector, OptionError, Table, require
from tailrace.connectors.web.endpoint import CONNECT_SECONDS
from tailrace.connectors.web.feed.log import NO_MARK
from tailrace.connectors.web.feed.source import Feed, FeedOptions, FeedSource

# A message this far past max_record_size is still received, so that the connection survives it.
SPARE_BYTES = 8 << 20
_MESSAGE_TOO_BIG = 1009
# The library would log a traceback for a failure that is reported here anyway.
_QUIET = logging.Logger("websocket", logging.CRITICAL)


class WebSocketOptions(FeedOptions):
    """The options of a `websocket` table."""

    subscription_message: SecretStr | None = Field(
        None, description="A text message to send on each new connection."
    )
    subscription_messages: dict[str, SecretStr] = Field(
        default_factory=dict,
        alias="subscription_messages.*",
        description="More texts to send, in the order of their numbers: subscription_messages.0, "
        "and so on.",
    )


class WebSocketSource(FeedSource[WebSocketOptions]):
    """Reads a WebSocket, and sends its subscriptions again each time it connects."""

    options_model = WebSocketOptions
    scheme = "ws"

    def __init__(self, options: WebSocketOptions, table: Table) -> None:
        require("websockets", "web", "The websocket connector")
        super().__init__(options, table)
        numbered = options.subscription_messages
        for key in numbered:
            if not key.isdecimal():
                advice = "Number the messages, as in 'subscription_messages.0'."
                raise OptionError(f"subscription_messages.{key}", advice)
        given = [options.subscription_message, *(numbered[n] for n in sorted(numbered, key=int))]
        self._subscriptions = [each.get_secret_value() for each in given if each]

    async def listen(self, feed: Feed) -> None:
        from websockets import ConnectionClosed, InvalidHandshake, InvalidStatus
        from websockets.asyncio.client import connect

        class ConnectDirectly(connect):
            def process_redirect(self, exc: Exception) -> Exception:
                """Follow no redirect: it would hand our headers to another server."""
                return exc

        endpoint, limit = self.endpoint, self.options.max_record_size
        try:
            connection = await ConnectDirectly(
                str(endpoint.url),
                additional_headers=[(n.decode(), v.decode()) for n, v in endpoint.headers.raw],
                user_agent_header=None if "user-agent" in endpoint.headers else "tailrace",
                ssl=endpoint.tls if endpoint.is_secure else None,
                open_timeout=2 * CONNECT_SECONDS,
                close_timeout=1,
                max_size=limit + SPARE_BYTES,
                logger=_QUIET,
            )
        except InvalidStatus as refused:
            waits = refused.response.headers.get_all("Retry-After")
            raise feed.error_for(refused.response.status_code, next(iter(waits), None)) from None
        except InvalidHandshake:
            problem = "did not complete a WebSocket handshake"
            raise endpoint.outage(problem, answered=False) from None
        except OSError as error:
            raise endpoint.outage_for(error) from None
        try:
            feed.connected()
            for text in self._subscriptions:
                await connection.send(text)
            while True:
                await feed.put([await connection.recv(decode=False)], [NO_MARK])
        except ConnectionClosed as closed:
            if closed.sent and closed.sent.code == _MESSAGE_TOO_BIG and not closed.rcvd_then_sent:
                await feed.put([b"(too long to receive)".ljust(limit + 1)], [NO_MARK])
                raise endpoint.outage("sent a message too long to receive") from None
            how = f" with code {closed.rcvd.code}" if closed.rcvd else ""
            problem = f"closed the connection{how}, so messages may be missed"
            raise endpoint.outage(problem) from None
        finally:
            await connection.close()


connector = Connector(source=WebSocketSource, summary="Messages from a WebSocket: at most once.")
