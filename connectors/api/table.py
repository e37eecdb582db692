"""What a connector is told about the table that it serves."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pyarrow as pa
from pydantic import BaseModel, BeforeValidator, ConfigDict

from tailrace.dataflow.units import parse_duration, parse_size

Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Size = Annotated[int, BeforeValidator(parse_size)]
# pydantic's own parser would take a number and guess its unit.
Moment = Annotated[datetime, BeforeValidator(datetime.fromisoformat)]


def since_1970_us(moment: datetime) -> int:
    """A moment in microseconds since 1970. One with no offset is in UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


class Options(BaseModel):
    """The base of a connector's WITH options. Values arrive as text.

    Give every field a description, and an alias where the option's name has a dot. AliasChoices
    gives an option several names, and an alias such as 'headers.*' gathers a dict of all the
    options that start so. The value of a SecretStr is kept out of messages.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@dataclass(frozen=True)
class Table:
    """The table that a source or sink serves, as its CREATE TABLE declares it."""

    name: str
    schema: pa.Schema
    """Every stored column. Empty only while the compiler asks a source to infer them."""
    base_folder: str
    primary_key: tuple[str, ...] = ()
    changes: bool = False
    """Whether its batches end in WEIGHT, which `schema` never holds."""
    reconcile: bool = False
    """Whether the engine will delete the sink's rows that its query does not give."""

    def resolve(self, path: str) -> str:
        """Make a path absolute from the user's working folder. A URL is unchanged."""
        return resolve_path(path, self.base_folder)


def resolve_path(path: str, base_folder: str) -> str:
    """Make a path absolute from `base_folder`. A URL is unchanged."""
    if "://" in path:
        return path
    return os.path.normpath(os.path.join(base_folder, os.path.expanduser(path)))
