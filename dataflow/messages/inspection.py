"""What the controller and the process that reads a checkpoint's state tell each other."""

import base64
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    import pyarrow as pa

# The process's exit statuses when what it printed is an error's message.
REFUSED, FAILED = 3, 4

Format = Literal["json", "arrow"]


class Inspection(BaseModel):
    """A question about a checkpoint, sent on standard input. The answer is the REST API's JSON."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    parent: int
    """The id of the process that asks."""
    manifest: bytes
    url: str
    """Of the folder that the state files are from, for messages."""
    descriptor: int
    """Of a nameless file that holds copies of them."""
    places: dict[str, tuple[int, int]]
    """Where each copy starts and ends in it."""
    spill_folder: str
    seconds: float
    sql: str | None
    """None asks for the list of tables."""
    format: Format


def rows_in(answer: dict[str, Any]) -> "pa.Table":
    """The result of a query whose format was "arrow"."""
    import pyarrow as pa  # Only a client needs it.

    return pa.ipc.open_stream(base64.b64decode(answer["arrow"])).read_all()
