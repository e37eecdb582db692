"""What a server and the process that runs one of its previews agree on."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_BYTES = 8 << 20
"""Of all the rows' JSON."""

Ending = Literal["finished", "row_limit", "time_limit", "failed"]


class PreviewOrder(BaseModel):
    """The preview to run, as one line of the process's input. The end of that input stops it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    plan: bytes
    max_rows: int
    folder: str
    """For its temporary files. It removes the folder, in case the server has died."""
    longest_seconds: int


class PreviewColumn(BaseModel):
    """The name and SQL type of a column in a preview."""

    name: str
    type: str


class Heading(BaseModel):
    """Announces one of a preview's tables, before its rows."""

    table: str = Field(description="A sink or a workflow, or `result` for a bare SELECT.")
    columns: list[PreviewColumn]
    updating: bool


class Changed(BaseModel):
    """Some rows that were inserted into a preview's table, or retracted from it."""

    table: str
    rows: list[str]
    """As JSON text, since parsing it would round decimals."""
    weights: list[int]


class End(BaseModel):
    """The last message of a preview, which says why it ended."""

    end: Ending
    error: str | None = None
    warnings: list[str] = Field(default=[], description="Only if late or bad rows were left out.")


Message = Heading | Changed | End
"""Each is one line of the process's output."""
