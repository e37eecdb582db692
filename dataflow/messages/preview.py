"""What a server and the process that runs one of its previews agree on."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_BYTES = 8 << 20
"""Of all the rows' JSON."""

Ending = Literal["finished", "row_limit", "time_limit", "failed"]


class PreviewOrder(BaseModel):
    """One line of the process's input. The end of that input stops it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    plan: bytes
    max_rows: int
    folder: str
    """For its temporary files. It removes the folder, in case the server has died."""
    longest_seconds: int


class PreviewColumn(BaseModel):
    name: str
    type: str


class Heading(BaseModel):
    table: str = Field(description="A sink or a workflow, or `result` for a bare SELECT.")
    columns: list[PreviewColumn]
    updating: bool


class Changed(BaseModel):
    table: str
    rows: list[str]
    """As JSON text, since parsing it would round decimals."""
    weights: list[int]


class End(BaseModel):
    end: Ending
    error: str | None = None
    warnings: list[str] = Field(default=[], description="Only if late or bad rows were left out.")


Message = Heading | Changed | End
"""Each is one line of the process's output."""
