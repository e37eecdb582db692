"""nats-py's client, made to hand over whole bursts of messages as they came."""

import asyncio
import base64
from typing import Any

from nats.aio.client import Client
from nats.errors import ConnectionClosedError

from tailrace.connectors import TailraceError
from tailrace.connectors.nats.options import ServerOptions
from tailrace.connectors.support.brokers import ANSWER_SECONDS

Delivery = tuple[bytes, bytes, bytes, bytes | None]
"""A message's subject, reply subject, payload and header block."""


class BurstClient(Client):
    """It gathers what comes to its inbox in `deliveries`.

    The library's own way, an object and a queue entry for each message, is several times slower,
    and stops reading for good at a subject that is not UTF-8.
    """

    def __init__(self) -> None:
        super().__init__()
        self.deliveries: list[Delivery] = []
        self.complaint: Exception | None = None
        """The latest error that the library reported without raising it."""
        self._news = asyncio.Event()
        self._inbox = ""
        self._inbox_id = self._bursts = 0

    async def start(self, servers: list[str], **settings: Any) -> None:
        async def complain(error: Exception) -> None:
            self.complaint = error
            self._news.set()

        async def wake() -> None:
            self._news.set()

        await self.connect(
            servers,
            name="tailrace",
            error_cb=complain,
            closed_cb=wake,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            pending_size=0,  # Or else a publish could wait without end for a frozen server.
            **settings,
        )
        self.complaint, self._inbox = None, self.new_inbox()
        self._inbox_id = (await self.subscribe(f"{self._inbox}.>"))._id

    def begin_burst(self) -> str:
        """Forget what has come, and return a reply subject that no earlier burst had."""
        self.deliveries = []
        self._bursts += 1
        return f"{self._inbox}.{self._bursts}"

    async def more(self, seconds: float = ANSWER_SECONDS) -> None:
        """Wait until something more has come."""
        self._news.clear()
        if not self.complaint and not self.is_closed:
            async with asyncio.timeout(seconds):
                await self._news.wait()
        if self.complaint or self.is_closed:
            raise self.complaint or self.last_error or ConnectionClosedError()

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if sid == self._inbox_id:
            self.deliveries.append((subject, reply, data, headers))
            self._news.set()


def credentials(options: ServerOptions) -> dict[str, Any]:
    """The arguments of `connect` that say who we are."""
    password, token, seed, jwt = (
        secret.get_secret_value().strip("\r\n") if secret else None
        for secret in (options.password, options.token, options.nkey_seed, options.jwt)
    )
    if not seed:
        return {"user": options.username, "password": password, "token": token}
    import nkeys  # type: ignore[import-untyped]

    try:
        pair = nkeys.from_seed(bytearray(seed.encode()))
    except (nkeys.NkeysError, ValueError, IndexError):
        raise TailraceError("The option auth.nkey_seed is not the seed of an NKey.") from None
    if not jwt:
        return {"nkeys_seed_str": seed}
    return {
        "user_jwt_cb": jwt.encode,
        "signature_cb": lambda nonce: base64.b64encode(pair.sign(nonce.encode())),
    }
