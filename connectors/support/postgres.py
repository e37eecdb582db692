"""What the connectors `sql` and `postgres_cdc` both know of PostgreSQL: its types, and how to
connect. It loads without psycopg.
"""

import os
import re

import pyarrow as pa

CONNECTION_DEFAULTS = {
    "application_name": "tailrace",
    "connect_timeout": "5",
    "keepalives_idle": "20",
    "keepalives_interval": "10",
    "keepalives_count": "4",
    "tcp_user_timeout": "60000",
}
"""libpq's parameters, unless the URL sets them."""

MODIFIER_OFFSET = 4
"""A type's modifier is its length or precision plus this."""

_ARROW_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "numeric": pa.decimal128(38, 9),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "interval": pa.month_day_nano_interval(),
}
# libpq gives no SQLSTATE for a failure to connect, so its message has to tell.
_REFUSED = r"authentication|password|pg_hba|does not exist|permi|invalid|certificate|walsender"
_NOT_READY = r"starting up|shutting down|not yet accepting|too many|slots are reserved"


def arrow_type(name: str, modifier: int = -1) -> pa.DataType:
    """The type inferred for a column of this `pg_type.typname`. TEXT, if there is none nearer."""
    if name == "numeric" and modifier >= 0:
        digits, scale = digits_and_scale(modifier)
        if 0 <= scale <= digits <= 38:
            return pa.decimal128(digits, scale)
    return _ARROW_TYPES.get(name, pa.string())


def digits_and_scale(modifier: int) -> tuple[int, int]:
    """The p and s of numeric(p, s), from its modifier."""
    digits, low_bits = divmod(modifier - MODIFIER_OFFSET, 1 << 16)
    return digits, ((low_bits & 0x7FF) ^ 0x400) - 0x400  # Eleven bits, with a sign.


def server_name(host: object, port: object) -> str:
    """A server as messages name it. What the URL leaves out, libpq takes from the environment."""
    host = host or os.environ.get("PGHOST", "localhost")
    return f"PostgreSQL at {host}:{port or os.environ.get('PGPORT', 5432)}"


def is_permanent(reason: str, *, has_to_answer: bool = False) -> bool:
    """Whether to give up after failing to connect for this reason, which libpq gave.

    With `has_to_answer`, as at a first start, an unreachable server is a permanent error too.
    """
    is_refused = has_to_answer or re.search(_REFUSED, reason) is not None
    return is_refused and not re.search(_NOT_READY, reason)
