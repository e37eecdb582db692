"""A subclass of nats-py's client that hands over received messages in bulk."""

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
    """A NATS client that gathers the messages of its inbox in `deliveries`.

    It overrides the private `_process_msg`, so pyproject.toml bounds the library's version. The
    public way, a subscription, makes an object and a queue entry for each message. That is several
    times slower, and it stops reading for good at a subject that is not UTF-8.
    """

    def __init__(self) -> None:
        super().__init__()
        self.deliveries: list[Delivery] = []
        self.reported_error: Exception | None = None
        """The latest error that the library reported without raising it."""
        self._has_arrivals = asyncio.Event()
        self._inbox = ""
        self._bursts = 0

    async def start(self, servers: list[str], **settings: Any) -> None:
        async def note_error(error: Exception) -> None:
            self.reported_error = error
            self._has_arrivals.set()

        async def wake() -> None:
            self._has_arrivals.set()

        await self.connect(
            servers,
            name="tailrace",
            error_cb=note_error,
            closed_cb=wake,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            pending_size=0,  # Or else a publish could wait without end for a frozen server.
            **settings,
        )
        self.reported_error, self._inbox = None, self.new_inbox()
        await self.subscribe(f"{self._inbox}.>")

    def begin_burst(self) -> str:
        """Forget what has come, and return a reply subject that no earlier burst had."""
        self.deliveries = []
        self._bursts += 1
        return f"{self._inbox}.{self._bursts}"

    async def more(self, seconds: float = ANSWER_SECONDS) -> None:
        """Wait until something more has come."""
        self._has_arrivals.clear()
        if not self.reported_error and not self.is_closed:
            async with asyncio.timeout(seconds):
                await self._has_arrivals.wait()
        if self.reported_error or self.is_closed:
            raise self.reported_error or self.last_error or ConnectionClosedError()

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        """The inbox is the only subscription, so every message is for it."""
        self.deliveries.append((subject, reply, data, headers))
        self._has_arrivals.set()


def credentials(options: ServerOptions) -> dict[str, Any]:
    """The arguments of `connect` that hold the credentials."""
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
