"""`CREATE TABLE ... LIKE`: merges a table with the one that it copies, by Flink's rules."""

from dataclasses import replace

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import ColumnDefinition, CreateTable, Like

OVERWRITABLE = ("GENERATED", "METADATA", "OPTIONS", "WATERMARKS")
PARTS = ("ALL", "CONSTRAINTS", "DISTRIBUTION", "PARTITIONS", *OVERWRITABLE)


def merged(table: CreateTable, like: Like, base: CreateTable) -> CreateTable:
    """The table as if it had spelled out what it takes from `base`."""

    def rule_for(part: str) -> str:
        default = "OVERWRITING" if part == "OPTIONS" else "INCLUDING"
        return like.rules.get(part, like.rules.get("ALL", default))

    def inherits(part: str) -> bool:
        return rule_for(part) != "EXCLUDING"

    def check_replaceable(part: str, what: str, at: int) -> None:
        if rule_for(part) != "OVERWRITING":
            rule = "OVERWRITING" if part in OVERWRITABLE else "EXCLUDING"
            advice = f"To replace it, write LIKE {like.table.text} ({rule} {part})."
            raise SqlError(f"'{base.name.text}' already has {what}.", at, advice)

    columns = {c.name.key: c for c in base.columns if c.is_stored or inherits(_part_of(c))}
    added = []
    for column in table.columns:
        name, part = column.name, _part_of(column)
        if name.key not in columns:
            added.append(column)
        elif column.is_stored or part != _part_of(columns[name.key]):
            advice = "Leave it out, or give it another name."
            message = f"'{base.name.text}' already has the column '{name.text}'."
            raise SqlError(message, name.at, advice)
        else:
            check_replaceable(part, f"the column '{name.text}'", name.at)
            columns[name.key] = column

    options = {key: each for key, each in base.options.items() if inherits(_part_of_option(key))}
    for key in filter(options.__contains__, table.options):
        check_replaceable(_part_of_option(key), f"the option '{key}'", table.options[key].name.at)
    watermark = base.watermark if inherits("WATERMARKS") else None
    if watermark and table.watermark:
        check_replaceable("WATERMARKS", "a WATERMARK", table.watermark.column.at)
    primary_key = base.primary_key if inherits("CONSTRAINTS") else []
    if primary_key and table.primary_key:
        check_replaceable("CONSTRAINTS", "a PRIMARY KEY", table.primary_key[0].at)
    return replace(
        table,
        columns=[*columns.values(), *added],
        options=options | table.options,
        watermark=table.watermark or watermark,
        primary_key=table.primary_key or primary_key,
    )


def _part_of(column: ColumnDefinition) -> str:
    return "GENERATED" if column.computed else "METADATA" if column.metadata else ""


def _part_of_option(key: str) -> str:
    return "PARTITIONS" if key == "partitioning.fields" else "OPTIONS"
