"""What both ends of a connection between Tailrace's processes agree on."""

import hmac

TOKEN_VARIABLE = "TAILRACE_TOKEN"
HEARTBEAT_SECONDS = 0.5

GRPC_OPTIONS = (
    # A manifest names every split and run, so it can pass the default of 4 MiB.
    ("grpc.max_receive_message_length", 1 << 30),
    ("grpc.enable_http_proxy", 0),
    ("grpc.so_reuseport", 0),
)


def bearer(token: str) -> str:
    return f"Bearer {token}"


def is_authorized(authorization: str | None, token: str) -> bool:
    return hmac.compare_digest((authorization or "").encode(), bearer(token).encode())
