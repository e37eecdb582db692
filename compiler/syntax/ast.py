"""The statements of a script. Queries and expressions inside them stay sqlglot trees."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sqlglot import exp

# What Tailrace, Flink and Arroyo call the Kafka connector.
KAFKA_CONNECTORS = ("kafka", "upsert-kafka", "confluent")


@dataclass(frozen=True)
class Name:
    """An identifier, and its offset in the script."""

    text: str
    at: int

    @property
    def key(self) -> str:
        return self.text.lower()


@dataclass
class ColumnDefinition:
    """One column of a CREATE TABLE."""

    name: Name
    type: exp.Expr | None = None
    not_null: bool = False
    computed: exp.Expr | None = None
    metadata: Name | None = None

    @property
    def is_stored(self) -> bool:
        return not self.computed and not self.metadata


@dataclass(frozen=True)
class Watermark:
    """A table's WATERMARK clause."""

    column: Name
    expression: exp.Expr | None
    member: exp.Expr | None = None
    """Such as `meta.dt`, if the event time is inside a struct. `column` is then its whole text."""


@dataclass(frozen=True)
class Option:
    """One entry of a WITH clause."""

    name: Name
    value: str
    value_at: int


@dataclass(frozen=True)
class Like:
    """A table's LIKE clause."""

    table: Name
    rules: dict[str, str]
    """Such as EXCLUDING, for a part such as OPTIONS."""


@dataclass
class CreateTable:
    """A CREATE TABLE statement."""

    name: Name
    columns: list[ColumnDefinition] = field(default_factory=list)
    watermark: Watermark | None = None
    options: dict[str, Option] = field(default_factory=dict)
    primary_key: list[Name] = field(default_factory=list)
    like: Like | None = None
    is_shared: bool = False
    """It is in an included file, or another table is LIKE it."""

    def with_options(self, values: Mapping[str, str]) -> "CreateTable":
        """A copy with options that the script does not spell. Errors point at the table's name."""
        at = self.name.at
        options = {key: Option(Name(key, at), value, at) for key, value in values.items()}
        return replace(self, options=self.options | options)


@dataclass
class CreateView:
    """A CREATE VIEW statement."""

    name: Name
    columns: list[Name]
    query: exp.Expr
    is_shared: bool = False
    """It is in an included file."""


@dataclass(frozen=True)
class Parameter:
    """One parameter of a macro."""

    name: Name
    type: exp.Expr | None
    default: exp.Expr | None


@dataclass(frozen=True)
class CreateMacro:
    """A CREATE MACRO statement. The parser expands macros, so no later stage sees one."""

    name: Name
    parameters: list[Parameter]
    body: exp.Expr


@dataclass(frozen=True)
class Insert:
    """An INSERT INTO statement."""

    table: Name
    columns: list[Name]
    query: exp.Expr


@dataclass(frozen=True)
class Select:
    """A bare SELECT, whose result is printed."""

    query: exp.Expr


@dataclass(frozen=True)
class Setting(Option):
    """A SET statement."""


@dataclass(frozen=True)
class StageDefinition:
    """One stage of a workflow, and the stages that it follows."""

    name: Name
    after: list[Name]


@dataclass
class CreateWorkflow:
    """A CREATE WORKFLOW statement."""

    name: Name
    table: Name
    triggers: list[Name] = field(default_factory=list)
    stages: list[StageDefinition] = field(default_factory=list)
    options: dict[str, Option] = field(default_factory=dict)


Statement = CreateTable | CreateView | CreateWorkflow | Insert | Select | Setting
Written = Statement | CreateMacro
